"""What a policy takes and gives, and how a model's output becomes an action."""

import dataclasses
import functools
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.distributions import Gaussian, sample_with
from tfrl.spaces.actions import Actions, DiscreteActions, actions_of
from tfrl.spaces.descriptions import build_space, describe_space
from tfrl.spaces.observations import MASK_KEY, Observations


@dataclasses.dataclass(frozen=True)
class Interface:
    """Everything about a policy but its model.

    Attributes:
        observations: The model takes their leaves: one tensor, or a list if there are several or `players` is set.
        actions: What the model chooses among.
        stochastic: Whether the model gives a distribution, as flat logits or as a Gaussian's mean and log standard
            deviation. If not, it gives flat values of which the best is taken, or the continuous choice itself.
        masked: Whether training had action masks.
        players: The number of seats in a game. The model then takes the seat, int32 [batch], after the leaves, and the
            policy samples by default.
    """

    observations: Observations
    actions: Actions
    stochastic: bool
    masked: bool = False
    players: int | None = None

    def inputs(self, purpose: Literal["decide", "serve"]) -> list[tf.TensorSpec]:
        """The named inputs of `decide`, or those of them that an export's signature takes."""
        specs = [tf.TensorSpec([None, *leaf.shape], leaf.dtype, leaf.name) for leaf in self.observations.leaves]
        if self.masked or (self.actions.discrete and purpose == "decide"):
            specs.append(tf.TensorSpec([None, self.actions.size], tf.bool, MASK_KEY))
        if self.players:
            specs.append(tf.TensorSpec([None], tf.int32, "player"))
        if self.stochastic and purpose == "decide":
            specs.append(tf.TensorSpec([None, *self.actions.noise_shape], tf.float32, "noise"))
        return specs

    def decide(self, model: keras.Model, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """`action`, with `probabilities` or `mean` and `std`. Without `noise`, the action is the most likely one.

        It is for checked inputs. `valid` is false where the model overflowed, and the action there means nothing.
        """
        outputs = self._outputs(model, inputs)
        valid = _each_row(_finite(tf.nest.flatten(outputs)[0]))
        return self._decision(outputs, inputs.get(MASK_KEY), inputs.get("noise")) | {"valid": valid}

    def serve(self, model: keras.Model, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """As `decide`, for any inputs. The action is always in its space, and `valid` is false where one was bad."""
        inputs = dict(inputs)
        checks = []
        for leaf in self.observations.leaves:
            value = inputs[leaf.name]
            if value.dtype.is_floating:
                checks.append(_finite(value))
                inputs[leaf.name] = tf.where(checks[-1], value, 0.0)
            elif leaf.categories is not None:
                start, size = (each.reshape(leaf.shape).astype(np.int32) for each in leaf.categories)
                checks.append((value >= start) & (value < start + size))
        if self.players:
            checks.append((inputs["player"] >= 0) & (inputs["player"] < self.players))
        mask = inputs.get(MASK_KEY)
        if mask is not None:
            assert isinstance(self.actions, DiscreteActions)
            legal = self.actions.legal(mask)
            checks.append(tf.reduce_any(legal, axis=-1, keepdims=True))
            mask = self.actions.unpad(legal | (~checks[-1] & (np.arange(self.actions.widest) == 0)))
        outputs = self._outputs(model, inputs)
        # Masked choices get a very low logit, which any legal one must exceed.
        limit = 1e30 if self.actions.discrete else tf.float32.max
        checks += [_finite(each, limit) for each in tf.nest.flatten(outputs)]
        outputs = tf.nest.map_structure(lambda each: tf.where(_finite(each, limit), each, 0.0), outputs)
        valid = functools.reduce(tf.logical_and, map(_each_row, checks))
        return self._decision(outputs, mask, inputs.get("noise")) | {"valid": valid}

    def _outputs(self, model: keras.Model, inputs: dict[str, Tensor]) -> Any:
        names = [leaf.name for leaf in self.observations.leaves] + (["player"] if self.players else [])
        outputs = model([inputs[name] for name in names] if len(names) > 1 else inputs[names[0]], training=False)
        return tf.nest.map_structure(lambda each: tf.cast(each, tf.float32), outputs)

    def _decision(self, outputs: Any, mask: Tensor | None, noise: Any) -> dict[str, Tensor]:
        actions = self.actions
        if not (self.stochastic or actions.discrete):
            return {"action": actions.decode(outputs)}
        distribution = actions.distribution(outputs, mask)
        if isinstance(distribution, Gaussian):
            choice = distribution.mean if noise is None else sample_with(distribution, noise)
            return {"action": actions.decode(choice), "mean": distribution.mean, "std": tf.exp(distribution.log_std)}
        assert isinstance(actions, DiscreteActions)
        choice = sample_with(distribution, 0.0 if noise is None else noise)
        probabilities = distribution.probabilities() if self.stochastic else tf.one_hot(choice, actions.widest)
        return {"action": actions.decode(choice), "probabilities": actions.unpad(probabilities)}

    def to_dict(self) -> dict[str, Any]:
        """As JSON data."""
        return {
            "observation_space": describe_space(self.observations.space),
            "action_space": describe_space(self.actions.space),
            "bins": self.actions.bins and list(self.actions.bins),
            "stochastic": self.stochastic,
            "masked": self.masked,
            "players": self.players,
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Interface":
        """The inverse of `to_dict`."""
        observations = Observations(build_space(data["observation_space"]), data.get("image_axes"))
        actions = actions_of(build_space(data["action_space"]), data["bins"])
        return cls(observations, actions, data["stochastic"], data["masked"], data["players"])


def _finite(values: Tensor, limit: float = tf.float32.max) -> Tensor:
    # TFLite has no is_finite.
    return tf.abs(values) <= limit


def _each_row(flags: Tensor) -> Tensor:
    """[batch]: whether all of a row's flags are set."""
    return tf.reduce_all(flags, axis=list(range(1, flags.shape.rank))) if flags.shape.rank > 1 else flags
