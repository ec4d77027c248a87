"""What an agent is told of its task, and the networks that fit it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
from tensorflow import Tensor

from tfrl.math.distributions import Distribution
from tfrl.policies.encoder import Encoder
from tfrl.policies.interface import Interface
from tfrl.policies.networks import Network, WithLogStd, dense, hidden_layers, torso
from tfrl.policies.policy import Policy
from tfrl.spaces.observations import Observations

_MAX_BATCH_NUMBERS = 2**28


@dataclasses.dataclass(frozen=True)
class TaskSpec:
    """A task's spaces, and makers of float32 Keras models for them. Each model gets a layer of the user's `network`.

    Attributes:
        observations: `space`, and its `leaves`, each with `name`, `shape`, `dtype` and `size`.
        actions: `space`, `discrete`, and `size`, the number of outputs that a network needs. If they are discrete,
            also the branches' `sizes`, `widest`, and `pad`, `unpad` and `legal` for values of [batch, branch, widest].
        masked: Whether the task gives action masks.
        players: The number of seats in a game, and otherwise None.
        network: The user's function that makes a layer, or None.
    """

    observations: Observations
    actions: Any
    masked: bool = False
    players: int | None = None
    network: Network | None = None

    def encoder(self, *, normalize: bool = True, center: bool = True, clip: float | None = 10.0) -> Encoder:
        """The layer from a raw observation to features. Its `update(steps)` adds a rollout to its statistics."""
        return Encoder(self.observations, normalize=normalize, center=center, clip=clip)

    def trunk(self, features: Any, sizes: Sequence[int] = (), activation: str = "tanh") -> keras.KerasTensor:
        """Symbolic features as one vector: through the user's layer or a CNN, and then a dense layer of each size."""
        return hidden_layers(torso(self.observations, features, self.network), sizes, activation)

    def head(self, values: Any, size: int, sizes: Sequence[int] = (), activation: str = "tanh", *, gain: float) -> Any:
        """Symbolic `values` through a dense layer of each of `sizes`, to `size` outputs that start scaled by `gain`."""
        return dense(size, gain=gain)(hidden_layers(values, sizes, activation))

    def actor(self, encoder: Encoder, sizes: Sequence[int], activation: str, initial_log_std: float = 0) -> keras.Model:
        """A model from features to what `distribution` takes."""
        features = encoder.feature_inputs()
        hidden = self.trunk(features, sizes, activation)
        outputs = self.head(hidden, self.actions.size, gain=0.01)
        if not self.actions.discrete:
            outputs = WithLogStd(self.actions.size, initial_log_std)(outputs)
        return keras.Model(features, outputs, name="actor")

    def critic(self, encoder: Encoder, sizes: Sequence[int], activation: str) -> keras.Model:
        """A model from features to a value, [batch, 1]."""
        features = encoder.feature_inputs()
        return keras.Model(features, self.head(self.trunk(features, sizes, activation), 1, gain=1.0), name="critic")

    def distribution(self, outputs: Any, action_mask: Tensor | None) -> Distribution:
        """What an actor's outputs stand for. Its `log_prob`, `kl` and `entropy` are those of the whole action."""
        return self.actions.distribution(outputs, action_mask)

    def policy(self, model: keras.Model, encoder: Encoder | None = None, *, stochastic: bool) -> Policy:
        """The policy that acts by `model`, which takes the features of `encoder`, or else the raw leaves.

        If it is `stochastic`, the model is an actor. If not, it gives flat values of which the best legal one in each
        branch is taken, or the continuous action itself. In a game it takes the seat after the leaves.
        """
        if encoder:
            inputs = encoder.inputs()
            model = keras.Model(inputs[0] if len(inputs) == 1 else inputs, model(encoder(inputs)), name="policy")
        return Policy(Interface(self.observations, self.actions, stochastic, self.masked, self.players), model)

    def check_batch(self, setting: str, rows: int, units: int) -> None:
        """Refuses a batch that would take over 1 GiB through a network with `units` units. `setting` gave its size."""
        numbers = rows * (sum(leaf.size for leaf in self.observations.leaves) + units)
        if numbers > _MAX_BATCH_NUMBERS:
            raise ValueError(
                f"{setting} takes about {numbers:,} numbers through the network at once; the limit is "
                f"{_MAX_BATCH_NUMBERS:,}. Lower {setting}, or the sizes of the layers."
            )
