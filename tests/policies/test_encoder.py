import numpy as np
import pytest
from gymnasium import spaces

from tfrl.core.spaces.observations import Observations
from tfrl.policies.encoder import Encoder


def encode(space, batch):
    observations = Observations(space)
    leaves = observations.split(batch)
    return Encoder(observations, normalize=True)(list(observations.arrays(leaves, (len(leaves[0]),))))


def test_categories_are_one_hot_from_their_start():
    assert encode(spaces.Discrete(3, start=5), [7]).numpy().tolist() == [[0, 0, 1]]
    assert encode(spaces.MultiDiscrete([2, 3], start=[-1, 4]), [[-1, 5]]).numpy().tolist() == [[1, 0, 0, 1, 0]]


def test_leaves_are_joined_in_the_order_of_their_keys_without_the_mask():
    inner = spaces.Tuple([spaces.MultiBinary(2), spaces.Box(-9, 9, (1, 2), np.int8)])
    space = spaces.Dict([("z", spaces.Box(-9, 9, ())), ("action_mask", spaces.MultiBinary(3)), ("a", inner)])
    assert encode(space, {"z": [0.5], "a": ([[1, 0]], [[[-3, 4]]])}).numpy().tolist() == [[1, 0, -3, 4, 0.5]]


@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((9, 12), (0, 1)),
        ((9, 12, 3), (0, 1, 2)),
        ((4, 9, 12), (1, 2, 0)),
        ((2, 9, 12, 3), (1, 2, 0, 3)),
        ((2, 3, 9, 12), (2, 3, 0, 1)),
    ],
)
def test_images_stay_bytes_until_they_are_scaled_once(shape, order):
    space = spaces.Box(0, 255, shape, np.uint8, seed=0)
    image = space.sample()
    assert Observations(space).leaves[0].dtype == "uint8"
    np.testing.assert_allclose(
        encode(space, image[None])[0], image.transpose(order).reshape(9, 12, -1) / 255, rtol=1e-6
    )
