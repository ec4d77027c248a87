"""One seat of a game as an environment.

An episode is a hand, and its return is the seat's. A hand that ends before the seat has moved is an episode of one
step, with a blank observation and only action 0, since leaving it out would change the mean return.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces
from tensorflow import Tensor

from tfrl.core.settings import Range, checked
from tfrl.core.spaces.observations import MASK_KEY, Observations
from tfrl.envs.adapters.groups import Group, MaskedObservation, SelfBatching, Snapshot, StepResult
from tfrl.envs.compiled import CompiledEnv, Step
from tfrl.games.batches import GameBatch
from tfrl.games.game import Game, Turn
from tfrl.games.hands import hands_of
from tfrl.games.opponents.player import Odds, Player, legal_actions, open_for, shown_observation
from tfrl.games.opponents.players import player_of
from tfrl.games.registry import GameTask, open_games
from tfrl.math.distributions import Categorical, gumbel, sample_with
from tfrl.math.seeds import fold, integers, split, uniform
from tfrl.math.tensors import entries, select


def game_as_env(game: GameTask, opponent: object = None, seat: int | None = 0) -> CompiledEnv | gymnasium.Env:
    """One seat of a game as a task with action masks, for TRPO and BDQ. It is compiled if the game and opponent are.

    Args:
        game: As NFSP takes it.
        opponent: Who fills the other seats, as for `tfrl.evaluate`. By default it plays at random.
        seat: Counted from 0. With None, it is drawn anew for each hand.
    """
    return seat_env(game, player_of(opponent), seat, tells_seat=False)


def seat_env(game: GameTask, opponent: Player, seat: int | None, *, tells_seat: bool) -> CompiledEnv | gymnasium.Env:
    """With `tells_seat`, an observation is a tuple of the game's leaves and the seat."""
    with contextlib.closing(open_for([opponent], game, 1)) as games:
        seats = Range(0, games.num_players - 1)
        seat = checked("seat", seat, Annotated[int, seats] | None)
        opponent.take_seats(games, _other_seats(games, seat))
        view = _View(games, tells_seat)
        if games.compiled:
            odds = opponent.in_graph(games)
            if odds is not None:
                return CompiledSeat(games.game, odds, seat, view)

    def open_seats(count: int) -> _Seats:
        return _Seats(open_for([opponent], game, count), opponent, seat, view)

    return Seat(open_seats, opponent.one_hand_at_a_time)


def _other_seats(games: GameBatch, seat: int | None) -> list[int]:
    """The seats that the opponent may have."""
    return [each for each in range(games.num_players) if each != seat]


class _View:
    """What the seat is shown.

    Attributes:
        blank: The leaves of the observation where a hand is over, each [1, ...].
        only_first: The mask there, [1, action].
    """

    def __init__(self, games: GameBatch, tells_seat: bool) -> None:
        leaves = games.observations.leaves
        self.observations = games.observations
        if tells_seat:
            parts = [leaf.space for leaf in leaves]
            parts.append(spaces.Discrete(games.num_players))
            self.observations = Observations(spaces.Tuple(parts))
        self.action_space = spaces.Discrete(games.num_actions)
        self.tells_seat = tells_seat
        self.blank = tuple(leaf.blank()[None] for leaf in leaves)
        self.only_first = np.arange(games.num_actions)[None] == 0


class _Hand(NamedTuple):
    """The state of a compiled seat. All but the game's own state are [batch]."""

    state: Any
    seat: Tensor
    live: Tensor  # false where the hand is over
    moves: Tensor  # by all players
    unpaid: Tensor  # what the seat has won since its last step


class CompiledSeat(CompiledEnv):
    """A seat in a compiled game, whose opponents move inside `reset` and `step`."""

    def __init__(self, game: Game, odds: Odds, seat: int | None, view: _View) -> None:
        self.game = game
        self.seat = seat
        self.observation_space = view.observations.space
        self.action_space = view.action_space
        self._odds = odds
        self._view = view

    def reset(self, count: int, seed: Tensor) -> _Hand:
        games = open_games(self.game, count)
        deal_seed, seat_seed, play_seed = split(seed, 3)
        if self.seat is None:
            seat = tf.cast(integers([count], seat_seed, games.num_players), tf.int32)
        else:
            seat = tf.fill([count], self.seat)
        hand = _Hand(
            state=games.deal(deal_seed),
            seat=seat,
            live=tf.ones([count], tf.bool),
            moves=tf.zeros_like(seat),
            unpaid=tf.zeros([count]),
        )
        return self._await_turn(games, hand, play_seed)

    def observe(self, state: _Hand) -> Any:
        blank = tuple(map(tf.constant, self._view.blank))
        leaves = select(state.live, self._turn(state).observation, blank)
        if self._view.tells_seat:
            leaves = (*leaves, state.seat)
        return shown_observation(self._view.observations, leaves, self.action_mask(state))

    def action_mask(self, state: _Hand) -> Tensor:
        mask = self._turn(state).action_mask
        return tf.where(state.live[:, None], mask, self._view.only_first)

    def step(self, state: _Hand, action: Tensor, seed: Tensor) -> Step:
        games = open_games(self.game, state.seat.shape[0])
        own_seed, play_seed = split(seed, 2)
        hand = _move(games, state, state.live, action, own_seed)
        hand = self._await_turn(games, hand, play_seed)
        paid = hand._replace(unpaid=tf.zeros_like(hand.unpaid))
        return Step(paid, reward=hand.unpaid, terminated=~hand.live)

    def _turn(self, hand: _Hand) -> Turn:
        games = open_games(self.game, hand.seat.shape[0])
        return games.turn(games.record(hand.state))

    def _await_turn(self, games: GameBatch, hand: _Hand, seed: Tensor) -> _Hand:
        """Lets the opponents move, until each hand is over or has come to the seat."""

        def any_waits(time: Tensor, hand: _Hand) -> Tensor:
            return tf.reduce_any(self._waits(hand))

        def advance(time: Tensor, hand: _Hand) -> tuple[Tensor, _Hand]:
            return time + 1, self._move_opponents(games, hand, fold(seed, time))

        _, hand = tf.while_loop(any_waits, advance, (tf.constant(0), hand), parallel_iterations=1)
        return hand

    def _waits(self, hand: _Hand) -> Tensor:
        """Where it is an opponent's turn."""
        player = self._turn(hand).player
        return hand.live & tf.not_equal(player, hand.seat)

    def _move_opponents(self, games: GameBatch, hand: _Hand, seed: Tensor) -> _Hand:
        draw_seed, move_seed = split(seed, 2)
        odds = self._odds(games.record(hand.state))
        odds = tf.reshape(odds, [games.num_envs, games.num_actions])
        noise = gumbel(uniform(odds.shape, draw_seed))
        action = sample_with(Categorical(tf.math.log(odds)), noise)

        # A graph cannot raise. A turn that no opponent can take spoils the reward, which is checked.
        player = self._turn(hand).player
        is_seated = (player >= 0) & (player < games.num_players)
        has_action = tf.reduce_any(odds > 0, axis=1)
        stuck = self._waits(hand) & ~(is_seated & has_action)
        unpaid = tf.where(stuck, np.nan, hand.unpaid)
        hand = hand._replace(unpaid=unpaid, live=hand.live & ~stuck)
        return _move(games, hand, self._waits(hand), action, move_seed)


class _Seats:
    """A seat in each of a batch of hands that are played from Python, as a `Group`."""

    def __init__(self, games: GameBatch, opponent: Player, seat: int | None, view: _View) -> None:
        opponent.take_seats(games, _other_seats(games, seat))
        self.objects = [self]
        self.num_envs = games.num_envs
        self.observations = view.observations
        self.action_space: gymnasium.Space = view.action_space
        self._view = view
        self._hands = hands_of(games)
        self._opponent = opponent
        self._possible_seats: Sequence[int] = range(games.num_players)
        if seat is not None:
            self._possible_seats = [seat]
        self._seats = np.zeros(self.num_envs, np.int32)
        self._paid = np.zeros(self.num_envs)  # the part of each return that steps have given as rewards

    def reset(self, seeds: Sequence[int]) -> MaskedObservation:
        self._generator = np.random.default_rng(seeds)
        self._deal(np.arange(self.num_envs))
        return self.observed()

    def step(self, actions: Any) -> tuple[StepResult, MaskedObservation]:
        reward, ended = self.play(actions)
        if ended.any():
            self._deal(np.flatnonzero(ended))
        observed = self.observed()
        # Nothing bootstraps from the end of a hand, so the next hand's start can stand in for its successor.
        result = StepResult(observed, reward, ended, truncated=np.zeros_like(ended), valid=np.ones_like(ended))
        return result, observed

    def play(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rewards until each seat's next turn, and whether its hand is over."""
        hands = self._hands
        rows = np.flatnonzero(hands.live)
        if rows.size:
            moves = legal_actions(actions[rows], hands, rows, "The agent")
            hands.play(rows, moves, self._seed())
        self._await_turns()
        before = self._paid
        self._paid = hands.returns[np.arange(self.num_envs), self._seats]
        return self._paid - before, ~hands.live

    def observed(self) -> MaskedObservation:
        live = self._hands.live
        turn = self._hands.turn
        leaves = []
        for values, blank in zip(turn.observation, self._view.blank, strict=True):
            leaves.append(_where_live(live, values, blank))
        if self._view.tells_seat:
            leaves.append(self._seats.copy())
        mask = _where_live(live, turn.action_mask, self._view.only_first)
        return MaskedObservation(tuple(leaves), mask)

    def snapshot(self) -> list[Snapshot | None]:
        return [None] * self.num_envs

    def resume(self, states: Sequence[Snapshot]) -> list[bool]:
        return [False] * self.num_envs

    def close(self) -> None:
        self._hands.games.close()

    def _deal(self, rows: np.ndarray) -> None:
        self._seats[rows] = self._generator.choice(self._possible_seats, len(rows))
        self._paid[rows] = 0
        self._hands.deal(rows, self._seed())
        self._await_turns()

    def _await_turns(self) -> None:
        """Lets the opponents move, until each hand is over or has come to its seat."""
        hands = self._hands
        while True:
            waiting = hands.live & (hands.turn.player != self._seats)
            if not waiting.any():
                return
            rows = np.flatnonzero(waiting)
            moves = self._opponent.move(hands, rows, self._generator)
            hands.play(rows, moves, self._seed())

    def _seed(self) -> np.ndarray:
        return self._generator.integers(2**31, size=2, dtype=np.int32)


class Seat(SelfBatching):
    """A seat in a game that is played from Python. An agent gets a batch, whose opponents all move at once."""

    def __init__(self, open_seats: Callable[[int], _Seats], single: bool) -> None:
        self._open = open_seats
        self._single = single
        self._own = open_seats(1)
        self.observation_space = self._own.observations.space
        self.action_space = self._own.action_space

    def group(self, count: int) -> Group | None:
        if self._single:
            return None
        return self._open(count)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._own.reset([int(self.np_random.integers(2**31))])
        return self._shown()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, ended = self._own.play(np.reshape(action, [1]))
        observation, info = self._shown()
        return observation, float(reward[0]), bool(ended[0]), False, info

    def close(self) -> None:
        self._own.close()

    def _shown(self) -> tuple[Any, dict[str, Any]]:
        """The observation and the info of the one hand, in the dtypes that Gymnasium expects."""
        observations = self._own.observations
        batches, masks = self._own.observed()
        mask = masks[0].astype(np.int8)
        leaves = []
        for batch, leaf in zip(batches, observations.leaves, strict=True):
            leaves.append(leaf.shown(batch[0]))
        return shown_observation(observations, leaves, mask), {MASK_KEY: mask}


def _move(games: GameBatch, hand: _Hand, rows: Tensor, action: Tensor, seed: Tensor) -> _Hand:
    """Plays `action` where `rows` is true."""
    state, rewards, terminated = games.step(hand.state, action, seed)
    moves = hand.moves + 1
    live = ~terminated & (moves < games.max_turns)
    unpaid = hand.unpaid + entries(rewards, hand.seat)
    moved = _Hand(state, hand.seat, live, moves, unpaid)
    return select(rows, moved, hand)


def _where_live(live: np.ndarray, values: np.ndarray, blank: np.ndarray) -> np.ndarray:
    feature_axes = tuple(range(1, values.ndim))
    return np.where(np.expand_dims(live, feature_axes), values, blank)
