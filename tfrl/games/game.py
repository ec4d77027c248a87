"""The protocol for turn-based games, played many hands at a time."""

import abc
from typing import Annotated, Any, NamedTuple

import gymnasium
from tensorflow import Tensor

from tfrl.core.settings import Range

PlayerCount = Annotated[int, Range(2, 64)]


class Turn(NamedTuple):
    """A batch of decisions, as the players who face them see them."""

    player: Tensor  # [batch], int32: whose turn it is, counted from 0
    observation: Any  # [batch, ...], nested as the observation space is
    action_mask: Tensor  # [batch, num_actions], bool


class Outcome(NamedTuple):
    """What one move in each of a batch of hands gives."""

    state: Any
    rewards: Tensor  # [batch, num_players], float32: what the move brings each player
    terminated: Tensor  # [batch], bool


class Game(abc.ABC):
    """A game made of pure, batched TensorFlow functions, so that it compiles together with the agent.

    The state is a tensor or a nest of tensors, each with a leading batch axis. Chance belongs inside `reset` and
    `step`: draw only with `tf.random.stateless_*` and the seed that is passed in. While other hands of the batch go
    on, a finished one is still observed and stepped, with any action, and what it returns is ignored.

    Attributes:
        num_players: Two or more.
        num_actions: Actions are numbered from 0, alike for all players.
        observation_space: The Gymnasium space of one observation, alike for all players.
        max_turns: A hand ends after this many decisions at the latest, with the rewards paid until then.
    """

    num_players: int
    num_actions: int
    observation_space: gymnasium.Space
    max_turns: int = 10_000

    @abc.abstractmethod
    def reset(self, count: int, seed: Tensor) -> Any:
        """The states of `count` new hands, each at its first decision."""

    @abc.abstractmethod
    def observe(self, state: Any) -> Turn:
        """Who is to move, what they know, and what they may do."""

    @abc.abstractmethod
    def step(self, state: Any, action: Tensor, seed: Tensor) -> Outcome:
        """Plays `action`, int32 [batch], and then chance until the next decision or the end."""
