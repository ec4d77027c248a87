"""Only what the same run wrote, and has since superseded, is deleted or replaced."""

import functools
import shutil
import warnings

import numpy as np
import pytest
from support.agents import assert_identical, flip_bit, logged_steps, shared_state, tiny_bdq, tiny_trpo
from support.processes import TESTS
from support.stored_agents import memory_of_agent
from support.tasks import Counter, Lever
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from test_compatibility import stored_agent

import tfrl
from tfrl.cli.stored import open_policy
from tfrl.core.storage.lineage import Lineage, exported_by
from tfrl.extend.runs.checkpoints import read_manifest

pytestmark = pytest.mark.usefixtures("eager")
small_bdq = functools.partial(tiny_bdq, num_envs=64, rollout_length=2, updates_per_step=1 / 128)


def trained(steps=6, **settings):
    agent = tiny_trpo(Counter(), **settings)
    agent.learn(steps)
    return agent


def state_in(folder):
    reader = tiny_trpo(Counter())
    reader.restore(folder)
    return shared_state(reader)


def checkpoint_steps(run_dir):
    return sorted(int(each.name.removeprefix("step-")) for each in run_dir.glob("checkpoints/step-*"))


def test_a_changed_argument_keeps_the_replay(tmp_path):
    first = small_bdq(lambda: Lever(1))
    first.learn(128, run_dir=tmp_path)
    second = small_bdq(lambda: Lever(2))
    with pytest.warns(UserWarning, match=r"gain=2 \(it was 1\).*replay=False"):
        second.learn(256, run_dir=tmp_path)
    assert len(memory_of_agent(second)) == 256
    kept = memory_of_agent(second)[:128]
    for name, column in memory_of_agent(first)[:].items():
        # The newest rows gain links to those that follow.
        if name not in ("has_next", "next_row", "continues"):
            np.testing.assert_array_equal(kept[name], column, err_msg=name)


def test_rows_of_a_task_of_another_name_are_taken_on_when_asked_for(tmp_path):
    small_bdq(Lever).learn(128, run_dir=tmp_path)
    agent = small_bdq(Counter)
    with pytest.warns(UserWarning, match="kept for good.*replay=True"):
        agent.restore(tmp_path)
    assert len(memory_of_agent(agent)) == 0
    agent.restore(tmp_path, replay=True)
    assert len(memory_of_agent(agent)) == 128


def test_a_checkpoint_whose_replay_was_left_behind_outlives_later_resumes(tmp_path):
    tiny_trpo(Counter()).learn(12, run_dir=tmp_path, checkpoint_seconds=0)
    agent = tiny_trpo(Counter())
    agent.restore(tmp_path, replay=False)
    agent.learn(18, run_dir=tmp_path)
    tiny_trpo(Counter()).learn(36, run_dir=tmp_path, checkpoint_seconds=0)
    assert checkpoint_steps(tmp_path) == [12, 30, 36]


def test_so_does_one_of_another_number_of_replicas(tmp_path, mirrored):
    tiny_trpo(Counter, strategy=mirrored).save(tmp_path / "checkpoints/step-000000000000")
    agent = tiny_trpo(Counter)
    with pytest.raises(tfrl.CheckpointError, match="each of 2 replica"):
        agent.restore(tmp_path, replay=True)
    with pytest.warns(UserWarning, match="kept for good.*with 2 replica"):
        agent.restore(tmp_path)
    agent.learn(54, run_dir=tmp_path, checkpoint_seconds=0)
    assert checkpoint_steps(tmp_path) == [0, 36, 54]


def test_a_checkpoint_with_a_file_of_the_users_stays(tmp_path):
    agent = tiny_trpo(Counter())
    agent.learn(6, run_dir=tmp_path)
    (tmp_path / "checkpoints/step-000000000006/notes.txt").write_text("the good one")
    agent.learn(24, run_dir=tmp_path, checkpoint_seconds=0)
    assert checkpoint_steps(tmp_path) == [6, 18, 24]


@pytest.mark.parametrize("steps", [6, 12, 18])
def test_a_second_agent_is_refused(tmp_path, steps):
    tiny_trpo(Counter()).learn(12, run_dir=tmp_path)
    second = trained(steps, discount=0.5)
    with pytest.raises(tfrl.CheckpointError, match="holds another run"):
        second.learn(99, run_dir=tmp_path)
    assert second.steps == steps and checkpoint_steps(tmp_path) == [12]


def test_a_script_that_trains_before_it_names_its_folder_resumes(tmp_path):
    trained().learn(12, run_dir=tmp_path)
    assert trained().learn(18, run_dir=tmp_path)["steps"].tolist() == [18]


def test_another_branch_of_the_run_is_set_aside_with_its_curves(tmp_path):
    first = tiny_trpo(Counter())
    first.learn(12, run_dir=tmp_path, checkpoint_seconds=0)
    second = tiny_trpo(Counter(), discount=0.5)
    second.restore(tmp_path / "checkpoints/step-000000000006")
    second.learn(12)
    with pytest.warns(UserWarning, match="kept in .*earlier-1"):
        second.learn(30, run_dir=tmp_path, checkpoint_seconds=0)
    assert_identical(state_in(tmp_path / "earlier-1"), shared_state(first))
    assert logged_steps(tmp_path / "earlier-1") == [6, 12] and logged_steps(tmp_path) == [18, 24, 30]


def test_the_curves_of_a_run_without_checkpoints_are_set_aside(tmp_path):
    tiny_trpo(Counter()).learn(12, run_dir=tmp_path)
    shutil.rmtree(tmp_path / "checkpoints")
    tiny_trpo(Counter(), discount=0.5).learn(6, run_dir=tmp_path)
    assert logged_steps(tmp_path / "earlier-1") == [6, 12]


def test_save_replaces_only_what_the_agent_has_grown_from(tmp_path):
    def script(steps):
        agent = tiny_trpo(Counter())
        agent.learn(steps, run_dir=tmp_path / "run")
        agent.save(tmp_path / "saved")
        return agent

    first = [script(steps) for steps in (6, 6, 12)][-1]
    assert not list(tmp_path.glob("saved-*"))
    with pytest.warns(UserWarning, match="kept in .*saved-earlier-1"):
        trained(discount=0.5).save(tmp_path / "saved")
    assert_identical(state_in(tmp_path / "saved-earlier-1"), shared_state(first))


@pytest.mark.parametrize(("damaged", "same_run"), [(False, False), (True, False), (False, True)])
def test_a_users_export_in_best_path_is_set_aside(tmp_path, damaged, same_run):
    best = tmp_path / "best"
    agent = trained()
    agent.policy.export(best)
    if not same_run:
        agent = tiny_trpo(Counter())
        agent.start_from(best)
    if damaged:
        flip_bit(best / "saved_model.pb")
    files = {path.relative_to(best): path.read_bytes() for path in best.rglob("*") if path.is_file()}
    with pytest.warns(UserWarning, match="best-earlier-1"):
        agent.learn(12, callbacks=[tfrl.PeriodicEvaluation(Counter, every=1, episodes=1, best_path=best)])
    assert {name: (tmp_path / "best-earlier-1" / name).read_bytes() for name in files} == files


def test_a_best_path_that_holds_something_else_is_refused_before_training(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(tfrl.CheckpointError, match="left alone"):
        tfrl.PeriodicEvaluation(Counter, every=1, best_path=tmp_path)


def test_a_best_that_is_still_better_on_a_changed_task_stays(tmp_path):
    def evaluation(gain):
        return tfrl.PeriodicEvaluation(lambda: Lever(gain), every=1, episodes=1, best_path=tmp_path / "best")

    def leaning(lead):
        return lambda agent, _: agent.policy.model.trainable_weights[-1].assign([-lead, lead])

    agent = tiny_trpo(Lever())
    agent.learn(6, callbacks=[leaning(50.0), evaluation(1)])
    again = evaluation(2)
    history = agent.learn(12, callbacks=[leaning(-50.0), again])
    assert history["evaluation_return"] == 0 and again.best_score == 8
    assert tfrl.load_policy(tmp_path / "best").act([0]) == 1


def test_a_policy_that_draws_does_so_from_its_best_export_and_its_checkpoint(tmp_path):
    agent = tiny_trpo(Lever())
    agent.policy.own_way = lambda: False
    evaluation = tfrl.PeriodicEvaluation(Lever, every=1, episodes=5, best_path=tmp_path / "best")
    agent.learn(6, run_dir=tmp_path, callbacks=[evaluation])
    for folder in (tmp_path / "best", tmp_path):
        policy = open_policy(folder, None, None, {})
        assert not policy.deterministic
        assert tfrl.evaluate(policy, Lever, episodes=5).mean == evaluation.best_score


def test_a_finished_run_keeps_the_settings_that_trained_it(tmp_path):
    tiny_trpo(Counter(), discount=0.9).learn(6, run_dir=tmp_path / "run")
    agent = tiny_trpo(Counter(), discount=0.5)
    agent.learn(6, run_dir=tmp_path / "run")
    agent.policy.export(tmp_path / "export")
    agent.save(tmp_path / "saved")
    for folder in ("export", "saved"):
        assert open_policy(tmp_path / folder, None, None, {}).trained_by["config"]["discount"] == 0.9
    agent.learn(12)
    assert agent.policy.trained_by["config"]["discount"] == 0.5


def test_a_released_run_owns_its_checkpoints_and_its_best(tmp_path):
    run_dir = shutil.copytree(TESTS / "fixtures/run_v1/trpo", tmp_path / "run")
    manifest = read_manifest(max(run_dir.glob("checkpoints/*")))
    agent = stored_agent("trpo")
    agent.restore(run_dir)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*is kept in")
        for _ in range(2):
            agent.learn(agent.steps + 1, run_dir=run_dir)
    assert min(checkpoint_steps(run_dir)) > manifest["steps"]
    assert agent.policy.trained_by["run_id"] == Lineage.of(manifest).run_id
    origin = {name: manifest[name] for name in ("agent", "network", "task", "seed")}
    assert exported_by(agent.policy.trained_by, {"run": origin})
    assert not exported_by(agent.policy.trained_by, {"run": origin | {"seed": 99}})


def test_an_open_tensorboard_shows_one_curve_after_a_kill(tmp_path):
    def kill(_, metrics):
        if metrics["steps"] == 30:
            raise SystemExit

    tiny_trpo(Counter()).learn(12, run_dir=tmp_path)
    board = EventAccumulator(str(tmp_path), {"tensors": 0})
    for _ in range(2):
        with pytest.raises(SystemExit):
            tiny_trpo(Counter()).learn(99, run_dir=tmp_path, callbacks=[kill])
        assert [each.step for each in board.Reload().Tensors("kl")] == [6, 12, 18, 24]
    tiny_trpo(Counter()).learn(18, run_dir=tmp_path)
    assert [each.step for each in board.Reload().Tensors("kl")] == [6, 12, 18]
