"""Environments spread over worker processes, several to a process.

Gymnasium's `AsyncVectorEnv` takes a process and a round trip for each environment, which costs more than most steps.
Workers here are fresh interpreters: a fork would hang in TensorFlow, and `spawn` would run the user's script again.
"""

import contextlib
import itertools
import multiprocessing
import os
import signal
import sys
import traceback
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import numpy as np

from tfrl.core.processes import Child, end_children, end_with, start_child
from tfrl.core.spaces.nests import row_of
from tfrl.core.spaces.observations import Observations
from tfrl.envs.adapters.copies import make_copies
from tfrl.envs.adapters.groups import EnvList, MaskedObservation, Snapshot, StepResult, widen

_STARTUP_SECONDS = 120.0
#: How long a worker has to close its environments.
_GRACE_SECONDS = 3


class _WorkerGone(RuntimeError):
    """A worker process has died, or has been stopped."""


class _Worker(NamedTuple):
    process: Child
    connection: Connection
    share: slice  # its environments, among all
    name: str


class WorkerGroup:
    """`num_envs` environments, stepped by `num_workers` processes that each answer within `timeout` seconds."""

    def __init__(
        self,
        make: Callable[[], gymnasium.Env],
        num_envs: int,
        num_workers: int,
        timeout: float,
        info_keys: Sequence[str] = (),
    ) -> None:
        if os.name != "posix":
            raise ValueError("Worker processes need Linux or macOS. Set num_workers=0.")
        if num_workers > num_envs:
            raise ValueError(f"num_workers={num_workers} exceeds num_envs={num_envs}. Each needs an environment.")
        self.num_envs = num_envs
        self.objects: list[Any] = []
        self._make = cloudpickle.dumps(make)
        self._registered = _registered()
        self._timeout = timeout
        self._info_keys = info_keys
        bounds = [index * num_envs // num_workers for index in range(num_workers + 1)]
        self._shares = [slice(start, stop) for start, stop in itertools.pairwise(bounds)]
        self._workers: list[_Worker] = []
        weakref.finalize(self, _stop, self._workers)
        observation_space, self.action_space = self._start()[0]
        self.observations = Observations(observation_space)

    def reset(self, seeds: Sequence[int]) -> MaskedObservation:
        return _join_observations(self._ask_any("reset", seeds))

    def step(self, actions: Any) -> tuple[StepResult, MaskedObservation]:
        results, to_act_on = zip(*self._ask("step", actions), strict=True)
        joined = StepResult(
            observed=_join_observations([each.observed for each in results]),
            reward=np.concatenate([each.reward for each in results]),
            terminated=np.concatenate([each.terminated for each in results]),
            truncated=np.concatenate([each.truncated for each in results]),
            valid=np.concatenate([each.valid for each in results]),
        )
        if self._info_keys:
            joined = joined._replace(info=np.concatenate([each.info for each in results]))
        return joined, _join_observations(to_act_on)

    def snapshot(self) -> list[Snapshot | None]:
        try:
            return [state for states in self._ask("snapshot") for state in states]
        except (_WorkerGone, TimeoutError):
            return [None] * self.num_envs

    def resume(self, states: Sequence[Snapshot]) -> list[bool]:
        return [fitted for each in self._ask_any("resume", states) for fitted in each]

    def close(self) -> None:
        _stop(self._workers)

    def _start(self) -> list[Any]:
        """Starts the workers, and returns the observation space and the action space that each reports."""
        variables = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", **os.environ}
        variables["PYTHONPATH"] = os.pathsep.join(map(str, sys.path))
        for index, share in enumerate(self._shares):
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                descriptor = theirs.fileno()
                program = f"from {__name__} import serve; serve({descriptor}, {os.getpid()})"
                process = start_child([sys.executable, "-c", program], variables, pass_fds=[descriptor])
            name = f"Worker process {index} (environments {share.start} to {share.stop - 1})"
            self._workers.append(_Worker(process, ours, share, name))
            ours.send((self._make, self._registered, share, self._info_keys))
        return self._answers(max(self._timeout, _STARTUP_SECONDS))

    def _ask_any(self, method: str, *arguments: Any) -> list[Any]:
        """A request that sets the whole state, so that new workers serve as well as those that have died."""
        with contextlib.suppress(_WorkerGone):
            return self._ask(method, *arguments)
        self._start()
        return self._ask(method, *arguments)

    def _ask(self, method: str, *arguments: Any) -> list[Any]:
        """Calls a method of every worker's group, with its own environments' rows of the arguments."""
        if not self._workers:
            raise _WorkerGone("The worker processes have ended. Call learn again to start new episodes in new ones.")
        for worker in self._workers:
            if method == "step":
                own = [row_of(self.action_space, actions, worker.share) for actions in arguments]
            else:
                own = [argument[worker.share] for argument in arguments]
            with contextlib.suppress(ConnectionError):  # A dead worker is reported below.
                worker.connection.send((method, own))
        return self._answers(self._timeout)

    def _answers(self, timeout: float) -> list[Any]:
        try:
            return [_answer(worker, timeout) for worker in self._workers]
        except BaseException:
            self.close()  # The others' answers are out of step now. The next reset starts new workers.
            raise


def _answer(worker: _Worker, timeout: float) -> Any:
    if not worker.connection.poll(timeout):
        worker.process.kill()
        raise TimeoutError(
            f"{worker.name} is stuck: no answer in {timeout:g} s. If it is just slow, raise worker_timeout."
        )
    try:
        answer = worker.connection.recv()
    except (EOFError, ConnectionError):
        code = worker.process.wait()
        raise _WorkerGone(f"{worker.name} died with exit code {code}. Set num_workers=0 to see why.") from None
    if isinstance(answer, Exception):
        raise answer
    return answer


def serve(descriptor: int, parent: int) -> None:
    """The life of a worker process."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Schedulers signal every process, but the parent still has to save.
    end_with(parent)
    with Connection(descriptor) as connection, contextlib.suppress(EOFError, ConnectionError):
        make, registered, share, info_keys = connection.recv()
        try:
            make = cloudpickle.loads(make)
            _register(registered)
            envs = make_copies(make, share.stop - share.start)
            group = EnvList(envs, owned=True, first=share.start, info_keys=info_keys)
        except Exception as error:
            connection.send(_portable(error))
            return
        with contextlib.closing(group):
            answer: Any = (group.observations.space, group.action_space)
            while True:
                connection.send(answer)
                method, arguments = connection.recv()
                try:
                    answer = getattr(group, method)(*arguments)
                except Exception as error:
                    answer = _portable(error)


def _registered() -> list[bytes]:
    """Each entry of Gymnasium's registry, with what it names in the user's script, which a worker does not run."""
    script = sys.modules["__main__"]
    entries = []
    for spec in gymnasium.registry.values():
        entry_points = [spec.entry_point, *(wrapper.entry_point for wrapper in spec.additional_wrappers)]
        # An entry that cannot travel may well be one that the task has no use for.
        with contextlib.suppress(Exception):
            named = {}
            for entry_point in entry_points:
                if isinstance(entry_point, str) and entry_point.startswith("__main__:"):
                    name = entry_point.removeprefix("__main__:")
                    named[name] = getattr(script, name)
            entries.append(cloudpickle.dumps((spec, named)))
    return entries


def _register(entries: list[bytes]) -> None:
    for entry in entries:
        with contextlib.suppress(Exception):  # Likewise.
            spec, named = cloudpickle.loads(entry)
            vars(sys.modules["__main__"]).update(named)
            gymnasium.registry[spec.id] = spec


def _portable(error: Exception) -> Exception:
    """`error` with its traceback as a note, in a form that the parent can receive."""
    trace = "".join(traceback.format_exception(error))
    if type(error).__module__ not in ("builtins", "tfrl.core.errors"):
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"In a worker process:\n{trace}")
    return error


def _stop(workers: list[_Worker]) -> None:
    """Ends the workers, and empties the list."""
    processes = [worker.process for worker in workers]
    while workers:
        # The end of its pipe is what tells a worker to leave.
        workers.pop().connection.close()
    end_children(processes, _GRACE_SECONDS)


def _join_observations(seen: Sequence[MaskedObservation]) -> MaskedObservation:
    leaves, masks = zip(*seen, strict=True)
    width = max(mask.shape[1] for mask in masks)
    observation = tuple(map(np.concatenate, zip(*leaves, strict=True)))
    return MaskedObservation(observation, np.concatenate([widen(mask, width) for mask in masks]))
