import gc
import random
import tracemalloc

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from support.agents import (
    assert_identical,
    collect_once,
    halves,
    iterate,
    shared_state,
    tiny_trpo,
    update_once,
)
from support.processes import finish, start
from support.tasks import Counter, Sampler

import tfrl
from tfrl.agents.trpo.adaptive_kl import AdaptiveKL
from tfrl.math.seeds import make_seed

PLAY_WITHOUT_TFRL = """
import sys, gymnasium, numpy as np, tensorflow as tf
sys.modules["tfrl"] = None
model, env, total = tf.saved_model.load(sys.argv[1]), gymnasium.make("Pendulum-v1"), 0
for seed in range(20):
    observation, _ = env.reset(seed=seed)
    for _ in range(200):
        action = model.signatures["serving_default"](observation=tf.constant(observation[None]))["action"]
        observation, reward, *_ = env.step(action.numpy()[0])
        total += reward / 20
print(total)
"""


@pytest.mark.optimized_xla
@pytest.mark.slow
def test_the_defaults_learn_a_compiled_pendulum_that_plays_without_tfrl(tmp_path):
    agent = tfrl.TRPO(tfrl.envs.Pendulum())
    history = agent.learn(120_000)
    assert history["kl"].max() > 0 and (history["kl"] <= history["max_kl"]).all()
    assert history["explained_variance"][-9:].mean() > 0.8
    agent.policy.export(tmp_path)
    score = float(finish(start("-c", PLAY_WITHOUT_TFRL, tmp_path))[0])
    assert score > -250
    assert tfrl.evaluate(tfrl.load_policy(tmp_path), "Pendulum-v1").mean == pytest.approx(score, abs=0.1)


@pytest.mark.slow
def test_five_hundred_iterations_are_one_xla_program_traced_once_in_flat_memory():
    class Counted(tfrl.envs.Pendulum):
        traces = 0

        def step(self, *arguments):
            Counted.traces += 1
            return super().step(*arguments)

    agent = tiny_trpo(Counted())
    iterate(agent, 5)
    tracemalloc.start()
    try:
        iterate(agent, 500)
        gc.collect()
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert Counted.traces == agent._engine.program.experimental_get_tracing_count() == 1 and kept < 200_000
    assert agent._engine.program.get_concrete_function().function_def.attr["_XlaMustCompile"].b


def test_it_learns_the_best_legal_choice_of_each_branch():
    space, mask = spaces.MultiDiscrete([2, 4], start=[-1, 0]), [1, 1, 1, 1, 1, 0]
    env = Sampler(spaces.Discrete(2), space, mask, reward=lambda action: float(action[1] - action[0]))
    agent = tiny_trpo(env, rollout_length=64, max_kl=0.05, discount=0.0)
    history = iterate(agent, 25)
    assert history["entropy"][0] == pytest.approx(np.log(2) + np.log(3), abs=1e-3)
    assert {action[1] for action in env.actions} == {0, 1, 2}
    assert agent.policy.probabilities([0, 1], action_mask=mask)[:, [0, 4]].min() > 0.9


@pytest.mark.usefixtures("eager")
class TestEagerly:
    def test_the_environment_gets_the_clipped_action_and_the_update_the_drawn_one(self):
        env = Sampler(spaces.Discrete(1), spaces.Box(-1, 1, (1,)))
        agent = tiny_trpo(env, rollout_length=1)
        agent._actor.set_weights([0 * each for each in agent._actor.get_weights()])

        def draw_three(observation, mask, *_):
            return agent.act(observation, mask, None, 3.0, None)

        steps, _ = agent._engine.local.values[0].source.collect(draw_three, tf.zeros([1]), lambda: make_seed(0))()
        batch = agent._estimate_advantages(steps, 0.99)
        log_prob = agent._spec.distribution(agent._actor(batch.features), batch.action_mask).log_prob(batch.action)
        assert env.actions == [1] and float(log_prob[0]) == pytest.approx(-5.41894, abs=1e-5)

    @pytest.mark.parametrize("length", [1, 6])
    @pytest.mark.parametrize("reward", [0.0, 1.0])
    def test_without_any_advantage_the_policy_stays_as_it_was(self, length, reward):
        env = Sampler(spaces.Discrete(1), spaces.Box(-np.inf, np.inf, (2,)), reward=lambda _: reward)
        agent = tiny_trpo(env, rollout_length=length, discount=0.0)
        before, history = agent.policy.model.get_weights(), iterate(agent, 2)
        assert [each.tobytes() for each in agent.policy.model.get_weights()] == [each.tobytes() for each in before]
        assert not (history["accepted_step"].any() or history["kl"].any() or history["surrogate_gain"].any())
        assert all(np.isfinite(each).all() for each in shared_state(agent).values())

    def test_the_kl_that_it_reports_is_the_real_one(self):
        env = Sampler(spaces.Discrete(1), spaces.Discrete(3), reward=float)
        agent = tiny_trpo(env, rollout_length=20, max_kl=0.03, cg_damping=1e-4)
        before, history, after = agent.policy.probabilities(0), iterate(agent, 1), agent.policy.probabilities(0)
        assert history["kl"][0] == pytest.approx(np.sum(before * np.log(before / after)), abs=1e-6)
        assert 0.015 < history["kl"][0] <= 0.03

    def test_rewards_are_scaled_as_gymnasium_scales_them(self):
        def make():
            return Counter(lambda taken, result: [result[0], float(taken), *result[2:]], truncates=True)

        agent, env, sums = tiny_trpo(make(), discount=0.5, standardize_rewards=False), make(), []
        iterate(agent, 2)
        for _ in range(3):
            env.reset()
            wrapped = gymnasium.wrappers.NormalizeReward(env, gamma=0.5)
            sums += [(wrapped.step(0), wrapped.discounted_reward.item())[1] for _ in range(4)]
        assert agent._rewards.state["reward_scaler"].variance.numpy() == pytest.approx(np.var(sums))

    def test_reset_steps_of_a_vector_environment_enter_no_statistics(self):
        agent = tiny_trpo(gymnasium.vector.SyncVectorEnv([Counter] * 2), rollout_length=10)
        history, normalizer = iterate(agent, 1), agent._encoder.normalizer
        assert (normalizer.count.numpy(), normalizer.mean.numpy(), history["episode_length"]) == (16, 1.5, 4)

    def test_one_seed_gives_one_result_and_leaves_global_generators_alone(self):
        def train(seed, callbacks=()):
            agent = tiny_trpo("CartPole-v1", seed=seed, network=lambda: keras.layers.Dense(3))
            agent.learn(36, callbacks=callbacks)
            return shared_state(agent)

        def meddle(agent, _):
            np.random.rand()
            agent.policy.act(np.zeros(4), deterministic=False)
            tfrl.evaluate(agent.policy, "CartPole-v1", episodes=1)

        states = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
        first = train(0)
        assert states == (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2])
        assert_identical(first, train(0, [meddle]))
        assert (first["actor/0"] != train(1)["actor/0"]).all()

    def test_a_users_network_gets_normalised_frames_and_is_trained(self):
        seen, made = [], []

        class Spy(keras.layers.Conv1D):
            def call(self, inputs, training=None):
                seen.append((tuple(inputs.shape[1:]), training))
                return super().call(inputs)

        env = gymnasium.wrappers.FrameStackObservation(gymnasium.make("CartPole-v1"), 3)
        agent = tiny_trpo(env, network=lambda: made.append(Spy(2, 2)) or made[-1], rollout_length=20)
        seen.clear()  # Building traces the layer in both modes, to compare them.
        before = [layer.get_weights()[0] for layer in made]
        iterate(agent, 1)
        assert len(made) == 3 and set(seen) == {((3, 4), False)}
        assert all((layer.get_weights()[0] != old).any() for layer, old in zip(made, before, strict=True))


CHANGES = {
    "max_kl_half_life": 10, "residual_critic": False, "value_sweeps": 1, "clipped_likelihood": True,
    "num_envs": 2, "rollout_length": 7, "discount": 0.5, "gae_lambda": 0.5, "max_kl": 0.05, "entropy_bonus": 0.5,
    "cg_iterations": 3, "cg_damping": 1.0, "fisher_subsample": 1, "line_search_trials": 1, "line_search_shrink": 0.3,
    "value_epochs": 2, "value_batch_size": 4, "value_learning_rate": 0.1, "hidden_sizes": (5, 2), "activation": "elu",
    "initial_log_std": -1.0, "normalize_observations": False, "center_observations": False, "observation_clip": 0.5,
    "scale_returns": False, "standardize_rewards": False, "normalize_actions": False, "observation_epsilon": 0.1,
}  # fmt: skip


@pytest.mark.usefixtures("eager")
@pytest.mark.slow
def test_each_setting_changes_the_training():
    """The bound is so wide that the line search has to shrink a step."""

    def outcome(**settings):
        wide = {"max_kl": 10.0, "cg_damping": 1e-3, "rollout_length": 3, "clipped_likelihood": False}
        agent = tiny_trpo("Pendulum-v1", **wide | settings)
        history = iterate(agent, 2)
        return [*agent.policy.act(np.float32([1, 0, 0.1])), *history["value_loss"], *history["kl"]]

    usual = outcome()
    assert [name for name, value in CHANGES.items() if outcome(**{name: value}) == usual] == []
    tested_elsewhere = {"num_workers", "worker_timeout", "adaptive_kl", "image_channels", "recurrent_size", "info_keys"}
    tested_elsewhere |= {"image_encoder", "one_hot_codes", "smooth_choices", "averaged_updates", "cost_limits"}
    assert tfrl.TRPOConfig().to_dict().keys() == CHANGES.keys() | tested_elsewhere


def test_the_adaptive_bound_follows_the_returns_within_its_limits():
    bound = AdaptiveKL()

    def after_window(mean_return):
        return [float(bound.update(2, 2 * mean_return)) for _ in range(10)][-1]

    assert [after_window(each) for each in (-5, -6, -7, 0, 1, 2)] == pytest.approx([1, 0.95, 0.9, 0.95, 1, 1])
    assert [after_window(0) for _ in range(20)][-1] == pytest.approx(0.1)


@pytest.mark.usefixtures("eager")
def test_the_agent_uses_the_adaptive_bound():
    agent = tiny_trpo(Counter(), max_kl=0.01, adaptive_kl=True, rollout_length=4, line_search_trials=1)
    for name, value in {"iterations": 8, "last_mean": 4}.items():  # Near the end of a window that is no better.
        agent._adaptive_kl.variables[name].assign(value)
    assert iterate(agent, 2)["max_kl"] == pytest.approx([0.01, 0.0095])


@pytest.mark.usefixtures("eager")
def test_the_bound_halves_in_each_half_life():
    agent = tiny_trpo(Counter(), rollout_length=8, max_kl=0.08, max_kl_half_life=8)
    history = iterate(agent, 3)
    assert history["max_kl"] == pytest.approx([0.04, 0.02, 0.01])
    assert (history["kl"] <= history["max_kl"]).all()


@pytest.mark.slow
def test_images_train_compiled():
    space = spaces.Dict(image=spaces.Box(0, 255, (2, 8, 10), np.uint8), speed=spaces.Box(0, 1))
    task = Sampler(space, spaces.MultiBinary(2), reward=lambda action: float(action.sum()))
    agent = tiny_trpo(task, image_encoder="cnn")
    convolution = next(each for each in agent._actor.layers if isinstance(each, keras.layers.Conv2D))
    before, history = convolution.get_weights()[0], iterate(agent, 2)
    assert history["kl"].max() > 0 and (convolution.get_weights()[0] != before).any()


@pytest.mark.slow
def test_an_update_on_two_devices_equals_the_update_on_one(mirrored):
    settings = {"value_epochs": 3, "cg_iterations": 4, "entropy_bonus": 0.1, "rollout_length": 30}
    one = tiny_trpo(tfrl.envs.CartPole(), num_envs=4, **settings)
    two = tiny_trpo(tfrl.envs.CartPole(), num_envs=2, strategy=mirrored, **settings)
    start = shared_state(one)
    steps, report = collect_once(one)
    expected, actual = update_once(one, [steps], report, xla=True), update_once(two, halves(steps), report)
    assert expected["kl"] > 0 and (shared_state(one)["critic/0"] != start["critic/0"]).any()
    for name, value in (shared_state(one) | expected).items():
        np.testing.assert_allclose((shared_state(two) | actual)[name], value, rtol=1e-3, atol=2e-5, err_msg=name)


def test_fisher_products_take_a_share_of_every_environments_steps(eager):
    seen, numbers = [], iter(range(16))

    class Spy(keras.layers.Layer):
        def call(self, inputs):
            seen.append(inputs)
            return inputs

    def make():
        number = next(numbers)
        return gymnasium.wrappers.TransformObservation(Counter(), lambda _: np.float32([number]), None)

    options = {"num_envs": 16, "rollout_length": 8, "fisher_subsample": 4, "normalize_observations": False}
    iterate(tiny_trpo(make, network=Spy, **options), 1)
    thinned = [np.int32(each).ravel() for each in seen if each.shape[0] == 32]
    assert thinned and all(np.bincount(each).tolist() == [2] * 16 for each in thinned)
