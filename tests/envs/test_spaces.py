import json

import numpy as np
import pytest
from gymnasium import spaces

import jobs
from oarlock import OarlockError
from oarlock.envs.actions import Actions
from oarlock.envs.observations import Observations
from oarlock.envs.spaces import space_from_json, space_to_json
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
        Observations(spaces.Box(0, 1, (3,))).check([0.5])


def test_the_whole_range_of_each_dimension_is_reachable():
    space = ACTION_SPACES["matrix"][0]
    low, middle, high, beyond = Actions(space).to_env(np.repeat([[-1.0], [0], [1], [3]], 4, axis=1))
    np.testing.assert_array_equal([low, middle, high, beyond], [space.low, [[6, 0], [2, -7]], space.high, space.high])


def test_whole_number_boxes_round():
    assert Actions(spaces.Box(0, 4, (1,), np.int32)).to_env(np.array([[0.9], [-0.6]])).tolist() == [[4], [1]]


@pytest.mark.parametrize("space", [NESTED, *(space for space, _ in ACTION_SPACES.values())])
def test_spaces_survive_strict_json(space):
    assert space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False))) == space


@pytest.mark.parametrize("shape", [(4, 5), (2, 4, 5, 3)])
def test_grey_and_stacked_pictures_stay_bytes(shape):
    observations, picture = Observations(spaces.Box(0, 255, shape, np.uint8)), np.arange(np.prod(shape), dtype=np.uint8)
    batch = observations.zeros(2)
    observations.writer(batch)(1, picture.reshape(shape))
    np.testing.assert_array_equal(batch["image"][1].ravel(), picture, strict=True)


def test_a_policy_starts_inside_a_one_sided_bound():
    space = spaces.Box(np.float32([5, -np.inf]), np.float32([np.inf, -5]))
    assert Actions(space).to_env(np.array([[0.0, 0], [9, 9]])).tolist() == [[6, -6], [15, -5]]
