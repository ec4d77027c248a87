"""Ready-made callbacks for `learn`."""

import contextlib
from typing import Any

from tfrl.errors import CheckpointError, suggestion
from tfrl.evaluation.episodes import evaluate
from tfrl.policies.export import EXPORT, write_export
from tfrl.settings import Count, Natural, checked
from tfrl.storage.files import PathLike

_EVALUATION = "evaluation_return"


class PeriodicEvaluation:
    """Evaluates the policy every so many steps, adds the metric `evaluation_return`, and keeps the best policy.

    Args:
        task: What to evaluate on, as `tfrl.evaluate` takes it.
        every: The steps between evaluations.
        episodes: The episodes in each.
        seed: The same for each, so that scores can be compared.
        best_path: Where to export the best policy. If an export of this callback is there already, as when a run
            resumes, its score is the one to beat.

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
        if best_path is not None:
            with contextlib.suppress(CheckpointError):
                self.best_score = EXPORT.open(best_path)[1]["notes"].get(_EVALUATION)

    def __call__(self, agent: Any, metrics: dict[str, float]) -> None:
        if metrics["steps"] % self._every >= metrics["new_steps"]:
            metrics[_EVALUATION] = float("nan")
            return
        score = metrics[_EVALUATION] = evaluate(agent.policy, self._task, episodes=self._episodes, seed=self._seed).mean
        if self.best_score is None or score > self.best_score:
            self.best_score = score
            self.best_weights = agent.policy.model.get_weights()
            policy = agent.policy
            if self._best_path is not None and policy.writes_exports:
                notes = {_EVALUATION: score, "steps": metrics["steps"]}
                write_export(self._best_path, policy.interface, policy.model, notes)


class StopAtScore:
    """Stops the run once a metric is at least `score`.

    The metric is by default `evaluation_return` if a `PeriodicEvaluation` comes earlier in the list of callbacks, and
    otherwise `episode_return`.
    """

    def __init__(self, score: float, *, metric: str | None = None) -> None:
        self._score = checked("score", score, float)
        self._metric = checked("metric", metric, str | None)

    def __call__(self, agent: Any, metrics: dict[str, float]) -> bool:
        name = self._metric or (_EVALUATION if _EVALUATION in metrics else "episode_return")
        if name not in metrics:
            raise ValueError(f"StopAtScore finds no metric {name!r}. {suggestion(name, metrics)}")
        return metrics[name] >= self._score
