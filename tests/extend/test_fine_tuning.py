import numpy as np
import pytest
from support.agents import iterate, shared_state, tiny_agent, tiny_trpo
from support.processes import TESTS

import tfrl

pytestmark = pytest.mark.usefixtures("eager")


@pytest.mark.parametrize("name", ["trpo", "bdq", "nfsp", "ppg"])
def test_weights_and_statistics_are_taken_and_the_rest_is_new(name, tmp_path):
    old = tiny_agent(name)
    iterate(old, 1, run_dir=tmp_path / "run")
    old.policy.export(tmp_path / "export")
    for source in ("run", "export"):
        new = tiny_agent(name, seed=1)
        fresh = shared_state(new)
        new.start_from(tmp_path / source)
        np.testing.assert_equal(new.policy.model.get_weights(), old.policy.model.get_weights())
        state, trained = shared_state(new), shared_state(old)
        for key in (key for key in state if "optimizer" in key or key in ("steps", "seed", "rounds")):
            np.testing.assert_array_equal(state[key], fresh[key], key)
        for key in (key for key in state if key.startswith("critic/")):
            np.testing.assert_array_equal(state[key], (trained if source == "run" else fresh)[key], key)
        if name == "bdq":
            np.testing.assert_equal(new._target.model.get_weights(), new._q.get_weights())
            assert new._epsilon(new._engine.steps) == 0


def test_the_original_is_safe_and_what_does_not_fit_is_named(tmp_path):
    old = tiny_trpo("CartPole-v1")
    old.learn(1, run_dir=tmp_path)
    for new, message in [
        (tiny_trpo("CartPole-v1", activation="relu"), "its activation is tanh"),
        (tiny_trpo("Acrobot-v1"), "observes"),
        (old, "on a new one"),
    ]:
        with pytest.raises((ValueError, tfrl.CheckpointError), match=message):
            new.start_from(tmp_path)
    new = tiny_trpo("CartPole-v1")
    new.start_from(tmp_path)
    with pytest.raises(tfrl.CheckpointError, match="another run folder"):
        new.learn(100, run_dir=tmp_path)


def test_a_version_1_run_acts_as_it_did_and_its_export_asks_for_the_run():
    from test_compatibility import stored_agent

    old = stored_agent("trpo")
    # These newer settings shape no weights, so a new run keeps its own. It takes over all the others.
    new = stored_agent("trpo", clipped_likelihood=False, value_sweeps=0)
    old.restore(TESTS / "fixtures/run_v1/trpo")
    new.start_from(TESTS / "fixtures/run_v1/trpo")
    assert new.config == old.config and new.steps == 0
    np.testing.assert_array_equal(new.policy.probabilities(np.ones(4)), old.policy.probabilities(np.ones(4)))
    with pytest.raises(tfrl.CheckpointError, match="Start from its run folder"):
        new.start_from(next((TESTS / "fixtures/export_v1").rglob("tfrl.json")).parent)
