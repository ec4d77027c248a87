"""An Optuna study that several processes and machines share, and that outlives any of them.

A running trial has a heartbeat. If that stops, Optuna fails the trial, and its settings are tried again.
"""

import contextlib
import hashlib
import itertools
import json
import os
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import optuna
import sqlalchemy
from optuna.distributions import BaseDistribution
from optuna.exceptions import ExperimentalWarning, StorageInternalError, UpdateFinishedTrialError
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from tfrl.cli.overrides import Plan
from tfrl.cli.studies.study_folder import DEFINITION, LOCKS, bind, find_study, storage_url
from tfrl.core.storage.files import atomic_file
from tfrl.extend.config import Config, cost_limits_of, layered

_VERSION = 1
_BEAT_SECONDS = 5
#: Allows for a busy shared disk, and for clocks that differ: SQLite tells the time by each machine's own.
_GRACE_SECONDS = 60
_DATABASE_ERRORS = (sqlalchemy.exc.SQLAlchemyError, StorageInternalError)

# A study's attributes.
_EVALUATION_SEED = "evaluation seed"
_OWN_WAY = "scores each policy's own way"

# A trial's attributes.
_UNDER_WAY = "process"  # True while it runs. A failed trial that still has it did not end by itself.
_RETRIES = "retries"  # The number of the killed trial whose settings it tries again.
_KILLED = "killed"  # In studies from before heartbeats, marks a killed trial whose retry is queued.

#: The name of a trial's constraint: how far its policy is over its cost limits.
_EXCESS = "excess"


class Study:
    """A study as one command sees it. Get one from `open_study`.

    Attributes:
        config: The settings that are not tuned.
        evaluation_seed: Chooses the episodes on which all trials are scored.
        deterministic: For `evaluate`. A study that began by scoring greedy actions goes on so, to compare like trials.
    """

    def __init__(self, plan: Plan, agent: str, url: str | None) -> None:
        folder = plan.run_dir
        self._folder = folder
        self._seed = plan.seed
        self._own: set[optuna.Trial] = set()
        definition = _definition(plan, agent)
        address = storage_url(folder, url)
        (folder / LOCKS).mkdir(parents=True, exist_ok=True)
        self._turn = filelock.FileLock(folder / LOCKS / "study")
        with self._turn:
            self._storage = _open_storage(address)
            self._study = find_study(folder, self._storage, definition, is_local=not url)
            self.config = self._agree(definition, plan)
            bind(folder, self._study)
            if self.recall(_EVALUATION_SEED) is None:
                self.keep(_EVALUATION_SEED, plan.seed)
            self.evaluation_seed: int = self.recall(_EVALUATION_SEED)
            self.deterministic: bool | None = None
            if plan.returns_score and not self.recall(_OWN_WAY):
                self.deterministic = True

    def ended(self) -> list[FrozenTrial]:
        """The trials that came to an end by themselves, or were pruned."""
        return [each for each in self._trials() if each.state.is_finished() and not _was_killed(each)]

    def running(self) -> int:
        """How many trials are under way, on any machine. Those that were killed are queued again."""
        with self._turn:
            self._fail_silent_trials()
            trials = self._trials()
            retried = {trial.user_attrs.get(_RETRIES) for trial in trials}
            for trial in filter(_was_killed, trials):
                has_retry = trial.number in retried or _KILLED in trial.user_attrs
                if not has_retry:
                    self._study.enqueue_trial(trial.params, user_attrs={_RETRIES: trial.number})
            return sum(trial.state == TrialState.RUNNING for trial in trials)

    def ask(self, wanted: int, distributions: dict[str, BaseDistribution]) -> optuna.Trial | None:
        """A new trial, unless so many have ended or are under way."""
        with self._turn:
            if self.running() + len(self.ended()) >= wanted:
                return None
            # A seed for each trial, or a resumed study would draw its first settings again.
            seed = (self._seed * 1_000_003 + len(self._trials())) % 2**32
            self._study.sampler = optuna.samplers.TPESampler(seed=seed)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Heartbeat of storage")  # `beat` does what its `optimize` would.
                trial = self._study.ask(distributions)
            self._start_heartbeat(trial)
            self._own.add(trial)
            return trial

    def goes_on(self, trial: optuna.Trial, score: float, stage: int) -> bool:
        """Takes a score from part of the way, and says whether the trial is worth its remaining steps."""
        try:
            trial.report(score, stage)
        except UpdateFinishedTrialError:
            return False
        return not trial.should_prune()

    def tell(self, trial: optuna.Trial, state: TrialState, score: float | None = None, excess: float = 0.0) -> bool:
        """Ends a trial. False means that it was silent for so long that it has been queued again."""
        with self._turn:
            self._own.discard(trial)
            try:
                if state == TrialState.FAIL:
                    trial.set_user_attr(_UNDER_WAY, False)
                if state == TrialState.COMPLETE and cost_limits_of(self.config):
                    trial.set_constraint(_EXCESS, excess)
                told = self._study.tell(trial, score, state, skip_if_finished=True)
            except UpdateFinishedTrialError:
                return False
            return told.state == state

    def best(self) -> FrozenTrial | None:
        """Of the trials that went to the end and are least over their limits, the one with the highest score."""
        complete = [trial for trial in self.ended() if trial.state == TrialState.COMPLETE]
        return max(complete, key=lambda trial: (-_excess(trial), trial.value), default=None)

    def breaks_a_limit(self, trial: FrozenTrial) -> bool:
        return _excess(trial) > 0

    def recall(self, name: str) -> Any:
        """What `keep` stored, or None."""
        return self._study.user_attrs.get(name)

    def keep(self, name: str, value: Any) -> None:
        """Stores JSON data with the study."""
        self._study.set_user_attr(name, value)

    def write(self, path: Path, contents: bytes) -> None:
        """Writes a file of results. One that this study did not write, or that was edited since, is set aside."""
        with self._turn:
            if path.exists():
                found = path.read_bytes()
                if found != contents and not self.recall(_receipt(found)):
                    _set_aside(path)
            self.keep(_receipt(contents), True)
            with atomic_file(path) as file:
                file.write(contents)

    def beat(self, stop: threading.Event) -> None:
        """Keeps up the heartbeats of this command's trials. Optuna does that only inside its own `optimize`."""
        while not stop.wait(_BEAT_SECONDS):
            for trial in self._own.copy():
                with contextlib.suppress(*_DATABASE_ERRORS):  # The next beat may get through.
                    self._storage.record_heartbeat(_id_of(trial))

    def close(self) -> None:
        """Gives up the unfinished trials, so that other machines need not wait for their heartbeats."""
        with contextlib.suppress(*_DATABASE_ERRORS):
            for trial in self._own:
                with contextlib.suppress(UpdateFinishedTrialError):
                    self._study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)
        self._storage.engine.dispose()

    def _trials(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False)

    def _agree(self, definition: dict[str, Any], plan: Plan) -> Config:
        """Defines a new study, or raises unless an old one is defined alike. Returns the config that it tunes."""
        stored = self.recall(DEFINITION)
        if stored is None:
            if self._trials():
                raise ValueError(f"The study {self._study.study_name} is not tfrl's. Choose another --run-dir.")
            self.keep(_OWN_WAY, True)
            self.keep(DEFINITION, definition)
            return plan.config
        for name, value in definition.items():
            if name != "config" and stored.get(name) != value:
                raise ValueError(f"The study in {self._folder} has another {name}. Give a new one its own --run-dir.")
        # As a run does, a study keeps its own settings, whatever the defaults and the presets have become.
        own = plan.config.completed(stored["config"])
        for name, asked in definition["config"].items():
            if name in plan.chosen and own[name] != asked:
                raise ValueError(
                    f"The study in {self._folder} has another config: its {name} is {own[name]}, not {asked}. "
                    "Give a new one its own --run-dir."
                )
        return layered(type(plan.config), unset=own, chosen={})

    def _start_heartbeat(self, trial: optuna.Trial | FrozenTrial) -> None:
        self._storage.record_heartbeat(_id_of(trial))
        self._storage.set_trial_user_attr(_id_of(trial), _UNDER_WAY, True)

    def _fail_silent_trials(self) -> None:
        # Optuna waits for ever for a trial that has had no heartbeat at all, so such a one is given its first.
        for trial in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            if _UNDER_WAY not in trial.user_attrs:
                with contextlib.suppress(UpdateFinishedTrialError):
                    self._start_heartbeat(trial)
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            optuna.storages.fail_stale_trials(self._study)


@contextlib.contextmanager
def open_study(plan: Plan, agent: str, url: str | None) -> Iterator[Study]:
    """The study of the plan's folder, in the database at `url` or else in the folder."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with contextlib.closing(Study(plan, agent, url)) as study:
            stop = threading.Event()
            heart = threading.Thread(target=study.beat, args=[stop], daemon=True)
            heart.start()
            try:
                yield study
            finally:
                stop.set()
                heart.join()
    except _DATABASE_ERRORS as error:
        cause = getattr(error, "orig", error)
        raise ValueError(f"Cannot use the study's storage: {cause}. Check --storage and --run-dir.") from error


def _definition(plan: Plan, agent: str) -> dict[str, Any]:
    """What all trials of a study share, as JSON data."""
    definition = {
        "version": _VERSION,
        "agent": agent,
        "step count": plan.steps,
        "config": plan.config.to_dict(),
        "search space": plan.search,
        "episode count": plan.episodes,
        "--compiled": plan.compiled,
        "task": plan.record(),
    }
    return json.loads(json.dumps(definition))


def _open_storage(url: str) -> RDBStorage:
    options = {}
    if sqlalchemy.make_url(url).get_backend_name() == "sqlite":
        options["connect_args"] = {"timeout": _GRACE_SECONDS}  # Its writers take turns.
    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        return RDBStorage(url, options, heartbeat_interval=_BEAT_SECONDS, grace_period=_GRACE_SECONDS)


def _excess(trial: FrozenTrial) -> float:
    return trial.constraints.get(_EXCESS, 0.0)


def _was_killed(trial: FrozenTrial) -> bool:
    if trial.state != TrialState.FAIL:
        return False
    return bool(trial.user_attrs.get(_UNDER_WAY) or trial.user_attrs.get(_KILLED))


def _id_of(trial: optuna.Trial | FrozenTrial) -> int:
    return trial._trial_id  # noqa: SLF001


def _receipt(contents: bytes) -> str:
    """The name of the attribute by which a study knows a file that it wrote."""
    digest = hashlib.sha256(contents).hexdigest()
    return f"wrote {digest[:16]}"


def _set_aside(path: Path) -> None:
    for number in itertools.count(1):
        aside = path.with_stem(f"{path.stem}-earlier-{number}")
        if not os.path.lexists(aside):
            path.rename(aside)
            warnings.warn(f"{path} may hold your own work, so it is now {aside}.", stacklevel=2)
            return
