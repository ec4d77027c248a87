"""What an agent is told of its task, and the networks that fit it."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import keras
from tensorflow import Tensor

from tfrl.core.sizes import require_layers
from tfrl.core.spaces.goals import GoalLayout
from tfrl.core.spaces.observations import Observations
from tfrl.core.spaces.picks import Picks
from tfrl.core.spaces.teams import Team
from tfrl.math.distributions import Distribution
from tfrl.math.sequences import RecurrentFeatures, as_sequences
from tfrl.policies.encoder import Encoder
from tfrl.policies.interface import Interface
from tfrl.policies.networks import Network, WithLogStd, dense, hidden_layers, residual_layers, torso
from tfrl.policies.picking import with_scores
from tfrl.policies.policy import Policy
from tfrl.policies.recurrence import GRU, Recurrence, with_state
from tfrl.policies.smoothing import smoothed, smoothing, with_smoothed_logits

T = TypeVar("T")

_MAX_BATCH_NUMBERS = 2**28


@dataclasses.dataclass(frozen=True)
class TaskSpec:
    """A task's spaces, and makers of float32 Keras models for them. Each model gets a layer of the user's `network`.

    Attributes:
        observations: `space`, and its `leaves`, each with `name`, `shape`, `dtype` and `size`.
        actions: `space`, `discrete`, and `size`, the number of outputs that a network needs. If they are discrete,
            also the branches' `sizes`, `widest`, and `pad`, `unpad` and `legal` for values of [batch, branch, widest].
        masked: Whether the task gives action masks. With `picks`, the agent's steps have masks either way.
        players: The number of seats in a game, and otherwise None.
        network: The user's function that makes a layer, or None.
        recurrence: None, unless the config has a `recurrent_size`, which is then its `size`. In training, each
            observation has the networks' state as one more leaf.
        observation_epsilon: A number makes an encoder's normalisers plain ones, which add it to each variance.
        goals: Where an observation holds its goals, if the task will judge the steps of the agent's `relabeler`.
        team: The members, if the task is a team. The agent's spec is then a `TeamSpec`.
    """

    observations: Observations
    actions: Any
    masked: bool = False
    players: int | None = None
    network: Network | None = None
    recurrence: Recurrence | None = None
    observation_epsilon: float | None = None
    goals: GoalLayout | None = None
    team: Team | None = None

    @functools.cached_property
    def picks(self) -> Picks:
        """The parts of the action that pick a member of a set. It is false if there are none."""
        return Picks(self.observations, self.actions.space)

    def encoder(self, *, normalize: bool = True, center: bool = True, clip: float | None = 10.0) -> Encoder:
        """The layer from a raw observation to features. Its `update(steps)` adds a rollout to its statistics."""
        return Encoder(
            self.observations,
            normalize=normalize,
            center=center,
            clip=clip,
            epsilon=self.observation_epsilon,
            recurrent=bool(self.recurrence),
        )

    def trunk(self, features: Any, sizes: Sequence[int] = (), activation: str = "tanh") -> keras.KerasTensor:
        """Symbolic features as one vector: through the user's layer or a CNN, any GRU, and dense layers of `sizes`."""
        return hidden_layers(self._embedded(features, slot=0), sizes, activation)

    def head(self, values: Any, size: int, sizes: Sequence[int] = (), activation: str = "tanh", *, gain: float) -> Any:
        """Symbolic `values` through a dense layer of each of `sizes`, to `size` outputs that start scaled by `gain`."""
        require_layers("the network", [values.shape[-1], *sizes, size])
        return dense(size, gain=gain)(hidden_layers(values, sizes, activation))

    def layers(self, values: Any, sizes: Sequence[int], activation: str, *, residual: bool = False) -> Any:
        """Symbolic `values` through a dense layer of each size. `residual` ones are normalised, and added together."""
        if residual:
            return residual_layers(values, sizes, activation)
        return hidden_layers(values, sizes, activation)

    def with_picks(self, others: Any, features: Any, context: Sequence[Any], *, gain: float) -> keras.KerasTensor:
        """Symbolic outputs for an action with Picks, [batch, actions.size], that score each member of their sets.

        Args:
            others: The outputs for the rest of the action, in its order, or None if there is no rest.
            features: The model's inputs.
            context: Vectors in whose light the members are scored, such as the trunk's.
            gain: Scales the scores at the start.
        """
        joined = keras.layers.Concatenate(dtype="float32")(list(context))
        return with_scores(self.observations, self.actions, others, features, joined, gain)

    def action_outputs(self, features: Any, sizes: Sequence[int], activation: str, *, gain: float) -> Any:
        """Symbolic features through a trunk to [batch, actions.size], with a score for each member that is picked."""
        embedded = self.trunk(features)
        hidden = hidden_layers(embedded, sizes, activation)
        outputs = None
        if other_outputs := self.actions.size - self.picks.choices:
            outputs = self.head(hidden, other_outputs, gain=gain)
        if self.picks:
            outputs = self.with_picks(outputs, features, [embedded, hidden], gain=gain)
        return outputs

    def smoothed(self, values: keras.KerasTensor, *, bin_width: float | None, choices: bool) -> keras.KerasTensor:
        """Symbolic [batch, branch, widest], in which each output also adds to its neighbours.

        That holds for the bins of a Box, over `bin_width` half ranges, and with `choices` for those of a MultiDiscrete.
        """
        basis = smoothing(self.actions, bin_width=bin_width, choices=choices)
        if basis is None:
            return values
        return smoothed(values, basis)

    def actor(
        self,
        encoder: Encoder,
        sizes: Sequence[int],
        activation: str,
        initial_log_std: float = 0,
        *,
        smooth_choices: bool = False,
    ) -> keras.Model:
        """A model from features to what `distribution` takes. `smooth_choices` is `choices` of `smoothed`."""
        features = encoder.feature_inputs()
        outputs = self.action_outputs(features, sizes, activation, gain=0.01)
        if smooth_choices and self.actions.branches:
            outputs = with_smoothed_logits(outputs, self.actions.branches)
        if self.actions.continuous:
            outputs = WithLogStd(self.actions.continuous.size, initial_log_std)(outputs)
        return keras.Model(features, outputs, name="actor")

    def critic(
        self, encoder: Encoder, sizes: Sequence[int], activation: str, *, residual: bool = False, outputs: int = 1
    ) -> keras.Model:
        """A model from features to values, [batch, outputs]. `residual` layers are normalised, and added up."""
        features = encoder.feature_inputs()
        embedded = self._embedded(features, slot=self.recurrence.slots if self.recurrence else 0)
        if residual:
            # Starting near 0, it has no random values to unlearn.
            value = self.head(residual_layers(embedded, sizes, activation), outputs, gain=0.01)
        else:
            value = self.head(embedded, outputs, sizes, activation, gain=1.0)
        model = keras.Model(features, value, name="critic")
        if self.recurrence:
            self.recurrence.follow(encoder, model, is_policy=False)
        return model

    def followed_by(self, model: keras.Model, encoder: Encoder, layer: Callable[[Any], Any]) -> keras.Model:
        """A model of the features of `encoder`, with a further layer that treats each of its outputs alike."""
        return keras.Model(model.input, layer(model.output), name=model.name)

    def sequences(self, rows: T, steps: Any, length: int | None = None) -> T:
        """A nest of the rows of the rollout `steps`, with their features, as sequences of at most `length` steps.

        Recurrent models then carry their state along each, and gradients flow back along it. The result is still rows,
        and `fit_epochs` keeps each sequence together. Without recurrence it is `rows`.
        """
        return as_sequences(rows, steps.first, length)

    def with_state(self, model: keras.Model) -> keras.Model:
        """A recurrent model of features as one that gives a pair: its outputs, and its state after each row."""
        return with_state(model)

    def distribution(self, outputs: Any, action_mask: Tensor | None) -> Distribution:
        """What an actor's outputs stand for. Its `log_prob`, `kl` and `entropy` are those of the whole action."""
        return self.actions.distribution(outputs, action_mask)

    def policy(
        self, model: keras.Model, encoder: Encoder | None = None, *, stochastic: bool, state_size: int = 0
    ) -> Policy:
        """The policy that acts by `model`, which takes the features of `encoder`, or else the raw leaves.

        If it is `stochastic`, the model is an actor. If not, it gives flat values of which the best legal one in each
        branch is taken, or the continuous action itself. In a game it takes the seat after the leaves.
        A model of the raw leaves may keep a state of `state_size` numbers: it takes that last, and gives the next too.
        """
        if self.recurrence:
            if not encoder:
                raise ValueError("With recurrent_size, a policy needs the encoder whose features its model takes.")
            self.recurrence.follow(encoder, model, is_policy=True)
            state_size = self.recurrence.size
            inputs = [*encoder.inputs(), keras.Input([state_size], dtype="float32", name="state")]
            model = keras.Model(inputs, with_state(model)(encoder(inputs)), name="policy")
        elif encoder:
            inputs = encoder.inputs()
            model = keras.Model(inputs[0] if len(inputs) == 1 else inputs, model(encoder(inputs)), name="policy")
        interface = Interface(self.observations, self.actions, stochastic, self.masked, self.players, state_size)
        return Policy(interface, model)

    def check_batch(self, setting: str, rows: int, units: int) -> None:
        """Refuses a batch that would take over 1 GiB through a network with `units` units. `setting` gave its size."""
        numbers = rows * (sum(leaf.size + leaf.units for leaf in self.observations.leaves) + units)
        if numbers > _MAX_BATCH_NUMBERS:
            raise ValueError(
                f"{setting} takes about {numbers:,} numbers through the network at once; the limit is "
                f"{_MAX_BATCH_NUMBERS:,}. Lower {setting}, or the sizes of the layers."
            )

    def _torso(self, features: Any) -> keras.KerasTensor:
        return torso(self.observations, features, self.network)

    def _embedded(self, features: Any, slot: int) -> keras.KerasTensor:
        if not (self.recurrence and isinstance(features, RecurrentFeatures)):
            return self._torso(features)
        present = self._torso(features.features)
        # Each of the GRU's three gates reads the features and the state.
        require_layers("recurrent_size", [present.shape[-1] + self.recurrence.size, 3 * self.recurrence.size])
        state = GRU(self.recurrence.size, slot)([present, features.restart, features.state])
        # The present also goes round the GRU, so that what needs no memory is learned as fast as without one.
        return keras.layers.Concatenate(dtype="float32")([present, state])


def training_distribution(policy: Policy, observation: tuple[Tensor, ...], action_mask: Tensor) -> Distribution:
    """A stochastic policy's distribution at an observation of a rollout."""
    if policy.joint_distribution:
        return policy.joint_distribution(observation, action_mask)
    state_size = policy.interface.state_size
    if state_size:
        # The last leaf holds the states of all the agent's networks, with the policy's first.
        *leaves, states = observation
        outputs, _ = policy.model([*leaves, states[:, :state_size]], training=False)
    elif len(observation) > 1:
        outputs = policy.model(list(observation), training=False)
    else:
        outputs = policy.model(observation[0], training=False)
    return policy.interface.actions.distribution(outputs, action_mask)
