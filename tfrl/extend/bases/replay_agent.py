"""The base of agents that keep a replay memory, and take logs into it."""

import collections
import functools
import warnings
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tfrl.data.logs.episodes import Episodes
from tfrl.data.logs.fingerprints import fingerprints
from tfrl.data.logs.log import Log
from tfrl.data.logs.preloaded import UnrecordedRows
from tfrl.data.replay.memory import Memory
from tfrl.envs.collection.logged import checked_log, note_episodes, padded_length, rollouts_of, steps_of
from tfrl.envs.offline.kind import LogKind
from tfrl.extend.bases.env_agent import EnvAgent
from tfrl.extend.config import EnvConfig
from tfrl.extend.rounds import Update

ConfigT = TypeVar("ConfigT", bound=EnvConfig)


class _GivenLog(NamedTuple):
    """A log that the agent was given, and the update that stores it."""

    rows: Log  # As they were given, since a restore may change how actions are encoded.
    demonstrated: bool
    store: Update

    @property
    def size(self) -> int:
        return len(self.rows.reward)


class ReplayAgent(EnvAgent[ConfigT]):
    """An `EnvAgent` that keeps a replay memory, and takes logs into it.

    Each row of a log enters a run once, however often the log is given, before or after a checkpoint is restored. So a
    script may be run again, also with a log that has grown. `build_local` must give the attributes `memory`,
    and `preloaded_rows`, a new `PreloadedRows`.
    """

    _kept_rows = 0  # in `_logs`
    _unrecorded: UnrecordedRows | None = None

    def store_log(self, store: Update, memory: Memory, *, demonstrated: bool = False) -> None:
        """Checks a log, and runs `store(data, round)` on its rows, of which only those that the run lacks are `valid`.

        Args:
            store: Adds a rollout's valid steps to the memory, and returns {}. It is compiled once if it is a method.
            memory: The log.
            demonstrated: Marks the rows, so that they do not count as the same ones given without the mark.
        """
        self._require_open()
        if isinstance(self.task_kind, LogKind):
            raise ValueError("This agent's task is a log, and it takes no other. Make one log of all the episodes.")
        room = self.local_states[0].memory.capacity
        rows = checked_log(memory, self._task_spec, self._replicas.count, room, needs_next_masks=True)
        note_episodes(self.policy, memory, Episodes(rows))
        log = _GivenLog(rows, demonstrated, store)
        self._take(log, also_dropped=False)

        # Kept for a later restore, but for those that newer logs would push out of the memory anyway.
        self._logs.append(log)
        self._kept_rows += log.size
        while self._kept_rows - self._logs[0].size >= self._capacity:
            self._kept_rows -= self._logs.popleft().size

    def stored_observations(self, local: Any) -> list[np.ndarray]:
        """The leaves of the observations in one device's memory, each [row, ...].

        They tell the logged rows of a run that was stored without `preloaded_rows`. No other run needs them.
        """
        raise NotImplementedError(f"{type(self).__name__} needs `stored_observations` to open this run.")

    def logged_rows(self) -> int:
        """How many logged rows each device was given, rounded down, in a run without a record of them."""
        offered = sum(map(_rows_offered, self.local_states)) // len(self.local_states)
        return max(offered - self.steps // self._replicas.count, 0)

    def after_restore(self) -> None:
        super().after_restore()
        if isinstance(self.task_kind, LogKind):
            return
        self._unrecorded = None
        if not self.local_states[0].preloaded_rows.is_kept:
            self._unrecorded = self._unrecorded_rows()
        for log in self._logs:
            self._take(log, also_dropped=True)

    @functools.cached_property
    def _logs(self) -> collections.deque[_GivenLog]:
        return collections.deque()

    @property
    def _capacity(self) -> int:
        return self.local_states[0].memory.capacity * self._replicas.count

    def _take(self, log: _GivenLog, *, also_dropped: bool) -> None:
        """Stores the rows of a log that the run lacks, and records them."""
        replicas = self._replicas
        steps = steps_of(log.rows, self._task_spec)
        marks = np.full(log.size, log.demonstrated)
        before = [*steps.observation, steps.action_mask]
        after = [steps.reward, *steps.next_observation, steps.terminated]
        row_prints = fingerprints([*before, steps.action, *after, marks])
        record = self.local_states[0].preloaded_rows
        comparison = record.compare(row_prints, steps=self.steps, capacity=self._capacity, also_dropped=also_dropped)
        if comparison.withdrawn:
            warnings.warn(
                f"The log lacks {comparison.withdrawn:,} row(s) of an earlier version of it, which stay in the replay. "
                "If they were wrong, give the log to a new agent, and if that is to go on with a stored run, call "
                "restore(path, replay=False) first.",
                stacklevel=4,
            )

        to_record = ~comparison.is_known
        is_new = to_record.copy()
        steps_then = np.full(log.size, self.steps)
        if self._unrecorded and to_record.any():
            observation_prints = fingerprints(steps.observation)[to_record]
            is_stored = self._unrecorded.claim(observation_prints, also_dropped=also_dropped)
            is_new[to_record] = ~np.array(replicas.any(*is_stored))
            steps_then[~is_new] = 0

        if is_new.any():
            length = padded_length(log.size, replicas.count)
            rollouts = rollouts_of(steps._replace(valid=is_new), replicas.count, length)
            self._run_offline(log.store, rollouts, recurs=True)
        for local in self.local_states:
            local.preloaded_rows.add(row_prints[to_record], steps_then[to_record], comparison.log)

    def _unrecorded_rows(self) -> UnrecordedRows | None:
        mean = self.logged_rows()
        if not self._replicas.any(mean > 0)[0]:
            return None
        # The mean was rounded down, so each device but one may have had a row more.
        at_most = (mean + 1) * self._replicas.count - 1
        held = [self.stored_observations(local) for local in self.local_states if len(local.memory)]
        observations = np.concatenate([np.zeros(0, np.int64), *map(fingerprints, held)])
        first = self.local_states[0]
        dropped = (_rows_offered(first) - len(first.memory)) * self._replicas.count
        return UnrecordedRows(at_most, dropped, observations)


def _rows_offered(local: Any) -> int:
    """All that a device's memory was ever given."""
    return int(local.memory.variables["start"].numpy()) + len(local.memory)
