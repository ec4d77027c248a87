"""Inputs on which to try a converted file. They cover the signs and the range that the policy met in training."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrl.core.spaces.leaves.leaf import Leaf, Spread
from tfrl.core.spaces.masks import without_legal_action
from tfrl.core.spaces.observations import MASK_KEY
from tfrl.policies.interface import STATE_KEY, Interface

_MOST_ROWS = 512
_FEWEST_ROWS = 8
_MOST_NUMBERS = 2**21


def probes(interface: Interface, variables: Sequence[tf.Variable]) -> dict[str, np.ndarray]:
    """A batch of valid inputs of `Interface.decide`, for a policy with these variables. It is always the same."""
    generator = np.random.default_rng(0)
    leaves = interface.observations.leaves
    width = sum(leaf.size + leaf.units for leaf in leaves) + interface.actions.size
    rows = int(np.clip(_MOST_NUMBERS // width, _FEWEST_ROWS, _MOST_ROWS))
    measurements = [leaf for leaf in leaves if leaf.is_measurement]
    spreads = _spreads(measurements, variables)

    inputs = {leaf.name: leaf.probes(rows, spreads.get(leaf.name), generator) for leaf in leaves}
    if interface.masked:
        masks = [_branch_masks(size, rows, generator) for size in interface.actions.mask_sizes]
        inputs[MASK_KEY] = np.concatenate(masks, axis=1)
        # A mask may allow only members that a set lacks.
        legal = np.asarray(interface.legal_mask(inputs))
        inputs[MASK_KEY][without_legal_action(legal, interface.actions.mask_sizes)] = True
    if interface.players:
        inputs["player"] = generator.integers(interface.players, size=rows, dtype=np.int32)
    if interface.state_size:
        states = generator.uniform(-1, 1, [rows, interface.state_size]).astype(np.float32)
        states[::4] = 0  # The start of an episode.
        inputs[STATE_KEY] = states
    return inputs


def _spreads(measurements: list[Leaf], variables: Sequence[tf.Variable]) -> dict[str, Spread]:
    """By leaf, from the policy's first normaliser, if it has seen anything."""
    sizes = [leaf.statistics_size for leaf in measurements]
    whole = _stored_spread(sum(sizes), variables)
    if whole is None:
        return {}
    is_untouched = (whole.center == 0).all() and (whole.size == 1).all()
    if is_untouched:
        return {}
    spreads = {}
    start = 0
    for leaf in measurements:
        end = start + leaf.statistics_size
        spreads[leaf.name] = Spread(whole.center[start:end], whole.size[start:end])
        start = end
    return spreads


def _stored_spread(size: int, variables: Sequence[tf.Variable]) -> Spread | None:
    """A loaded policy has no layers, so its normaliser is known only by the names and shapes of its variables."""
    by_name: dict[str, np.ndarray] = {}
    for variable in variables:
        if variable.shape == [size]:
            last_part = variable.name.rpartition("/")[2]
            by_name.setdefault(last_part.partition(":")[0], variable.numpy())
    if {"mean", "variance"} <= by_name.keys():
        return Spread(by_name["mean"], np.sqrt(by_name["variance"]))
    if {"center", "size"} <= by_name.keys():  # PPG's names.
        return Spread(by_name["center"], by_name["size"])
    return None


def _branch_masks(size: int, rows: int, generator: np.random.Generator) -> np.ndarray:
    """Each row allows some choice, and about half allow all."""
    masks = generator.random([rows, size]) < 0.5
    surely_legal = generator.integers(size, size=rows)
    masks[np.arange(rows), surely_legal] = True
    allows_all = generator.random(rows) < 0.5
    masks[allows_all] = True
    return masks
