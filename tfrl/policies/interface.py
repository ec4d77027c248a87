"""What a policy takes and gives, and how a model's output becomes an action."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.spaces.actions import Actions, DiscreteActions, Outputs, actions_of
from tfrl.core.spaces.descriptions import build_space, describe_space
from tfrl.core.spaces.observations import MASK_KEY, Observations
from tfrl.core.spaces.picks import Batch, Picks
from tfrl.core.spaces.teams import Team
from tfrl.math.distributions import Joint, mode, sample_with

STATE_KEY = "state"
VALUES_KEY = "values"
# Masked choices get a very low logit, which any legal one must exceed.
_LARGEST_LOGIT = 1e30

#: Batches by name: the inputs or the outputs of a policy's graph.
Tensors: TypeAlias = dict[str, Tensor]


class _ModelResult(NamedTuple):
    outputs: Outputs
    state: Tensors  # The next state under its name. It is empty unless the model is recurrent.


@dataclasses.dataclass(frozen=True)
class Interface:
    """Everything about a policy but its model.

    Attributes:
        observations: The model takes their leaves: one tensor, or a list if there are several or `players` is set.
        actions: What the model chooses among.
        stochastic: Whether the model gives a distribution, as a Gaussian's mean and log standard deviation, as flat
            logits, or as all three. If not, it gives flat values of which the best is taken, or the continuous choice
            itself.
        masked: Whether training had action masks.
        players: The number of seats in a game. The model then takes the seat, int32 [batch], after the leaves.
        state_size: That of a recurrent model's state, or 0. It takes the state last, and gives a pair: its outputs and
            the next state.
        team: The members that it serves, if it is a team's. `players` is then their number.
    """

    observations: Observations
    actions: Actions
    stochastic: bool
    masked: bool = False
    players: int | None = None
    state_size: int = 0
    team: Team | None = None

    @property
    def plays_game(self) -> bool:
        """Whether it takes a seat among opponents."""
        return bool(self.players) and not self.team

    @functools.cached_property
    def picks(self) -> Picks:
        """The parts of the action that pick a member of a set."""
        return Picks(self.observations, self.actions.space)

    def legal_mask(self, inputs: Mapping[str, Batch]) -> Batch | None:
        """The mask among the inputs of `decide`, less the members that their sets lack."""
        leaves = [inputs[leaf.name] for leaf in self.observations.leaves]
        return self.picks.mask(leaves, inputs.get(MASK_KEY))

    def inputs(self, purpose: Literal["decide", "serve"]) -> list[tf.TensorSpec]:
        """The named inputs of `decide`, or those of an export's signature. Stored exports rely on their order."""
        deciding = purpose == "decide"
        specs = []
        for leaf in self.observations.leaves:
            if deciding:
                specs.append(tf.TensorSpec([None, *leaf.shape], leaf.dtype, leaf.name))
            else:
                specs += leaf.export_inputs()
        mask_width = sum(self.actions.mask_sizes)
        if self.masked or (deciding and mask_width):
            specs.append(tf.TensorSpec([None, mask_width], tf.bool, MASK_KEY))
        if self.players:
            specs.append(tf.TensorSpec([None], tf.int32, "player"))
        if self.state_size:
            specs.append(tf.TensorSpec([None, self.state_size], tf.float32, STATE_KEY))
        if deciding and self.stochastic:
            specs.append(tf.TensorSpec([None, *self.actions.noise_shape], tf.float32, "noise"))
        return specs

    def as_export_inputs(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Inputs of `decide` as an export's signature takes them."""
        converted = dict(inputs)
        for leaf in self.observations.leaves:
            stored = converted.pop(leaf.name)
            converted |= leaf.as_export_inputs(stored)
        return converted

    def decide(self, model: keras.Model, inputs: Tensors) -> Tensors:
        """The action's parts, with `probabilities`, `mean`, `std`, `state` and the model's `values` where they apply.

        Without `noise`, the action is the most likely one. It is for checked inputs. `valid` is false where the model
        overflowed, and the action there means nothing.
        """
        outputs, state = self._run(model, inputs)
        decision = self._decision(outputs, self.legal_mask(inputs), inputs.get("noise"))
        usable_rows = []
        for output in tf.nest.flatten(outputs):
            entry_axes = list(range(1, output.shape.rank))
            usable_rows.append(tf.reduce_all(self._is_usable(output), entry_axes))
        decision["valid"] = functools.reduce(tf.logical_and, usable_rows)
        if self.actions.discrete and not self.stochastic:
            decision[VALUES_KEY] = outputs
        return decision | state

    def serve(self, model: keras.Model, inputs: Tensors) -> Tensors:
        """As `decide`, for any inputs. The action is always in its space, and `valid` is false where one was bad."""
        safe_inputs, checks = self._admit(inputs)
        outputs, state = self._run(model, safe_inputs)

        safe_outputs = []
        for output in tf.nest.flatten(outputs):
            usable = self._is_usable(output)
            checks.append(usable)
            safe_outputs.append(tf.where(usable, output, 0.0))
        outputs = tf.nest.pack_sequence_as(outputs, safe_outputs)

        decision = self._decision(outputs, safe_inputs.get(MASK_KEY), inputs.get("noise"))
        decision["valid"] = _all_in_row(checks)
        if self.state_size:
            # A bad reading must not reach the later steps, which would be valid and wrong.
            state = {STATE_KEY: tf.where(decision["valid"][:, None], state[STATE_KEY], safe_inputs[STATE_KEY])}
        return decision | state

    def choose_anew(self, served: Tensors, noise: Tensor | None) -> Tensors:
        """A loaded stochastic policy's outputs, with the action that goes with `noise`, or else the most likely one."""
        outputs: Outputs = []
        if self.actions.continuous:
            outputs += [served["mean"], tf.math.log(served["std"])]
        if self.actions.branches:
            probabilities = served["probabilities"]
            logits = tf.where(probabilities > 0, tf.math.log(probabilities), -_LARGEST_LOGIT)
            outputs.append(logits)
        if self.actions.discrete:
            (outputs,) = outputs
        decision = self._decision(outputs, None, noise)
        action = {name: decision[name] for name in self.actions.names}
        return served | action

    def to_dict(self) -> dict[str, Any]:
        """As JSON data."""
        data = {
            "observation_space": describe_space(self.observations.space),
            "action_space": describe_space(self.actions.space, ordered=True),
            "bins": self.actions.bins and list(self.actions.bins),
            "stochastic": self.stochastic,
            "masked": self.masked,
            "players": self.players,
        }
        if self.state_size:
            data["state_size"] = self.state_size
        if self.team:
            data["team"] = self.team.to_dict()
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Interface":
        """The inverse of `to_dict`."""
        observation_space = build_space(data["observation_space"])
        action_space = build_space(data["action_space"])
        return cls(
            observations=Observations(observation_space, data.get("image_axes")),
            actions=actions_of(action_space, data["bins"]),
            stochastic=data["stochastic"],
            masked=data["masked"],
            players=data["players"],
            state_size=data.get("state_size", 0),
            team=Team.from_dict(data["team"]) if "team" in data else None,
        )

    def _admit(self, inputs: Tensors) -> tuple[Tensors, list[Tensor]]:
        """An export's inputs as safe ones for `decide`, and flags, [batch, ...], that are false where one was bad."""
        safe = {}
        checks = []
        for leaf in self.observations.leaves:
            admitted = leaf.admit(inputs)
            safe[leaf.name] = admitted.values
            checks += admitted.checks
        if self.players:
            seat = inputs["player"]
            safe["player"] = seat
            checks.append((seat >= 0) & (seat < self.players))
        if self.state_size:
            finite = _is_within(inputs[STATE_KEY], tf.float32.max)
            safe[STATE_KEY] = tf.where(finite, inputs[STATE_KEY], 0.0)
            checks.append(finite)
        mask = self.legal_mask(inputs | safe)
        if self.actions.branches and mask is not None:
            safe[MASK_KEY], has_choice = _playable_mask(self.actions.branches, mask)
            checks.append(has_choice)
        return safe, checks

    def _run(self, model: keras.Model, inputs: Tensors) -> _ModelResult:
        names = [leaf.name for leaf in self.observations.leaves]
        names += [name for name in ("player", STATE_KEY) if name in inputs]
        result = model(as_model_inputs([inputs[name] for name in names]), training=False)
        result = tf.nest.map_structure(lambda output: tf.cast(output, tf.float32), result)
        if not self.state_size:
            return _ModelResult(result, {})
        outputs, state = result
        return _ModelResult(outputs, {STATE_KEY: state})

    def _is_usable(self, output: Tensor) -> Tensor:
        if self.actions.branches:
            return _is_within(output, _LARGEST_LOGIT)
        return _is_within(output, tf.float32.max)

    def _decision(self, outputs: Outputs, mask: Tensor | None, noise: Tensor | None) -> Tensors:
        actions = self.actions
        if not (self.stochastic or actions.discrete):
            return self._named_action(outputs)

        distribution = actions.distribution(outputs, mask)
        if noise is None:
            choice = mode(distribution)
        else:
            choice = sample_with(distribution, noise)
        decision = self._named_action(choice)

        gaussian: Any = distribution
        categorical: Any = distribution
        if isinstance(distribution, Joint):
            gaussian, categorical = distribution
        if actions.continuous:
            decision["mean"] = actions.continuous.in_task_units(gaussian.mean)
            decision["std"] = actions.continuous.unit * tf.exp(gaussian.log_std)
        if actions.branches:
            if self.stochastic:
                probabilities = categorical.probabilities()
            else:
                probabilities = tf.one_hot(choice, actions.branches.widest)
            decision["probabilities"] = actions.branches.unpad(probabilities)
        return decision

    def _named_action(self, choice: Tensor) -> Tensors:
        parts = self.actions.decode_parts(choice)
        return dict(zip(self.actions.names, parts, strict=True))


def as_model_inputs(tensors: list[Tensor]) -> Tensor | list[Tensor]:
    """A policy's model takes a list only if it has several inputs."""
    if len(tensors) == 1:
        return tensors[0]
    return tensors


def row_count(batches: Tensors) -> Tensor:
    """The size of the batch that they all share."""
    first = next(iter(batches.values()))
    return tf.shape(first)[0]


def _playable_mask(branches: DiscreteActions, mask: Tensor) -> tuple[Tensor, Tensor]:
    """`mask` with the first choice allowed in each branch that has none, and which branches have one."""
    legal = branches.legal(mask)
    has_choice = tf.reduce_any(legal, axis=-1, keepdims=True)
    is_first = np.arange(branches.widest) == 0
    playable = legal | (~has_choice & is_first)
    return branches.mask_of(playable), has_choice


def _is_within(values: Tensor, limit: float) -> Tensor:
    """False for a NaN too. LiteRT has no `is_finite`."""
    return tf.abs(values) <= limit


def _all_in_row(checks: list[Tensor]) -> Tensor:
    """For each row of the batch, whether all its flags are set."""
    # ONNX pays for each operation and has no `reduce_all`, hence one minimum over all the flags.
    columns = []
    for flags in checks:
        if flags.shape.rank != 2:
            flags = tf.reshape(flags, [-1, flags.shape[1:].num_elements()])
        columns.append(flags)
    numbers = tf.cast(tf.concat(columns, axis=1), tf.float32)
    return tf.cast(tf.reduce_min(numbers, axis=1), tf.bool)
