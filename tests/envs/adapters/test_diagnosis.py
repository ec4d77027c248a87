"""Tasks and settings that cannot work are refused at once, by their cause."""

import functools
import types

import gymnasium
import psutil
import pytest
from gymnasium import spaces
from support.rollouts import collect, rollout_of
from support.tasks import Counter, Sampler

import tfrl
from tfrl.core.spaces.actions import actions_of
from tfrl.core.spaces.descriptions import build_space, describe_space
from tfrl.core.spaces.nests import MAX_DEPTH
from tfrl.core.spaces.observations import Observations

BIT = spaces.Discrete(2)
SPACES = {"observation_space": BIT, "action_space": BIT}


def env_with(**members):
    return type("Mine", (gymnasium.Env,), members)()


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (types.SimpleNamespace(**SPACES, step=print), r"spaces, but no reset\(\)\."),
        (types.SimpleNamespace(**SPACES), r"no reset\(\) and no step\(\)"),
        (types.SimpleNamespace(**SPACES, step=print, reset=print), "does not subclass gymnasium.Env"),
        (types.SimpleNamespace(possible_agents=[], step=print), "several agents"),
        (env_with(**SPACES, step=Counter.step), r"Mine has no reset\(\)"),
        (env_with(**SPACES, reset=Counter.reset), r"Mine has no step\(\)"),
        (env_with(observation_space=BIT), "action_space of Mine must be one of gymnasium.spaces"),
        (env_with(**SPACES, step=Counter.step, reset=lambda self, seed: None), r"reset\(\) returned None"),
        (Counter(lambda _, result: result[:3]), "five values.*returned 3"),
        (Counter(lambda _, result: [*result[:4], None]), "must be a dict, not NoneType"),
    ],
)
def test_the_real_cause_is_named(task, cause, eager):
    with pytest.raises(TypeError, match=cause) as caught:
        collect(rollout_of(task))
    assert "old Gym" not in str(caught.value)


def nest(depth, wrap=lambda space: spaces.Dict(a=space)):
    return functools.reduce(lambda space, _: wrap(space), range(depth), BIT)


ABSURD = {
    "deep Dict": lambda: nest(2000),
    "deep Tuple": lambda: nest(2000, lambda space: spaces.Tuple([space])),
    "doubling Tuple": lambda: nest(60, lambda space: spaces.Tuple([space, space])),
    "many bits": lambda: spaces.MultiBinary(10**12),
    "many choices": lambda: spaces.Discrete(10**15),
    "a sum that overflows": lambda: spaces.MultiDiscrete([2**62] * 4 + [2]),
}


@pytest.mark.parametrize("name", ABSURD)
def test_an_absurd_space_is_refused(name):
    for read in (Observations, actions_of):
        with pytest.raises(ValueError, match=r"limit|features"):
            read(ABSURD[name]())
    with pytest.raises(ValueError, match="limit"):
        rollout_of(lambda: Sampler(BIT, ABSURD[name]()))


def test_more_environments_than_memory_holds_are_refused_after_a_few(monkeypatch):
    made = []

    def make():
        assert len(made) < 100
        made.append(Counter())
        made[-1].ballast = b"x" * 2**21
        return made[-1]

    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=2**28))
    with pytest.raises(ValueError, match="Lower num_envs"):
        rollout_of(make, num_envs=65_536)
    assert made[-1].closed


def test_the_deepest_space_is_read_and_stored():
    space = nest(MAX_DEPTH)
    assert len(Observations(build_space(describe_space(space))).leaves) == len(actions_of(space).parts) == 1


@pytest.mark.parametrize("sizes", [[16_384] * 8, [4] * 100_000])
def test_absurd_layers_are_refused_by_the_config(sizes):
    with pytest.raises(ValueError, match=r"in hidden_sizes.*limit"):
        tfrl.TRPOConfig(hidden_sizes=sizes)


def test_a_deeply_nested_setting_is_named():
    with pytest.raises(TypeError, match="discount must be"):
        tfrl.TRPOConfig(discount=functools.reduce(lambda inner, _: [inner], range(5000), 1))
