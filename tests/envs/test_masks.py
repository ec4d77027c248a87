"""Action masks in the conventions of tfrl's peers."""

import functools
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from support.agents import tiny_bdq, tiny_trpo
from support.masked_tasks import Turns, TurnsByMethod
from support.rollouts import collect, rollout_of
from support.tasks import Sampler

import tfrl
from tfrl.core.spaces.mask_sources import MASK_KEYS, MaskReader
from tfrl.core.spaces.masks import flat_mask

pytestmark = pytest.mark.usefixtures("eager")


class InInfo(Turns):
    def __init__(self, key):
        super().__init__()
        self.key = key

    def show(self):
        return super().show()[0], {self.key: self.legal()}


class InObservation(Turns):
    def __init__(self, key):
        super().__init__()
        self.key = key
        self.observation_space = spaces.Dict({"obs": Turns.observation_space, key: spaces.MultiBinary(3)})

    def show(self):
        return {"obs": super().show()[0], self.key: self.legal().astype(np.int8)}, {}


class Masker(gymnasium.Wrapper):
    """As sb3-contrib's ActionMasker."""

    def action_masks(self):
        return self.unwrapped.legal()


class NoFinalMask(Turns):
    def action_masks(self):
        return np.eye(3, dtype=bool)[[0, 1, 2, 0]][self.time]


CONVENTIONS = {
    "method": TurnsByMethod,
    "wrapper": lambda: wrappers.RecordEpisodeStatistics(Masker(Turns())),
    "twice": lambda: Masker(InInfo("action_mask")),
    **{f"info {key}": functools.partial(InInfo, key) for key in MASK_KEYS},
    **{f"observation {key}": functools.partial(InObservation, key) for key in (*MASK_KEYS, "mask")},
}


def assert_obeyed(task, *, final_masks=True, **options):
    steps, _ = collect(rollout_of(task, length=6, **options))
    assert steps.valid.sum() >= 5 and (steps.reward[steps.valid] == 1).all()
    assert steps.truncated.any() and (steps.next_action_mask[steps.truncated] == [0, final_masks, 0]).all()


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_each_convention_is_obeyed(convention, mode):
    make = CONVENTIONS[convention]
    assert_obeyed(SyncVectorEnv([make] * 2, autoreset_mode=mode) if mode else make)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_a_method_need_not_work_in_a_final_state(mode):
    assert_obeyed(SyncVectorEnv([NoFinalMask], autoreset_mode=mode) if mode else NoFinalMask, final_masks=False)


def test_a_method_is_asked_in_other_processes():
    assert_obeyed(TurnsByMethod, num_workers=1)
    env = AsyncVectorEnv([TurnsByMethod] * 2)
    try:
        assert_obeyed(env)
    finally:
        env.close()


def test_a_vector_environment_may_give_the_masks_itself():
    class Batched(VectorWrapper):
        def action_masks(self):
            return np.stack(self.unwrapped.call("legal"))

    class Pooled(VectorWrapper):
        """As EnvPool, whose infos are plain arrays."""

        def reset(self, **options):
            return self.env.reset(**options)[0], self.info()

        def step(self, actions):
            return *self.env.step(actions)[:4], self.info()

        def info(self):
            return {"legal_action_mask": np.stack(self.unwrapped.call("legal")), "players": {"env_id": np.arange(2)}}

    for wrapper in (Batched, Pooled):
        assert_obeyed(wrapper(SyncVectorEnv([Turns] * 2)))


def test_a_run_that_trained_without_its_masks_goes_on_with_them_and_keeps_its_replay(tmp_path):
    run_dir = shutil.copytree(Path(__file__).parents[1] / "fixtures/unmasked_run_v1", tmp_path / "run")
    agent = tiny_bdq(TurnsByMethod)
    with pytest.warns(UserWarning, match="Restored"):
        history = agent.learn(256, run_dir=run_dir)
    assert history["steps"].tolist() == [256] and history["episode_return"].tolist() == [4]
    assert history["memory_size"].tolist() == [256]


@pytest.mark.parametrize("convention", ["wrapper", "info legal_action_mask", "observation mask"])
def test_evaluate_and_collect_obey_them_too(convention):
    policy = tiny_bdq(CONVENTIONS[convention]).policy
    assert tfrl.evaluate(policy, CONVENTIONS[convention], episodes=1).returns.tolist() == [4]
    log = tfrl.collect(CONVENTIONS[convention], steps=8)
    assert log.sample(50)["reward"].numpy().all()


def test_masks_that_disagree_are_refused():
    class Torn(InInfo):
        def action_masks(self):
            return [True] * 3

    with pytest.raises(ValueError, match=r"disagree: info\['legal_action_mask'\].*action_masks\(\)"):
        rollout_of(Torn("legal_action_mask"))


def test_a_feature_that_is_only_called_mask_is_no_action_mask():
    space = spaces.Dict({"items": spaces.Box(0, 1, (3,)), "mask": spaces.MultiBinary(3)})
    assert MaskReader(space, spaces.Discrete(3)).read(space.sample(), {}) is None


@pytest.mark.parametrize(
    ("mask", "choices"),
    [
        (np.array([True, False]), [1, 1, 1, 0]),
        ([True, False], [1, 1, 1, 0]),
        (np.int8([1, 2]), [0, 1, 1, 1]),
        ([0, 2], [1, 0, 1, 1]),
        ([False, True, True, True], [0, 1, 1, 1]),
    ],
)
def test_true_allows_a_bit_and_gymnasiums_form_forces_it(mask, choices):
    assert flat_mask(mask, spaces.MultiBinary(2)).tolist() == choices


def test_an_observed_mask_of_bits_allows_them():
    space = spaces.Dict({"x": spaces.Discrete(2), "action_mask": spaces.MultiBinary(2)})
    mask = MaskReader(space, spaces.MultiBinary(2)).read({"x": 0, "action_mask": np.int8([1, 0])}, {})
    assert mask.tolist() == [1, 1, 1, 0]


def test_ones_that_may_mean_true_are_refused_for_bits():
    with pytest.raises(ValueError, match=r"unclear(.|\n)*info\['action_mask'\]"):
        rollout_of(Sampler(spaces.Discrete(2), spaces.MultiBinary(2), mask=[1, 0]))
    reader = MaskReader(spaces.Discrete(2), spaces.MultiBinary(2))
    forced = {"action_mask": np.int8([1, 0])}
    for _ in range(200):
        reader.read(0, forced, final=True)
    with pytest.raises(ValueError, match="forced every bit"):
        for _ in range(100):
            reader.read(0, forced)


class CompiledTurn(tfrl.envs.CompiledEnv):
    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict({"x": spaces.Discrete(1), "legal_action_mask": spaces.Box(-np.inf, 1, (3,))})

    def __init__(self, mask):
        self.mask = mask

    def reset(self, count, seed):
        return tf.zeros([count], tf.int32)

    def observe(self, state):
        return {"x": state, "legal_action_mask": tf.constant([self.mask] * state.shape[0])}

    def step(self, state, action, seed):
        return tfrl.envs.Step(state, tf.cast(action, tf.float32), state > 0)


def test_a_compiled_environment_follows_the_same_keys():
    assert (collect(rollout_of(CompiledTurn([0.0, 0.0, 1.0]), length=1))[0].action == 2).all()


def test_a_compiled_observation_outside_its_discrete_space_is_refused():
    class Outside(CompiledTurn):
        def step(self, state, action, seed):
            return super().step(state, action, seed)._replace(state=state + 1)

    with pytest.raises(ValueError, match="environment 0 at step 1 is outside"):
        tiny_trpo(Outside([1.0, 1.0, 1.0])).learn(1)


def test_a_compiled_mask_for_adding_to_logits_is_refused():
    with pytest.raises(ValueError, match="marked by 1 or True"):
        tfrl.envs.check(CompiledTurn([-1e9, -1e9, 0.0]))
