"""The loop inside `Agent.learn`."""

import contextlib
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrl.core.errors import CheckpointError
from tfrl.core.storage.files import PathLike
from tfrl.extend.runs.checkpoints import Checkpointer
from tfrl.extend.runs.interruptions import deferred_signals, interruptible
from tfrl.extend.runs.progress import Progress
from tfrl.extend.runs.run_folder import RunFolder, open_run
from tfrl.extend.runs.stopping import reached_score, storable

Callback = Callable[[Any, dict[str, float]], Any]


def learn(
    agent: Any,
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
    steps = agent.steps
    with contextlib.ExitStack() as stack:
        run = None
        signalled = threading.Event()
        if run_dir is not None:
            run = stack.enter_context(open_run(run_dir, checkpointer))
            signalled = stack.enter_context(deferred_signals())
            steps = agent.steps
            iterate = stack.enter_context(interruptible(iterate))
        finished = _why_finished(steps, total_steps, callbacks, checkpointer.stop_metrics if run else None)
        if not replicas.any(not finished)[0]:
            total_steps = steps
            if replicas.is_chief:
                warnings.warn(f"There is nothing to train: {finished}", stacklevel=3)
        if run and (not run.saved_steps or max(steps, total_steps) > run.saved_steps):
            run.begin()
        title = f"{type(agent).__name__} on {replicas.devices}"
        progress = Progress(title, steps, total_steps, replicas.is_chief and show_progress)
        stack.callback(progress.close)
        stop = False
        try:
            while steps < total_steps and not stop:
                checkpointer.stop_metrics = None
                metrics = iterate()
                steps = int(metrics["steps"])
                verdicts = [callback(agent, metrics) for callback in callbacks]
                progress.record(metrics)
                if run:
                    run.log(steps, {name: each for name, each in metrics.items() if name not in ("steps", "new_steps")})
                done = any(each is True or each is np.True_ for each in verdicts)
                due = run is not None and time.monotonic() - run.saved_at >= checkpoint_seconds
                done, interrupted, due = replicas.any(done, signalled.is_set(), due)
                if done:
                    checkpointer.stop_metrics = storable(metrics)
                if interrupted:
                    signalled.set()
                stop = done or interrupted
                if run and due:
                    run.save(steps)
        except Exception as error:
            if run and not replicas.spans_workers and not isinstance(error, CheckpointError):
                _rescue(run, agent.steps, error)
            raise
        if run:
            run.save(steps)
    return progress.history()


def _why_finished(steps: int, total_steps: int, callbacks: Sequence[Callback], stop_metrics: Any) -> str | None:
    if steps and steps >= total_steps:
        return f"the run is already at {steps:,} steps, at or past the {total_steps:,} asked for. Ask for more."
    for callback in callbacks if stop_metrics else ():
        if score := reached_score(callback, stop_metrics):
            return f"the run already stopped at {steps:,} steps with {score}. To go on, raise StopAtScore's score."
    return None


def _rescue(run: RunFolder, steps: int, error: Exception) -> None:
    """Saves what was learned before an error. A failed iteration leaves the weights as they were."""
    try:
        run.save(steps)
    except CheckpointError as failure:
        error.add_note(str(failure))
