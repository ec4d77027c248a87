import gymnasium
import numpy as np
import pytest
import tensorflow as tf

from tfrl.problems import LQR, ControlProblem, Pendulum
from tfrl.problems.problem import require_problem


def problem(**changes):
    parts = {
        "dynamics": lambda t, x, u: u,
        "cost": lambda t, x, u: t,
        "initial_states": lambda count, seed: tf.zeros([count, 2]),
        "horizon": 1.0,
        "action_size": 2,
    }
    return ControlProblem(**parts | changes)


@pytest.mark.parametrize(
    "change",
    [
        {"dynamics": None},
        {"terminal_cost": 1.0},
        {"horizon": 0},
        {"horizon": np.inf},
        {"action_size": 1.5},
        {"action_bounds": (1, -1)},
        {"action_bounds": (np.nan, 1)},
        {"action_bounds": ([0, 0, 0], 1)},
        {"action_bounds": 1},
        {"angles": [2]},
        {"dtype": "float16"},
        {"dtype": "fast"},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(change):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(change))} must"):
        _ = problem(**change).state_size


@pytest.mark.parametrize("task", ["Pendulum-v1", gymnasium.make("Pendulum-v1"), lambda: None, LQR().as_env(0.1)])
def test_an_environment_is_refused_with_the_reason(task):
    with pytest.raises(TypeError, match="differentiate the dynamics"):
        require_problem(task)


def test_a_class_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match=r"Pendulum\(\)"):
        require_problem(Pendulum)
