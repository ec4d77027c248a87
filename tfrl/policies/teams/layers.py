"""The members' networks side by side, as one network for the joint action."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.sequences import RecurrentFeatures
from tfrl.policies.recurrence import Recurrent, with_state
from tfrl.policies.teams.encoders import GroupFeatures, MemberFeatures, as_rows


class Members(Recurrent):
    """Runs each group's model on each of its members. It gives the parts of the joint outputs, and then any state.

    An absent member's outputs are 0. So it adds nothing to a sum of Q-values, nor to a KL or a ratio of probabilities.

    Args:
        state_size: That of one member, or 0. The joint state begins with the members' states, group by group.
    """

    def __init__(self, models: Sequence[keras.Model], state_size: int) -> None:
        super().__init__(dtype="float32", autocast=False)
        self.models = list(models)
        self._stepping = [with_state(model) for model in models if state_size]
        self._state_size = state_size
        self.built = True

    def call(self, features: Any) -> list[Tensor]:
        groups = features.features if self._state_size else features
        outputs = []
        states = []
        start = 0
        for number, group in enumerate(groups):
            count = group.present.shape[1]
            rows = _member_features(group)
            if self._state_size:
                width = count * self._state_size
                recurrent = _recurrent_rows(rows, group, features.restart, features.state[:, start : start + width])
                own, state = self._stepping[number](recurrent, training=False)
                states.append(tf.reshape(state, [-1, width]))
                start += width
            else:
                own = self.models[number](rows, training=False)
            outputs.append([abreast(part, group.present) for part in tf.nest.flatten(own)])
        return joined_outputs(outputs, _concatenated) + ([_concatenated(states)] if states else [])

    def compute_output_spec(self, features: Any) -> list[keras.KerasTensor]:
        groups = features.features if self._state_size else features
        counts = [group.present.shape[1] for group in groups]
        by_group = [
            [count * part.shape[1] for part in model.outputs] for count, model in zip(counts, self.models, strict=True)
        ]
        widths = joined_outputs(by_group, sum)
        if self._state_size:
            widths.append(sum(counts) * self._state_size)
        return [keras.KerasTensor((None, width)) for width in widths]


def abreast(rows: Tensor, present: Tensor) -> Tensor:
    """[batch * member, size] as [batch, member * size], with zeros for the members that are absent."""
    count = present.shape[1]
    size = rows.shape[1]
    return tf.reshape(rows * tf.reshape(present, [-1, 1]), [-1, count * size])


def joined_outputs(outputs: Sequence[Sequence[Any]], join: Callable[[list[Any]], Any]) -> list[Any]:
    """The parts of an actor's outputs for a Tuple of actions, from those for each: means, deviations, then logits."""
    gaussians = [parts for parts in outputs if len(parts) > 1]
    means = [parts[0] for parts in gaussians]
    log_stds = [parts[1] for parts in gaussians]
    logits = [parts[-1] for parts in outputs if len(parts) != 2]
    return [join(parts) for parts in (means, log_stds, logits) if parts]


def _concatenated(parts: list[Tensor]) -> Tensor:
    return tf.concat(parts, axis=1)


def _member_features(group: GroupFeatures) -> MemberFeatures:
    count = group.present.shape[1]
    roles = group.present[:, :, None] * tf.eye(count)
    return MemberFeatures(tf.nest.map_structure(as_rows, group.own), as_rows(roles))


def _recurrent_rows(rows: Any, group: GroupFeatures, restart: Tensor, state: Tensor) -> RecurrentFeatures:
    """Each member has a sequence of its own, which also starts anew where the member joins."""
    count = group.present.shape[1]
    restarts = as_rows(restart[:, None] | (group.joining > 0))
    states = tf.reshape(state, [-1, state.shape[1] // count])
    # The first step of every sequence comes first.
    joins_at_start = as_rows(group.joining)[: states.shape[0], None] > 0
    return RecurrentFeatures(rows, restarts, tf.where(joins_at_start, 0.0, states))
