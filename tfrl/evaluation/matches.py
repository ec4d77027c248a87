"""Playing a policy against another, with the seats in rotation."""

import contextlib
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.errors import Flaw
from tfrl.games.batches import GameBatch
from tfrl.games.game import Turn
from tfrl.games.registry import GameTask, open_games
from tfrl.graph.functions import graph_function
from tfrl.math.seeds import fold, make_seed
from tfrl.policies.policy import Policy
from tfrl.spaces.observations import Observations

_LARGEST_BATCH = 8_192
_LARGEST_PYTHON_BATCH = 128


def match_returns(
    policy: Policy, task: GameTask, episodes: int, seed: int, opponent: Policy | None
) -> tuple[np.ndarray, np.ndarray, GameBatch]:
    """The policy's return and the decisions of all players in each of `episodes` hands, and the closed games.

    In hand i the policy has seat i modulo the number of players. `opponent` has the others, or else random play.
    """
    games = open_games(task, min(episodes, _LARGEST_BATCH), python_limit=_LARGEST_PYTHON_BATCH)
    with contextlib.closing(games), games.bridge.original_errors():
        require_fit(policy, games, "policy")
        if opponent is not None:
            require_fit(opponent, games, "opponent")
        match = _Match(games, policy, opponent, seed)
        size = games.num_envs
        seats = np.arange(math.ceil(episodes / size) * size).reshape(-1, size) % games.num_players
        returns, lengths = np.concatenate([match.play(each) for each in seats], axis=1)[:, :episodes]
    return returns, lengths.astype(int), games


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


class _Match:
    def __init__(self, games: GameBatch, policy: Policy, opponent: Policy | None, seed: int) -> None:
        self._games = games
        self._policy = policy
        self._opponent = opponent
        self._generator = np.random.default_rng(seed)
        self._draws = 0
        root = make_seed(seed)
        self._deal = graph_function(lambda draw: games.deal(fold(root, draw)), xla=False)
        self._step = graph_function(lambda state, action, draw: games.step(state, action, fold(root, draw)), xla=False)
        self._turn = graph_function(lambda state: games.turn(games.record(state)), xla=False)

    def play(self, seats: np.ndarray) -> np.ndarray:
        """Returns and lengths, [2, batch], for a batch of hands in which the policy has `seats`."""
        returns, lengths = results = np.zeros((2, len(seats)))
        state = self._deal(self._draw())
        live = np.ones(len(seats), bool)
        for time in range(self._games.max_turns):
            turn = tf.nest.map_structure(np.asarray, self._turn(state))
            if (stuck := live & ~turn.action_mask.any(axis=-1)).any():
                raise Flaw.MASK.error(int(stuck.argmax()), time)
            actions = np.zeros(len(seats), np.int32)
            own = turn.player == seats
            for policy, rows in [(self._policy, live & own), (self._opponent, live & ~own)]:
                if rows.any():
                    actions[rows] = self._act(policy, turn, rows)
            state, rewards, terminated = self._step(state, tf.constant(actions), self._draw())
            returns[live] += rewards.numpy()[live, seats[live]]
            if not np.isfinite(returns).all():
                raise Flaw.REWARD.error(int(np.isfinite(returns).argmin()), time + 1)
            lengths += live
            live &= ~terminated.numpy()
            if not live.any():
                break
        return results

    def _act(self, policy: Policy | None, turn: Turn, rows: np.ndarray) -> np.ndarray:
        player, leaves, mask = tf.nest.map_structure(lambda each: each[rows], turn)
        if policy is None:
            return np.where(mask, self._generator.random(mask.shape), -1).argmax(axis=-1)
        return policy.act(self._games.observations.join(leaves), action_mask=mask, player=player, seed=self._generator)

    def _draw(self) -> tf.Tensor:
        self._draws += 1
        return tf.constant(self._draws, tf.int64)
