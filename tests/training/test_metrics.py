from pathlib import Path

import pytest

import jobs


@pytest.mark.slow
def test_episodes_and_metrics_are_pooled_over_the_ranks_that_have_them():
    Path("nvidia-smi").write_text("#!/bin/sh\necho '10, 1'; echo '30, 2'; echo '[N/A], 9'")
    Path("nvidia-smi").chmod(0o755)
    jobs.on_ranks(
        3,
        """
        import os, time
        from types import SimpleNamespace
        import numpy as np
        from oarlock.core.progress import Progress
        from oarlock.core.stopwatch import Stopwatch
        from oarlock.core.types import Episode
        from oarlock.evaluation.findings import Findings
        from oarlock.evaluation.scoreboard import Scoreboard
        from oarlock.training.metrics import MetricsLogger
        from oarlock.training.monitor import Monitor

        agent = SimpleNamespace(grad_steps=5, weights=lambda: [np.zeros(1000, "f4")], replay_bytes=world.rank)
        monitor = Monitor(agent, world, ["a", "b", "a"], on_gpu=True)
        logger = MetricsLogger(agent, world, Stopwatch(), 10, Scoreboard(), Findings(), [monitor.read])
        returns = [[1, 2, 3], [], [10]][world.rank]
        metrics = [{"mixed": 1}, {"mixed": 2.5, "rare": 7}, {"undefined": float("nan")}][world.rank]
        logger.add_iteration(metrics, [Episode(value, 1, None) for value in returns])
        os.environ["PATH"] = os.getcwd()
        time.sleep(1.0 * (world.rank == 1))
        logger(Progress(100, 100).after(10))
        row = logger.last_row
        assert (row["train/reward_mean"], row["train/reward_std"], row["episodes"]) == (4.0, 12.5**0.5, 4)
        assert (row["train/mixed"], row["train/rare"], row["grad_steps"]) == (1.75, 7, 5)
        assert not {"train/undefined", "train/success_rate_mean", "reward"} & row.keys()
        assert (row["system/model_bytes"], row["system/replay_bytes"]) == (4000, 3)
        assert (row["system/node1/gpu_percent"], row["system/node0/gpu_memory_bytes"]) == (20, 3 * 2**20)
        assert "system/node2/cpu_percent" not in row and row["system/node0/memory_bytes"] > 1e7
        assert 0.3 < row["system/wait_share"] < 0.8  # two of three ranks waited for the other

        logger(Progress(100, 100).after(20))
        assert logger.last_row["episodes"] == 4 and "train/reward_mean" not in logger.last_row
        """,
    )
