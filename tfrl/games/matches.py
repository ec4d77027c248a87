"""Playing a policy against another, with the seats in rotation."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from tfrl.core.sizes import require_at_most
from tfrl.games.batches import GameBatch
from tfrl.games.hands import Hands, hands_of
from tfrl.games.opponents.player import Player, open_for
from tfrl.games.registry import GameTask
from tfrl.math.seeds import fold, make_seed

_LARGEST_BATCH = 8_192
_MOST_HANDS = 10**8
_SEEDS_AT_ONCE = 1024


def match_returns(
    player: Player, task: GameTask, episodes: int, seed: int, opponent: Player
) -> tuple[np.ndarray, np.ndarray, GameBatch]:
    """All seats' returns, [hand, seat], and the decisions in each of `episodes` hands, and the closed games.

    In hand i, `player` has seat i modulo the number of players, and `opponent` has the others.
    """
    require_at_most("The number of hands in a match", episodes, _MOST_HANDS, "Play fewer: each result is kept.")
    batch_size = min(episodes, _LARGEST_BATCH)
    opened = open_for([player, opponent], task, batch_size, at_most=True)
    with contextlib.closing(opened) as games:
        player.take_seats(games, range(games.num_players))
        opponent.take_seats(games, range(games.num_players))
        hands = hands_of(games)
        generator = np.random.default_rng(seed)
        seeds = _seeds(seed)
        returns = []
        lengths = []
        for first in range(0, episodes, games.num_envs):
            numbers = first + np.arange(games.num_envs)
            _play(hands, numbers % games.num_players, player, opponent, generator, seeds)
            returns.append(hands.returns.copy())
            lengths.append(hands.moves.copy())
    # The last batch may hold more hands than were asked for.
    return np.concatenate(returns)[:episodes], np.concatenate(lengths)[:episodes], games


def _play(
    hands: Hands,
    seats: np.ndarray,
    player: Player,
    opponent: Player,
    generator: np.random.Generator,
    seeds: Iterator[np.ndarray],
) -> None:
    """Deals a batch of hands, and plays them to their end. `seats` is that of `player` in each."""
    hands.deal(np.arange(len(seats)), next(seeds))
    while hands.live.any():
        rows = np.flatnonzero(hands.live)
        own_turn = hands.turn.player[rows] == seats[rows]
        actions = np.zeros(len(rows), np.int32)
        for mover, has_turn in [(player, own_turn), (opponent, ~own_turn)]:
            if has_turn.any():
                actions[has_turn] = mover.move(hands, rows[has_turn], generator)
        hands.play(rows, actions, next(seeds))


def _seeds(seed: int) -> Iterator[np.ndarray]:
    """Endless stateless seeds. They are made in batches, since a call into TensorFlow costs more than a move."""
    root = make_seed(seed)
    for start in itertools.count(1, _SEEDS_AT_ONCE):
        counters = tf.range(start, start + _SEEDS_AT_ONCE, dtype=tf.int64)
        yield from fold(root, counters).numpy()
