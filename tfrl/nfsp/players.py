"""The anticipatory mixture: for a whole hand, each player follows either its best response or its average policy."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from tfrl.games.batches import Hands
from tfrl.games.game import Turn
from tfrl.graphs import compiled
from tfrl.math.distributions import Categorical, gumbel
from tfrl.math.seeds import fold, split, uniform
from tfrl.nfsp.experience import Choice, Experience, Transition
from tfrl.nfsp.learners import AveragePolicy, BestResponse
from tfrl.nfsp.networks import of_own_seat


class AnticipatoryPlayers:
    """The players of one batch of hands. The sequences have one entry for each seat, or one that all seats share."""

    def __init__(
        self,
        hands: Hands,
        best_responses: Sequence[BestResponse],
        averages: Sequence[AveragePolicy],
        experience: Sequence[Experience],
        *,
        anticipation: float,
        epsilon: Tensor,
        seed: Tensor,
    ) -> None:
        def advice(turn: Turn) -> tuple[Tensor, Tensor]:
            values = of_own_seat([each.outputs(turn) for each in best_responses], turn.player)
            best = tf.argmax(tf.where(turn.action_mask, values, -math.inf), axis=-1, output_type=tf.int32)
            return best, of_own_seat([each.outputs(turn) for each in averages], turn.player)

        self._advice = hands.of_records(advice, rows=hands.num_envs * hands.max_turns)
        self._responds = compiled(lambda: uniform([hands.num_envs, hands.num_players], seed) < anticipation)
        self._experience = experience
        self._epsilon = epsilon

    def act(self, record: Any, turn: Turn, live: Tensor, seed: Tensor) -> Tensor:
        draw_seed, explore_seed, reservoir_seed = split(seed, 3)
        best, logits = self._advice(record)
        responds = tf.gather(self._responds, turn.player, batch_dims=1)
        # The reservoir gets the best action also when a random one is played, so exploring does not blur the average.
        for index, (experience, own) in enumerate(self._owners(turn.player)):
            experience.add_choices(Choice(record, best), live & responds & own, fold(reservoir_seed, index))
        distribution = Categorical(tf.where(responds[:, None], 0.0, logits), turn.action_mask)
        drawn = distribution._perturbed(gumbel(uniform(logits.shape, draw_seed)))
        return tf.where(responds & (uniform(best.shape, explore_seed) >= self._epsilon), best, drawn)

    def observe(self, transitions: Transition, seat: Tensor, real: Tensor) -> None:
        for experience, own in self._owners(seat):
            experience.add_transitions(transitions, real & own)

    def _owners(self, seat: Tensor) -> list[tuple[Experience, Tensor]]:
        """Each experience, with where it is that of `seat`."""
        return [(each, seat % len(self._experience) == index) for index, each in enumerate(self._experience)]
