"""Playing a batch of hands to the end, and following each player from one of its decisions to the next."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.errors import Flaw
from tfrl.core.graph.functions import compiled
from tfrl.core.reports import Fault
from tfrl.core.spaces.checks import non_finite, outside_space
from tfrl.envs.source import Source
from tfrl.envs.task_record import TaskRecord
from tfrl.games.batches import GameBatch
from tfrl.games.game import Outcome, Turn
from tfrl.math.seeds import fold, split
from tfrl.math.tensors import select


class GameTransition(NamedTuple):
    """From one decision of a player to its next, or to the end of the hand. `GameBatch` says what a record is."""

    record: Any
    action: Tensor
    reward: Tensor  # all that the player was paid in between
    next_record: Any  # at the end of a hand, `record` again
    terminated: Tensor


class Players(Protocol):
    """Whoever plays all seats in a batch of hands."""

    def act(self, record: Any, turn: Turn, live: Tensor, seed: Tensor) -> Tensor:
        """The actions, [batch]. Only the turns where `live` is true are real."""

    def observe(self, transitions: GameTransition, seat: Tensor, real: Tensor) -> None:
        """Takes note of the transitions where `real` is true. All have the same leading axes."""


class _Pending(NamedTuple):
    """Each player's last decision, which waits for its outcome: [batch, player, ...]."""

    record: Any
    action: Tensor
    reward: Tensor
    exists: Tensor


class _Progress(NamedTuple):
    time: Tensor
    live: Tensor  # [batch]
    pending: _Pending
    decisions: Tensor
    fault: Fault


class SelfPlay(Source):
    """Plays whole hands in each call, so that nothing is ever under way when a run is saved."""

    def __init__(self, games: GameBatch) -> None:
        self.games = games
        self.name = games.name
        self.compiled = games.compiled
        self.bridge = games.bridge
        self.record = TaskRecord([games.game])

    def play(self, players: Players, seed: Tensor) -> tuple[Tensor, Fault]:
        """Plays a batch of hands. Returns the number of decisions, and the fault that cut the play short."""
        games = self.games

        def turn_seed(time: Tensor, purpose: int) -> Tensor:
            return split(fold(seed, time + 1), 2)[purpose]

        def advance(state: Any, progress: _Progress) -> tuple[Any, _Progress]:
            time = progress.time
            action, progress = compiled(lambda: self._decide(players, state, progress, turn_seed(time, 0)))
            outcome = games.step(state, action, turn_seed(time, 1) if self.compiled else seed)
            return outcome.state, compiled(_settle, progress, outcome)

        def goes_on(_: Any, progress: _Progress) -> Tensor:
            return tf.reduce_any(progress.live) & (progress.time < games.max_turns) & (progress.fault.code == 0)

        start = games.deal(fold(seed, 0)), self._start()
        _, progress = tf.while_loop(goes_on, advance, start, parallel_iterations=1)
        compiled(_finish, players.observe, progress)
        return progress.decisions, progress.fault

    def close(self) -> None:
        self.games.close()

    def _start(self) -> _Progress:
        seats = [self.games.num_envs, self.games.num_players]
        record = tf.nest.map_structure(
            lambda spec: tf.zeros([*seats, *spec.shape], spec.dtype), self.games.record_specs()
        )
        pending = _Pending(record, tf.zeros(seats, tf.int32), tf.zeros(seats), tf.zeros(seats, tf.bool))
        no_fault = Fault.when(False, 0, {"environment": 0, "step": 0, "players": 0})
        return _Progress(tf.constant(0), tf.ones(seats[:1], tf.bool), pending, tf.constant(0), no_fault)

    def _decide(self, players: Players, state: Any, progress: _Progress, seed: Tensor) -> tuple[Tensor, _Progress]:
        """Closes the last transition of each player who is to move, and opens its next."""
        record = self.games.record(state)
        turn = self.games.turn(record)
        if not self.games.checked:
            progress = _check_turn(progress, turn, self.games)
        live = progress.live & (progress.fault.code == 0)
        seat = tf.clip_by_value(turn.player, 0, self.games.num_players - 1)

        last = tf.nest.map_structure(lambda each: tf.gather(each, seat, batch_dims=1), progress.pending)
        transitions = GameTransition(last.record, last.action, last.reward, record, tf.zeros_like(live))
        players.observe(transitions, seat, live & last.exists)

        action = players.act(record, turn._replace(player=seat), live, seed)
        opened = tf.nest.map_structure(
            lambda each: each[:, None], _Pending(record, action, tf.zeros_like(last.reward), live)
        )
        moved = tf.one_hot(seat, self.games.num_players, True, False) & live[:, None]
        decisions = progress.decisions + tf.reduce_sum(tf.cast(live, tf.int32))
        return action, progress._replace(pending=select(moved, opened, progress.pending), decisions=decisions)


def _settle(progress: _Progress, outcome: Outcome) -> _Progress:
    """Credits a move's rewards to every player's last decision."""
    reward = progress.pending.reward + tf.where(progress.live[:, None], outcome.rewards, 0.0)
    progress = progress._replace(time=progress.time + 1, pending=progress.pending._replace(reward=reward))
    progress = _note(progress, Flaw.REWARD, non_finite([reward]))
    return progress._replace(live=progress.live & ~outcome.terminated)


def _finish(observe: Callable[[GameTransition, Tensor, Tensor], None], progress: _Progress) -> Tensor:
    """Gives every player who has moved its final transition."""
    record, action, reward, exists = progress.pending
    seats = tf.broadcast_to(tf.range(action.shape[1]), action.shape)
    observe(
        GameTransition(record, action, reward, record, tf.ones_like(exists)), seats, exists & (progress.fault.code == 0)
    )
    return progress.time


def _check_turn(progress: _Progress, turn: Turn, games: GameBatch) -> _Progress:
    num_players = games.num_players
    progress = _note(progress, Flaw.PLAYER, (turn.player < 0) | (turn.player >= num_players), num_players)
    progress = _note(progress, Flaw.OBSERVATION, non_finite(turn.observation))
    progress = _note(progress, Flaw.OUTSIDE, outside_space(games.observations, turn.observation))
    return _note(progress, Flaw.MASK, ~tf.reduce_any(turn.action_mask, axis=-1))


def _note(progress: _Progress, flaw: Flaw, found: Tensor, players: int = 0) -> _Progress:
    """Records a fault in the first live hand where `found` is true, unless there is one already."""
    found &= progress.live
    details = {"environment": tf.argmax(tf.cast(found, tf.int32)), "step": progress.time, "players": players}
    fault = Fault.when(tf.reduce_any(found), int(flaw), details)
    return progress._replace(fault=select(progress.fault.code == 0, fault, progress.fault))
