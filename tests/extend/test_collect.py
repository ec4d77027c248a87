import gc
import sys
import tracemalloc

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support.agents import tiny_trpo
from support.tasks import ORDER_MASK, Counter, Shop, at_step

import tfrl


def test_a_functions_steps_are_logged_in_the_tasks_units_with_real_successors():
    log = tfrl.collect("Pendulum-v1", lambda observation: 3 * observation[:1], steps=210, seed=3)[:]
    assert list(log) == ["observation", "action", "reward", "next_observation", "terminated", "truncated"]
    assert np.flatnonzero(log["truncated"]).tolist() == [199] and not log["terminated"].any()
    np.testing.assert_array_equal(log["action"], np.clip(3 * log["observation"][:, :1], -2, 2))
    env = gymnasium.make("Pendulum-v1").unwrapped
    for row in (0, 199, 200):
        cosine, sine, rate = log["observation"][row]
        env.state = np.array([np.arctan2(sine, cosine), rate])
        following, reward, *_ = env.step(log["action"][row])
        np.testing.assert_allclose([*log["next_observation"][row], log["reward"][row]], [*following, reward], atol=1e-5)


def test_random_actions_fill_their_bounds_obey_the_mask_and_follow_the_seed():
    first, again, other = (tfrl.collect(Shop, steps=90, seed=seed) for seed in (0, 0, 1))
    assert set(first["action_mode"]) == {2, 3} and (first["action_mask"] == ORDER_MASK).all()
    assert 15 <= first["action_amount"].min() < 16 and 24 < first["action_amount"].max() <= 25
    assert (first["action_amount"] == again["action_amount"]).all()
    assert (first["action_amount"] != other["action_amount"]).all()


def test_noise_is_in_the_actions_units_and_restarts_with_each_episode():
    noise = tfrl.OrnsteinUhlenbeck(1, theta=0.5, sigma=0, start=8)
    amounts = tfrl.collect(Shop, steps=6, noise=noise)["action_amount"]
    assert amounts.T.tolist() == [[24, 22, 21] * 2] * 2


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_vector_environment_is_logged_episode_by_episode(mode):
    log = tfrl.collect(gymnasium.vector.SyncVectorEnv([Counter] * 2, autoreset_mode=mode), steps=11)[:]
    assert log["observation"][:, 0].tolist() == [0, 1, 2, 3, 0, 1, 0, 1, 2, 3, 0]
    assert np.flatnonzero(log["terminated"]).tolist() == [3, 9] and np.flatnonzero(log["truncated"]).tolist() == [5]


def test_a_policy_is_played_as_it_acts_on_a_compiled_task():
    policy = tiny_trpo(tfrl.envs.Pendulum()).policy
    log = tfrl.collect(tfrl.envs.Pendulum(), policy, steps=5)
    np.testing.assert_allclose(log["action"], policy.act(log["observation"]), atol=1e-7)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (Counter, {"policy": lambda observation: 2}, r"one action of Discrete\(2\), not 2"),
        ("Pendulum-v1", {"policy": lambda observation: [np.nan]}, "one action of Box"),
        (Counter, {"noise": 0.1}, "for continuous actions"),
        ("Pendulum-v1", {"noise": 0.1}, r"OrnsteinUhlenbeck\(1, "),
        (lambda: Counter(at_step(2, 1, np.nan)), {}, "reward of environment 0 at step 2"),
    ],
)
def test_what_cannot_be_logged_is_named(task, options, message):
    with pytest.raises((ValueError, tfrl.NonFiniteError), match=message):
        tfrl.collect(task, steps=4, **options)


@pytest.mark.filterwarnings("ignore:.*set to None")
def test_a_minari_dataset_is_read_row_for_row(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, rows = minari.DataCollector(gymnasium.make("CartPole-v1", max_episode_steps=12)), []
    for episode in range(3):
        observation, _ = env.reset(seed=episode)
        terminated = truncated = False
        while not (terminated or truncated):
            action = 1 if episode else len(rows) % 2
            following, reward, terminated, truncated, _ = env.step(action)
            rows.append((observation, action, reward, following, terminated, truncated))
            observation = following
    dataset = env.create_dataset("cartpole/test-v0")
    for log in map(tfrl.from_minari, (dataset, "cartpole/test-v0")):
        assert log["terminated"].sum() == 2 and log["truncated"].sum() == 1
        for name, expected in zip(log.fields, zip(*rows, strict=True), strict=True):
            np.testing.assert_array_equal(log[name], expected, err_msg=name)

    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(ImportError, match=r"\.\[minari\]"):
        tfrl.from_minari(dataset)


class Mission(gymnasium.Env):
    observation_space = spaces.Dict({"image": spaces.Box(0, 255, (32, 32, 3), np.uint8), "mission": spaces.Text(9)})
    action_space = spaces.MultiDiscrete([2, 3])

    def reset(self, *, seed=None, options=None):
        return self.step(None)[::4]

    def step(self, action):
        observation = {"image": np.full((32, 32, 3), 7, np.uint8), "mission": "go"}
        return observation, 1.0, True, False, {"action_mask": (np.int8([1, 0]), np.int8([1, 1, 0]))}


@pytest.mark.filterwarnings("ignore:.*set to None", "ignore:.*env_spec")
@pytest.mark.parametrize("jpeg", [True, False])
def test_a_minari_dataset_with_text_tuples_of_masks_and_jpeg(tmp_path, monkeypatch, recwarn, jpeg):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(Mission(), record_infos=True, jpeg_encoding=jpeg)
    env.reset()
    env.step(np.array([0, 1]))
    dataset = env.create_dataset("mission/test-v0")
    with pytest.raises(TypeError, match=r"leave_out=\['mission'\]"):
        tfrl.from_minari(dataset)
    with pytest.raises(ValueError, match="'mision', which is no key"):
        tfrl.from_minari(dataset, leave_out=["mision"])
    log = tfrl.from_minari(dataset, leave_out=["mission"])
    assert log["action_mask"].tolist() == [[True, False, True, True, False]]
    assert any("observation_image as JPEG" in str(each.message) for each in recwarn) == jpeg


def test_a_policys_draws_follow_the_seed():
    policy = tiny_trpo(Counter).policy
    policy.own_way = lambda: False
    first, again, other = (tfrl.collect(Counter, policy, steps=30, seed=seed)["action"] for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).any()


def test_a_step_takes_little_more_memory_than_its_row():
    held = []

    def rule(observation):
        if len(held) in (199, 399):
            gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
        return 0

    tracemalloc.start()
    try:
        tfrl.collect(Counter, rule, steps=400)
    finally:
        tracemalloc.stop()
    assert held[399] - held[199] < 200 * 1000
