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
from tfrl.games.hands import hands_of
from tfrl.games.opponents.player import Player, legal_actions, open_for
from tfrl.games.opponents.players import player_of
from tfrl.games.registry import GameTask, open_games
from tfrl.math.distributions import Categorical, gumbel, sample_with
from tfrl.math.seeds import fold, integers, split, uniform
from tfrl.math.tensors import entries, select


def game_as_env(game: GameTask, opponent: Any = None, seat: int | None = 0) -> CompiledEnv | gymnasium.Env:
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
        seat = checked("seat", seat, Annotated[int, Range(0, games.num_players - 1)] | None)
        opponent.take_seats(games, _other_seats(games, seat))
        view = _View(games, tells_seat)
        odds = opponent.in_graph(games) if games.compiled else None
        if odds:
            return CompiledSeat(games.game, odds, seat, view)

    def open_seats(count: int) -> _Seats:
        return _Seats(open_for([opponent], game, count), opponent, seat, view)

    return Seat(open_seats, opponent.one_hand_at_a_time)


def _other_seats(games: GameBatch, seat: int | None) -> list[int]:
    """The seats that the opponent may have."""
    return [each for each in range(games.num_players) if each != seat]


class _View:
    """What the seat is shown."""

    def __init__(self, games: GameBatch, tells_seat: bool) -> None:
        leaves = games.observations.leaves
        told = spaces.Tuple([*(leaf.space for leaf in leaves), spaces.Discrete(games.num_players)])
        self.observations = Observations(told) if tells_seat else games.observations
        self.action_space = spaces.Discrete(games.num_actions)
        self.tells_seat = tells_seat
        self.blank = tuple(_blank(leaf.space).astype(leaf.dtype)[None] for leaf in leaves)
        self.only_first = np.arange(games.num_actions)[None] == 0

    def observation(self, leaves: Sequence[Any], mask: Any) -> Any:
        joined = self.observations.join(leaves)
        return joined | {MASK_KEY: mask} if self.observations.holds_mask else joined


class _Hand(NamedTuple):
    state: Any
    seat: Tensor
    live: Tensor
    moves: Tensor
    unpaid: Tensor


class CompiledSeat(CompiledEnv):
    """A seat in a compiled game, whose opponents move inside `reset` and `step`."""

    def __init__(self, game: Any, odds: Callable[[Any], Tensor], seat: int | None, view: _View) -> None:
        self.game = game
        self.seat = seat
        self.observation_space = view.observations.space
        self.action_space = view.action_space
        self._odds = odds
        self._view = view

    def reset(self, count: int, seed: Tensor) -> _Hand:
        games = open_games(self.game, count)
        deal_seed, seat_seed, play_seed = split(seed, 3)
        drawn = tf.cast(integers([count], seat_seed, games.num_players), tf.int32)
        seat = drawn if self.seat is None else tf.fill([count], self.seat)
        hand = _Hand(games.deal(deal_seed), seat, seat >= 0, tf.zeros_like(seat), tf.zeros([count]))
        return self._await_turn(games, hand, play_seed)

    def observe(self, state: _Hand) -> Any:
        leaves = select(state.live, self._turn(state).observation, tuple(map(tf.constant, self._view.blank)))
        return self._view.observation([*leaves, *[state.seat] * self._view.tells_seat], self.action_mask(state))

    def action_mask(self, state: _Hand) -> Tensor:
        return tf.where(state.live[:, None], self._turn(state).action_mask, self._view.only_first)

    def step(self, state: _Hand, action: Tensor, seed: Tensor) -> Step:
        games = open_games(self.game, state.seat.shape[0])
        own_seed, play_seed = split(seed, 2)
        hand = self._await_turn(games, _move(games, state, state.live, action, own_seed), play_seed)
        return Step(hand._replace(unpaid=tf.zeros_like(hand.unpaid)), hand.unpaid, ~hand.live)

    def _turn(self, hand: _Hand) -> Any:
        games = open_games(self.game, hand.seat.shape[0])
        return games.turn(games.record(hand.state))

    def _await_turn(self, games: GameBatch, hand: _Hand, seed: Tensor) -> _Hand:
        def waits(hand: _Hand) -> Tensor:
            return hand.live & tf.not_equal(self._turn(hand).player, hand.seat)

        def advance(time: Tensor, hand: _Hand) -> tuple[Tensor, _Hand]:
            draw_seed, move_seed = split(fold(seed, time), 2)
            odds = tf.reshape(self._odds(games.record(hand.state)), [games.num_envs, games.num_actions])
            action = sample_with(Categorical(tf.math.log(odds)), gumbel(uniform(odds.shape, draw_seed)))
            # A graph cannot raise. A turn that no opponent can take spoils the reward, which is checked.
            player = self._turn(hand).player
            can_move = (player >= 0) & (player < games.num_players) & tf.reduce_any(odds > 0, axis=1)
            stuck = waits(hand) & ~can_move
            hand = hand._replace(unpaid=tf.where(stuck, np.nan, hand.unpaid), live=hand.live & ~stuck)
            return time + 1, _move(games, hand, waits(hand), action, move_seed)

        start = (tf.constant(0), hand)
        return tf.while_loop(lambda _, hand: tf.reduce_any(waits(hand)), advance, start, parallel_iterations=1)[1]


class _Seats:
    """A seat in each of a batch of hands that are played from Python, as a `Group`."""

    def __init__(self, games: GameBatch, opponent: Player, seat: int | None, view: _View) -> None:
        opponent.take_seats(games, _other_seats(games, seat))
        self.objects = [self]
        self.num_envs = games.num_envs
        self.observations = view.observations
        self.action_space: gymnasium.Space = view.action_space
        self.view = view
        self._hands = hands_of(games)
        self._opponent = opponent
        self._choices = range(games.num_players) if seat is None else [seat]
        self._seats = np.zeros(self.num_envs, np.int32)
        self._paid = np.zeros(self.num_envs)

    def reset(self, seeds: Sequence[int]) -> MaskedObservation:
        self._generator = np.random.default_rng(seeds)
        self._deal(np.arange(self.num_envs))
        return self.observed()

    def step(self, actions: Any) -> tuple[StepResult, MaskedObservation]:
        reward, ended = self.play(actions)
        if ended.any():
            self._deal(np.flatnonzero(ended))
        observed = self.observed()
        return StepResult(observed, reward, ended, np.zeros_like(ended), np.ones_like(ended)), observed

    def play(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rewards until each seat's next turn, and whether its hand is over."""
        hands = self._hands
        if (rows := np.flatnonzero(hands.live)).size:
            hands.play(rows, legal_actions(actions[rows], hands, rows, "The agent"), self._seed())
        self._await_turns()
        before = self._paid
        self._paid = hands.returns[np.arange(self.num_envs), self._seats]
        return self._paid - before, ~hands.live

    def observed(self) -> MaskedObservation:
        live = self._hands.live
        _, leaves, mask = self._hands.turn
        shown = zip([*leaves, mask], [*self.view.blank, self.view.only_first], strict=True)
        *leaves, mask = (np.where(live.reshape(-1, *[1] * (each.ndim - 1)), each, blank) for each, blank in shown)
        return MaskedObservation((*leaves, *[self._seats.copy()] * self.view.tells_seat), mask)

    def snapshot(self) -> list[Snapshot | None]:
        return [None] * self.num_envs

    def resume(self, states: Sequence[Snapshot]) -> list[bool]:
        return [False] * self.num_envs

    def close(self) -> None:
        self._hands.games.close()

    def _deal(self, rows: np.ndarray) -> None:
        self._seats[rows] = self._generator.choice(self._choices, len(rows))
        self._paid[rows] = 0
        self._hands.deal(rows, self._seed())
        self._await_turns()

    def _await_turns(self) -> None:
        hands = self._hands
        while (rows := np.flatnonzero(hands.live & (hands.turn.player != self._seats))).size:
            hands.play(rows, self._opponent.move(hands, rows, self._generator), self._seed())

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
        return None if self._single else self._open(count)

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
        values, masks = self._own.observed()
        leaves = zip(values, self._own.observations.leaves, strict=True)
        mask = masks[0].astype(np.int8)
        rows = [each.astype(leaf.space.dtype)[0] for each, leaf in leaves]
        return self._own.view.observation(rows, mask), {MASK_KEY: mask}


def _move(games: GameBatch, hand: _Hand, rows: Tensor, action: Tensor, seed: Tensor) -> _Hand:
    """Plays `action` where `rows` is true."""
    state, rewards, terminated = games.step(hand.state, action, seed)
    live = ~terminated & (hand.moves + 1 < games.max_turns)
    return select(rows, _Hand(state, hand.seat, live, hand.moves + 1, hand.unpaid + entries(rewards, hand.seat)), hand)


def _blank(space: Any) -> np.ndarray:
    if isinstance(space, spaces.Box):
        return np.asarray(np.clip(0, space.low, space.high))
    return np.broadcast_to(getattr(space, "start", 0), space.shape)
