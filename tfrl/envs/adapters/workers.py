"""Environments spread over worker processes, several to a process.

Gymnasium's `AsyncVectorEnv` takes a process and a round trip for each environment, which costs more than most steps.
Workers here are fresh interpreters: a fork would hang in TensorFlow, and `spawn` would run the user's script again.
"""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from tfrl.core.spaces.nests import row_of
from tfrl.core.spaces.observations import Observations
from tfrl.envs.adapters.copies import make_copies
from tfrl.envs.adapters.groups import EnvList, MaskedObservation, Snapshot, StepResult, widen

_STARTUP_SECONDS = 120.0


class _WorkerGone(RuntimeError):
    pass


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
        self._shares = [
            slice(i * num_envs // num_workers, (i + 1) * num_envs // num_workers) for i in range(num_workers)
        ]
        self._workers: list[tuple[subprocess.Popen[bytes], Connection]] = []
        weakref.finalize(self, _stop, self._workers)
        observation_space, self.action_space = self._start()[0]
        self.observations = Observations(observation_space)

    def reset(self, seeds: Sequence[int]) -> MaskedObservation:
        return _join_observations(self._ask_any("reset", seeds))

    def step(self, actions: Any) -> tuple[StepResult, MaskedObservation]:
        results, seen = zip(*self._ask("step", actions), strict=True)
        successors, *rest, infos = zip(*results, strict=True)
        info = np.concatenate(infos) if self._info_keys else ()
        result = StepResult._make([_join_observations(successors), *map(np.concatenate, rest), info])
        return result, _join_observations(seen)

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
        for share in self._shares:
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                program = f"from {__name__} import serve; serve({theirs.fileno()}, {os.getpid()})"
                environment = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", **os.environ}
                environment["PYTHONPATH"] = os.pathsep.join(map(str, sys.path))
                # A session of its own keeps Ctrl-C from the worker, so that the parent can finish and save.
                process = subprocess.Popen(
                    [sys.executable, "-c", program], pass_fds=[theirs.fileno()], env=environment, start_new_session=True
                )
            self._workers.append((process, ours))
            ours.send((self._make, self._registered, share, self._info_keys))
        return self._answers(max(self._timeout, _STARTUP_SECONDS))

    def _ask_any(self, method: str, *arguments: Any) -> list[Any]:
        """A request that sets the whole state, so that new workers serve as well as those that have died."""
        with contextlib.suppress(_WorkerGone):
            return self._ask(method, *arguments)
        self._start()
        return self._ask(method, *arguments)

    def _ask(self, method: str, *arguments: Any) -> list[Any]:
        if not self._workers:
            raise _WorkerGone("The worker processes have ended. Call learn again to start new episodes in new ones.")
        for (_, connection), share in zip(self._workers, self._shares, strict=True):
            own = [row_of(self.action_space, each, share) if method == "step" else each[share] for each in arguments]
            with contextlib.suppress(ConnectionError):  # A dead worker is reported below.
                connection.send((method, own))
        return self._answers(self._timeout)

    def _answers(self, timeout: float) -> list[Any]:
        try:
            return [self._answer(index, timeout) for index in range(len(self._workers))]
        except BaseException:
            self.close()  # The others' answers are out of step now. The next reset starts new workers.
            raise

    def _answer(self, index: int, timeout: float) -> Any:
        process, connection = self._workers[index]
        share = self._shares[index]
        name = f"Worker process {index} (environments {share.start} to {share.stop - 1})"
        if not connection.poll(timeout):
            process.kill()
            raise TimeoutError(
                f"{name} is stuck: no answer in {timeout:g} s. If it is just slow, raise worker_timeout."
            )
        try:
            answer = connection.recv()
        except (EOFError, ConnectionError):
            code = process.wait()
            raise _WorkerGone(f"{name} died with exit code {code}. Set num_workers=0 to see why.") from None
        if isinstance(answer, Exception):
            raise answer
        return answer


def serve(descriptor: int, parent: int) -> None:
    """The life of a worker process."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Schedulers signal every process, but the parent still has to save.
    threading.Thread(target=_exit_with, args=[parent], daemon=True).start()
    with Connection(descriptor) as connection, contextlib.suppress(EOFError, ConnectionError):
        make, registered, share, info_keys = connection.recv()
        try:
            make = cloudpickle.loads(make)
            _register(registered)
            envs = make_copies(make, share.stop - share.start)
            group = EnvList(envs, owned=True, first=share.start, info_keys=info_keys)
        except Exception as error:
            return connection.send(_portable(error))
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
    entries = []
    for spec in gymnasium.registry.values():
        points = [spec.entry_point, *(each.entry_point for each in spec.additional_wrappers)]
        names = [each.partition(":")[2] for each in points if isinstance(each, str) and each.startswith("__main__:")]
        with contextlib.suppress(
            Exception
        ):  # An entry that cannot travel may well be one that the task has no use for.
            entries.append(cloudpickle.dumps((spec, {name: getattr(sys.modules["__main__"], name) for name in names})))
    return entries


def _register(entries: list[bytes]) -> None:
    for entry in entries:
        with contextlib.suppress(Exception):  # Likewise.
            spec, named = cloudpickle.loads(entry)
            vars(sys.modules["__main__"]).update(named)
            gymnasium.registry[spec.id] = spec


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _portable(error: Exception) -> Exception:
    """`error` with its traceback as a note, in a form that the parent can receive."""
    trace = "".join(traceback.format_exception(error))
    if type(error).__module__ not in ("builtins", "tfrl.core.errors"):
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"In a worker process:\n{trace}")
    return error


def _stop(workers: list[tuple[subprocess.Popen[bytes], Connection]]) -> None:
    for _, connection in workers:
        connection.close()
    while workers:
        process, _ = workers.pop()
        try:
            process.wait(timeout=3)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _join_observations(seen: Sequence[MaskedObservation]) -> MaskedObservation:
    leaves, masks = zip(*seen, strict=True)
    width = max(mask.shape[1] for mask in masks)
    observation = tuple(map(np.concatenate, zip(*leaves, strict=True)))
    return MaskedObservation(observation, np.concatenate([widen(mask, width) for mask in masks]))
