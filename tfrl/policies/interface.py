"""What a policy takes and gives, and how a model's output becomes an action."""

import dataclasses
import functools
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.spaces.actions import Actions, actions_of
from tfrl.core.spaces.descriptions import build_space, describe_space
from tfrl.core.spaces.observations import MASK_KEY, Observations
from tfrl.math.distributions import Joint, mode, sample_with

STATE_KEY = "state"
VALUES_KEY = "values"
# Masked choices get a very low logit, which any legal one must exceed.
_LARGEST_LOGIT = 1e30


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
    """

    observations: Observations
    actions: Actions
    stochastic: bool
    masked: bool = False
    players: int | None = None
    state_size: int = 0

    def inputs(self, purpose: Literal["decide", "serve"]) -> list[tf.TensorSpec]:
        """The named inputs of `decide`, or those of them that an export's signature takes."""
        specs = [tf.TensorSpec([None, *leaf.shape], leaf.dtype, leaf.name) for leaf in self.observations.leaves]
        if self.masked or (self.actions.mask_sizes and purpose == "decide"):
            specs.append(tf.TensorSpec([None, sum(self.actions.mask_sizes)], tf.bool, MASK_KEY))
        if self.players:
            specs.append(tf.TensorSpec([None], tf.int32, "player"))
        if self.state_size:
            specs.append(tf.TensorSpec([None, self.state_size], tf.float32, STATE_KEY))
        if self.stochastic and purpose == "decide":
            specs.append(tf.TensorSpec([None, *self.actions.noise_shape], tf.float32, "noise"))
        return specs

    def decide(self, model: keras.Model, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """The action's parts, with `probabilities`, `mean`, `std`, `state` and the model's `values` where they apply.

        Without `noise`, the action is the most likely one. It is for checked inputs. `valid` is false where the model
        overflowed, and the action there means nothing.
        """
        outputs, state = self._outputs(model, inputs)
        finite = (_finite(each, self._largest_output) for each in tf.nest.flatten(outputs))
        rows = (tf.reduce_all(each, list(range(1, each.shape.rank))) for each in finite)
        decision = self._decision(outputs, inputs.get(MASK_KEY), inputs.get("noise")) | state
        decision["valid"] = functools.reduce(tf.logical_and, rows)
        if self.actions.discrete and not self.stochastic:
            decision[VALUES_KEY] = outputs
        return decision

    def serve(self, model: keras.Model, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """As `decide`, for any inputs. The action is always in its space, and `valid` is false where one was bad."""
        inputs = dict(inputs)
        checks = []
        for leaf in self.observations.leaves:
            value = inputs[leaf.name]
            if value.dtype.is_floating:
                checks.append(_finite(value))
                inputs[leaf.name] = tf.where(checks[-1], value, 0.0)
            elif leaf.limits is not None:
                least, greatest = leaf.limits
                checks.append((value >= least) & (value <= greatest))
        if self.players:
            checks.append((inputs["player"] >= 0) & (inputs["player"] < self.players))
        if self.state_size:
            checks.append(_finite(inputs[STATE_KEY]))
            inputs[STATE_KEY] = tf.where(checks[-1], inputs[STATE_KEY], 0.0)
        mask = inputs.get(MASK_KEY)
        branches = self.actions.branches
        if branches and mask is not None:
            legal = branches.legal(mask)
            checks.append(tf.reduce_any(legal, axis=-1, keepdims=True))
            mask = branches.mask_of(legal | (~checks[-1] & (np.arange(branches.widest) == 0)))
        outputs, state = self._outputs(model, inputs)
        limit = self._largest_output
        checks += [_finite(each, limit) for each in tf.nest.flatten(outputs)]
        outputs = tf.nest.map_structure(lambda each: tf.where(_finite(each, limit), each, 0.0), outputs)
        valid = _each_row(checks)
        return self._decision(outputs, mask, inputs.get("noise")) | state | {"valid": valid}

    def choose_anew(self, served: dict[str, Tensor], noise: Tensor | None) -> dict[str, Tensor]:
        """A loaded stochastic policy's outputs, with the action that goes with `noise`, or else the most likely one."""
        outputs = []
        if self.actions.continuous:
            outputs += [served["mean"], tf.math.log(served["std"])]
        if self.actions.branches:
            probabilities = served["probabilities"]
            outputs.append(tf.where(probabilities > 0, tf.math.log(probabilities), -_LARGEST_LOGIT))
        decision = self._decision(outputs[0] if self.actions.discrete else outputs, None, noise)
        return served | {name: decision[name] for name in self.actions.names}

    @property
    def _largest_output(self) -> float:
        return _LARGEST_LOGIT if self.actions.branches else tf.float32.max

    def _outputs(self, model: keras.Model, inputs: dict[str, Tensor]) -> tuple[Any, dict[str, Tensor]]:
        """What the model gives, and its next state by name, if it has one."""
        names = [leaf.name for leaf in self.observations.leaves]
        names += [name for name in ("player", STATE_KEY) if name in inputs]
        outputs = model([inputs[name] for name in names] if len(names) > 1 else inputs[names[0]], training=False)
        outputs = tf.nest.map_structure(lambda each: tf.cast(each, tf.float32), outputs)
        return (outputs[0], {STATE_KEY: outputs[1]}) if self.state_size else (outputs, {})

    def _decision(self, outputs: Any, mask: Tensor | None, noise: Any) -> dict[str, Tensor]:
        actions = self.actions
        if not (self.stochastic or actions.discrete):
            return dict(zip(actions.names, actions.decode_parts(outputs), strict=True))
        distribution = actions.distribution(outputs, mask)
        choice = mode(distribution) if noise is None else sample_with(distribution, noise)
        decision = dict(zip(actions.names, actions.decode_parts(choice), strict=True))
        parts: Any = distribution if isinstance(distribution, Joint) else [distribution]
        if continuous := actions.continuous:
            decision["mean"] = continuous.in_task_units(parts[0].mean)
            decision["std"] = continuous.unit * tf.exp(parts[0].log_std)
        if branches := actions.branches:
            probabilities = parts[-1].probabilities() if self.stochastic else tf.one_hot(choice, branches.widest)
            decision["probabilities"] = branches.unpad(probabilities)
        return decision

    def to_dict(self) -> dict[str, Any]:
        """As JSON data."""
        return {
            "observation_space": describe_space(self.observations.space),
            "action_space": describe_space(self.actions.space, ordered=True),
            "bins": self.actions.bins and list(self.actions.bins),
            "stochastic": self.stochastic,
            "masked": self.masked,
            "players": self.players,
        } | ({"state_size": self.state_size} if self.state_size else {})

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Interface":
        """The inverse of `to_dict`."""
        observations = Observations(build_space(data["observation_space"]), data.get("image_axes"))
        actions = actions_of(build_space(data["action_space"]), data["bins"])
        return cls(
            observations, actions, data["stochastic"], data["masked"], data["players"], data.get("state_size", 0)
        )


def _finite(values: Tensor, limit: float = tf.float32.max) -> Tensor:
    # TFLite has no is_finite.
    return tf.abs(values) <= limit


def _each_row(flags: list[Tensor]) -> Tensor:
    """[batch]: whether all of a row's flags are set. ONNX pays for each operation, and has no `reduce_all`."""
    rows = [each if each.shape.rank == 2 else tf.reshape(each, [-1, each.shape[1:].num_elements()]) for each in flags]
    return tf.cast(tf.reduce_min(tf.cast(tf.concat(rows, axis=1), tf.float32), axis=1), tf.bool)
