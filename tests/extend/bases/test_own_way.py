"""By default a policy acts as it scored in training: greedily, unless it relies on its draws."""

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from support.agents import assert_identical, tiny_ppo, tiny_trpo, whole_state
from support.draws import CompiledCorridor, Corridor
from support.tasks import Counter

import tfrl
from tfrl import extend
from tfrl.envs.collection.own_way import OwnWay, Returns
from tfrl.envs.collection.trials import Trials


def test_a_policy_whose_greedy_action_loops_without_end_draws_within_the_budget(tmp_path):
    env = Corridor()
    agent = tiny_trpo(env, rollout_length=64)
    assert agent.policy.deterministic
    history = agent.learn(64 * 80, run_dir=tmp_path)
    assert not agent.policy.deterministic and env.taken == agent.steps == 64 * 80
    assert np.nanmax(history["greedy_return"]) <= -100 and np.nanmin(history["episode_return"]) > -100
    assert not [name for name in history if name.startswith("trials/")]
    assert tfrl.evaluate(agent.policy, Corridor, episodes=100).mean > -16
    agent.policy.export(tmp_path / "shipped")
    assert not tfrl.load_policy(tmp_path / "shipped").deterministic

    restored = tiny_trpo(Corridor(), rollout_length=64)
    restored.start_from(tmp_path)
    assert not restored.policy.deterministic
    restored = tiny_trpo(Corridor(), rollout_length=64)
    with pytest.warns(UserWarning, match="new episodes"):
        restored.restore(tmp_path)
    assert not restored.policy.deterministic


@pytest.mark.slow
def test_a_users_recurrent_agent_finds_its_way_and_resumes_exactly(tmp_path):
    def make():
        return tiny_ppo(CompiledCorridor, num_envs=2, rollout_length=50, recurrent_size=2, learning_rate=1e-9)

    whole = make()
    whole.learn(1_100)
    whole.save(tmp_path)
    assert whole._engine.local.values[0].source._trials.read().greedy.numpy().sum() == 1
    expected = whole.learn(4_000)
    state = whole_state(whole)
    assert not whole.policy.deterministic

    whole.restore(tmp_path)
    assert whole.policy.deterministic
    again = whole.learn(4_000)
    assert_identical(whole_state(whole), state)
    for name in ("greedy_return", "unbiased/episode_return"):
        np.testing.assert_array_equal(again[name], expected[name])


@pytest.mark.slow
def test_replicas_reach_one_verdict(mirrored):
    agent = tiny_trpo(CompiledCorridor(), num_envs=1, rollout_length=50, strategy=mirrored)
    agent.learn(2_000)
    assert not agent.policy.deterministic


class Watcher(extend.EnvAgent):
    """Learns only a mean that is NaN without a valid step."""

    config_class = extend.EnvConfig

    def build(self, spec):
        encoder = spec.encoder()
        actor = spec.actor(encoder, [], "tanh")
        self.mean = keras.Variable(0.0)
        state = {"encoder": encoder, "actor": actor, "mean": self.mean}
        return extend.Parts(spec.policy(actor, encoder, stochastic=True), state)

    def update(self, data, round):
        valid = data.mean(lambda steps: tf.reduce_sum(tf.cast(steps.valid, tf.float32)))
        self.mean.assign(valid / valid)
        return {"one": valid / valid, "valid": valid}


def test_greedy_steps_are_a_sixteenth_and_are_not_learned_from():
    agent = Watcher(Counter(), extend.EnvConfig(rollout_length=4))
    history = agent.learn(1_000 + 1_280)
    in_trial = np.isnan(history["valid"])
    assert not in_trial[:250].any() and in_trial.sum() == 20 and (history["valid"][~in_trial] == 4).all()
    assert (history["greedy_return"][in_trial] == 4).all() and np.isnan(history["episode_return"][in_trial]).all()
    assert agent.policy.deterministic


def test_steps_that_are_spent_on_resets_do_not_use_up_the_trials():
    envs = gymnasium.vector.SyncVectorEnv([Counter])
    assert np.isfinite(Watcher(envs, extend.EnvConfig(rollout_length=20)).learn(1_800)["greedy_return"]).sum() >= 8


@pytest.mark.parametrize("num_envs", [1, 2, 16, 40])
def test_trials_take_their_share_of_any_batch_and_visit_each_environment(num_envs):
    def step(trials, clock):
        first = (clock + tf.range(num_envs, dtype=tf.int64) // 3) % 4 == 0
        return trials.advance(first, clock, 1 / 16, tf.constant(100, tf.float64))

    play = tf.function(lambda: tf.scan(step, tf.range(1_600, dtype=tf.int64), Trials.none(num_envs)), autograph=False)
    greedy = play().greedy.numpy()
    assert greedy.mean() == pytest.approx(1 / 16, rel=0.15)
    assert greedy.any(axis=0).all() and greedy.mean(axis=0).max() < 0.15
    assert num_envs == 1 or not greedy.all(axis=1).any()


def verdict(drawn, greedy, trials=2, seed=0, iterations=40):
    """After iterations whose returns come from these functions of a generator, a count and the run's progress."""
    way, generator = OwnWay(), np.random.default_rng(seed)
    for number in range(1, iterations + 1):
        samples = [
            each(generator, count, number / iterations) for each, count in [(drawn, 15 * trials), (greedy, trials)]
        ]
        way.observe(*(Returns.of(len(each), each.mean(), np.square(each).mean(), 10) for each in samples), number, 1)
    return way.draws


def chance(probability):
    return lambda generator, count, _: 1.0 * (generator.random(count) < probability)


def normal(mean, deviation):
    return lambda generator, count, _: generator.normal(mean, deviation, count)


@pytest.mark.parametrize(
    ("drawn", "greedy", "draws"),
    [
        (chance(1), chance(0.06), True),
        (chance(1), chance(0.7), True),
        (chance(0.5), chance(0), True),
        (normal(1e6, 1), normal(1e6 - 2, 1), True),
        (normal(0.1, 0), normal(0.1, 0), False),
        (normal(-200, 90), normal(-150, 90), False),
        (chance(1), lambda generator, count, progress: np.full(count, float(progress > 0.4)), False),
        (chance(1), lambda generator, count, progress: np.full(count, float(progress < 0.9)), True),
    ],
)
def test_the_policy_draws_if_recent_greedy_returns_are_clearly_lower(drawn, greedy, draws):
    assert verdict(drawn, greedy) == draws


def test_noise_alone_seldom_makes_it_draw():
    assert sum(verdict(normal(0, 1), normal(0, 1), seed=seed, iterations=20) for seed in range(40)) <= 2
