"""The anticipatory mixture: for a whole hand, each player follows either its best response or its average policy."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents.nfsp.memories import Choice, Memories
from tfrl.agents.nfsp.networks import of_own_seat, outputs
from tfrl.extend import GameBatch, GameTransition
from tfrl.games import Turn
from tfrl.math.distributions import Categorical, gumbel, sample_with
from tfrl.math.q_learning import greedy_choice
from tfrl.math.seeds import fold, split, uniform


class AnticipatoryPlayers:
    """The players of one batch of hands. The sequences have one entry for each seat, or one that all seats share.

    Until a reservoir has `inherited_rows`, it is filled with the average policy's own draws.
    """

    def __init__(
        self,
        games: GameBatch,
        best_responses: Sequence[keras.Model],
        averages: Sequence[keras.Model],
        memories: Sequence[Memories],
        *,
        anticipation: float,
        epsilon: Tensor,
        seed: Tensor,
        inherited_rows: Tensor | int = 0,
    ) -> None:
        def advice(turn: Turn) -> tuple[Tensor, Tensor]:
            """The best response's choice, and the average policy's logits."""
            values = of_own_seat([outputs(network, turn) for network in best_responses], turn.player)
            logits = of_own_seat([outputs(network, turn) for network in averages], turn.player)
            return greedy_choice(values, turn.action_mask), logits

        self._advice = games.of_records(advice, rows=games.num_envs * games.max_turns)
        # [hand, seat]: who follows the best response.
        self._responds = uniform([games.num_envs, games.num_players], seed) < anticipation
        self._memories = memories
        self._epsilon = epsilon
        self._inheriting = [each.reservoir.seen < inherited_rows for each in memories]

    def act(self, record: Any, turn: Turn, live: Tensor, seed: Tensor) -> Tensor:
        draw_seed, explore_seed, reservoir_seed = split(seed, 3)
        best, logits = self._advice(record)
        responds = tf.gather(self._responds, turn.player, batch_dims=1)
        noise = gumbel(uniform(logits.shape, draw_seed))
        usual = sample_with(Categorical(logits, turn.action_mask), noise)

        # The reservoir gets the best action also when a random one is played, so exploring does not blur the average.
        for index, (memories, own) in enumerate(self._owners(turn.player)):
            inheriting = self._inheriting[index]
            choice = Choice(record, tf.where(inheriting, usual, best))
            is_kept = live & own & (responds | inheriting)
            memories.add_choices(choice, is_kept, fold(reservoir_seed, index))

        # A responder explores by a draw with equal logits. All others draw from the average policy.
        drawn_logits = tf.where(responds[:, None], 0.0, logits)
        drawn = sample_with(Categorical(drawn_logits, turn.action_mask), noise)
        explores = uniform(best.shape, explore_seed) < self._epsilon
        return tf.where(responds & ~explores, best, drawn)

    def observe(self, transitions: GameTransition, seat: Tensor, real: Tensor) -> None:
        for memories, own in self._owners(seat):
            memories.add_transitions(transitions, real & own)

    def _owners(self, seat: Tensor) -> list[tuple[Memories, Tensor]]:
        """Each owner's memories, and the rows of `seat` that are its own."""
        owner = seat % len(self._memories)
        return [(memories, owner == index) for index, memories in enumerate(self._memories)]
