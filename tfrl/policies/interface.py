"""What a policy takes and gives, and how a model's output becomes an action."""

import dataclasses
from typing import Any, Literal

import keras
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
        """`action`, with `probabilities` or `mean` and `std`. Without `noise`, the action is the most likely one."""
        names = [leaf.name for leaf in self.observations.leaves] + (["player"] if self.players else [])
        outputs = model([inputs[name] for name in names] if len(names) > 1 else inputs[names[0]], training=False)
        outputs = tf.nest.map_structure(lambda each: tf.cast(each, tf.float32), outputs)
        actions = self.actions
        if not (self.stochastic or actions.discrete):
            return {"action": actions.decode(outputs)}
        distribution = actions.distribution(outputs, inputs.get(MASK_KEY))
        choice = sample_with(distribution, inputs.get("noise", 0.0))
        if isinstance(distribution, Gaussian):
            return {"action": actions.decode(choice), "mean": distribution.mean, "std": tf.exp(distribution.log_std)}
        assert isinstance(actions, DiscreteActions)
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
        observations = Observations(build_space(data["observation_space"]))
        actions = actions_of(build_space(data["action_space"]), data["bins"])
        return cls(observations, actions, data["stochastic"], data["masked"], data["players"])
