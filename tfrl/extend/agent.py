"""The base of all agents: what users call, and what an algorithm supplies."""

import abc
import contextlib
import dataclasses
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.devices.replicas import Distributed, Replicas
from tfrl.core.graph.functions import Deferred
from tfrl.core.reports import Iteration, Metrics, Report
from tfrl.core.settings import Natural, NonNegative, checked
from tfrl.core.spaces.observations import Observations
from tfrl.core.state import Local, named_variables
from tfrl.core.storage.bundles import Bundle
from tfrl.core.storage.files import PathLike
from tfrl.core.trainer import TargetNetwork, Trainer
from tfrl.envs.collection.spending import complaint
from tfrl.envs.task_kind import TaskKind, choose_kind
from tfrl.extend.config import Config, cost_limits_of
from tfrl.extend.fine_tuning import Origin
from tfrl.extend.rounds import Engine, Round, Update, first_seed
from tfrl.extend.runs import loop
from tfrl.extend.runs.blueprint import Blueprint, default_sizes
from tfrl.extend.runs.checkpointer import Build, Checkpointer
from tfrl.extend.runs.run_folder import open_checkpoint
from tfrl.extend.stored_task import StoredKind
from tfrl.policies.networks import Network, NetworkMaker, seeded_initializers
from tfrl.policies.policy import Policy
from tfrl.policies.task_spec import TaskSpec

ConfigT = TypeVar("ConfigT", bound=Config)


@dataclasses.dataclass(frozen=True)
class Parts:
    """What `build` made.

    Attributes:
        policy: From `TaskSpec.policy`.
        state: All that training changes, by the names that checkpoints keep for good. A value is None, a variable,
            anything with `variables`, such as a model or a `Trainer`, or a dict, list or dataclass of such values.
    """

    policy: Policy
    state: Mapping[str, Any]


class Agent(abc.ABC, Generic[ConfigT]):
    """Learns a policy for a task.

    Args:
        task: What to learn. Each agent says which kinds it takes.
        config: The settings. The defaults learn ordinary tasks untuned.
        seed: Decides the first weights and all randomness in training.
        network: A function that returns a new Keras layer, which goes between the encoded observation and the hidden
            layers of the config.
        strategy: The `tf.distribute` strategy that places the work.

    Attributes:
        config_class: The class of its settings.
        task_kinds: The kinds of task that it takes. The last gets whatever the others do not recognise.
        task_kind: The one of them that serves its task.
    """

    config_class: ClassVar[type[Config]]
    task_kinds: ClassVar[tuple[type[TaskKind[Any, Any]], ...]]

    def __init__(
        self,
        task: Any,
        config: ConfigT | None = None,
        *,
        seed: int = 0,
        network: Network | None = None,
        strategy: tf.distribute.Strategy | None = None,
    ) -> None:
        if not isinstance(config, self.config_class | None):
            raise TypeError(f"{type(self).__name__} takes a {self.config_class.__name__}, not {config!r}.")
        self._given_seed = checked("seed", seed, Natural)
        self._given_network = network
        self._replicas = Replicas(strategy)
        if StoredKind.recognizes(task):
            self._kind_class: type[TaskKind[Any, Any]] = StoredKind
            self._given_task = task
        else:
            self._kind_class, self._given_task = choose_kind(self.task_kinds, task)
        self._resources = contextlib.ExitStack()
        self._closed = False

        blueprint = Blueprint(config or self.config_class(), default_sizes(type(self)))
        build = self._set_up(blueprint)
        # The command line builds only tfrl's own agents and networks, and only from spaces.
        is_built_in = type(self).__module__.startswith("tfrl.") and network is None
        has_source = build.engine.local.values[0].source is not None
        keeps_export = not (is_built_in and has_source)
        self._checkpointer = Checkpointer(blueprint, build, self._set_up, self._restored, self.migrate, keeps_export)

    @property
    def config(self) -> ConfigT:
        """The settings. Those that the program left unset have the values of the run that was restored, if any."""
        return self._config

    @property
    def policy(self) -> Policy:
        """The policy, which follows the training."""
        return self._policy

    @property
    def steps(self) -> int:
        """How far training has come, counted over all workers."""
        return int(self._engine.steps.numpy())

    @property
    def cost_limits(self) -> Mapping[str, float]:
        """Those of the config. It is empty if there are none."""
        return cost_limits_of(self._config)

    @property
    def broken_limits(self) -> dict[str, float]:
        """The keys whose `cost_limits` the policy does not keep, each with its mean total in recent training episodes.

        That is NaN if no episode has ended. `learn` ends with a warning for each.
        """
        return self.task_kind.broken_limits()

    def learn(
        self,
        total_steps: float,
        *,
        run_dir: PathLike | None = None,
        callbacks: Iterable[loop.Callback] = (),
        progress: bool | None = None,
        checkpoint_seconds: float = 60.0,
    ) -> dict[str, np.ndarray]:
        """Trains until `steps` reaches `total_steps`, rounded up to a whole iteration.

        Args:
            total_steps: Counted from the start of the run, so `learn(a); learn(b)` equals `learn(b)`.
            run_dir: A folder for TensorBoard events, settings and checkpoints. If it holds a checkpoint that is ahead
                of the agent, training resumes there. With one, Ctrl-C and SIGTERM save before they raise.
            callbacks: Each is called as `callback(agent, metrics)` after each iteration. Returning `True` stops the
                run. Numbers that it adds to `metrics` are logged with the rest.
            progress: Whether to show a progress bar. By default it shows on a terminal and in notebooks.
            checkpoint_seconds: The time between checkpoints in `run_dir`. There is always one at the end.

        Returns:
            Each metric over the iterations of this call, with NaN where an iteration had no value for it.
        """
        self._require_trainable()
        if isinstance(total_steps, float) and total_steps.is_integer():  # As in 1e6.
            total_steps = int(total_steps)
        total = checked("total_steps", total_steps, Natural)
        if isinstance(callbacks, Iterable):
            callbacks = list(callbacks)
        if not isinstance(callbacks, list) or not all(map(callable, callbacks)):
            raise TypeError(f"callbacks must be a list of functions of (agent, metrics), not {callbacks!r}.")
        progress = checked("progress", progress, bool | None)
        checkpoint_seconds = checked("checkpoint_seconds", checkpoint_seconds, NonNegative)
        history = loop.learn(
            self, self._iterate, self._checkpointer, total, run_dir, callbacks, progress, checkpoint_seconds
        )
        for key, mean in self.broken_limits.items():
            warnings.warn(complaint(key, self.cost_limits[key], mean), stacklevel=2)
        return history

    def save(self, path: PathLike) -> None:
        """Writes the whole training state to a folder.

        It replaces a checkpoint that this state has grown from, sets any other aside, and refuses any other folder.
        """
        self._checkpointer.save(path)

    def restore(self, path: PathLike, *, replay: bool | None = None) -> None:
        """Takes on the state in a checkpoint, or in a run folder's latest, its seed included.

        Settings that the program left unset take the stored values.
        A checkpoint that is damaged or does not fit raises `CheckpointError`, and the agent stays as it was.

        Args:
            path: The folder.
            replay: Whether to take on its memories too. By default they are taken unless it has a task of another
                name, or another number of replicas.
        """
        self._require_open()
        self._checkpointer.restore(open_checkpoint(path), checked("replay", replay, bool | None))

    def start_from(self, path: PathLike) -> None:
        """Gives a new agent the weights and normalisers of a run folder, a checkpoint or an export, to fine-tune them.

        Its steps, seed, optimisers and memories stay its own. The task may differ, if its spaces have the same shapes.
        """
        if self.steps:
            raise ValueError(f"This agent has trained for {self.steps:,} steps. Call start_from on a new one.")
        origin = Origin(Path(path))
        checkpointer = self._checkpointer
        blueprint = checkpointer.given.fine_tuning(origin.manifest)
        origin.require_fit(self._policy, blueprint.config)
        build_before = checkpointer.build
        with checkpointer.built_for(blueprint, origin.manifest):
            origin.give(self._policy, self._shared_parts, self.migrate)
        if checkpointer.build is not build_before:
            self._restored()  # Its memories are new, so any logs that it was given go into them again.
        self.after_start_from()
        self.task_kind.started_from(origin.manifest["deterministic"])
        checkpointer.warn_of_kept_settings(origin.folder)
        checkpointer.started_from = Path(path).resolve()

    def close(self) -> None:
        """Closes the environments and worker processes that the agent made. The policy stays usable."""
        self._closed = True
        if not self._engine.task_compiles:  # A compiled task's episodes are variables, which outlive this.
            self._engine.episodes_lost = True
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # What an algorithm defines.

    @abc.abstractmethod
    def build(self, spec: TaskSpec) -> Parts:
        """Makes the networks and trainers that all devices share.

        The constructor calls it. A restore calls it again if the stored run has other settings.
        """

    @abc.abstractmethod
    def update(self, data: Distributed[Any], round: Round) -> Metrics:
        """Learns from a round's data, in a graph, and returns scalar metrics. `learn` calls it.

        If a metric or any shared state comes out NaN or infinite, the update is undone and `learn` raises.
        """

    def after_start_from(self) -> None:
        """Called once `start_from` has set the weights, so that an agent can begin as a skilled one should."""

    def after_restore(self) -> None:
        """Called after every restore, by hand or by `learn`, once the whole state is in place. Call the base's too."""

    def migrate(self, stored: Bundle) -> None:
        """Fits each bundle of a checkpoint from an earlier version of your agent to this one, before it is restored."""

    # What an algorithm may call.

    @property
    def local_states(self) -> list[Any]:
        """What `build_local` made on each device of this process."""
        return [local.state for local in self._engine.local.values]

    def update_offline(self, update: Update) -> dict[str, float]:
        """Runs `update(data, round)` once, as a round with no steps and no data. Returns its metrics.

        As any other update, it is undone if anything comes out NaN or infinite.
        """
        self._require_trainable()
        return self._run_offline(update, [()] * self._replicas.count)

    def shared_scope(self) -> contextlib.AbstractContextManager[object]:
        """Where to make a `Trainer` outside `build`, for one offline update. Checkpoints leave it out."""
        return self._replicas.scope()

    # What a base of several algorithms may change.

    def configured_spec(self, spec: TaskSpec) -> TaskSpec:
        """The task's `spec`, with the settings applied that `build` need not see to."""
        return spec

    def learn_round(self, data: Distributed[Any], round: Round) -> Metrics:
        """Calls `update`, and learns whatever the base learns beside it."""
        return self.update(data, round)

    def _collect(self, local: Local, seed: Deferred[Tensor]) -> Deferred[tuple[Any, Report]]:
        return self.task_kind.collect(local.source, local.state, self._engine.steps, seed)

    def _restored(self) -> None:
        self.task_kind.restored()
        self.after_restore()

    def _set_up(self, blueprint: Blueprint) -> Build:
        """Opens the task and builds everything, in place of all that an earlier call made.

        An agent meets its run folder only in `learn`, so it is set up again if the run there has another blueprint.
        """
        self._resources.close()
        self._config: Any = blueprint.config
        for name, size in blueprint.default_sizes.items():
            setattr(self, name, size)
        replicas = self._replicas
        maker = None
        if self._given_network is not None:
            maker = NetworkMaker(self._given_network)
        kind = self._kind_class(self._given_task, self, replicas)
        self.task_kind = kind

        with contextlib.ExitStack() as resources:

            def open_source(replica: int) -> Any:
                source = kind.open(first_seed(self._given_seed, replica))
                if source is not None:
                    resources.callback(source.close)
                return source

            sources = replicas.each(open_source, replicas.distribute(replicas.ids))
            source = sources.values[0]

            spec = dataclasses.replace(kind.describe(source), network=maker)
            if blueprint.image_axes is not None:
                observations = Observations(spec.observations.space, blueprint.image_axes)
                spec = dataclasses.replace(spec, observations=observations)
            self._task_spec = self.configured_spec(spec)

            self._shared_parts = self._build_shared()
            local = replicas.each(lambda source: Local(source, kind.build_local(source)), sources)
            rounds = kind.rounds_per_iteration(source)
            self._engine = Engine(
                replicas, self._given_seed, self._shared_parts, local, self._collect, self.learn_round, rounds
            )
            # Nothing failed, so the sources stay open.
            self._resources = resources.pop_all()

        identity = {"agent": _stored_name(type(self)), **self._policy.interface.to_dict(), "network": None}
        if maker is not None:
            identity["network"] = maker.description
        blueprint = dataclasses.replace(blueprint, image_axes=spec.observations.image_axes)
        task_name, task_record = kind.identify(source)
        return Build(blueprint, self._engine, self._policy, identity, task_name, task_record)

    def _build_shared(self) -> dict[str, Any]:
        """Makes the policy, and returns the state that all replicas share."""
        spec = self._task_spec
        with self._replicas.scope(), seeded_initializers(self._given_seed):
            earlier = set(vars(self))
            parts = self.build(spec)
            built = {name: each for name, each in vars(self).items() if name not in earlier}
            if "_policy" not in earlier:
                self._policy = parts.policy
            else:  # The user may hold it, and it must go on following the training.
                self._policy.become(parts.policy)
            self._policy.writes_exports = self._replicas.is_chief
            state = {**parts.state, **self.task_kind.build(spec, self._policy)}
            if isinstance(spec.network, NetworkMaker):
                spec.network.check_use(parts.policy.model, type(self).__name__)
        _require_saved(Parts(parts.policy, state), built)
        return state

    def _iterate(self) -> dict[str, float]:
        """Runs one iteration, and returns its metrics or raises what went wrong in it."""
        started = time.perf_counter()
        iteration = self.task_kind.iterate(self._engine)
        self._note(iteration)
        new_steps = iteration.report.steps
        metrics = {"steps": self.steps, "new_steps": round(new_steps), **iteration.metrics}
        metrics["steps_per_second"] = new_steps / (time.perf_counter() - started)
        return self.task_kind.conclude(metrics, iteration.report)

    def _run_offline(self, update: Update, parts: Sequence[Any], *, recurs: bool = False) -> dict[str, float]:
        """Runs a round of no steps. `parts` has the data of each replica, those of other workers included."""
        own_parts = [parts[replica] for replica in self._replicas.ids]
        iteration = self._engine.run_offline(update, own_parts, recurs=recurs)
        self._note(iteration)
        return iteration.metrics

    def _note(self, iteration: Iteration) -> None:
        if iteration.report.steps or iteration.metrics:  # Storing a log has neither.
            self._checkpointer.note_training()

    def _require_trainable(self) -> None:
        self._require_open()
        if isinstance(self._task_spec.network, NetworkMaker):
            self._task_spec.network.require_trainable()

    def _require_open(self) -> None:
        if self._closed:
            raise ValueError("This agent is closed. Make a new one, and restore it from a checkpoint.")


def _stored_name(agent_class: type) -> str:
    """The agent's name in checkpoints. A subclass that only changes methods shares its base's."""
    return next(base.__name__ for base in agent_class.__mro__ if "config_class" in vars(base))


def _require_saved(parts: Parts, attributes: dict[str, Any]) -> None:
    """Raises if the state leaves out a model or a trainer, since a run would then resume with a fresh one."""
    saved = _variable_ids(parts.state)
    named = {f"self.{name}": part for name, part in attributes.items()}
    named["the policy's model"] = parts.policy.model
    for name, part in named.items():
        holds_state = isinstance(part, keras.Layer | Trainer | TargetNetwork | tf.Variable | keras.Variable)
        if holds_state and not _variable_ids(part) <= saved:
            raise ValueError(f"Checkpoints would lack variables of {name}. Add it to the state of the Parts.")


def _variable_ids(state: object) -> set[int]:
    return {id(variable) for variable in named_variables(state).values()}
