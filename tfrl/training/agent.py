"""The base of all agents. It decides what compiles, counts steps, guards the weights, and saves and restores."""

import abc
import contextlib
import math
import time
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Generic, Self, TypeVar

import gymnasium
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.bridge import original_errors
from tfrl.errors import Flaw, NonFiniteError
from tfrl.files import PathLike
from tfrl.graphs import Deferred, all_finite, compiled, graph_function
from tfrl.math.seeds import fold, make_seed
from tfrl.policies.networks import Network, NetworkMaker, seeded_initializers
from tfrl.policies.policy import Policy
from tfrl.settings import Natural, NonNegative, checked
from tfrl.training import learning
from tfrl.training.checkpoints import Checkpointer
from tfrl.training.config import Config
from tfrl.training.replicas import Replicas, Shards
from tfrl.training.reports import Fault, Report, Summary
from tfrl.training.run_folder import open_checkpoint
from tfrl.training.state import Local, named_variables

ConfigT = TypeVar("ConfigT", bound=Config)
LocalT = TypeVar("LocalT", bound=Local)

_COLLECT, _UPDATE, _RESTART = range(3)


class Agent(abc.ABC, Generic[ConfigT, LocalT]):
    """Learns a policy for a task.

    Args:
        task: What to learn. Each agent says which kinds it takes.
        config: The settings. The defaults learn ordinary tasks untuned.
        seed: Decides the first weights and all randomness in training.
        network: A function that returns a new Keras layer, which goes between the encoded observation and the hidden
            layers of the config.
        strategy: The `tf.distribute` strategy that places the work.
    """

    _config_class: ClassVar[type[Config]]
    _reports_episodes: ClassVar[bool] = True
    #: How many times an iteration collects and updates, all in one call of the graph. Metrics are means over them.
    _rounds = 1

    def __init__(
        self,
        task: Any,
        config: ConfigT | None = None,
        *,
        seed: int = 0,
        network: Network | None = None,
        strategy: tf.distribute.Strategy | None = None,
    ) -> None:
        if not isinstance(config, self._config_class | None):
            raise TypeError(f"{type(self).__name__} takes a {self._config_class.__name__}, not {config!r}.")
        self._config: Any = config or self._config_class()
        seed = checked("seed", seed, Natural)
        maker = None if network is None else NetworkMaker(network)
        self._replicas = replicas = Replicas(strategy)
        if len(replicas.ids) > 1 and isinstance(task, gymnasium.Env | gymnasium.vector.VectorEnv):
            raise ValueError("The task is one object, but each replica needs its own. Pass a function that makes it.")
        with contextlib.ExitStack() as self._resources:
            self._locals = replicas.each(
                lambda number: self._open_local(task, fold(_stream(seed, 0, _RESTART), number))
            )
            with replicas.scope(), seeded_initializers(seed):
                self._seed, self._steps, self._rounds_done = (_counter(each) for each in (seed, 0, 0))
                self._policy = self._build(maker)
            self._resources = self._resources.pop_all()
        self._policy._exports = replicas.is_chief
        self._closed = False

        counters = {"seed": self._seed, "steps": self._steps, "rounds": self._rounds_done}
        self._shared = named_variables({**counters, **self._shared_parts()})
        identity = {"agent": self._config_class.__name__.removesuffix("Config"), **self._policy._interface.to_dict()}
        source = self._locals.values[0].source
        self._checkpointer = Checkpointer(
            identity | {"network": maker and maker.description},
            source.name if source else type(task).__name__,
            self._config,
            replicas,
            self._shared,
            Shards(self._locals.values),
        )
        self._new_program(task_compiles=source is None or source.compiled)

    @property
    def config(self) -> ConfigT:
        """The settings."""
        return self._config

    @property
    def policy(self) -> Policy:
        """The policy, which follows the training."""
        return self._policy

    @property
    def steps(self) -> int:
        """How far training has come, counted over all workers."""
        return int(self._steps.numpy())

    def learn(
        self,
        total_steps: float,
        *,
        run_dir: PathLike | None = None,
        callbacks: Iterable[learning.Callback] = (),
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
        self._require_open()
        whole = isinstance(total_steps, float) and total_steps.is_integer()
        total = checked("total_steps", int(total_steps) if whole else total_steps, Natural)
        if not isinstance(callbacks, Iterable) or not all(map(callable, callbacks := list(callbacks))):
            raise TypeError(f"callbacks must be a list of functions of (agent, metrics), not {callbacks!r}.")
        progress = checked("progress", progress, bool | None)
        checkpoint_seconds = checked("checkpoint_seconds", checkpoint_seconds, NonNegative)
        return learning.learn(self, total, run_dir, list(callbacks), progress, checkpoint_seconds)

    def save(self, path: PathLike) -> None:
        """Writes the whole training state to a folder. It replaces an earlier checkpoint, but no other folder."""
        self._checkpointer.save(path)

    def restore(self, path: PathLike) -> None:
        """Takes on the state in a checkpoint, or in a run folder's latest, its seed included.

        A checkpoint that is damaged or does not fit raises `CheckpointError`, and the agent stays as it was.
        """
        self._require_open()
        self._checkpointer.restore(*open_checkpoint(path))

    def close(self) -> None:
        """Closes the environments and worker processes that the agent made. The policy stays usable."""
        self._closed = True
        self._checkpointer.episodes_lost |= not self._task_compiles
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abc.abstractmethod
    def _open(self, task: Any, seed: Tensor) -> LocalT:
        """Makes one replica's own state, eagerly."""

    @abc.abstractmethod
    def _build(self, network: Network | None) -> Policy:
        """Makes and builds the networks and optimisers that all replicas share, once `_locals` exists."""

    @abc.abstractmethod
    def _shared_parts(self) -> Mapping[str, Any]:
        """All that `_build` made and training changes, by the names that checkpoints keep for good."""

    @abc.abstractmethod
    def _collect(self, local: LocalT, seed: Deferred[Tensor]) -> Deferred[tuple[Any, Report]]:
        """Gathers one replica's data for `_update`. It changes no shared state. The result is called under XLA."""

    @abc.abstractmethod
    def _update(self, data: Shards[Any], report: Report, seed: Tensor) -> dict[str, Tensor]:
        """Learns from the data, which it reaches only through `_replicas`, and returns scalar metrics.

        `report` covers all replicas, and `_steps` already counts it. If there is a fault, or a metric or a shared
        variable comes out non-finite, all changes to shared variables are undone.
        """

    def _explain(self, fault: Fault) -> Exception:
        """The error for a fault, whose fields are Python numbers here."""
        return Flaw(int(fault.code)).error(int(fault.place), int(fault.time))

    def _on_metrics(self, metrics: dict[str, float]) -> None:
        """A place to add metrics that are computed in Python."""

    def _open_local(self, task: Any, seed: Tensor) -> LocalT:
        local = self._open(task, seed)
        if local.source:
            self._resources.callback(local.source.close)
        return local

    def _new_program(self, *, task_compiles: bool) -> None:
        """Makes the next iteration trace and compile anew."""
        self._task_compiles = task_compiles
        self._program = graph_function(self._iteration, xla=task_compiles and self._replicas.strategy is None)

    def _iteration(self) -> Tensor:
        """`_rounds` rounds, or as many as succeed. The result is one vector, which is the quickest thing to fetch."""
        if self._rounds == 1:
            return self._round()
        start = tf.zeros([Summary.SIZE], tf.float64)
        return tf.while_loop(
            Summary.is_sound,
            lambda total: (total + self._round(),),
            (start,),
            maximum_iterations=self._rounds,
            parallel_iterations=1,
        )[0]

    def _round(self) -> Tensor:
        def collect(local: LocalT, replica: int) -> Deferred[tuple[Any, Report]]:
            return self._collect(local, lambda: fold(self._round_seed(_COLLECT), replica))

        replicas = self._replicas
        if replicas.strategy is None:
            collected = collect(self._locals.values[0], 0)
            return compiled(lambda: self._guarded_update(Shards([collected()])))
        arguments = self._locals, Shards(replicas.ids)
        return self._guarded_update(
            replicas.map(lambda *own: compiled(collect(*own)), *arguments, xla=self._task_compiles)
        )

    def _guarded_update(self, collected: Shards[tuple[Any, Report]]) -> Tensor:
        report = self._replicas.gather(lambda pair: pair[1], collected).combined()
        seed = self._round_seed(_UPDATE)
        before = {name: variable.read_value() for name, variable in self._shared.items()}
        self._steps.assign_add(tf.cast(tf.round(report.steps), tf.int64))
        self._rounds_done.assign_add(1)
        metrics = self._update(Shards([data for data, _ in collected.values]), report, seed)
        self._metric_names = list(metrics)
        values = tf.stack([tf.cast(each, tf.float64) for each in metrics.values()])
        floats = [values, *(each for each in self._shared.values() if each.dtype.is_floating)]
        finite = all_finite(floats)
        after = {name: variable.read_value() for name, variable in self._shared.items()}
        for name, value in tf.cond(finite & (report.fault.code == 0), lambda: after, lambda: before).items():
            self._shared[name].assign(value)
        return Summary.pack(report, finite, values)

    def _iterate(self) -> dict[str, float]:
        """Runs one iteration, and returns its metrics or raises what went wrong in it."""
        started = time.perf_counter()
        checkpointer = self._checkpointer
        with checkpointer.busy:
            if checkpointer.episodes_lost:
                self._restart()
            checkpointer.episodes_lost = True
            with self._replicas.running(), original_errors():
                summary = Summary.unpack(self._program().numpy(), self._metric_names)
        report = summary.report
        if report.fault.code:
            raise self._explain(report.fault)
        if not summary.finite:
            culprits = " and ".join(name for name, each in summary.metrics.items() if not math.isfinite(each))
            raise NonFiniteError(
                f"The update after step {self.steps:,} gave NaN or infinite {culprits or 'weights'}, and was undone. "
                "Look for a loss or gradient that overflows: lower the learning rate, or scale down rewards."
            )
        checkpointer.episodes_lost = False
        metrics = {"steps": self.steps, "new_steps": round(report.steps), **summary.metrics}
        if self._reports_episodes:
            count = report.episodes or math.nan
            metrics |= {"episode_return": report.total_return / count, "episode_length": report.total_length / count}
        metrics["steps_per_second"] = report.steps / (time.perf_counter() - started)
        self._on_metrics(metrics)
        return metrics

    def _round_seed(self, purpose: int) -> Tensor:
        return _stream(self._seed.read_value(), self._rounds_done.read_value(), purpose)

    def _restart(self) -> None:
        for number, local in zip(self._replicas.ids, self._locals.values, strict=True):
            if local.source:
                local.source.restart(fold(self._round_seed(_RESTART), number))

    def _require_open(self) -> None:
        if self._closed:
            raise ValueError("This agent is closed. Make a new one, and restore it from a checkpoint.")


def _counter(value: int) -> tf.Variable:
    return tf.Variable(value, dtype=tf.int64, trainable=False)


def _stream(seed: Tensor | int, rounds_done: Tensor | int, purpose: int) -> Tensor:
    return fold(make_seed(seed), 3 * rounds_done + purpose)
