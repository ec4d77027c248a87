"""Training on from a copy, whose log may show only a corner of the task."""

import functools

import gymnasium
import numpy as np
import pytest
from scipy import stats
from support.agents import iterate, tiny_trpo

import tfrl


class Room(gymnasium.Env):
    """A heater holds a temperature at a set point. The third reading has no effect."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, spread=0, label=0, rent=0):
        self.spread, self.label, self.rent = spread, label, rent

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.set_point = 20 + self.spread * self.np_random.uniform(-1, 1)
        self.temperature = self.set_point + self.np_random.uniform(-2, 2)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.temperature += float(action[0]) - 0.05 * (self.temperature - 20)
        self.time += 1
        return self.observe(), -abs(self.temperature - self.set_point) - self.rent, False, self.time == 50, {}

    def observe(self):
        return np.float32([self.temperature, self.set_point, self.label])


def thermostat(observation):
    temperature, set_point, _ = observation
    return np.clip([0.8 * (set_point - temperature) + 0.05 * (temperature - 20)], -1, 1)


@pytest.mark.slow
def test_a_log_of_one_set_point_does_not_keep_it_from_learning_all(tmp_path):
    task = functools.partial(Room, spread=5)
    copier = tfrl.TRPO(task)
    copier.imitate(tfrl.collect(Room, thermostat, steps=2_000), updates=1_000)
    copier.save(tmp_path / "copy")
    agent = tfrl.TRPO(task)
    agent.restore(tmp_path / "copy")
    agent.learn(100_000)
    mean_error = -tfrl.evaluate(agent.policy, task, episodes=40).mean / 50
    assert mean_error < 0.02  # The thermostat's is 0.008, and the copy's over 2.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "deviation"), [({"label": 0.01}, 1), ({"rent": 5}, 0.1)], ids=["unlike the log", "only earns less"]
)
def test_a_copy_that_holds_is_kept_and_explores_widely_only_outside_its_log(change, deviation):
    agent = tiny_trpo(functools.partial(Room, **change), hidden_sizes=(16,), rollout_length=100)
    agent.imitate(tfrl.collect(Room, thermostat, steps=500), updates=2_000)
    entropy = iterate(agent, 2)["entropy"]
    assert entropy == pytest.approx(stats.norm.entropy(scale=[0.1, deviation]), abs=0.3)
    assert agent.policy.act(np.float32([19, 20, change.get("label", 0)])) > 0.5  # The thermostat gives 0.75.
