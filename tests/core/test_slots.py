import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from oarlock.core.progress import Progress
from oarlock.core.slots import Slots


@given(st.integers(1, 6), st.integers(0, 12), st.integers(1, 40), st.integers(0, 10**9))
def test_every_row_goes_to_the_one_rank_that_holds_its_slot(ranks, spare, batch, first):
    count, dealt = ranks + spare, []
    for rank in range(ranks):
        slots = Slots(count, rank, ranks)
        rows = slots.deal(first, 3, batch)
        assert (slots.ids[rows.column] == rows.number % count)[rows.valid].all()
        assert (rows.number // batch == first + np.arange(3)[:, None]).all()
        assert rows.valid.shape == slots.deal(0, 3, batch).valid.shape
        dealt += rows.number[rows.valid].tolist()
    assert sorted(dealt) == list(range(first * batch, (first + 3) * batch))


def test_equal_shares_need_no_padding():
    assert Slots(8, 1, 2).deal(5, 2, 64).valid.all()
    assert Slots(1024).deal(0, 2, 64).valid.shape == (2, 64)


def test_a_period_is_due_when_an_iteration_jumps_over_it():
    progress, due = Progress(1000, 1000), []
    for _ in range(10):
        progress = progress.after(30)
        due += [progress.timesteps] * progress.passed(100)
        assert not progress.passed(0)
    assert due == [120, 210, 300]


def test_small_minibatches_of_every_second_update_reach_all_slots_alike_on_any_ranks():
    def numbers(rank, ranks):
        slots = Slots(8, rank, ranks)
        rows = slots.deal_unaligned(0, 400, 4, seed=0)
        np.testing.assert_array_equal(slots.ids[rows.column][rows.valid], rows.number[rows.valid] % 8)
        return rows.number[::2][rows.valid[::2]].tolist()

    alone = numbers(0, 1)
    assert sorted(alone) == sorted(number for rank in range(3) for number in numbers(rank, 3))
    assert len(set(alone)) == 800 and np.bincount(np.array(alone) % 8).min() > 80
