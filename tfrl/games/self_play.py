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
    """How far a batch of hands has been played."""

    time: Tensor  # the moves in each hand that is still live
    live: Tensor  # [batch]
    pending: _Pending
    decisions: Tensor  # in all hands together
    fault: Fault

    @property
    def is_sound(self) -> Tensor:
        return self.fault.code == 0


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

        def decide(state: Any, progress: _Progress) -> tuple[Tensor, _Progress]:
            action_seed, _ = _turn_seeds(seed, progress.time)
            return self._decide(players, state, progress, action_seed)

        def advance(state: Any, progress: _Progress) -> tuple[Any, _Progress]:
            action, decided = compiled(lambda: decide(state, progress))
            if self.compiled:
                _, chance_seed = _turn_seeds(seed, progress.time)
            else:
                # A game in Python takes its chance from the deal, and ignores this seed.
                chance_seed = seed
            outcome = games.step(state, action, chance_seed)
            return outcome.state, compiled(_settle, decided, outcome)

        def goes_on(state: Any, progress: _Progress) -> Tensor:
            has_turns_left = progress.time < games.max_turns
            return tf.reduce_any(progress.live) & has_turns_left & progress.is_sound

        state = games.deal(fold(seed, 0))
        _, progress = tf.while_loop(goes_on, advance, (state, self._start()), parallel_iterations=1)
        compiled(_finish, players.observe, progress)
        return progress.decisions, progress.fault

    def close(self) -> None:
        self.games.close()

    def _start(self) -> _Progress:
        seats = [self.games.num_envs, self.games.num_players]
        record = tf.nest.map_structure(
            lambda spec: tf.zeros([*seats, *spec.shape], spec.dtype), self.games.record_specs()
        )
        pending = _Pending(
            record=record,
            action=tf.zeros(seats, tf.int32),
            reward=tf.zeros(seats),
            exists=tf.zeros(seats, tf.bool),
        )
        live = tf.ones([self.games.num_envs], tf.bool)
        no_fault = Fault.when(False, 0, {"environment": 0, "step": 0, "players": 0})
        return _Progress(time=tf.constant(0), live=live, pending=pending, decisions=tf.constant(0), fault=no_fault)

    def _decide(self, players: Players, state: Any, progress: _Progress, seed: Tensor) -> tuple[Tensor, _Progress]:
        """Closes the last transition of each player who is to move, and opens its next."""
        record = self.games.record(state)
        turn = self.games.turn(record)
        if not self.games.checked:
            progress = _check_turn(progress, turn, self.games)
        live = progress.live & progress.is_sound
        # A finished or faulty hand may name any player.
        seat = tf.clip_by_value(turn.player, 0, self.games.num_players - 1)

        last = tf.nest.map_structure(lambda each: tf.gather(each, seat, batch_dims=1), progress.pending)
        transitions = GameTransition(last.record, last.action, last.reward, record, terminated=tf.zeros_like(live))
        players.observe(transitions, seat, live & last.exists)

        action = players.act(record, turn._replace(player=seat), live, seed)
        opened = _Pending(record, action, reward=tf.zeros_like(last.reward), exists=live)
        for_any_seat = tf.nest.map_structure(lambda each: each[:, None], opened)
        is_mover = tf.one_hot(seat, self.games.num_players, on_value=True, off_value=False)
        pending = select(is_mover & live[:, None], for_any_seat, progress.pending)
        decisions = progress.decisions + tf.reduce_sum(tf.cast(live, tf.int32))
        return action, progress._replace(pending=pending, decisions=decisions)


def _turn_seeds(seed: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
    """The seeds of a turn's action and of the chance that follows it. The deal has number 0."""
    action_seed, chance_seed = split(fold(seed, time + 1), 2)
    return action_seed, chance_seed


def _settle(progress: _Progress, outcome: Outcome) -> _Progress:
    """Credits a move's rewards to every player's last decision."""
    paid = tf.where(progress.live[:, None], outcome.rewards, 0.0)
    reward = progress.pending.reward + paid
    pending = progress.pending._replace(reward=reward)
    progress = progress._replace(time=progress.time + 1, pending=pending)
    progress = _note(progress, Flaw.REWARD, non_finite([reward]))
    return progress._replace(live=progress.live & ~outcome.terminated)


def _finish(observe: Callable[[GameTransition, Tensor, Tensor], None], progress: _Progress) -> Tensor:
    """Gives every player who has moved its final transition."""
    record, action, reward, exists = progress.pending
    seats = tf.broadcast_to(tf.range(action.shape[1]), action.shape)
    transitions = GameTransition(record, action, reward, next_record=record, terminated=tf.ones_like(exists))
    observe(transitions, seats, exists & progress.is_sound)
    return progress.time


def _check_turn(progress: _Progress, turn: Turn, games: GameBatch) -> _Progress:
    num_players = games.num_players
    absent = (turn.player < 0) | (turn.player >= num_players)
    stuck = ~tf.reduce_any(turn.action_mask, axis=-1)
    progress = _note(progress, Flaw.PLAYER, absent, num_players)
    progress = _note(progress, Flaw.OBSERVATION, non_finite(turn.observation))
    progress = _note(progress, Flaw.OUTSIDE, outside_space(games.observations, turn.observation))
    return _note(progress, Flaw.MASK, stuck)


def _note(progress: _Progress, flaw: Flaw, found: Tensor, players: int = 0) -> _Progress:
    """Records a fault in the first live hand where `found` is true, unless there is one already."""
    found &= progress.live
    details = {"environment": tf.argmax(tf.cast(found, tf.int32)), "step": progress.time, "players": players}
    fault = Fault.when(tf.reduce_any(found), int(flaw), details)
    return progress._replace(fault=select(progress.is_sound, fault, progress.fault))
