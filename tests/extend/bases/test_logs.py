"""Preloading and imitation."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from support.agents import assert_identical, iterate, tiny_bdq, tiny_model_based, tiny_trpo, whole_state
from support.logs import memory_of
from support.tasks import Shop

import tfrl
from tfrl.agents.bdq.exploration import Temperature


def pendulum_log(**changes):
    states = np.float32(np.arange(21).reshape(7, 3) / 21)
    columns = {"observation": states[:-1], "action": np.linspace(-2, 2, 6)[:, None], "reward": np.arange(6.0)}
    return memory_of(
        **columns | {"next_observation": states[1:], "terminated": [0] * 6, "truncated": [0] * 6} | changes
    )


def with_nan():
    log = pendulum_log()
    tf.function(log.add, autograph=False)(
        {name: tf.constant(each) for name, each in log[0].items()} | {"reward": np.nan}
    )
    return log


def replay(agent, replica=0):
    return agent._engine.local.values[replica].state.experience.memory


@pytest.mark.parametrize(
    ("make", "method"),
    [(tiny_trpo, "imitate"), (tiny_bdq, "imitate"), (tiny_bdq, "preload"), (tiny_model_based, "preload")],
)
def test_a_bad_log_is_named_by_field_and_row_and_changes_nothing(make, method):
    agent = make("Pendulum-v1")
    before = whole_state(agent)
    for log, message in [
        (pendulum_log(truncated=None), "no field 'truncated'"),
        (with_nan(), "'reward' in row 5, nan, is not finite"),
        (pendulum_log(reward=[0, 1e39, 0, 0, 0, 0]), "'reward' in row 1"),
        (pendulum_log(next_observation=np.zeros([6, 2])), r"'next_observation' has shape \(2,\) from row 0"),
        (pendulum_log(action=[[0], [0], [2.1], [3], [0], [0]]), r"'action' in row 2, \[2.1\], is outside Box"),
        (pendulum_log(terminated=[0, 0, 0, 2, 0, 0]), "'terminated' in row 3"),
        (tfrl.Memory(3, {"reward": np.zeros(())}), "is empty"),
        (pendulum_log()[:], r"not a dict.*Memory\.add"),
        ("log.npz", r"not a str.*Memory\.load\('log.npz'\)"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            getattr(agent, method)(log)
    assert_identical(whole_state(agent), before)


def test_a_masked_action_too_long_a_log_and_recurrence_are_refused():
    log = tfrl.collect(Shop, steps=6)[:]
    with pytest.raises(ValueError, match="Raise memory_capacity to 6"):
        tiny_bdq(Shop, memory_capacity=5).preload(memory_of(**log))
    with pytest.raises(ValueError, match="recurrent_size"):
        tiny_bdq(Shop, recurrent_size=2).preload(memory_of(**log))
    log["action_mode"][4] = 1
    with pytest.raises(ValueError, match=r"'action_mask' in row 4, .* forbids"):
        tiny_bdq(Shop).preload(memory_of(**log))


def test_preloaded_steps_take_the_nearest_bins_join_only_within_an_episode_and_start_the_learning():
    agent = tiny_bdq(tfrl.envs.Pendulum(), bins=5, return_steps=2, discount=0.5, learning_starts=200)
    states = pendulum_log()["observation"]
    states[3] += 1  # No flag says so, but the log does not go on from row 2.
    for shift in (0, 10):
        agent.preload(pendulum_log(observation=states, reward=shift + np.arange(6.0), terminated=[1, 0, 0, 0, 0, 0]))
    rows = replay(agent)[:6]
    assert agent.steps == 0 and rows["action"][:, 0].tolist() == [0, 1, 2, 2, 3, 4]
    sample = agent.local_states[0].experience.sample(200, 0)
    returns = dict(zip(sample.number.numpy(), sample.reward.numpy(), strict=True))
    assert [returns[number] for number in range(6)] == [0, 2, 2, 5, 6.5, 5]
    assert iterate(agent, 2)["updates"].tolist() == [0, (256 - 200 + 12) // 64]


def test_each_device_preloads_its_share(mirrored):
    agent = tiny_bdq("Pendulum-v1", strategy=mirrored)
    agent.preload(memory_of(**pendulum_log()[:5]))
    assert [replay(agent, each)["reward"].tolist() for each in (0, 1)] == [[0, 1, 2], [3, 4]]
    np.testing.assert_allclose(agent._encoder.normalizer.mean, pendulum_log()["observation"][:5].mean(axis=0), 1e-6)


def order(observation):
    late = int(observation[0] > 0.5)
    return {"mode": 2 + late, "amount": [17.5 + 2.5 * observation[0], 25], "extras": ([1], 9 * late, [late, 1])}


@pytest.mark.parametrize("make", [tiny_trpo, tiny_bdq])
@pytest.mark.slow
def test_masked_mixed_actions_are_copied_and_survive_the_first_training(make):
    sizes = {"hidden_sizes": (16,)} if make is tiny_trpo else {"trunk_sizes": (48,), "bins": 5, "batch_size": 16}
    agent = make(Shop, **sizes)
    log = tfrl.collect(Shop, order, steps=300)
    assert agent.imitate(log, updates=2_000)["updates"] == 2_000 and agent.steps == 0
    for _ in range(2):
        copied = tfrl.collect(Shop, agent.policy, steps=3)
        for name in (name for name in log.fields if name.startswith("action")):
            np.testing.assert_allclose(copied[name], log[name][:3], atol=0.4, err_msg=name)
        history = iterate(agent, 1)
    moved = history["updates" if make is tiny_bdq else "kl"]
    assert moved > 0, "the policy must have moved"


@pytest.mark.parametrize(("exploration", "epsilon", "shares"), [("EpsilonGreedy", 0.15 / 7, []), ("auto", 0, [0.1])])
def test_after_imitation_it_explores_as_little_as_at_the_end_of_a_run(exploration, epsilon, shares, eager, monkeypatch):
    wanted = []
    monkeypatch.setattr(Temperature, "follow", lambda *arguments: wanted.append(float(arguments[-1])))
    agent = tiny_bdq(Shop, exploration=exploration)
    agent.imitate(tfrl.collect(Shop, order, steps=10), updates=1)
    assert iterate(agent, 1)["epsilon"] == pytest.approx(epsilon)
    assert wanted == pytest.approx(shares)


@pytest.mark.slow
def test_imitation_fits_the_critic_and_fixes_the_features():
    def task():
        return gymnasium.make("Pendulum-v1", max_episode_steps=20)

    agent = tiny_trpo(task, hidden_sizes=(32,), discount=0.5, rollout_length=40)
    log = tfrl.collect(task, lambda observation: [0], steps=400)
    agent.imitate(log, updates=300)
    copied_features = agent._encoder([log["observation"]]).numpy()
    assert iterate(agent, 1)["explained_variance"] > 0.8
    # The running statistics go on, and the features stay those of the log.
    features = agent._encoder([log["observation"]]).numpy()
    np.testing.assert_array_equal(features, copied_features)
    np.testing.assert_allclose(features.mean(axis=0), 0, atol=1e-5)
