import numpy as np

from oarlock.extend import Torso


def test_a_sphere_rescales_each_layers_features():
    torso = Torso("sphere", (4,), "relu", "uniform", layer_norm=False)
    weights = {"params": {"Dense_0": {"kernel": np.float32([[3, 4, -9, 0]]), "bias": np.zeros(4, "f4")}}}
    features = torso.apply(weights, np.float32([[1], [100], [0]]))
    np.testing.assert_allclose(features, [[1.2, 1.6, 0, 0], [1.2, 1.6, 0, 0], [0, 0, 0, 0]], rtol=1e-5)
