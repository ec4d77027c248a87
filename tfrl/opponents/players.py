"""Everything that can fill a seat, behind one protocol."""

import abc
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.games.batches import GameBatch, TreeGameBatch
from tfrl.games.game import Turn
from tfrl.games.hands import Hands
from tfrl.games.registry import GameTask, open_games, open_states
from tfrl.games.tree import Tree
from tfrl.policies.policy import Policy, decision_graph
from tfrl.spaces.observations import MASK_KEY, Observations

_BATCH_SIZE = 16_384


class Player(abc.ABC):
    """A fixed way to play any seat."""

    one_hand_at_a_time = False

    def open(self, task: GameTask, count: int, python_limit: int | None = None) -> GameBatch:
        """Up to `count` hands of a game, in a form that this player can read."""
        return open_games(task, count, python_limit=python_limit)

    def require_fit(self, games: GameBatch) -> None:  # noqa: B027
        """Raises if it is made for another game."""

    def in_graph(self, games: GameBatch) -> Callable[[Any], Tensor] | None:
        """From the records of compiled turns to the odds of each action, or None if only Python can tell them."""
        return None

    def move(self, hands: Hands, rows: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Its actions in the rows with these numbers."""
        return legal_actions(self._choose(hands, rows, generator), hands, rows, "The opponent")

    @abc.abstractmethod
    def _choose(self, hands: Hands, rows: np.ndarray, generator: np.random.Generator) -> Any: ...


def player_of(player: Any, role: str = "opponent") -> Player:
    """The player for what a user gave. docs/games.md lists the kinds."""
    bot = getattr(sys.modules.get("pyspiel"), "Bot", ())
    if player is None:
        return _Uniform()
    if isinstance(player, Policy):
        return _Network(player, role)
    if isinstance(player, bot) or (isinstance(player, list | tuple) and any(isinstance(each, bot) for each in player)):
        return _Bots(player)
    if hasattr(player, "probabilities"):
        return _Strategy(player)
    if hasattr(player, "action_probabilities"):
        return _OpenSpielPolicy(player)
    if callable(player):
        return _Function(player)
    raise TypeError(
        f"The {role} must be a policy that plays games, such as NFSP's, an OpenSpiel policy or bot, or a function "
        f"of an observation, not {player!r}."
    )


def require_fit(policy: Any, games: GameBatch, role: str) -> None:
    """Raises unless `policy` is made for games with the same players, observations and actions."""

    def layout(players: int, observations: Observations, actions: int) -> str:
        shapes = ", ".join(f"{leaf.name} of shape {leaf.shape}" for leaf in observations.leaves)
        return f"{players} players, {shapes} and {actions} actions"

    if not (isinstance(policy, Policy) and policy.interface.players):
        raise TypeError(f"The {role} must be a policy that plays games, such as NFSP's, not {policy!r}.")
    own = layout(policy.interface.players, policy.interface.observations, policy.interface.actions.size)
    needed = layout(games.num_players, games.observations, games.num_actions)
    if own != needed:
        raise ValueError(f"The {role} plays a game with {own}, but this game has {needed}.")


def legal_actions(actions: Any, hands: Hands, rows: np.ndarray, who: str) -> np.ndarray:
    """`actions` as integers, if each is legal in its row. A game may crash on one that is not."""
    masks = hands.turn.action_mask[rows]
    chosen = np.reshape(actions, [len(rows), 1]) == np.arange(masks.shape[1])
    if not (allowed := (chosen & masks).any(axis=1)).all():
        row = allowed.argmin()
        legal = np.flatnonzero(masks[row]).tolist()
        raise ValueError(f"{who} played {np.ravel(actions)[row]}, but the legal actions are {legal}.")
    return chosen.argmax(axis=1)


def view_probabilities(policy: Any, tree: Tree) -> np.ndarray:
    """[view, action], in float64."""
    batches = [slice(start, start + _BATCH_SIZE) for start in range(0, len(tree.seats), _BATCH_SIZE)]
    table = [
        policy.probabilities(tree.observations[at], action_mask=tree.masks[at], player=tree.seats[at]) for at in batches
    ]
    return _checked(np.concatenate(table), tree.masks)


class _Uniform(Player):
    def in_graph(self, games: GameBatch) -> Callable[[Any], Tensor]:
        return lambda record: tf.cast(games.turn(record).action_mask, tf.float32)

    def _choose(self, hands: Hands, rows: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        mask = hands.turn.action_mask[rows]
        return np.where(mask, generator.random(mask.shape), -1).argmax(axis=-1)


class _Network(Player):
    def __init__(self, policy: Policy, role: str) -> None:
        self._policy = policy
        self._role = role

    def require_fit(self, games: GameBatch) -> None:
        require_fit(self._policy, games, self._role)

    def in_graph(self, games: GameBatch) -> Callable[[Any], Tensor]:
        names = [*(leaf.name for leaf in games.observations.leaves), MASK_KEY, "player"]
        graph = decision_graph(self._policy, "probabilities", names)

        def odds(record: Any, _: Policy = self._policy) -> Tensor:  # A graph does not keep its variables alive.
            turn = games.turn(record)
            probabilities, valid = graph(*turn.observation, turn.action_mask, turn.player)
            return tf.where(tf.reshape(valid, [-1, 1]), probabilities, 0.0)

        return odds

    def _choose(self, hands: Hands, rows: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        player, observation, mask = _turns(hands, rows)
        return self._policy.act(observation, action_mask=mask, player=player, seed=generator)


class _Strategy(Player):
    """Anything with a batched `probabilities`."""

    def __init__(self, policy: Any) -> None:
        self._policy = policy

    def in_graph(self, games: GameBatch) -> Callable[[Any], Tensor] | None:
        if not isinstance(games, TreeGameBatch):
            return None
        table = view_probabilities(self._policy, games.game.tree).astype(np.float32)
        return lambda record: tf.gather(table, record)

    def _choose(self, hands: Hands, rows: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        player, observation, mask = _turns(hands, rows)
        return _draw(self._policy.probabilities(observation, action_mask=mask, player=player), mask, generator)


class _Function(Player):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._keywords = {MASK_KEY, "player"} & inspect.signature(function).parameters.keys()

    def _choose(self, hands: Hands, rows: np.ndarray, generator: np.random.Generator) -> list[Any]:
        def one(row: int) -> Any:
            player, observation, mask = _turns(hands, row)
            given = {MASK_KEY: mask, "player": int(player)}
            return self._function(observation, **{name: given[name] for name in self._keywords})

        return list(map(one, rows))


class _OpenSpielPolicy(Player):
    def __init__(self, policy: Any) -> None:
        self._policy = policy

    def open(self, task: GameTask, count: int, python_limit: int | None = None) -> GameBatch:
        return open_states(task, min(count, python_limit or count))

    def _choose(self, hands: Any, rows: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        mask = hands.turn.action_mask[rows]
        table = np.zeros(mask.shape)
        for probabilities, row in zip(table, rows, strict=True):
            given = self._policy.action_probabilities(hands.tables[row].state)
            probabilities[list(given)] = list(given.values())
        return _draw(table, mask, generator)


class _Bots(Player):
    """One OpenSpiel bot for all seats, or one for each. A bot may remember its hand, so it plays one at a time."""

    one_hand_at_a_time = True

    def __init__(self, bots: Any) -> None:
        self._bots = bots

    def open(self, task: GameTask, count: int, python_limit: int | None = None) -> GameBatch:
        games = open_states(task, 1)
        self._seated = self._bots if isinstance(self._bots, list | tuple) else [self._bots] * games.num_players
        if len(self._seated) != games.num_players:
            raise ValueError(f"{games.name} has {games.num_players} seats. Give one bot, or a list of one for each.")
        table: Any = games.hands.tables[0]
        table.bots = list({id(each): each for each in self._seated if each is not None}.values())
        return games

    def _choose(self, hands: Any, rows: np.ndarray, generator: np.random.Generator) -> list[int]:
        seat = int(hands.turn.player[0])
        bot = self._seated[seat]
        if bot is None or getattr(bot, "player_id", lambda: seat)() != seat:
            raise ValueError(f"No bot was made for seat {seat}. Pass a list with a bot for each seat that it may have.")
        return [hands.tables[0].ask(bot)]


def _turns(hands: Hands, rows: Any) -> Turn:
    player, leaves, mask = tf.nest.map_structure(lambda each: np.take(each, rows, axis=0), hands.turn)
    observations = hands.games.observations
    observation = observations.join(leaves)
    return Turn(player, observation | {MASK_KEY: mask} if observations.holds_mask else observation, mask)


def _checked(probabilities: Any, masks: np.ndarray) -> np.ndarray:
    table = np.asarray(probabilities, np.float64)
    if table.shape != masks.shape:
        raise ValueError(f"The policy gives probabilities of shape {table.shape}, but the game needs {masks.shape}.")
    totals = np.sum(table, axis=-1, where=masks, keepdims=True)
    if not (np.all(table >= 0) and np.allclose(totals, 1, atol=1e-4)):
        raise ValueError("The policy's probabilities must be non-negative and sum to 1 over the legal actions.")
    return table * masks / totals


def _draw(probabilities: Any, masks: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    return generator.multinomial(1, _checked(probabilities, masks)).argmax(axis=1)
