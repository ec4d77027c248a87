"""The tasks of few_steps.py, and the scoring that tfrl and its peer share. No TensorFlow is needed here."""

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import gymnasium
import numpy as np

EVALUATION_SEED = 10_000


class Task(NamedTuple):
    make: Callable[[], gymnasium.Env]
    score: float
    episodes: int
    period: int  # The real steps between two evaluations.
    budget: int


def pendulum_in_other_units():
    env = gymnasium.make("Pendulum-v1")
    space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))
    return gymnasium.wrappers.TransformObservation(env, lambda each: 1000 * each + np.float32([5e3, -2e4, 3e4]), space)


TASKS = {
    "Pendulum-v1": Task(functools.partial(gymnasium.make, "Pendulum-v1"), -200, 100, 200, 2_000),
    "Pendulum-in-other-units": Task(pendulum_in_other_units, -200, 100, 200, 2_000),
    "InvertedPendulum-v5": Task(functools.partial(gymnasium.make, "InvertedPendulum-v5"), 950, 20, 500, 10_000),
    "Reacher-v5": Task(functools.partial(gymnasium.make, "Reacher-v5"), -5.5, 100, 1_000, 15_000),
}


def mean_return(act, envs, seed=EVALUATION_SEED):
    """Over one episode of each environment. `act` takes a batch."""
    playing = {env: env.reset(seed=seed + index)[0] for index, env in enumerate(envs)}
    total = 0.0
    while playing:
        for env, action in zip(list(playing), act(np.stack(list(playing.values()))), strict=True):
            playing[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del playing[env]
    return total / len(envs)


def steps_to_score(task, learn, act, budget):
    """Calls `learn(total steps)` until an evaluation reaches the task's score. The time leaves out the evaluations."""
    envs = [task.make() for _ in range(task.episodes)]
    seconds = 0.0
    for steps in range(task.period, budget + 1, task.period):
        started = time.perf_counter()
        learn(steps)
        seconds += time.perf_counter() - started
        if (score := mean_return(act, envs)) >= task.score:
            break
    return {"reached": score >= task.score, "steps": steps, "seconds": round(seconds), "return": round(score, 2)}
