import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings, strategies as st
from scipy import stats
from support.agents import tiny_trpo
from support.tasks import Sampler

import tfrl


def policy_for(observation_space, action_space, mask=None, **options):
    return tiny_trpo(Sampler(observation_space, action_space, mask), **options).policy


def shaken(policy):
    rng = np.random.default_rng(0)
    for weight in policy.model.trainable_variables:
        weight.assign(rng.normal(size=weight.shape))
    return policy


@pytest.fixture(scope="module")
def discrete():
    return shaken(policy_for(spaces.Box(-1, 1, (3,)), spaces.Discrete(4, start=-2)))


def test_one_discrete_action_is_a_scalar(discrete):
    action = discrete.act([0.1, 0.2, 0.3])
    assert isinstance(action, np.int64) and action == discrete.probabilities([0.1, 0.2, 0.3]).argmax() - 2


def test_batches_of_any_size_share_one_graph(discrete):
    discrete.act(np.zeros(3))
    graphs = dict(discrete._graphs)
    for size in (1, 7, 32):
        batch = np.random.default_rng(size).normal(size=(size, 3))
        assert discrete.act(batch).tolist() == [discrete.act(row) for row in batch]
    assert discrete._graphs == graphs


def test_an_array_of_any_layout_gives_the_same_actions(discrete):
    rows = np.random.default_rng(0).normal(size=(9, 3)).astype(np.float32)
    expected = discrete.act(rows, action_mask=np.ones(4)).tolist()
    unaligned = np.frombuffer(b"x" + rows.tobytes(), np.float32, offset=1).reshape(9, 3)
    for layout in (unaligned, np.asfortranarray(rows), np.repeat(rows, 2, axis=1)[:, ::2]):
        assert discrete.act(layout).tolist() == expected
    assert discrete.act(rows[:0]).shape == (0,)


def test_draws_follow_the_masked_probabilities_and_the_seed(discrete):
    options = {"action_mask": [1, 0, 1, 1], "deterministic": False}
    draws = discrete.act(np.zeros((4000, 3)), seed=0, **options)
    expected = discrete.probabilities(np.zeros(3), action_mask=[1, 0, 1, 1])
    np.testing.assert_allclose(np.bincount(draws + 2, minlength=4) / 4000, expected, atol=0.03)
    assert expected[1] == 0 and -1 not in draws
    np.testing.assert_array_equal(discrete.act(np.zeros((4000, 3)), seed=0, **options), draws)
    assert (discrete.act(np.zeros((4000, 3)), seed=1, **options) != draws).any()


def test_gaussian_draws_have_the_policys_deviation():
    policy = policy_for(spaces.Discrete(2), spaces.Box(-np.inf, np.inf, (1,)), initial_log_std=1.0)
    draws = policy.act(np.zeros(2000, int), deterministic=False, seed=0)
    assert stats.kstest(draws[:, 0], stats.norm(policy.act(0)[0], np.e).cdf).pvalue > 0.01
    with pytest.raises(TypeError, match="discrete actions"):
        policy.probabilities(0)
    with pytest.raises(ValueError, match="continuous"):
        policy.act(0, action_mask=[1])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"observation": np.zeros(4)}, ValueError, "shape"),
        ({"observation": np.zeros((2, 2, 3))}, ValueError, "shape"),
        ({"observation": [0, np.nan, 0]}, tfrl.NonFiniteError, "NaN"),
        ({"action_mask": [0, 0, 0, 0]}, ValueError, "no legal action"),
        ({"action_mask": [1, 1]}, ValueError, "4 entries"),
        ({"action_mask": np.ones((2, 4))}, ValueError, "shape"),
        ({"player": 0}, TypeError, "a game or a team"),
    ],
)
def test_bad_arguments_are_named(discrete, arguments, error, message):
    with pytest.raises(error, match=message):
        discrete.act(**{"observation": np.zeros(3)} | arguments)


def test_a_mask_in_the_observation_holds_and_is_no_feature():
    class Masked(Sampler):
        def reset(self, **options):
            return {"seen": 0, "action_mask": np.int8([1, 1, 1])}, {}

    space = spaces.Dict(seen=spaces.Discrete(2), action_mask=spaces.MultiBinary(3))
    policy = shaken(tiny_trpo(Masked(space, spaces.Discrete(3))).policy)
    assert [policy.act({"seen": 1, "action_mask": mask}) for mask in np.eye(3)] == [0, 1, 2]
    free, narrowed = policy.probabilities({"seen": [1, 1], "action_mask": [[1, 1, 1], [0, 1, 1]]})
    np.testing.assert_allclose(narrowed[1:], free[1:] / free[1:].sum(), rtol=1e-5)


shapes, sizes = st.sampled_from([(), (1,), (3,), (2, 2)]), st.lists(st.integers(1, 4), min_size=1, max_size=3)
plain_spaces = st.one_of(
    st.builds(
        spaces.Box,
        st.floats(-3, -0.1),
        st.sampled_from([0.1, 2.0, np.inf]),
        shapes,
        st.sampled_from([np.float32, np.float64]),
    ),
    st.builds(spaces.Box, st.integers(-3, 0), st.integers(1, 5), shapes, st.just(np.int64)),
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    st.builds(lambda n, start: spaces.MultiDiscrete(n, start=[start] * len(n)), sizes, st.integers(-2, 2)),
    st.builds(spaces.MultiBinary, sizes),
)
nested_spaces = st.recursive(
    plain_spaces,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=2).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from(["a", "Goal", "x y"]), inner, min_size=1, max_size=2).map(spaces.Dict)
    ),
    max_leaves=3,
)


@settings(max_examples=15)
@given(observation_space=nested_spaces, action_space=plain_spaces)
@pytest.mark.slow
def test_every_action_is_valid_live_and_exported(tmp_path_factory, observation_space, action_space):
    live, folder = shaken(policy_for(observation_space, action_space)), tmp_path_factory.mktemp("export")
    live.export(folder)
    loaded = tfrl.load_policy(folder)
    for seed in range(5):
        observation = observation_space.sample()
        for options in ({}, {"deterministic": False, "seed": seed}):
            action = live.act(observation, **options)
            assert action_space.contains(action)
            np.testing.assert_array_equal(loaded.act(observation, **options), action, strict=True)
