import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support.agents import assert_identical, tiny_model_based, whole_state

import tfrl
from tfrl.cli.stored import open_policy


class Ledge(gymnasium.Env):
    """A height in kelvin-like units runs away from 300 unless it is pushed back. Each step before the fall pays 1."""

    observation_space, action_space = spaces.Box(0, 600, (1, 1)), spaces.Box(1000, 3000, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.count = self.np_random.uniform(-0.5, 0.5), 0
        return np.float32([[300 + 50 * self.x]]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.x, self.count = 1.2 * self.x + 0.3 * (float(action[0]) / 1000 - 2), self.count + 1
        return np.float32([[300 + 50 * self.x]]), 1.0, abs(self.x) > 1, self.count == 50, {}


@pytest.mark.optimized_xla
def test_from_a_log_alone_it_learns_to_put_off_the_end():
    agent = tiny_model_based(Ledge, window=8, batch_size=16, hidden_sizes=(16,), model_sizes=(16,))
    with pytest.raises(ValueError, match="preload"):
        agent.learn_offline()
    agent.preload(tfrl.collect(Ledge, steps=500))
    assert tfrl.evaluate(agent.policy, Ledge).mean < 20
    assert agent.learn_offline(400)["updates"] == 400
    assert agent.steps == 0 and tfrl.evaluate(agent.policy, Ledge).mean == 50


def test_a_run_resumes_bit_for_bit_and_opens_from_the_command_line(tmp_path):
    unbroken, resumed = (tiny_model_based("Pendulum-v1") for _ in range(2))
    unbroken.learn(20, run_dir=tmp_path)
    observations = np.random.default_rng(0).normal(size=(4, 3))
    np.testing.assert_array_equal(
        open_policy(tmp_path, None, None, {}).act(observations), unbroken.policy.act(observations)
    )
    assert unbroken.learn(40)["updates"].tolist() == resumed.learn(40, run_dir=tmp_path)["updates"].tolist() == [5, 5]
    assert_identical(whole_state(resumed), whole_state(unbroken))


def test_two_devices_keep_their_own_steps_and_train_one_policy(mirrored):
    agent = tiny_model_based(tfrl.envs.Pendulum(), strategy=mirrored)
    before = agent.policy.act([1, 0, 1])
    assert agent.learn(20)["updates"] == 5 and agent.policy.act([1, 0, 1]) != before
    first, second = (each.state.memory["state"] for each in agent._engine.local.values)
    assert len(first) == len(second) == 10 and (first != second).all()


def test_discrete_actions_are_refused():
    with pytest.raises(TypeError, match="Use TRPO or BDQ"):
        tfrl.ModelBasedPPG("CartPole-v1")
