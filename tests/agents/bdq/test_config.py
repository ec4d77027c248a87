import json

import pytest

from tfrl.agents.bdq.config import BDQConfig
from tfrl.bdq import GaussianNoise, OrnsteinUhlenbeckNoise
from tfrl.extend.config import presets


def test_settings_survive_json():
    config = BDQConfig(bins=[3, 9], exploration=OrnsteinUhlenbeckNoise(sigma=[0.1, 0.3]), target_period=None)
    assert BDQConfig.from_dict(json.loads(json.dumps(config.to_dict()))) == config


def test_an_exploration_may_be_given_by_name():
    assert BDQConfig(exploration="GaussianNoise").exploration == GaussianNoise()


@pytest.mark.parametrize("name", presets(BDQConfig))
def test_a_preset_repeats_no_default(name):
    config = BDQConfig.preset(name)
    settings = presets(BDQConfig)[name].keys() - {"steps"}
    assert [each for each in settings if getattr(config, each) == getattr(BDQConfig, each)] == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bins": 1}, "bins"),
        ({"bins": 10**9}, "bins"),
        ({"updates_per_step": 0}, "updates_per_step"),
        ({"exploration": "softmax"}, "EpsilonGreedy or Boltzmann or GaussianNoise"),
        ({"exploration": {"kind": "Boltzmann", "start": 0.05}}, "must not exceed start"),
        ({"prioritized": True, "recency": 1}, "Leave out recency"),
        ({"priority_exponent": 0.5}, "prioritized=True"),
        ({"target_period": None, "target_rate": 0.01}, "target_period=1"),
    ],
)
def test_bad_or_idle_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        BDQConfig(**settings)
