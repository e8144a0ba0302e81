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
