"""What an agent is told of a team: one task with joint spaces, whose networks are made of the members'."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.spaces.actions import actions_of
from tfrl.core.spaces.leaves.boxes import Grid
from tfrl.core.spaces.observations import Observations
from tfrl.core.spaces.teams import Team
from tfrl.math.distributions import Distribution
from tfrl.policies.encoder import Encoder
from tfrl.policies.interface import Interface
from tfrl.policies.networks import torso
from tfrl.policies.policy import Policy
from tfrl.policies.recurrence import Recurrence, with_state
from tfrl.policies.task_spec import TaskSpec
from tfrl.policies.teams.encoders import MemberEncoder, TeamEncoder, as_rows
from tfrl.policies.teams.layers import Members, abreast, joined_outputs


@dataclasses.dataclass(frozen=True)
class _GroupSpec(TaskSpec):
    """The task of one member of a group. Its role joins the features after any layer of the user's."""

    def _torso(self, features: Any) -> keras.KerasTensor:
        return _concatenated([super()._torso(features.own), features.role])


@dataclasses.dataclass(frozen=True, kw_only=True)
class TeamSpec(TaskSpec):
    """The joint task of a team. A critic sees all members, while in an actor each sees only its own observation.

    Attributes:
        served: The task as the policy has it, for one member at a time.
        groups: The task of a member of each group.
    """

    team: Team
    served: TaskSpec
    groups: Sequence[TaskSpec]

    @classmethod
    def of(cls, served: TaskSpec, *, normalize_actions: bool) -> "TeamSpec":
        """The joint task, from the configured one in the team's `policy_spaces`."""
        team = served.team
        assert team
        shared: dict[str, Any] = {
            "masked": served.masked,
            "network": served.network,
            "observation_epsilon": served.observation_epsilon,
        }
        shares = zip(
            team.groups, _by_group(team, served.observations), team.group_bins(served.actions.bins), strict=True
        )
        groups = []
        for group, observations, bins in shares:
            actions = actions_of(group.action_space, bins, normalized=normalize_actions)
            groups.append(_GroupSpec(observations, actions, recurrence=served.recurrence, **shared))

        observation_space, action_space = team.joint_spaces()
        actions = actions_of(action_space, team.joint_bins(served.actions.bins), normalized=normalize_actions)
        recurrence = None
        if served.recurrence:
            recurrence = Recurrence(team.size * served.recurrence.size)
        observations = Observations(observation_space)
        return cls(observations, actions, recurrence=recurrence, team=team, served=served, groups=groups, **shared)

    def encoder(self, *, normalize: bool = True, center: bool = True, clip: float | None = 10.0) -> Encoder:
        settings = {"normalize": normalize, "center": center, "clip": clip, "epsilon": self.observation_epsilon}
        encoders = [
            MemberEncoder(spec.observations, group.members, recurrent=bool(self.recurrence), **settings)
            for spec, group in zip(self.groups, self.team.groups, strict=True)
        ]
        return TeamEncoder(self.observations, self.team, encoders)

    def of_members(self, encoder: Encoder, make: Callable[[TaskSpec, Encoder], keras.Model]) -> keras.Model:
        """A model of the joint features, from one that `make` gives for each group, with flat outputs or an actor's."""
        return self._joined(encoder, list(map(make, self.groups, encoder.groups)))

    def actor(
        self,
        encoder: Encoder,
        sizes: Sequence[int],
        activation: str,
        initial_log_std: float = 0,
        *,
        smooth_choices: bool = False,
    ) -> keras.Model:
        def of_member(spec: TaskSpec, own: Encoder) -> keras.Model:
            return spec.actor(own, sizes, activation, initial_log_std, smooth_choices=smooth_choices)

        return self.of_members(encoder, of_member)

    def followed_by(self, model: keras.Model, encoder: Encoder, layer: Callable[[Any], Any]) -> keras.Model:
        members = zip(self.groups, _member_models(model), encoder.groups, strict=True)
        return self._joined(encoder, [spec.followed_by(own, own_encoder, layer) for spec, own, own_encoder in members])

    def policy(
        self, model: keras.Model, encoder: Encoder | None = None, *, stochastic: bool, state_size: int = 0
    ) -> Policy:
        """The policy that serves one member at a time, by the networks in `model`, which `of_members` made."""
        assert encoder
        if self.recurrence:
            self.recurrence.follow(encoder, model, is_policy=True)

        def joint_distribution(observation: tuple[Tensor, ...], action_mask: Tensor) -> Distribution:
            return self.distribution(model(encoder(observation), training=False), action_mask)

        served = self.served
        team = self.team
        interface = Interface(
            served.observations, served.actions, stochastic, self.masked, team.size, self._state_size, team
        )
        policy = Policy(interface, self._served_model(_member_models(model), encoder.groups))
        policy.joint_distribution = joint_distribution
        return policy

    @property
    def _state_size(self) -> int:
        """That of one member."""
        return self.served.recurrence.size if self.served.recurrence else 0

    def _joined(self, encoder: Encoder, models: Sequence[keras.Model]) -> keras.Model:
        features = encoder.feature_inputs()
        parts = Members(models, self._state_size)(features)
        if self.recurrence:
            parts = parts[:-1]
        return keras.Model(features, _as_outputs(parts), name=models[0].name)

    def _served_model(self, models: Sequence[keras.Model], encoders: Sequence[MemberEncoder]) -> keras.Model:
        """The model of the policy's leaves, the member's number and any state. Each group reads only its own leaves."""
        leaves = [keras.Input(leaf.shape, dtype=leaf.dtype, name=leaf.name) for leaf in self.served.observations.leaves]
        others = [keras.Input((), dtype="int32", name="player")]
        if self.recurrence:
            others.append(keras.Input([self._state_size], dtype="float32", name="state"))

        unread = iter(leaves)
        outputs = []
        states = []
        for number, (model, encoder) in enumerate(zip(models, encoders, strict=True)):
            features = encoder([*(next(unread) for _ in encoder.observations.leaves), *others])
            stepping = with_state(model) if self.recurrence else model
            named = keras.Model(stepping.input, stepping.outputs, name=f"group_{number}")
            parts = tf.nest.flatten(named(features))
            if self.recurrence:
                is_own = keras.ops.sum(features.features.role, axis=1, keepdims=True)
                states.append(is_own * parts.pop())
            outputs.append(parts)

        result = _as_outputs(joined_outputs(outputs, _concatenated))
        if self.recurrence:
            result = (result, sum(states[1:], states[0]))
        return keras.Model([*leaves, *others], result, name="policy")

    def _torso(self, features: Any) -> keras.KerasTensor:
        """What all members see, and who is there."""

        def rows_of(values: keras.KerasTensor) -> keras.KerasTensor:
            return keras.layers.Lambda(as_rows, values.shape[2:], dtype="float32")(values)

        parts = []
        for spec, group in zip(self.groups, features, strict=True):
            rows = torso(spec.observations, tf.nest.map_structure(rows_of, group.own), self.network)
            width = group.present.shape[1] * rows.shape[1]
            side_by_side = keras.layers.Lambda(lambda inputs: abreast(*inputs), (width,), dtype="float32")
            parts += [side_by_side([rows, group.present]), group.present]
        return _concatenated(parts)


def _by_group(team: Team, served: Observations) -> list[Observations]:
    """Each group's observations, with images that are read as they are among the policy's."""
    unread = iter(served.leaves)
    found = []
    for observations in team.observations:
        read = {leaf.name: next(unread) for leaf in observations.leaves}
        image_axes = {name: leaf.image_axes for name, leaf in read.items() if leaf.image_axes}
        grids = [name for name, leaf in read.items() if isinstance(leaf, Grid)]
        found.append(Observations(observations.space, image_axes, grids, flags_codes=served.flags_codes))
    return found


def _member_models(model: keras.Model) -> list[keras.Model]:
    (members,) = [layer for layer in model.layers if isinstance(layer, Members)]
    return members.models


def _as_outputs(parts: Sequence[keras.KerasTensor]) -> Any:
    if len(parts) == 1:
        return parts[0]
    return tuple(parts)


def _concatenated(parts: list[keras.KerasTensor]) -> keras.KerasTensor:
    if len(parts) == 1:
        return parts[0]
    return keras.layers.Concatenate(dtype="float32")(parts)
