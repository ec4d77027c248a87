"""Evaluating during training."""

import contextlib
import itertools
import warnings
from pathlib import Path
from typing import Any

from tfrl.errors import CheckpointError
from tfrl.evaluation.episodes import evaluate_and_describe
from tfrl.policies.export import EXPORT, write_export
from tfrl.settings import Count, Natural, checked
from tfrl.storage.files import PathLike
from tfrl.task_record import differences

_EVALUATION = "evaluation_return"


class PeriodicEvaluation:
    """Evaluates the policy every so many steps, adds the metric `evaluation_return`, and keeps the best policy.

    Args:
        task: What to evaluate on, as `tfrl.evaluate` takes it.
        every: The steps between evaluations.
        episodes: The episodes in each.
        seed: The same for each, so that scores can be compared.
        best_path: Where to export the best policy. When a run resumes, the score of its export there is the one to
            beat. The best of another run or task is copied aside, with a warning.

    Attributes:
        best_score: The highest mean return so far, or None.
        best_weights: The weights that scored it in this process, for `policy.model.set_weights`, or None.
    """

    def __init__(
        self, task: Any, *, every: int, episodes: int = 10, seed: int = 0, best_path: PathLike | None = None
    ) -> None:
        self._task = task
        self._every = checked("every", every, Count)
        self._best_path = best_path
        self._episodes = checked("episodes", episodes, Count)
        self._seed = checked("seed", seed, Natural)
        self.best_score: float | None = None
        self.best_weights: list[Any] | None = None
        self._kept: dict[str, Any] = {}  # The notes of the export that was found, until they are checked.
        self._new_run: bool | None = None
        self._read_best()

    def __call__(self, agent: Any, metrics: dict[str, float]) -> None:
        if self._new_run is None:
            self._new_run = metrics["steps"] == metrics["new_steps"]
            self._read_best()  # Another run may have written it since.
        if metrics["steps"] % self._every >= metrics["new_steps"]:
            metrics[_EVALUATION] = float("nan")
            return
        policy = agent.policy
        result, task, record = evaluate_and_describe(policy, self._task, self._episodes, self._seed)
        score = metrics[_EVALUATION] = result.mean
        origin = {"run": policy.origin(), "task": task, "task_parameters": record.to_dict()}
        if self.best_score is not None and self._kept:
            self._check_kept(origin | {"interface": policy.interface.to_dict()}, policy.writes_exports)
        self._kept = {}
        if self.best_score is None or score > self.best_score:
            self.best_score = score
            self.best_weights = policy.model.get_weights()
            if self._best_path is not None and policy.writes_exports:
                notes = {_EVALUATION: score, "steps": metrics["steps"], "trained_by": policy.trained_by, **origin}
                write_export(self._best_path, policy.interface, policy.model, notes)

    def _read_best(self) -> None:
        if self._best_path is not None:
            with contextlib.suppress(CheckpointError):
                manifest = EXPORT.open(self._best_path)[1]
                self.best_score = manifest["notes"].get(_EVALUATION)
                self._kept = {"interface": manifest["interface"], **manifest["notes"]}

    def _check_kept(self, origin: dict[str, Any], writes: bool) -> None:
        """Forgets the score that was found in `best_path` if it is not this run's on this task."""
        kept = self._kept
        changed = differences(kept.get("task_parameters"), origin["task_parameters"])
        other = any(kept.get(name, origin[name]) != origin[name] for name in ("run", "task", "interface"))
        if not (self._new_run or changed["arguments"] or other):
            if possible := list(changed["attributes"].values()):
                warnings.warn(
                    f"The task differs from the one on which {self._best_path} scored {self.best_score:.6g}: it has "
                    f"{', '.join(possible[:4])}. That is still the score to beat; if it is unfair, choose another "
                    "best_path.",
                    stacklevel=2,
                )
            return
        self.best_score = None
        if writes and self._best_path is not None:
            path = Path(self._best_path).resolve()
            names = (path.with_name(f"{path.name}-earlier-{number}") for number in itertools.count(1))
            aside = next(each for each in names if not each.exists())
            EXPORT.copy(path, aside)
            warnings.warn(
                f"{path} held the best policy of another run or task, so this run starts a best of its own there. "
                f"The earlier one is now in {aside}.",
                stacklevel=2,
            )
