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


def match_returns(
    player: Player, task: GameTask, episodes: int, seed: int, opponent: Player
) -> tuple[np.ndarray, np.ndarray, GameBatch]:
    """All seats' returns, [hand, seat], and the decisions in each of `episodes` hands, and the closed games.

    In hand i, `player` has seat i modulo the number of players, and `opponent` has the others.
    """
    require_at_most("The number of hands in a match", episodes, _MOST_HANDS, "Play fewer: each result is kept.")
    opened = open_for([player, opponent], task, min(episodes, _LARGEST_BATCH), at_most=True)
    with contextlib.closing(opened) as games:
        player.take_seats(games, range(games.num_players))
        opponent.take_seats(games, range(games.num_players))
        hands = hands_of(games)
        generator = np.random.default_rng(seed)
        seeds = _seeds(seed)
        size = games.num_envs
        seats = (np.arange(first, first + size) % games.num_players for first in range(0, episodes, size))
        played = [_play(hands, each, player, opponent, generator, seeds) for each in seats]
    returns, lengths = (np.concatenate(each)[:episodes] for each in zip(*played, strict=True))
    return returns, lengths, games


def _play(
    hands: Hands, seats: np.ndarray, player: Player, other: Player, generator: np.random.Generator, seeds: Iterator
) -> tuple[np.ndarray, np.ndarray]:
    hands.deal(np.arange(len(seats)), next(seeds))
    while (rows := np.flatnonzero(hands.live)).size:
        actions = np.zeros(len(rows), np.int32)
        own = hands.turn.player[rows] == seats[rows]
        for mover, moves in [(player, own), (other, ~own)]:
            if moves.any():
                actions[moves] = mover.move(hands, rows[moves], generator)
        hands.play(rows, actions, next(seeds))
    return hands.returns.copy(), hands.moves.copy()


def _seeds(seed: int) -> Iterator[np.ndarray]:
    for start in itertools.count(1, 1024):
        yield from fold(make_seed(seed), tf.range(start, start + 1024, dtype=tf.int64)).numpy()
