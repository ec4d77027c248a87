"""The loop inside `Agent.learn`."""

import contextlib
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from tfrl.core.errors import CheckpointError
from tfrl.core.storage.files import PathLike
from tfrl.extend.runs.checkpointer import Checkpointer
from tfrl.extend.runs.interruptions import deferred_signals, interruptible
from tfrl.extend.runs.progress import Progress
from tfrl.extend.runs.run_folder import RunFolder, open_run
from tfrl.extend.runs.stopping import reached_score, storable

#: Gets the agent and an iteration's metrics. It stops the run by returning True.
Callback = Callable[[Any, dict[str, float]], object]


class _Counted(Protocol):
    """All that the loop itself reads of an agent."""

    @property
    def steps(self) -> int: ...


def learn(
    agent: _Counted,
    iterate: Callable[[], dict[str, float]],
    checkpointer: Checkpointer,
    total_steps: int,
    run_dir: PathLike | None,
    callbacks: Sequence[Callback],
    show_progress: bool | None,
    checkpoint_seconds: float,
) -> dict[str, np.ndarray]:
    """Iterates until `total_steps`, a callback or a signal. Workers of a cluster decide everything together."""
    replicas = checkpointer.replicas
    with contextlib.ExitStack() as stack:
        run = None
        signalled = threading.Event()
        stop_metrics = None
        if run_dir is not None:
            run = stack.enter_context(open_run(run_dir, checkpointer))
            signalled = stack.enter_context(deferred_signals())
            iterate = stack.enter_context(interruptible(iterate))
            stop_metrics = checkpointer.stop_metrics
        steps = agent.steps  # Only now, since opening the run may have restored it.

        why_finished = _why_finished(steps, total_steps, callbacks, stop_metrics)
        (has_work,) = replicas.any(why_finished is None)
        if not has_work:
            total_steps = steps
            if replicas.is_chief:
                warnings.warn(f"There is nothing to train: {why_finished}", stacklevel=3)
        if run and (not run.saved_steps or max(steps, total_steps) > run.saved_steps):
            run.begin()

        title = f"{type(agent).__name__} on {replicas.devices}"
        progress = Progress(title, steps, total_steps, replicas.is_chief and show_progress)
        stack.callback(progress.close)
        try:
            while steps < total_steps:
                checkpointer.stop_metrics = None
                metrics = iterate()
                steps = int(metrics["steps"])
                done = _call_back(callbacks, agent, metrics)
                progress.record(metrics)
                if run:
                    run.log(steps, _without_counters(metrics))

                save_is_due = run is not None and time.monotonic() - run.saved_at >= checkpoint_seconds
                done, interrupted, save_is_due = replicas.any(done, signalled.is_set(), save_is_due)
                if done:
                    checkpointer.stop_metrics = storable(metrics)
                if interrupted:
                    signalled.set()  # The signal may have reached another worker only.
                if run and save_is_due:
                    run.save(steps)
                if done or interrupted:
                    break
        except Exception as error:
            # A cluster saves together, and the other workers know nothing of this error.
            if run and not replicas.spans_workers and not isinstance(error, CheckpointError):
                _rescue(run, agent.steps, error)
            raise
        if run:
            run.save(steps)
    return progress.history()


def _call_back(callbacks: Sequence[Callback], agent: _Counted, metrics: dict[str, float]) -> bool:
    """Calls every callback, and says whether any asked to stop. Only True does, not any other true value."""
    verdicts = [callback(agent, metrics) for callback in callbacks]
    return any(verdict is True or verdict is np.True_ for verdict in verdicts)


def _without_counters(metrics: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if name not in ("steps", "new_steps")}


def _why_finished(
    steps: int, total_steps: int, callbacks: Sequence[Callback], stop_metrics: Mapping[str, float | None] | None
) -> str | None:
    """Why there is nothing to train, if so. `stop_metrics` are those at which a callback stopped the run."""
    if steps and steps >= total_steps:
        return f"the run is already at {steps:,} steps, at or past the {total_steps:,} asked for. Ask for more."
    if not stop_metrics:
        return None
    for callback in callbacks:
        if score := reached_score(callback, stop_metrics):
            return f"the run already stopped at {steps:,} steps with {score}. To go on, raise StopAtScore's score."
    return None


def _rescue(run: RunFolder, steps: int, error: Exception) -> None:
    """Saves what was learned before an error. A failed iteration leaves the weights as they were."""
    try:
        run.save(steps)
    except CheckpointError as failure:
        error.add_note(str(failure))
