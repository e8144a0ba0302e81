from types import SimpleNamespace

import numpy as np
import pytest

import jobs
from oarlock import OarlockError
from oarlock.core.progress import Progress
from oarlock.training.guards import require_finite

NAN = float("nan")


@pytest.mark.parametrize(
    ("metrics", "first"),
    [
        ({"grad_norm": [1, NAN], "value_loss": [1, np.inf]}, "value_loss became inf first"),
        ({"grad_norm": [NAN, NAN], "value_loss": [1, NAN]}, "grad_norm became nan first"),
        ({"value_loss": [1, 1], "explained_variance": NAN}, "actor/kernel became non-finite first"),
    ],
)
def test_divergence_names_what_went_first(metrics, first):
    agent = SimpleNamespace(weights=lambda: {"actor": {"bias": np.ones(2), "kernel": np.array([1, NAN])}})
    with pytest.raises(OarlockError, match=first):
        require_finite(metrics, agent, Progress(10, 10))


@pytest.mark.slow
def test_a_replica_that_differs_in_one_bit_is_named():
    jobs.on_ranks(
        3,
        """
        from types import SimpleNamespace
        import numpy as np, pytest
        from oarlock import OarlockError
        from oarlock.core.progress import Progress
        from oarlock.core.types import State
        from oarlock.training.guards import ReplicaCheck

        weight = np.ones(3, np.float32)
        check = ReplicaCheck(SimpleNamespace(state=lambda: State({"w": weight}, [world.rank])), world, 10)
        check(Progress(10, 10))
        weight.view(np.int32)[1] += world.rank == 2
        with pytest.raises(OarlockError, match=r"ranks \\[2\\]"):
            check(Progress(10, 10))
        """,
    )
