"""The tasks of race.py, and the learning curve that tfrl and its peers share. No TensorFlow is needed."""

import argparse
import math
import statistics
import time

import gymnasium

from benchmarks.logs.envs import mean_return

RACES = {"Walker2d-v5": 3_000}
CURVE_EPISODES = 4
SCORE_EPISODES = 20


def job_flags():
    """What the script of one run is told."""
    parser = argparse.ArgumentParser()
    parser.add_argument("learner")
    parser.add_argument("task")
    parser.add_argument("seed", type=int)
    parser.add_argument("--launched", type=float, required=True, help="time.time() before the process began")
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=math.inf)
    parser.add_argument("--period", type=int, default=25_000, help="steps between the points of the curve")
    parser.add_argument("--goal", type=float, default=math.inf, help="a score at which to stop")
    return parser.parse_args()


def learning_curve(flags, learn, act):
    """Calls `learn(total steps)` until a limit or the goal. Seconds count from the launch, but not while evaluating.

    A point that passes the goal is scored on other episodes, and only that score can end the run.
    """
    envs = []
    points = []
    paused = 0.0
    for steps in range(flags.period, flags.steps + 1, flags.period):
        learn(steps)
        now = time.time()
        envs = envs or [gymnasium.make(flags.task) for _ in range(CURVE_EPISODES + SCORE_EPISODES)]
        point = {"steps": steps, "seconds": now - flags.launched - paused}
        points.append(point | {"return": mean_return(act, envs[:CURVE_EPISODES], seed=0)})
        last = point["seconds"] >= flags.seconds or steps + flags.period > flags.steps
        if last or points[-1]["return"] >= flags.goal:
            score = mean_return(act, envs[CURVE_EPISODES:])
            if last or score >= flags.goal:
                break
        paused += time.time() - now
    return {"points": points, "score": score}


def seconds_to(curve, level):
    """When a curve first reached a return, or infinity."""
    return next((point["seconds"] for point in curve["points"] if point["return"] >= level), math.inf)


def median_seconds(curves, level):
    return statistics.median(seconds_to(curve, level) for curve in curves)
