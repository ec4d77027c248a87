"""Evaluating during training."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrl.core.errors import CheckpointError
from tfrl.core.settings import Count, Natural, checked
from tfrl.core.storage.files import PathLike
from tfrl.core.storage.lineage import SCORE, exported_by
from tfrl.envs.task_kind import ScoreOptions
from tfrl.envs.task_record import differences
from tfrl.extend.agent import Agent
from tfrl.extend.evaluation import score_task
from tfrl.extend.runs.stopping import EXCESS
from tfrl.policies.evaluation import Evaluation
from tfrl.policies.export import EXPORT, require_folder_name, write_export
from tfrl.policies.policy import Policy, load_policy


class _Standing(NamedTuple):
    """What decides which of two policies is better."""

    score: float
    excess: float

    @classmethod
    def of(cls, evaluation: Evaluation, limits: Mapping[str, float]) -> "_Standing":
        return cls(evaluation.mean, evaluation.excess(limits))

    def beats(self, other: "_Standing") -> bool:
        if self.excess != other.excess:
            return self.excess < other.excess
        return self.score > other.score


class PeriodicEvaluation:
    """Evaluates the policy every so many steps, adds the metric `evaluation_return`, and keeps the best policy.

    Under `cost_limits`, the best is the one that is least over them, and of those that keep them, the one with the
    highest return. The metric `evaluation_excess` is then `Evaluation.excess`.

    Args:
        task: What to evaluate on, as `tfrl.evaluate` takes it.
        every: The steps between evaluations.
        episodes: The episodes in each.
        seed: The same for each, so that scores can be compared.
        best_path: Where to export the best policy. When a run resumes, its export there is the one to beat. Any other
            export is copied aside, with a warning.

    Attributes:
        best_score: The mean return of the run's best policy so far, or None.
        best_weights: The weights that scored it in this process, for `policy.model.set_weights`, or None.
    """

    def __init__(
        self, task: object, *, every: int, episodes: int = 10, seed: int = 0, best_path: PathLike | None = None
    ) -> None:
        self._task = task
        self._every = checked("every", every, Count)
        self._options = ScoreOptions(checked("episodes", episodes, Count), checked("seed", seed, Natural))
        self._best_path = None
        if best_path is not None:
            self._best_path = Path(best_path)
            require_folder_name(self._best_path)
            EXPORT.require_replaceable(self._best_path)
        self.best_score: float | None = self._stored_notes().get(SCORE)
        self._best: _Standing | None = None
        self.best_weights: list[np.ndarray] | None = None
        self._run_id: str | None = None  # of the policy that was last evaluated
        self._best_is_of_other_task = False

    def __call__(self, agent: Agent[Any], metrics: dict[str, float]) -> None:
        limits = agent.cost_limits
        if limits:
            metrics[EXCESS] = math.nan
        period_ended = metrics["steps"] % self._every < metrics["new_steps"]
        if not period_ended:
            metrics[SCORE] = math.nan
            return

        policy = agent.policy
        self._options = self._options._replace(info_keys=tuple(limits))
        result, task, record = score_task(policy, self._task, self._options)
        standing = _Standing.of(result, limits)
        metrics[SCORE] = standing.score
        if limits:
            metrics[EXCESS] = standing.excess

        # Two scores can be compared only if they agree in these.
        trial = {
            "task": task,
            "task_parameters": record.to_dict(),
            "episodes": self._options.episodes,
            "seed": self._options.seed,
        }
        if policy.trained_by["run_id"] != self._run_id:
            self._run_id = policy.trained_by["run_id"]
            self._best = self._standing_to_beat(policy, trial, standing, limits)
            self.best_weights = None
        if self._best is None or standing.beats(self._best):
            self._best = standing
            self.best_weights = policy.model.get_weights()
            self._export(policy, {SCORE: standing.score, "steps": metrics["steps"], **trial})
        self.best_score = self._best.score

    def _stored_notes(self) -> dict[str, Any]:
        """Those of the export in `best_path`, if there is a whole one."""
        if self._best_path is None:
            return {}
        try:
            _, manifest = EXPORT.open(self._best_path)
        except CheckpointError:
            return {}
        return manifest["notes"]

    def _standing_to_beat(
        self, policy: Policy, trial: dict[str, Any], standing: _Standing, limits: Mapping[str, float]
    ) -> _Standing | None:
        """What this run's export in `best_path` scores on today's episodes, or None if it is to give way."""
        self._best_is_of_other_task = False
        if not (self._best_path and policy.writes_exports):
            return None
        notes = self._stored_notes()
        if SCORE not in notes or not exported_by(policy.trained_by, notes):
            return None

        # A task can change in ways that no record shows, so the stored score is never trusted.
        best_policy = load_policy(self._best_path)
        rescored = _Standing.of(score_task(best_policy, self._task, self._options).evaluation, limits)
        if math.isclose(rescored.score, notes[SCORE], rel_tol=1e-6):  # Whatever has changed is harmless.
            return rescored._replace(score=notes[SCORE])

        same = {name: notes.get(name, trial[name]) == trial[name] for name in ("task", "episodes", "seed")}
        changes = differences(notes.get("task_parameters"), trial["task_parameters"])
        only_the_task_can_explain_it = same["episodes"] and same["seed"]
        self._best_is_of_other_task = only_the_task_can_explain_it or not same["task"] or any(changes.values())
        if rescored.beats(standing):
            return rescored
        return None

    def _export(self, policy: Policy, notes: dict[str, Any]) -> None:
        if not (self._best_path and policy.writes_exports):
            return
        if self._best_is_of_other_task:
            EXPORT.set_aside(self._best_path, "held the best policy of another run or task")
            self._best_is_of_other_task = False
        notes = {"trained_by": policy.trained_by, **policy.log_record.as_entries(), **notes}
        write_export(self._best_path, policy.interface, policy.acting_model, notes, policy.deterministic)
