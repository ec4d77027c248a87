"""A network's outputs for an action with Picks, whose choices are scored by layers that all members share."""

import math

import keras

from tfrl.core.spaces.actions import Actions
from tfrl.core.spaces.leaves.member_layers import Scoring
from tfrl.core.spaces.leaves.members import Members
from tfrl.core.spaces.observations import Observations
from tfrl.core.spaces.sets import Pick
from tfrl.math.sequences import AnyFeatures, RecurrentFeatures


def with_scores(
    observations: Observations,
    actions: Actions,
    others: keras.KerasTensor | None,
    features: AnyFeatures,
    context: keras.KerasTensor,
    gain: float,
) -> keras.KerasTensor:
    """What `TaskSpec.with_picks` gives."""
    branches = actions.branches
    assert branches
    pieces = []
    start = 0
    end = actions.size - branches.size  # The continuous entries come first.
    sizes = iter(branches.sizes)
    for part in branches.parts.values():
        size = sum(next(sizes) for _ in range(math.prod(part.shape)))
        if not isinstance(part, Pick):
            end += size
            continue
        if others is not None and end > start:
            pieces.append(others[:, start:end])
        pieces.append(_scores(observations, part, features, context, gain))
        start = end
    if others is not None and end > start:
        pieces.append(others[:, start:end])
    if len(pieces) == 1:
        return pieces[0]
    return keras.layers.Concatenate(dtype="float32")(pieces)


def _scores(
    observations: Observations, pick: Pick, features: AnyFeatures, context: keras.KerasTensor, gain: float
) -> keras.KerasTensor:
    (leaf,) = [leaf for leaf in observations.leaves if leaf.path == pick.path]
    assert isinstance(leaf, Members)
    if isinstance(features, RecurrentFeatures):
        features = features.features
    if isinstance(features, dict):
        features = features[leaf.name]
    return Scoring(leaf.member_units, gain)([features, context])
