import time
from pathlib import Path

import pytest

import jobs
from jobs import QUIET, TINY_PPO


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "ranks"), [("hold_the_gil", 2), ("freeze", 2), ("sleep", 1)])
def test_a_stuck_rank_is_named_with_its_stack(fault, ranks):
    settings = (
        "env=toys:Faulty-v0",
        f"+env.kwargs={{fault:{fault},rank:{ranks - 1}}}",
        "run_dir=run",
        "hang_timeout=3",
    )
    result = jobs.launch(*TINY_PPO, *QUIET, *settings, ranks=ranks, fails=True)
    assert result.stderr.count("made no progress") == 1
    for text in (result.stderr, jobs.log("run")):
        assert f"Rank {ranks - 1} on " in text and "toys.py" in text and "in step" in text
    assert jobs.marked_as_failed("run")
    assert Path("run/heartbeat").stat().st_mtime < float(Path("fault_time").read_text()) + 2 < time.time()


@pytest.mark.slow
def test_a_slow_video_is_no_hang():
    settings = ("env=toys:Slow-v0", "+env.kwargs.seconds=0.6", "total_steps=128", "run_dir=run", "hang_timeout=3")
    jobs.launch(*TINY_PPO, *settings, "eval.episodes=1", ranks=2)
    assert Path("run/videos/step_128.mp4").exists()


@pytest.mark.slow
def test_a_wait_outlasts_a_rank_that_works_but_not_one_that_is_gone():
    result = jobs.on_ranks(
        2,
        """
        import time
        world.longest_wait = 2
        for _ in range(40 * world.rank):
            time.sleep(0.1)
            world.heartbeat()
        print(world.gather(world.rank), flush=True)
        time.sleep(100 * world.rank)
        world.gather(None)
        """,
        fails=True,
    )
    assert "[0, 1]" in result.stdout and "Rank 0 waited" in result.stderr
