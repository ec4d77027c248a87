import gymnasium
import numpy as np
import pytest
from support.tasks import Counter

from tfrl.cli.catalog import COMPILED_TWINS
from tfrl.envs.adapters import snapshots

MUJOCO = [
    name for name, spec in gymnasium.registry.items() if name.endswith("-v5") and "mujoco" in str(spec.entry_point)
]


def play(env, actions):
    seen = []
    for action in actions:
        observation, reward, terminated, truncated, _ = env.step(action)
        seen += [*observation, reward, truncated, *(env.reset()[0] if terminated or truncated else ())]
    return seen


@pytest.mark.parametrize("name", [*COMPILED_TWINS, *MUJOCO])
def test_a_snapshot_gives_the_same_future_bit_for_bit(name):
    original, copy = (gymnasium.make(name, max_episode_steps=25) for _ in range(2))
    original.reset(seed=1)
    original.action_space.seed(1)
    actions = [original.action_space.sample() for _ in range(70)]
    play(original, actions[:13])
    snapshots.apply(copy, snapshots.capture(original))
    np.testing.assert_array_equal(play(copy, actions[13:]), play(original, actions[13:]))


def test_unknown_state_is_not_passed_off_as_saved():
    stacked = gymnasium.wrappers.FrameStackObservation(gymnasium.make("CartPole-v1"), 2)
    stacked.reset()
    assert snapshots.capture(stacked) is None
    assert snapshots.capture(Counter()) is None
