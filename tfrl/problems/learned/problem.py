"""`LearnedProblem`: a control problem that is fitted to a log."""

import math
import warnings
from collections.abc import Sequence
from typing import Annotated

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces
from tensorflow import Tensor

from tfrl.core.devices.replicas import Replicas
from tfrl.core.graph.functions import graph_function
from tfrl.core.settings import Count, Natural, NonNegative, Positive, Range, Sizes, checked
from tfrl.core.spaces.actions import ContinuousActions
from tfrl.core.spaces.observations import Observations
from tfrl.core.trainer import Trainer
from tfrl.data.logs.columns import columns_of, field
from tfrl.data.logs.log import Log, ordered_log
from tfrl.data.logs.order import TimeOrder
from tfrl.data.replay.memory import Memory
from tfrl.math.seeds import fold, make_seed, random_rows
from tfrl.policies.networks import seeded_initializers
from tfrl.problems.functions import Bounds
from tfrl.problems.learned.ensemble import Ensemble, EnsembleSteps, Prediction
from tfrl.problems.learned.held_out import ModelErrors, held_out_rows, model_errors
from tfrl.problems.learned.networks import CLASSICAL
from tfrl.problems.ode.events import Event
from tfrl.problems.problem import ControlProblem

_BATCH = 64  # For each member.
_LEARNING_RATE = 1e-2
#: In log odds. An event stops a trajectory close to zero, on either side.
_ENDING_TOLERANCE = 0.1


class LearnedProblem(ControlProblem):
    """An ODE and a cost rate, fitted to logged steps. The state is the flat observation, and the cost minus the reward.

    It starts where the log's episodes do. If some of them terminate, an event ends trajectories likewise, and the
    terminal cost is the price of that ending. A tenth of the log is held out, to measure the errors on.

    Args:
        memory: The log, with continuous observations and actions.
        step: The time for which each action was held.
        horizon: By default, the length of the longest episode.
        action_bounds: By default, the range of the logged actions.
        members: The networks whose mean it is.
        hidden_sizes: Of each.
        caution: Their disagreement, as a share of the log's deviations, costs this many deviations of the reward.
        seed: Decides the first weights, the batches, and what is held out.
    """

    def __init__(
        self,
        memory: Memory,
        step: float,
        *,
        horizon: float | None = None,
        action_bounds: Bounds | None = None,
        members: int = 3,
        hidden_sizes: Sequence[int] = (64, 64),
        caution: float = 1.0,
        seed: int = 0,
    ) -> None:
        self.step: float = checked("step", step, Positive)
        self._caution = checked("caution", caution, NonNegative)
        members = checked("members", members, Annotated[int, Range(2, 64)])
        hidden_sizes = checked("hidden_sizes", hidden_sizes, Sizes)
        seed = checked("seed", seed, Natural)
        log, order = _continuous_log(memory)
        _require_episodes(log, order, memory["truncated"], horizon)

        state = _flat_rows(log.observation[0])
        action = _flat_rows(log.action[0])
        following = _flat_rows(log.next_observation[0])
        change = np.column_stack([following - state, log.reward])
        self._steps = EnsembleSteps(*(each.astype(np.float32) for each in (state, action, change, log.terminated)))
        self._ends = log.terminated | log.truncated
        self._held_out = held_out_rows(self._ends, seed)
        endings = np.flatnonzero(log.terminated)
        if endings.size and self._held_out[endings].all() and self._held_out.sum() > 1:
            self._held_out[endings[0]] = False  # It cannot learn an ending that it never sees.
        self._reward_size = _reward_size(log)
        starts = np.flatnonzero(np.roll(self._ends, 1))
        self._starts = self._steps.state[starts]
        if action_bounds is None and not np.ptp(action, axis=0).all():
            raise ValueError(
                f"Entry {np.ptp(action, axis=0).argmin()} of the log's 'action' never changes, so nothing tells what "
                "it does. Log again with noise on it."
            )

        with seeded_initializers(seed):
            self._ensemble = Ensemble(state.shape[1], action.shape[1], members, hidden_sizes, CLASSICAL)
        self._trainer = Trainer(self._ensemble, keras.optimizers.Adam())
        self._replicas = Replicas(None)
        self._seed = make_seed(seed)
        self._descend = graph_function(self._descent, xla=True)
        self._fits = 0
        steps = self._replicas.distribute([tf.nest.map_structure(tf.constant, self._steps)])
        is_for_fitting = self._replicas.distribute([tf.constant(~self._held_out)])
        self._ensemble.absorb(steps, is_for_fitting)

        if horizon is None:
            episode_lengths = np.diff([*starts, len(state)])
            horizon = float(self.step * episode_lengths.max())
        if action_bounds is None:
            action_bounds = (action.min(axis=0), action.max(axis=0))
        has_endings = endings.size > 0
        super().__init__(
            dynamics=lambda t, x, u: self._predict(x, u).slope / self.step,
            cost=self._cost,
            initial_states=lambda count, seed: random_rows(self._starts, count, seed),
            horizon=horizon,
            action_size=action.shape[1],
            action_bounds=action_bounds,
            terminal_cost=self._ending_cost if has_endings else None,
            events=[Event(self._terminates)] if has_endings else [],
        )

    def fit(self, updates: int = 2_000) -> ModelErrors:
        """Takes so many gradient steps from where it is, and returns its `errors`. All that uses it follows."""
        updates = checked("updates", updates, Count)
        rows = tf.nest.map_structure(lambda each: tf.constant(each[~self._held_out]), self._steps)
        self._descend(rows, tf.constant(updates), fold(self._seed, self._fits))
        self._fits += 1
        return self.errors()

    def errors(self, steps: int = 20) -> ModelErrors:
        """How far it strays from the held-out rows under their actions, up to `steps` ahead or as far as they reach."""
        steps = checked("steps", steps, Count)
        return model_errors(self._ensemble, self._steps, self._ends, self._held_out, steps, self.step)

    def _descent(self, rows: EnsembleSteps, updates: Tensor, seed: Tensor) -> None:
        def loss(rows: EnsembleSteps, seed: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
            return self._ensemble.loss(random_rows(rows, self._ensemble.members * _BATCH, seed))

        data = self._replicas.distribute([rows])
        self._trainer.fit(loss, data, updates=updates, seed=seed, learning_rate=_LEARNING_RATE, anneal=True)

    def _predict(self, x: Tensor, u: Tensor) -> Prediction:
        if not self._fits:
            warnings.warn("This LearnedProblem is random until you call its fit.", RuntimeWarning, stacklevel=2)
        return self._ensemble.predict(tf.cast(x, tf.float32), tf.cast(u, tf.float32))

    def _cost(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        _, reward, doubt = self._predict(x, u)
        price_of_doubt = self._caution * self._reward_size * doubt
        return (price_of_doubt - reward) / self.step

    def _ending_cost(self, x: Tensor) -> Tensor:
        state = tf.cast(x, tf.float32)
        has_ended = self._ensemble.ending(state) > -_ENDING_TOLERANCE
        return tf.where(has_ended, -self._ensemble.ending_reward(state), 0)

    def _terminates(self, t: Tensor, x: Tensor) -> Tensor:
        return -self._ensemble.ending(x)


def _flat_rows(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1).astype(np.float64)


def _reward_size(log: Log) -> float:
    """The deviation of the rewards, without the price of endings if anything is left then."""
    for rewards in (log.reward[~log.terminated], log.reward):
        if rewards.any():
            # A reward that never varies, such as 1 for staying up, is its own measure.
            return float(np.std(rewards) if np.ptp(rewards) else abs(rewards[0]))
    return 0.0


def _require_episodes(log: Log, order: TimeOrder, truncated: np.ndarray, horizon: float | None) -> None:
    """Raises if it is unclear where episodes start, or how long they are. `truncated` is the log's own field."""
    if order.is_ambiguous:
        raise ValueError(
            "The log is out of order, and some of its steps begin at the same observation, so its episodes cannot be "
            "put together again. Sort its rows by episode and time."
        )
    is_open = ~(log.terminated | truncated[order.rows].astype(bool))
    loose = np.count_nonzero(is_open & ~order.goes_on)
    if horizon is None and loose > np.count_nonzero(is_open) / 2 and loose > 1:
        raise ValueError(
            f"In {loose:,} of the log's {len(is_open):,} rows, 'next_observation' is no other row's 'observation', so "
            "each would be an episode of its own. Sort the rows by episode and time, and round both fields alike. If "
            "they are separate steps, pass horizon."
        )


def _continuous_log(memory: Memory) -> tuple[Log, TimeOrder]:
    columns = columns_of(memory)
    boxes = []
    for name in ("observation", "action"):
        values = field(columns, name)
        if values.dtype.kind != "f":
            raise TypeError(f"An ODE needs a floating-point {name!r}, and the log's is {values.dtype}. Use BDQ.")
        boxes.append(spaces.Box(-math.inf, math.inf, values.shape[1:]))
    if len(memory) < 10:
        raise ValueError(f"The log has {len(memory)} steps, and at least 10 are needed.")
    return ordered_log(columns, Observations(boxes[0]), ContinuousActions(boxes[1]), masked=False)
