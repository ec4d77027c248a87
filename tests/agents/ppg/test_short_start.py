import pytest
import tensorflow as tf

from tfrl import PPG, PPGConfig
from tfrl.agents.ppg.short_start import short_start
from tfrl.problems import LQR, CartPoleSwingUp, Pendulum, Quadrotor


def test_starts_all_round_a_circle_get_a_short_horizon_at_first():
    estimator = PPG(Pendulum(horizon=8), PPGConfig(hidden_sizes=(), normalize=False))._estimator
    assert [estimator.horizon(steps) for steps in (0, 99, 100)] == [1, 1, 8]


@pytest.mark.parametrize("problem", [LQR, CartPoleSwingUp, Quadrotor])
def test_other_starts_do_not(problem):
    assert short_start(problem(), PPGConfig()) is None


@pytest.mark.parametrize("name", ["terminal_cost", "constraints"])
def test_a_problem_whose_end_matters_is_not_shortened(name):
    problem = Pendulum()
    setattr(problem, name, tf.square)
    assert short_start(problem, PPGConfig()) is None


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"short_until": 0}, None),
        ({"window": 1}, None),
        ({"observe_time": True}, None),
        ({"short_horizon": 2, "short_until": 7}, (2, 7)),
        ({"hold_time": 3, "hold_after": 20}, (1, 20)),
    ],
)
def test_settings_come_first(settings, expected):
    assert short_start(Pendulum(horizon=8), PPGConfig(**settings)) == expected
