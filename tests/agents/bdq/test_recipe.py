"""What BDQ does where its settings leave it the choice."""

import pytest
from gymnasium import spaces
from support.agents import tiny_bdq
from support.tasks import Sampler

from tfrl.agents.bdq import recipe
from tfrl.agents.bdq.config import BDQConfig
from tfrl.bdq import Boltzmann, EpsilonGreedy, GaussianNoise
from tfrl.core.spaces.actions import DiscreteActions

JOINTS = spaces.Box(-1, 1, (3,))


def choices(config, space, row_bytes=100):
    actions = DiscreteActions(space, recipe.bins_for)
    capacity = recipe.memory_capacity(config, actions, row_bytes)
    return recipe.exploration(config, actions), recipe.double_q(config, actions), capacity


@pytest.mark.parametrize("space", [spaces.Discrete(9), spaces.MultiDiscrete([5] * 6), spaces.Box(-1, 1, (2,))])
def test_few_amounts_are_explored_at_random(space):
    assert choices(BDQConfig(), space) == (EpsilonGreedy(), True, 300_000)


@pytest.mark.parametrize(
    "space", [JOINTS, spaces.Tuple([spaces.Box(-1, 1), spaces.Discrete(2), spaces.Box(0, 1, (2,))])]
)
def test_many_amounts_are_explored_by_their_values(space):
    assert choices(BDQConfig(), space) == (Boltzmann(), False, 1_000_000)


def test_a_setting_overrules_the_recipe():
    config = BDQConfig(exploration=GaussianNoise(), double_q=True, memory_capacity=10**5)
    assert choices(config, JOINTS, row_bytes=2**20) == (GaussianNoise(), True, 10**5)


@pytest.mark.parametrize(
    ("space", "settings", "recency"),
    [(JOINTS, {}, 2), (JOINTS, {"prioritized": True}, 0), (JOINTS, {"recency": 0}, 0), (spaces.Discrete(3), {}, 0)],
)
def test_many_amounts_replay_new_rows_more_often(space, settings, recency):
    agent = tiny_bdq(Sampler(spaces.Box(-1, 1), space), **settings)
    assert recipe.recency(agent.config, agent._spec) == recency
