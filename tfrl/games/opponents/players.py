"""Everything that can fill a seat, from what a user gave."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.spaces.actions import DiscreteActions
from tfrl.core.spaces.observations import MASK_KEY, Observations
from tfrl.games.batches import GameBatch, TreeGameBatch
from tfrl.games.game import Turn
from tfrl.games.hands import Hands
from tfrl.games.opponents.bots import Bots, OpenSpielPolicy
from tfrl.games.opponents.player import Odds, Player, checked_probabilities, draw, shown_observation
from tfrl.games.trees.tree import Tree
from tfrl.policies.plain_function import PlainFunction
from tfrl.policies.policy import Policy, decision_graph

_BATCH_SIZE = 16_384


def player_of(given: object, role: str = "opponent", deterministic: bool | None = None) -> Player:
    """The player for what a user gave. docs/games.md lists the kinds.

    Args:
        role: What errors call it.
        deterministic: Whether a tfrl policy takes its most likely action. None is its own way.
    """
    if isinstance(given, Policy):
        player: Player = _Network(given, deterministic)
    else:
        player = _other_player(given, role)
        if deterministic is not None:
            raise ValueError(f"deterministic= is for tfrl's policies, and {given!r} plays its own way. Leave it out.")
    player.role = role
    return player


def _holds_bot(given: object) -> bool:
    """Whether it is an OpenSpiel bot, or a list with one. Whoever has a bot has imported OpenSpiel."""
    pyspiel = sys.modules.get("pyspiel")
    if pyspiel is None:
        return False
    if isinstance(given, list | tuple):
        return any(isinstance(each, pyspiel.Bot) for each in given)
    return isinstance(given, pyspiel.Bot)


def _other_player(given: object, role: str) -> Player:
    if given is None:
        return _Uniform()
    if _holds_bot(given):
        return Bots(given)
    if hasattr(given, "probabilities"):
        return _Strategy(given)
    if hasattr(given, "action_probabilities"):
        return OpenSpielPolicy(given)
    if callable(given):
        return _Function(given)
    raise TypeError(
        f"The {role} must be a policy that plays games, such as NFSP's, an OpenSpiel policy or bot, or a function "
        f"of an observation, not {given!r}."
    )


def require_fit(policy: object, games: GameBatch, role: str) -> None:
    """Raises unless `policy` is made for games with the same players, observations and actions."""

    def layout(players: int, observations: Observations, actions: int) -> str:
        shapes = ", ".join(f"{leaf.name} of shape {leaf.shape}" for leaf in observations.leaves)
        return f"{players} players, {shapes} and {actions} actions"

    if not (isinstance(policy, Policy) and policy.interface.players):
        raise TypeError(f"The {role} must be a policy that plays games, such as NFSP's, not {policy!r}.")
    interface = policy.interface
    own = layout(policy.interface.players, interface.observations, interface.actions.size)
    needed = layout(games.num_players, games.observations, games.num_actions)
    if own != needed:
        raise ValueError(f"The {role} plays a game with {own}, but this game has {needed}.")


def played_probabilities(policy: Any, turns: Turn) -> np.ndarray:
    """[batch, action], in float64: how often a policy takes each action when it plays its own way."""
    given = policy.probabilities(turns.observation, action_mask=turns.action_mask, player=turns.player)
    table = checked_probabilities(given, turns.action_mask)
    if isinstance(policy, Policy) and policy.deterministic:
        most_likely = table.argmax(axis=1, keepdims=True)
        one_hot = np.arange(table.shape[1]) == most_likely
        return one_hot.astype(np.float64)
    return table


def view_probabilities(policy: Any, tree: Tree) -> np.ndarray:
    """[view, action]: `played_probabilities` in all views of a tree."""
    tables = []
    for start in range(0, len(tree.seats), _BATCH_SIZE):
        views = slice(start, start + _BATCH_SIZE)
        turns = Turn(tree.seats[views], tree.observations[views], tree.masks[views])
        tables.append(played_probabilities(policy, turns))
    return np.concatenate(tables)


class _Uniform(Player):
    """Takes each legal action equally often."""

    def in_graph(self, games: GameBatch) -> Odds:
        return lambda record: tf.cast(games.turn(record).action_mask, tf.float32)

    def _choose(self, hands: Hands, rows: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        mask = hands.turn.action_mask[rows]
        # Each action draws a lot, and the highest legal one wins.
        lots = generator.random(mask.shape)
        return np.where(mask, lots, -1).argmax(axis=-1)


class _Network(Player):
    """One of tfrl's policies."""

    def __init__(self, policy: Policy, deterministic: bool | None) -> None:
        self._policy = policy
        self._deterministic = policy.deterministic if deterministic is None else deterministic

    def take_seats(self, games: GameBatch, seats: Sequence[int]) -> None:
        require_fit(self._policy, games, self.role)

    def in_graph(self, games: GameBatch) -> Odds:
        leaf_names = [leaf.name for leaf in games.observations.leaves]
        graph = decision_graph(self._policy, "probabilities", [*leaf_names, MASK_KEY, "player"])

        def odds(record: Any, _: Policy = self._policy) -> Tensor:  # A graph does not keep its variables alive.
            turn = games.turn(record)
            probabilities, valid = graph(*turn.observation, turn.action_mask, turn.player)
            if self._deterministic:
                probabilities = tf.one_hot(tf.argmax(probabilities, axis=-1), games.num_actions)
            return tf.where(tf.reshape(valid, [-1, 1]), probabilities, 0.0)

        return odds

    def _choose(self, hands: Hands, rows: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        player, observation, mask = _turns(hands, rows)
        return self._policy.act(
            observation, action_mask=mask, player=player, deterministic=self._deterministic, seed=generator
        )


class _Strategy(Player):
    """Anything with a batched `probabilities`."""

    def __init__(self, policy: Any) -> None:
        self._policy = policy

    def in_graph(self, games: GameBatch) -> Odds | None:
        if not isinstance(games, TreeGameBatch):
            return None
        table = view_probabilities(self._policy, games.game.tree).astype(np.float32)
        return lambda record: tf.gather(table, record)

    def _choose(self, hands: Hands, rows: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        turns = _turns(hands, rows)
        given = self._policy.probabilities(turns.observation, action_mask=turns.action_mask, player=turns.player)
        return draw(given, turns.action_mask, generator)


class _Function(Player):
    """A plain function of one observation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def take_seats(self, games: GameBatch, seats: Sequence[int]) -> None:
        actions = DiscreteActions(gymnasium.spaces.Discrete(games.num_actions))
        self._rule = PlainFunction(self._function, games.observations, actions)

    def _choose(self, hands: Hands, rows: np.ndarray, generator: np.random.Generator) -> list[Any]:
        players, leaves, masks = hands.turn
        actions = []
        for row in rows:
            observation = [leaf[row] for leaf in leaves]
            action = self._rule.ask(observation, masks[row], player=int(players[row]))
            actions.append(action)
        return actions


def _turns(hands: Hands, rows: np.ndarray) -> Turn:
    """The turns in these rows, with observations as a policy takes them."""
    players, leaves, masks = hands.turn
    mask = masks[rows]
    own_leaves = tuple(leaf[rows] for leaf in leaves)
    observation = shown_observation(hands.games.observations, own_leaves, mask)
    return Turn(players[rows], observation, mask)
