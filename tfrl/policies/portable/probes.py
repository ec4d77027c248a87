"""Inputs on which to try a converted file. They cover the signs and the range that the policy met in training."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.core.spaces.observations import MASK_KEY, Leaf
from tfrl.policies.interface import STATE_KEY, Interface

_MOST_ROWS = 512
_FEWEST_ROWS = 8
_MOST_NUMBERS = 2**21
# People write 1e30 or the largest float where they mean no bound at all.
_LARGEST_BOUND = 1e12


class Spread(NamedTuple):
    """Where measurements lay in training: flat arrays, with an entry for each."""

    center: np.ndarray
    size: np.ndarray


def probes(interface: Interface, variables: Sequence[tf.Variable]) -> dict[str, np.ndarray]:
    """A batch of valid inputs of an export's signature, for a policy with these variables. It is always the same."""
    generator = np.random.default_rng(0)
    leaves = interface.observations.leaves
    width = sum(leaf.size for leaf in leaves) + interface.actions.size
    rows = int(np.clip(_MOST_NUMBERS // width, _FEWEST_ROWS, _MOST_ROWS))
    spreads = _spreads([leaf for leaf in leaves if leaf.is_measurement], variables)

    inputs = {leaf.name: _observations(leaf, spreads.get(leaf.name), rows, generator) for leaf in leaves}
    if interface.masked:
        inputs[MASK_KEY] = np.concatenate([_masks(size, rows, generator) for size in interface.actions.mask_sizes], 1)
    if interface.players:
        inputs["player"] = generator.integers(interface.players, size=rows, dtype=np.int32)
    if interface.state_size:
        states = generator.uniform(-1, 1, [rows, interface.state_size]).astype(np.float32)
        states[::4] = 0  # The start of an episode.
        inputs[STATE_KEY] = states
    return inputs


def _spreads(leaves: list[Leaf], variables: Sequence[tf.Variable]) -> dict[str, Spread]:
    """By leaf, from the policy's first normaliser, if it has seen anything. A loaded policy's is known only by name."""
    sizes = [leaf.size for leaf in leaves]
    fitting = [each for each in reversed(variables) if each.shape == [sum(sizes)]]
    named = {each.name.rpartition("/")[2].partition(":")[0]: each.numpy() for each in fitting}
    if {"mean", "variance"} <= named.keys():
        whole = Spread(named["mean"], np.sqrt(named["variance"]))
    elif {"center", "size"} <= named.keys():  # PPG's
        whole = Spread(named["center"], named["size"])
    else:
        return {}
    if (whole.center == 0).all() and (whole.size == 1).all():
        return {}
    ends = np.cumsum(sizes)[:-1]
    parts = map(Spread, np.split(whole.center, ends), np.split(whole.size, ends))
    return {leaf.name: part for leaf, part in zip(leaves, parts, strict=True)}


def _observations(leaf: Leaf, spread: Spread | None, rows: int, generator: np.random.Generator) -> np.ndarray:
    shape = (rows, *leaf.shape)
    if leaf.limits is not None:
        return generator.integers(*leaf.limits, shape, np.int32, endpoint=True)
    if spread is None:
        values = _within_bounds(leaf, rows, generator)
    else:
        values = spread.center + spread.size * _of_all_sizes(0.03, 10, (rows, leaf.size), generator)
    dtype = tf.as_dtype(leaf.dtype)
    if dtype.is_integer:
        values = np.round(values)
    return np.clip(values, dtype.min, dtype.max).astype(leaf.dtype).reshape(shape)


def _within_bounds(leaf: Leaf, rows: int, generator: np.random.Generator) -> np.ndarray:
    """Without statistics: half of the rows fill the bounds, and half lie at all distances from the point nearest 0."""
    low = leaf.space.low.ravel().astype(np.float64)
    high = leaf.space.high.ravel().astype(np.float64)
    origin = np.clip(0, low, high)
    values = origin + _of_all_sizes(0.01, 1000, (rows, leaf.size), generator)
    values[0] = origin

    bounded = (low > -_LARGEST_BOUND) & (high < _LARGEST_BOUND)
    values[1::2, bounded] = generator.uniform(low[bounded], high[bounded], (rows // 2, bounded.sum()))
    return np.clip(values, low, high)


def _of_all_sizes(least: float, most: float, shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
    """Normal numbers, with a standard deviation that grows from row to row."""
    return np.geomspace(least, most, shape[0])[:, None] * generator.normal(size=shape)


def _masks(size: int, rows: int, generator: np.random.Generator) -> np.ndarray:
    """For one branch. Each row allows some choice, and about half allow all."""
    masks = generator.random([rows, size]) < 0.5
    masks[np.arange(rows), generator.integers(size, size=rows)] = True
    masks[generator.random(rows) < 0.5] = True
    return masks
