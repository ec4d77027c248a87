import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given, strategies as st

import tfrl
from tfrl.extend.config import presets

CONFIGS = [tfrl.TRPOConfig, tfrl.BDQConfig, tfrl.NFSPConfig, tfrl.PPGConfig]
scalars = (
    st.none()
    | st.booleans()
    | st.integers(-2, 70)
    | st.integers()
    | st.floats()
    | st.floats(0, 1)
    | st.text(max_size=3)
)


@pytest.mark.parametrize("config", CONFIGS)
@given(value=scalars | st.lists(scalars, max_size=2))
def test_any_value_is_refused_by_name_or_survives_json(config, value):
    for name in config().to_dict():
        try:
            made = config(**{name: value})
        except (TypeError, ValueError) as error:
            assert name in str(error)
        else:
            assert config.from_dict(json.loads(json.dumps(made.to_dict(), allow_nan=False))) == made


@pytest.mark.parametrize("config", CONFIGS)
def test_presets_load_and_a_misspelt_one_is_corrected(config):
    for name, table in presets(config).items():
        assert isinstance(config.preset(name), config) and table["steps"] > 0
        with pytest.raises(ValueError, match=f"Did you mean '{name}'"):
            config.preset(name.upper())


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"discount": 1.5}, ValueError),
        ({"max_kl": 0}, ValueError),
        ({"max_kl": np.nan}, ValueError),
        ({"num_envs": 10**9}, ValueError),
        ({"cg_iterations": 2.5}, TypeError),
        ({"num_envs": True}, TypeError),
        ({"hidden_sizes": 64}, TypeError),
    ],
)
def test_a_bad_value_says_what_is_allowed(settings, error):
    with pytest.raises(error, match=f"{next(iter(settings))} must be "):
        tfrl.TRPOConfig(**settings)


def test_configs_are_frozen_plain_values():
    config = tfrl.TRPOConfig(hidden_sizes=[np.int64(3)], discount=1)
    assert repr((config.hidden_sizes, config.discount)) == "((3,), 1.0)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.discount = 0.5
