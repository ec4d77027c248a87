"""A study's folder and its trials, without training."""

import json
import shutil
import sqlite3
from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState
from support.processes import TESTS, finish, start, wait_until

from tfrl.cli.arguments import parse
from tfrl.cli.overrides import make_plan
from tfrl.cli.studies import study as studies
from tfrl.cli.studies.search_space import SearchSpace

#: What made tests/fixtures/study_v1.
SPACE = "[search]\nmax_kl = { low = 0.02, high = 0.1, log = true }\nhidden_sizes = [[3], [4]]"
COMMAND = "tune trpo CartPole-v1 --config space.toml --steps 30 --episodes 2"
TINY = "--preset none --num-envs 2 --rollout-length 5 --value-epochs 1 --cg-iterations 2"
SHARED = "sqlite:///shared.db"

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("space.toml").write_text(SPACE)


def plan_of(folder, flags=TINY):
    return make_plan(parse(f"{COMMAND} --run-dir {folder} {flags}".split()))


def opened(folder, flags=TINY, url=None):
    return studies.open_study(plan_of(folder, flags), "TRPO", url)


def ask(study, wanted=10):
    plan = plan_of("any")
    return study.ask(wanted, SearchSpace(plan.search, plan.config).distributions)


def with_one_trial(folder, url=None):
    with opened(folder, url=url) as study:
        study.tell(ask(study), TrialState.COMPLETE, 7.0)


def scores(study):
    return [each.value for each in study.ended()]


def age_heartbeats(folder):
    with sqlite3.connect(Path(folder, "study.db")) as database:
        database.execute("update trial_heartbeats set heartbeat = '2000-01-01 00:00:00'")
    database.close()


@pytest.mark.slow
def test_a_version_1_study_goes_on_under_another_name():
    shutil.copytree(TESTS / "fixtures/study_v1", "renamed")
    settings = Path("renamed/best.toml").read_bytes()
    words = f"{COMMAND} {TINY} --run-dir renamed --trials 3 --check-seeds 1 --jobs 1".split()
    output, _ = finish(start("-m", "tfrl", *words))
    assert "Trial 2," in output and "Trial 0," not in output
    [summary] = optuna.get_all_study_summaries("sqlite:///renamed/study.db")
    trials = optuna.load_study(study_name=summary.study_name, storage="sqlite:///renamed/study.db").trials
    assert [each.value for each in trials[:2]] == [10.5, 8.5] and trials[2].state == TrialState.COMPLETE
    assert settings in [each.read_bytes() for each in Path("renamed").glob("best*.toml")]


def test_a_trial_that_was_killed_in_a_version_1_study_is_tried_again():
    shutil.copytree(TESTS / "fixtures/study_v1", "old")
    with sqlite3.connect("old/study.db") as database:
        database.execute("update trials set state = 'RUNNING', datetime_complete = null where number = 1")
    database.close()
    [summary] = optuna.get_all_study_summaries("sqlite:///old/study.db")
    killed = optuna.load_study(study_name=summary.study_name, storage="sqlite:///old/study.db").trials[1]
    with opened("old") as study:
        assert ask(study, wanted=2) is None
        age_heartbeats("old")
        assert ask(study, wanted=2).params == killed.params
        assert scores(study) == [10.5]


def test_a_study_scores_all_its_trials_alike():
    shutil.copytree(TESTS / "fixtures/study_v1", "old")
    with opened("old") as old, opened("new", f"{TINY} --seed 4") as new:
        assert old.deterministic is True and new.deterministic is None
    with opened("new", f"{TINY} --seed 5") as again:
        assert again.evaluation_seed == 4 and again.deterministic is None


@pytest.mark.parametrize("url", [None, SHARED])
@pytest.mark.parametrize("name", ["second", "50%?#é"])
def test_a_renamed_folder_keeps_its_study(url, name):
    with_one_trial("first", url)
    Path("first").rename(name)
    with opened(name, url=url) as study:
        assert scores(study) == [7.0]


def test_folders_of_one_name_share_a_study_in_a_shared_database():
    with_one_trial("here/study", SHARED)
    with opened("there/study", url=SHARED) as same, opened("there/other", url=SHARED) as other:
        assert scores(same) == [7.0] and scores(other) == []


@pytest.mark.parametrize(("first", "second"), [(None, SHARED), (SHARED, None), (SHARED, "sqlite:///other.db")])
def test_a_folder_gets_no_second_study_in_another_storage(first, second):
    with_one_trial("study", first)
    with pytest.raises(ValueError, match="--storage that it was started with"), opened("study", url=second):
        pass


def test_a_study_keeps_its_settings_and_refuses_others():
    with_one_trial("study")
    with opened("study", flags="") as study:
        assert study.config == plan_of("study").config
    for flags, cause in [("--num-envs 3", "num_envs is 2, not 3"), ("--steps 40", "step count")]:
        with pytest.raises(ValueError, match=cause), opened("study", flags):
            pass


def test_results_replace_only_what_the_study_wrote():
    path = Path("study/best.toml")
    with opened("study") as study:
        study.write(path, b"first")
        study.write(path, b"second")
        assert list(Path("study").glob("best*")) == [path]
        path.write_bytes(b"edited")
        with pytest.warns(UserWarning, match="best-earlier-1.toml"):
            study.write(path, b"third")
    assert path.read_bytes() == b"third" and Path("study/best-earlier-1.toml").read_bytes() == b"edited"


def test_another_machines_trial_lives_until_its_heartbeat_stops(monkeypatch):
    monkeypatch.setattr(studies, "_BEAT_SECONDS", 3600)
    with opened("study") as there, opened("study") as here:
        trial = ask(there)
        assert here.running() == 1 and ask(here, wanted=1) is None

        age_heartbeats("study")
        retry = ask(here, wanted=1)
        assert retry.params == trial.params
        assert not there.goes_on(trial, 1.0, 1) and not there.tell(trial, TrialState.COMPLETE, 1.0)
        assert here.tell(retry, TrialState.COMPLETE, 2.0)
        assert scores(there) == [2.0] and ask(there, wanted=1) is None


def test_a_running_trial_keeps_its_heartbeat_up(monkeypatch):
    monkeypatch.setattr(studies, "_BEAT_SECONDS", 0.05)
    with opened("study") as study:
        ask(study)
        age_heartbeats("study")
        database = sqlite3.connect("study/study.db")
        renewed = "select * from trial_heartbeats where heartbeat > '2001-01-01'"
        wait_until(lambda: database.execute(renewed).fetchall(), 60)
        database.close()
        assert study.running() == 1


def test_an_interrupted_trial_is_tried_again_and_a_failed_one_is_not():
    with opened("study") as study:
        study.tell(ask(study), TrialState.FAIL)
        interrupted = ask(study).params
    with opened("study") as study:
        assert ask(study, wanted=2).params == interrupted and ask(study, wanted=2) is None


@pytest.mark.parametrize(("change", "cause"), [({"version": 2}, "Upgrade tfrl"), ({"format": "x"}, "not tfrl's")])
def test_a_record_that_cannot_be_read_is_explained(change, cause):
    with_one_trial("study")
    record = Path("study/study.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | change))
    with pytest.raises(ValueError, match=cause), opened("study"):
        pass


def test_a_trial_that_breaks_a_limit_never_wins_over_one_that_keeps_it():
    with opened("limited", f"{TINY} --cost-limits fuel=1") as study:
        for score, excess, best in [
            (9.0, 0.5, 9.0),
            (8.0, 0.1, 8.0),
            (1.0, 0.0, 1.0),
            (20.0, 0.01, 1.0),
            (2.0, 0.0, 2.0),
        ]:
            study.tell(ask(study), TrialState.COMPLETE, score, excess)
            assert study.best().value == best
            assert study.breaks_a_limit(study.best()) == (best > 2)
