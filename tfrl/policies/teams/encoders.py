"""From what a member observes, or all members do, to what their networks take."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.devices.replicas import Distributed
from tfrl.core.spaces.observations import Observations
from tfrl.core.spaces.teams import ABSENT, JOINING, Team
from tfrl.policies.encoder import Encoder, Features

_MakeSymbol = Callable[[str, tuple[int | None, ...], str], keras.KerasTensor]


class MemberFeatures(NamedTuple):
    """What a group's network takes."""

    own: Features
    role: Tensor  # [batch, members of the group], one-hot. It lets members that see the same do different things.


class GroupFeatures(NamedTuple):
    """The features of all members of a group, each [batch, member, ...]. A team's are a tuple of these."""

    own: Features
    present: Tensor  # 1 or 0, as is the next
    joining: Tensor


class _MemberSteps(NamedTuple):
    observation: list[Tensor]
    valid: Tensor


class MemberEncoder(Encoder):
    """The encoder that a group shares. It takes the member's number after the leaves."""

    def __init__(self, observations: Observations, members: Sequence[int], **settings: Any) -> None:
        super().__init__(observations, **settings)
        self.name = f"encoder_{members[0]}"
        self.members = np.array(members, np.int32)

    def own_features(self, leaves: Sequence[Tensor]) -> Features:
        """Those of an observation, whoever makes it."""
        return super()._encode(leaves)

    def own_symbols(self, make: _MakeSymbol) -> Features:
        """The same as symbols."""
        return super()._symbolic_features(make)

    def _encode(self, values: Sequence[Tensor]) -> Any:
        *leaves, member = values
        role = tf.reshape(member, [-1, 1]) == self.members
        return MemberFeatures(self.own_features(leaves), tf.cast(role, tf.float32))

    def _symbolic_features(self, make: _MakeSymbol) -> Any:
        return MemberFeatures(self.own_symbols(make), make("role", self.members.shape, "float32"))


class TeamEncoder(Encoder):
    """Encodes a joint observation. Each group has its own statistics, of the members that are present."""

    def __init__(self, observations: Observations, team: Team, groups: Sequence[MemberEncoder]) -> None:
        super().__init__(observations, normalize=False, recurrent=groups[0].recurrent)
        self.groups = list(groups)
        counts = [len(groups[number].observations.leaves) for number in team.group_numbers]
        self._first_leaves = np.cumsum([0, *counts])

    def update(self, steps: Distributed) -> None:
        for group in self.groups:
            group.update(steps.map(functools.partial(self._member_steps, group)))

    def _encode(self, values: Sequence[Tensor]) -> Any:
        features = []
        for group in self.groups:
            rows = group.own_features(self._member_rows(group, values))
            own = tf.nest.map_structure(functools.partial(_by_member, len(group.members)), rows)
            status = self._status(group, values)
            present = tf.cast(status != ABSENT, tf.float32)
            joining = tf.cast(status == JOINING, tf.float32)
            features.append(GroupFeatures(own, present, joining))
        return tuple(features)

    def _symbolic_features(self, make: _MakeSymbol) -> Any:
        def for_members(group: MemberEncoder, name: str, shape: tuple[int | None, ...], dtype: str) -> Any:
            return make(f"{group.name}_{name}", (len(group.members), *shape), dtype)

        features = []
        for group in self.groups:
            own = group.own_symbols(functools.partial(for_members, group))
            present = for_members(group, "present", (), "float32")
            joining = for_members(group, "joining", (), "float32")
            features.append(GroupFeatures(own, present, joining))
        return tuple(features)

    def _member_steps(self, group: MemberEncoder, steps: Any) -> _MemberSteps:
        present = self._status(group, steps.observation) != ABSENT
        valid = present & tf.reshape(steps.valid, [-1, 1])
        return _MemberSteps(self._member_rows(group, steps.observation), valid)

    def _member_rows(self, group: MemberEncoder, values: Sequence[Tensor]) -> list[Tensor]:
        """The leaves of a group's members, each [batch * member, ...]."""
        rows = []
        for index, leaf in enumerate(group.observations.leaves):
            places = self._first_leaves[group.members] + index
            by_member = [tf.reshape(values[place], [-1, *leaf.shape]) for place in places]
            rows.append(as_rows(tf.stack(by_member, axis=1)))
        return rows

    def _status(self, group: MemberEncoder, values: Sequence[Tensor]) -> Tensor:
        """[batch, member]."""
        status = values[self._first_leaves[-1]]
        return tf.gather(tf.reshape(status, [-1, status.shape[-1]]), group.members, axis=1)


def as_rows(values: Tensor) -> Tensor:
    """[batch, member, ...] as [batch * member, ...]."""
    return tf.reshape(values, [-1, *values.shape[2:]])


def _by_member(count: int, rows: Tensor) -> Tensor:
    return tf.reshape(rows, [-1, count, *rows.shape[1:]])
