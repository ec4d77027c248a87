import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support.agents import tiny_model_based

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
@pytest.mark.slow
def test_from_a_log_alone_it_learns_to_put_off_the_end():
    agent = tiny_model_based(Ledge, window=8, batch_size=16, hidden_sizes=(16,), model_sizes=(16,))
    with pytest.raises(ValueError, match="preload"):
        agent.learn_offline()
    agent.preload(tfrl.collect(Ledge, steps=500))
    assert tfrl.evaluate(agent.policy, Ledge).mean < 20
    assert agent.learn_offline(400)["updates"] == 400
    assert agent.steps == 0 and tfrl.evaluate(agent.policy, Ledge).mean == 50


@pytest.mark.slow
def test_two_devices_keep_their_own_steps_and_train_one_policy_that_the_command_line_opens(mirrored, tmp_path):
    agent = tiny_model_based("Pendulum-v1", strategy=mirrored)
    observations = np.random.default_rng(0).normal(size=(4, 3))
    before = agent.policy.act(observations)
    assert agent.learn(20, run_dir=tmp_path)["updates"] == 5
    after = agent.policy.act(observations)
    assert (after != before).all()
    first, second = (each.memory["state"] for each in agent.local_states)
    assert len(first) == len(second) == 10 and (first != second).all()
    np.testing.assert_array_equal(open_policy(tmp_path, None, None, {}).act(observations), after)


def test_discrete_actions_are_refused():
    with pytest.raises(TypeError, match="Use TRPO or BDQ"):
        tfrl.ModelBasedPPG("CartPole-v1")
