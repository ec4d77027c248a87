"""What Q-values mean, and what a copy makes of forced choices."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support.agents import iterate, tiny_bdq, tiny_trpo
from support.logs import memory_of

import tfrl


class Levers(gymnasium.Env):
    """One state, which never ends. The last lever is free one step in five, if it is `masked`."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self, rewards, masked=False):
        self.rewards = rewards
        self.masked = masked

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), self._info()

    def step(self, action):
        return np.zeros(1, np.float32), self.rewards[action], False, False, self._info()

    def _info(self):
        return {"action_mask": np.int8([1, 1, self.np_random.random() < 0.2])} if self.masked else {}


@pytest.mark.parametrize(
    ("offset", "settings"),
    [(200, {}), (1e7, {}), (20, {"normalize_rewards": True, "discount": 0.5})],
)
@pytest.mark.slow
def test_q_values_are_in_the_tasks_units_and_the_best_is_still_chosen(offset, settings):
    rates = {"updates_per_step": 2, "learning_rate": 0.01, "target_period": 50, "batch_size": 16}
    rates["return_steps"] = 1  # Longer returns hold the rewards of exploring steps, and these are nearly all.
    agent = tiny_bdq(lambda: Levers([offset - 1, offset + 1, offset]), **rates | settings)
    history = iterate(agent, 4)
    discount = agent.config.discount
    expected = offset + np.array([-1, 1, 0]) + discount * (offset + 1) / (1 - discount)
    np.testing.assert_allclose(agent.policy.model(np.zeros([1, 1]))[0], expected, rtol=0.01)
    assert history["q_value"][-1] == pytest.approx(expected.mean(), rel=0.02)
    assert agent.policy.act([0.0]) == 1


@pytest.mark.parametrize("make", [tiny_bdq, tiny_trpo])
@pytest.mark.slow
def test_a_forced_choice_is_no_preference_even_if_it_pays_more(make):
    def task():
        return Levers([1.0, 0.0, 0.0], masked=True)

    log = tfrl.collect(task, lambda observation, action_mask: 2 if action_mask[2] else 0, steps=100)
    agent = make(task)
    with pytest.raises(ValueError, match="no field 'action_mask'"):
        agent.imitate(memory_of(**log[:] | {"action_mask": None, "next_action_mask": None}))
    agent.imitate(log, updates=2_000)
    masks = [[1, 1, 1], [1, 1, 0]]
    assert agent.policy.act(np.zeros([2, 1]), action_mask=masks, deterministic=True).tolist() == [2, 0]


@pytest.mark.parametrize("settings", [{}, {"normalize_rewards": True}, {"recurrent_size": 2}])
def test_the_model_in_the_tasks_units_has_the_variables_that_an_export_holds(settings):
    policy = tiny_bdq(tfrl.envs.Pendulum(), **settings).policy
    assert list(map(id, policy.model.variables)) == list(map(id, policy.acting_model.variables))
    assert policy.model.output_shape == policy.acting_model.output_shape
