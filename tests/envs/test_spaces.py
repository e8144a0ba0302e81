import json

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jobs
from oarlock import OarlockError
from oarlock.envs.boundary import ObservationCheck
from oarlock.envs.spaces.actions import Actions
from oarlock.envs.spaces.nested import space_from_json, space_to_json
from oarlock.envs.spaces.observations import Observations
from toys import ACTION_SPACES, NESTED


def test_blackjack_has_45_features():
    assert jobs.task("Blackjack-v1").observations.zeros(1)["vector"].shape == (1, 45)


def test_nested_observations_flatten_and_images_stay_bytes():
    observations = Observations(NESTED)
    batch = observations.zeros(2)
    picture = np.arange(4, dtype=np.uint8).reshape(2, 2, 1)
    observations.writer(batch)(
        1, {"z": (-1, [[2, 1]]), "a": {"bits": [[1, 0], [0, 1]], "count": 9}, "picture": picture}
    )
    assert batch["vector"].tolist() == [[0] * 13, [1, 0, 0, 0, 1, 0, 0, 1, 1, 0, 0, 1, 9]]
    np.testing.assert_array_equal(batch["image.picture"][1], picture, strict=True)


def test_an_observation_of_the_wrong_shape_is_not_broadcast():
    with pytest.raises(OarlockError, match=r"shape \(1,\), but its space has shape \(3,\)"):
        ObservationCheck(spaces.Box(0, 1, (3,)), "It")([0.5], {})


def test_the_whole_range_of_each_dimension_is_reachable():
    space = ACTION_SPACES["matrix"][0]
    low, middle, high, beyond = Actions(space).to_env(np.repeat([[-1.0], [0], [1], [3]], 4, axis=1))
    np.testing.assert_array_equal([low, middle, high, beyond], [space.low, [[6, 0], [2, -7]], space.high, space.high])


def test_whole_number_boxes_round():
    assert Actions(spaces.Box(0, 4, (1,), np.int32)).to_env(np.array([[0.9], [-0.6]])).tolist() == [[4], [1]]


@pytest.mark.parametrize("space", [NESTED, *(space for space, _ in ACTION_SPACES.values())])
def test_spaces_survive_strict_json(space):
    assert space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False))) == space


def test_batches_convert_as_single_observations_do():
    observations, space = Observations(NESTED), gymnasium.vector.utils.batch_space(NESTED, 5)
    space.seed(0)
    batch, expected = space.sample(), observations.zeros(5)
    for row, observation in enumerate(gymnasium.vector.utils.iterate(space, batch)):
        observations.writer(expected)(row, observation)
    for xp in (np, jnp):
        np.testing.assert_equal({part: np.asarray(x) for part, x in observations.convert(batch, xp).items()}, expected)


@pytest.mark.parametrize(
    ("space", "pixel", "shape", "stored_at"),
    [
        (spaces.Box(0, 255, (4, 5), np.uint8), (3, 1), (4, 5, 1), (3, 1, 0)),
        (spaces.Box(0, 255, (4, 8, 9), np.uint8), (3, 1, 2), (8, 9, 4), (1, 2, 3)),
        (spaces.Box(0, 255, (2, 4, 5, 3), np.uint8), (1, 3, 4, 2), (4, 5, 6), (3, 4, 5)),
        (spaces.Box(0, 1, (10, 10, 4), bool), (7, 1, 2), (10, 10, 4), (7, 1, 2)),
        (spaces.Box(0, 1, (10, 10, 10), np.float32), (7, 1, 2), (10, 10, 10), (7, 1, 2)),
    ],
)
def test_pictures_become_bytes_with_their_channels_last(space, pixel, shape, stored_at):
    observations, picture, expected = Observations(space), space.low.copy(), np.zeros(shape, np.uint8)
    picture[pixel], expected[stored_at] = space.high[pixel], 255
    batch = observations.zeros(2)
    observations.writer(batch)(1, picture)
    np.testing.assert_array_equal(batch["image"][1], expected, strict=True)


def test_a_policy_starts_inside_a_one_sided_bound():
    space = spaces.Box(np.float32([5, -np.inf]), np.float32([np.inf, -5]))
    assert Actions(space).to_env(np.array([[0.0, 0], [9, 9]])).tolist() == [[6, -6], [15, -5]]
