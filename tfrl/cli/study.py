"""An Optuna study that several processes share, and that outlives any of them.

A running trial holds a lock in the study's folder. If the lock is free, the trial was killed, and is tried again.
"""

import json
from pathlib import Path
from typing import Any

import filelock
import optuna
import sqlalchemy
from optuna.trial import TrialState

from tfrl.cli.search_space import SearchSpace

_VERSION = 1
_KILLED = "killed"


class Study:
    """`identity` is JSON data that all who share the study must agree on. The folder's name is the study's."""

    def __init__(
        self, folder: Path, storage: str | None, identity: dict[str, Any], space: SearchSpace, seed: int
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._locks = folder / ".locks"
        self._locks.mkdir(parents=True, exist_ok=True)
        self._turn = filelock.FileLock(self._locks / "study")
        self._held: dict[int, filelock.BaseFileLock] = {}
        self._space = space
        self._seed = seed
        local = sqlalchemy.URL.create("sqlite", database=str(folder / "study.db")).render_as_string()
        with self._turn:
            try:
                self._study = optuna.create_study(
                    storage=storage or local,
                    study_name=folder.resolve().name,
                    direction="maximize",
                    pruner=optuna.pruners.MedianPruner(),
                    load_if_exists=True,
                )
            except sqlalchemy.exc.SQLAlchemyError as error:
                cause = getattr(error, "orig", error)
                raise ValueError(f"Cannot open the study's storage: {cause}. Check --storage and --run-dir.") from error
            identity = json.loads(json.dumps({"version": _VERSION, **identity}))
            stored = self._study.user_attrs.get("tfrl", identity)
            if changed := [name for name in identity if stored.get(name) != identity[name]]:
                raise ValueError(f"The study in {folder} has another {changed[0]}. Give a new one its own --run-dir.")
            self._study.set_user_attr("tfrl", identity)

    def ended(self) -> list[optuna.trial.FrozenTrial]:
        """The trials that came to an end by themselves, or were pruned."""
        trials = self._study.get_trials(deepcopy=False)
        return [each for each in trials if each.state.is_finished() and _KILLED not in each.user_attrs]

    def running(self) -> int:
        """How many trials are under way in this folder."""
        with self._turn:
            trials = self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING])
            return sum(self._lives(each) for each in trials if (self._locks / f"{each.number}.began").exists())

    def ask(self, wanted: int) -> optuna.Trial | None:
        """A new trial, unless so many have ended or are under way."""
        with self._turn:
            if self.running() + len(self.ended()) >= wanted:
                return None
            seed = (self._seed * 1_000_003 + len(self._study.get_trials(deepcopy=False))) % 2**32
            self._study.sampler = optuna.samplers.TPESampler(seed=seed)
            trial = self._study.ask(self._space.distributions)
            self._held[trial.number] = lock = filelock.FileLock(self._locks / str(trial.number))
            lock.acquire()
            (self._locks / f"{trial.number}.began").touch()
            return trial

    def tell(self, trial: optuna.Trial, state: TrialState, score: float | None = None) -> None:
        """Ends a trial."""
        with self._turn:
            self._study.tell(trial, score, state)
            self._held.pop(trial.number).release()

    def best(self) -> optuna.trial.FrozenTrial | None:
        """The trial with the highest score, if any went to the end."""
        return self._study.best_trial if any(each.state == TrialState.COMPLETE for each in self.ended()) else None

    def recall(self, name: str) -> Any:
        """What `keep` stored, or None."""
        return self._study.user_attrs.get(name)

    def keep(self, name: str, value: Any) -> None:
        """Stores JSON data with the study."""
        self._study.set_user_attr(name, value)

    def _lives(self, trial: optuna.trial.FrozenTrial) -> bool:
        if trial.number in self._held:
            return True
        try:
            with filelock.FileLock(self._locks / str(trial.number), timeout=0):
                optuna.Trial(self._study, trial._trial_id).set_user_attr(_KILLED, True)  # noqa: SLF001
                self._study.tell(trial.number, state=TrialState.FAIL)
                self._study.enqueue_trial(trial.params)
        except filelock.Timeout:
            return True
        return False
