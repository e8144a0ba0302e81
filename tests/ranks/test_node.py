"""Sums through shared memory, within one node and between several. MPICH can take one host for several nodes."""

import shutil
from pathlib import Path

import pytest

import jobs

SUMS = """
import jax, numpy as np

assert jax.jit(world.sum)(np.ones(1, "f4")) == world.size
assert (world._node and world._node._ranks.size) in NODE_SIZES, world._node

def numbers(rank, size):
    return np.random.default_rng([rank, size]).standard_normal(size, "f4")

# Sizes at which a rank has nothing to add up, at which all add up everything, and of one piece and several.
for size in (1, 2, 1000, 2**17, 300_001):
    total = np.asarray(jax.jit(world.sum)(numbers(world.rank, size)))
    np.testing.assert_allclose(total, sum(numbers(rank, size) for rank in range(world.size)), atol=2e-6)
    assert len(set(world.gather(hash(tuple(total.tolist()))))) == 1

assert jax.jit(world.sum)(np.int32([2**24 + 1])) == world.size * (2**24 + 1)  # not the helper's type

# A rank that hurries on must not overwrite what another has still to read.
random, sizes = np.random.default_rng(world.rank), np.random.default_rng(9).choice([0, 3, 9000, 70_000], 300)
for number, size in enumerate(sizes):
    np.sort(random.random(random.choice([0, 20_000])))
    total = world.host_sum(np.full((size, 1), number * (world.rank + 1)))
    assert total.shape == (size, 1) and (total == number * sum(range(world.size + 1))).all()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "ranks", "env", "node_sizes"),
    [
        (jobs.MPICH, 3, {}, [3]),
        (jobs.MPICH, 5, {"MPIR_CVAR_NUM_CLIQUES": "3"}, [1, 2]),
        (jobs.MPICH, 2, {"MPIR_CVAR_NUM_CLIQUES": "2"}, [None]),
        (jobs.OPEN_MPI, 2, {}, [2]),
        (jobs.OPEN_MPI, 2, {"OMPI_MCA_osc": "^sm"}, [None]),
    ],
    ids=["one node", "three nodes", "a node each", "Open MPI", "no shared windows"],
)
def test_all_ranks_get_the_same_right_sum(launcher, ranks, env, node_sizes, monkeypatch):
    if not shutil.which(launcher[0]):
        pytest.skip("needs openmpi-bin")
    monkeypatch.setattr(jobs, "MPIRUN", launcher)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert not jobs.on_ranks(ranks, f"NODE_SIZES = {node_sizes}\n{SUMS}").stderr


@pytest.mark.slow
@pytest.mark.parametrize(("ranks", "nodes", "odd"), [(2, 1, "rank == 1"), (4, 2, "rank == 3"), (4, 2, "rank % 2")])
def test_a_disagreement_within_a_node_or_between_nodes_ends_with_a_message(ranks, nodes, odd, monkeypatch):
    monkeypatch.setenv("MPIR_CVAR_NUM_CLIQUES", str(nodes))
    source = f"""
        import jax, numpy as np
        jax.jit(world.sum)(np.ones(1, "f4")).block_until_ready()
        world.gather(1) if world.{odd} else world.host_sum(np.ones(200_000))
        print("went on")
        """
    result = jobs.on_ranks(ranks, source, fails=True)
    assert result.stderr.count("The ranks disagree about a collective") == 1 and "went on" not in result.stdout
    assert "sums 200000 numbers" in result.stderr and "gathers a value as its collective number 2" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("ranks", "nodes"), [(2, 1), (4, 2)])
def test_compiled_sums_of_different_sizes_end_with_a_message(ranks, nodes, monkeypatch):
    monkeypatch.setenv("MPIR_CVAR_NUM_CLIQUES", str(nodes))
    source = """
        import jax, numpy as np
        for size in (1, 1, 300_000 if world.rank % 2 else 5):
            jax.jit(world.sum)(np.ones(size, "f4")).block_until_ready()
        print("went on")
        """
    result = jobs.on_ranks(ranks, source, fails=True)
    assert result.stderr.count("The ranks disagree about a collective") == 1 and "went on" not in result.stdout
    assert "rank 0 sums 5 numbers in compiled code as its collective number 3, and rank 1 sums 300000" in result.stderr


@pytest.mark.slow
def test_a_compiled_loop_of_sums_gives_signs_of_life_and_waits_only_so_long():
    source = """
        import time
        import jax, numpy as np

        sums = jax.jit(lambda count: jax.lax.fori_loop(0, count, lambda _, x: world.sum(x) / 2, np.ones(99_000, "f4")))
        sums(2).block_until_ready()
        beats, count = [], 1000
        world.on_heartbeat = beats.append
        while world.host_sum([len(beats) < 3])[0]:  # until one loop is long enough for three of them
            assert count < 10**6
            beats.clear()
            sums(count := 2 * count).block_until_ready()
        print("alive", flush=True)
        world.longest_wait = 1
        time.sleep(60 * world.rank)
        sums(1).block_until_ready()
        """
    result = jobs.on_ranks(2, source, fails=True)
    assert "alive" in result.stdout and "Rank 0 waited" in result.stderr


@pytest.mark.slow
def test_ranks_use_plain_mpi_if_one_lacks_the_helper():
    Path("mixed.py").write_text(
        "from oarlock.core.launcher import launched\nfrom oarlock.native import loading\n"
        "if launched()[1] == 1:\n    loading.module_name = lambda: 'absent'\n"
        f"from oarlock.ranks.launch import join\nworld, NODE_SIZES = join(), [None]\n{SUMS}"
    )
    assert not jobs.launch(script="mixed.py", ranks=3).stderr


@pytest.mark.slow
@pytest.mark.parametrize("adding", ["jax.jit(world.sum)", "world.host_sum"])
def test_a_jobs_first_sum_adds_in_the_order_of_its_later_ones(adding):
    """A resumed job makes as its first sum one that an undisturbed job makes later. Four ranks have several orders."""
    source = f"""
        import jax, numpy as np
        numbers = np.random.default_rng(world.rank).standard_normal(5000)
        np.testing.assert_array_equal({adding}(numbers), {adding}(numbers))
        """
    jobs.on_ranks(4, source)


@pytest.mark.slow
def test_sums_of_different_types_end_with_a_message():
    source = """
        import jax, numpy as np
        world.host_sum(1)
        jax.jit(world.sum)(np.ones(5, "i4" if world.rank else "f4")).block_until_ready()
        """
    assert "rank 1 sums 5 numbers in compiled code (int32)" in jobs.on_ranks(2, source, fails=True).stderr


@pytest.mark.slow
def test_a_team_has_shared_memory_of_its_own():
    source = """
        import jax, numpy as np

        def sum_of_numbers():
            return [float(jax.jit(lambda x: world.sum(x))(np.float32([number]))[0]) for _ in range(2)]

        number = world.rank
        assert sum_of_numbers() == [6, 6]
        with world.in_teams(2):
            assert sum_of_numbers() == [1 if number < 2 else 5] * 2 and world._node._ranks.size == 2
        assert sum_of_numbers() == [6, 6] and world._node._ranks.size == 4
        """
    jobs.on_ranks(4, source)


@pytest.mark.slow
def test_jobs_give_their_shared_memory_back_so_that_mpi_ends_cleanly_over_a_network(monkeypatch):
    network = {"MPIR_CVAR_NUM_CLIQUES": "2", "MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    for name, value in network.items():
        monkeypatch.setenv(name, value)
    Path("twice.py").write_text(
        "from oarlock.entry.failures import whole_job\n"
        "for _ in range(2):\n"
        "    with whole_job(report=True) as launch:\n"
        "        assert launch.world.host_sum(1) == 3 and launch.world._node\n"
    )
    assert not jobs.launch(script="twice.py", ranks=3).stderr
