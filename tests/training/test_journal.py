import jobs


def test_episodes_and_metrics_are_pooled_over_the_ranks_that_have_them():
    jobs.on_ranks(
        3,
        """
        from types import SimpleNamespace
        from oarlock.core.progress import Progress
        from oarlock.core.stopwatch import Stopwatch
        from oarlock.core.types import Episode
        from oarlock.training.journal import Journal

        journal = Journal(SimpleNamespace(grad_steps=5), world, Stopwatch(), every=10)
        returns = [[1, 2, 3], [], [10]][world.rank]
        metrics = [{"mixed": 1}, {"mixed": 2.5, "rare": 7}, {"undefined": float("nan")}][world.rank]
        journal.add_turn(metrics, [Episode(value, 1, None) for value in returns])
        journal(Progress(100, 100).after(10))
        row = journal.last_row
        assert (row["train/reward_mean"], row["train/reward_std"], row["episodes"]) == (4.0, 12.5**0.5, 4)
        assert (row["train/mixed"], row["train/rare"], row["grad_steps"]) == (1.75, 7, 5)
        assert not {"train/undefined", "train/success_rate_mean", "reward"} & row.keys()

        journal(Progress(100, 100).after(20))
        assert journal.last_row["episodes"] == 4 and "train/reward_mean" not in journal.last_row
        """,
    )
