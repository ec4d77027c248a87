import itertools
import json

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tfrl.core.spaces.actions import actions_of, native_actions
from tfrl.core.spaces.descriptions import build_space, describe_space
from tfrl.core.spaces.masks import flat_mask
from tfrl.core.spaces.observations import Observations


@pytest.mark.parametrize(
    ("space", "count"),
    [
        (spaces.Discrete(4, start=-2), 4),
        (spaces.MultiDiscrete([2, 5, 3]), 30),
        (spaces.MultiDiscrete([2, 5, 3], start=[-1, 3, 0]), 30),
        (spaces.MultiDiscrete([[2, 3], [1, 4]]), 24),
        (spaces.MultiBinary([1, 3]), 8),
    ],
)
def test_every_discrete_action_is_valid_and_reachable(space, count):
    actions = actions_of(space)
    choices = tf.constant(list(itertools.product(*map(range, actions.sizes))))
    decoded = native_actions(space, actions.decode(choices).numpy())
    assert all(map(space.contains, decoded))
    assert len({each.tobytes() for each in decoded}) == count


def test_padding_is_never_legal_and_makes_a_round_trip():
    actions, flat = actions_of(spaces.MultiDiscrete([1, 3, 2])), tf.reshape(tf.range(12.0), [2, 6])
    assert actions.legal().numpy().tolist() == [[1, 0, 0], [1, 1, 1], [1, 1, 0]]
    assert actions.pad(flat).numpy()[0][actions.legal()].tolist() == [0, 1, 2, 3, 4, 5]
    np.testing.assert_array_equal(actions.unpad(actions.pad(flat)), flat)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(), (2, 2)])
def test_clipped_actions_are_in_the_box(dtype, shape):
    space = spaces.Box(-0.7, 0.1, shape, dtype)
    actions = actions_of(space)
    decoded = actions.decode(tf.constant([[5.0], [-5.0]]) * tf.ones([1, actions.size])).numpy()
    assert space.low.min() <= float(decoded.min()) and float(decoded.max()) <= float(space.high.max())
    assert all(space.contains(native_actions(space, decoded)[row, ...]) for row in range(2))
    np.testing.assert_allclose(decoded.reshape(2, -1)[:, 0], [0.1, -0.7], atol=1e-3)


def test_an_integer_box_is_rounded():
    assert actions_of(spaces.Box(0, 9, (3,), np.int64)).decode(tf.constant([[-3, 2.6, 40]])).numpy().tolist() == [
        [0, 3, 9]
    ]


def test_bins_include_both_ends_and_need_bounds():
    actions = actions_of(spaces.Box(np.float32([-1, 0]), np.float32([1, 6])), bins=(3, 4))
    assert actions.decode(tf.constant([[0, 0], [1, 1], [2, 3]])).numpy().tolist() == [[-1, 0], [0, 2], [1, 6]]
    with pytest.raises(ValueError, match="need bounds"):
        actions_of(spaces.Box(-np.inf, np.inf, (1,)), bins=3)
    with pytest.raises(ValueError, match="limit"):
        actions_of(spaces.Box(-1, 1, (2,)), bins=10**9)


@pytest.mark.parametrize(
    "space", [spaces.Text(5), spaces.Graph(spaces.Discrete(2), None), spaces.OneOf([spaces.Discrete(2)])]
)
def test_other_spaces_are_refused_by_name(space):
    with pytest.raises(TypeError, match=f"{type(space).__name__} observations.*observation_inner"):
        Observations(spaces.Dict(inner=space))
    with pytest.raises(TypeError, match=f"{type(space).__name__} actions"):
        actions_of(space)


def test_the_order_of_keys_does_not_matter():
    entries = [("b", spaces.Discrete(2)), ("a", spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, 1)]))]
    one, other = spaces.Dict(entries), spaces.Dict(entries[::-1])
    assert describe_space(one) == describe_space(other)
    for space in (one, other):
        assert [leaf.name for leaf in Observations(space).leaves] == [
            "observation_a_0",
            "observation_a_1",
            "observation_b",
        ]


def test_a_description_survives_strict_json():
    boxes = [spaces.Box(np.float64([-np.inf, 0.1]), np.inf, dtype=np.float64), spaces.Box(0, 255, (9, 9), np.uint8)]
    others = [spaces.MultiDiscrete([[2, 3]], start=[[1, -1]]), spaces.MultiBinary([2, 2]), spaces.Discrete(3, start=5)]
    space = spaces.Dict(a=spaces.Tuple(boxes), b=spaces.Tuple(others), c=spaces.Box(-1, 1, ()))
    assert build_space(json.loads(json.dumps(describe_space(space), allow_nan=False))) == space


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (spaces.Box(0, 1, (3,)), 0.5, "shape"),
        (spaces.Box(0, 1, (1,)), ["a"], "dtype"),
        (spaces.Discrete(3, start=5), 4, "outside"),
        (spaces.Discrete(3), 1.5, "cannot hold"),
        (spaces.Box(0, 255, (8, 8), np.uint8), np.full((8, 8), 0.5), "cannot hold"),
    ],
)
def test_an_observation_that_does_not_fit_is_named(space, value, message):
    with pytest.raises((ValueError, TypeError), match=f"observation .*{message}"):
        Observations(space).arrays([value], ())


def test_gymnasium_masks_become_flat():
    nested = ((np.int8([1, 0]), np.int8([0, 1, 1])), (np.int8([1]), np.int8([0, 1])))
    assert flat_mask(nested, spaces.MultiDiscrete([[2, 3], [1, 2]])).tolist() == [1, 0, 0, 1, 1, 1, 0, 1]
    assert flat_mask(np.int8([0, 1, 2]), spaces.MultiBinary(3)).tolist() == [1, 0, 0, 1, 1, 1]
    with pytest.raises(ValueError, match="holds 1 or True"):
        flat_mask([0, 2, 3], spaces.Discrete(3))
