import json
import sys

import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from support.processes import finish, start

import tfrl
from tfrl.cli import main
from tfrl.cli.arguments import parse
from tfrl.cli.overrides import make_plan

TINY = ["--num-envs", "2", "--rollout-length", "5", "--hidden-sizes", "4", "--value-epochs", "1", "--episodes", "2"]
FACTORY = "from support.tasks import Counter\ndef make():\n    return Counter()\n"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def run(capsys):
    def call(*words, code=0):
        try:
            actual = main(words)
        except SystemExit as stop:
            actual = stop.code
        output, errors = capsys.readouterr()
        assert actual == code, errors
        return errors if code else output

    return call


def plan(*words):
    return make_plan(parse(["train", *map(str, words)]))


def test_help_and_mistakes_are_answered_without_tensorflow():
    program = (
        "import sys; sys.modules['tensorflow'] = None; import runpy; runpy.run_module('tfrl', run_name='__main__')"
    )
    assert "--max-kl" in finish(start("-c", program, "train", "trpo", "--help"))[0]
    assert "leduc_poker" in finish(start("-c", program, "tasks"))[0]
    assert "discount must be" in finish(start("-c", program, "train", "bdq", "Pendulum-v1", "--discount", "2"), 1)[1]


@pytest.mark.usefixtures("eager")
def test_train_resume_evaluate_export_and_plot(run, tmp_path):
    folder = "runs/trpo-Pendulum-v1-seed0"
    trained = run("train", "trpo", "Pendulum-v1", "--steps", "20", *TINY)
    assert "preset Pendulum-v1" in trained and f"Export: {folder}/export" in trained
    score = next(line for line in trained.splitlines() if line.startswith("Score"))
    for source in (folder, f"{folder}/export"):
        assert run("evaluate", source, "Pendulum-v1", "--episodes", "2").strip() == score
    again = ["train", "trpo", "Pendulum-v1", "--config", f"{folder}/settings.json", "--episodes", "1"]
    assert "(30 steps)" in run(*again, "--steps", "30")
    assert "(10 steps)" in run(*again, "--steps", "10", "--seed", "1", "--compiled", "--strategy", "one-device")

    run("export", folder, "exported")
    run("export", "runs/trpo-Pendulum-v1-compiled-seed1", "twin.tflite")
    run("export", "exported", "policy.tflite")
    action = Interpreter("policy.tflite").get_signature_runner()(observation=tf.ones([1, 3]))["action"]
    assert action[0] == pytest.approx(tfrl.load_policy(f"{folder}/export").act([1, 1, 1]), abs=1e-6)

    run("plot", "runs", "--metric", "entropy", "--output", "curves.svg")
    assert "TRPO (1 seed)" in (tmp_path / "curves.svg").read_text()
    assert "Did you mean 'entropy'" in run("plot", folder, "--metric", "entrpy", code=1)


@pytest.mark.usefixtures("eager")
def test_a_factory_is_imported_only_when_it_is_typed(run, tmp_path):
    (tmp_path / "my_envs.py").write_text(FACTORY)
    assert "Score:  4 " in run("train", "trpo", "my_envs:make", "--steps", "10", "--run-dir", "run", *TINY)
    del sys.modules["my_envs"]
    run("export", "run", "exported")
    assert "my_envs" not in sys.modules
    run("export", "run", "exported", "--task", "my_envs:make")
    assert "Did you mean 'make'" in run("evaluate", "exported", "my_envs:mkae", code=1)


def test_evaluate_records_a_video(run, tmp_path):
    tfrl.TRPO("CartPole-v1").policy.export("exported")
    run("evaluate", "exported", "CartPole-v1", "--episodes", "2", "--video", "videos")
    assert [b"ftyp" in path.read_bytes()[:16] for path in tmp_path.glob("videos/*.mp4")] == [True, True]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train trop Pendulum-v1", "Did you mean 'trpo'"),
        ("train trpo pendulum-v1", "Did you mean 'Pendulum-v1'"),
        ("train ppg diferential_drive", "Did you mean 'differential_drive'"),
        ("train nfsp leduc_pokr", "Did you mean 'leduc_poker'"),
        ("train trpo Pendulum-v1 --max_kl 1", "Did you mean '--max-kl'"),
        ("train trpo Pendulum-v1 --max-kl much", "max_kl must be"),
        ("train trpo Pendulum-v1 --steps 0.5", "whole number"),
        ("train trpo Pendulum-v1 --preset Pendulum", "Did you mean 'Pendulum-v1'"),
        ("train trpo Hopper-v5 --compiled", "no compiled twin"),
        ("train trpo Pendulum-v1 --config missing.toml", "missing.toml"),
        ("train trpo nowhere:make", "nowhere"),
        ("train trpo Pendulum-v1 --strategy multi-worker", "TF_CONFIG"),
        ("evaluate nothing Pendulum-v1", "not an export"),
        ("plot nothing", "not a run folder"),
    ],
)
def test_a_mistake_gets_one_line(capsys, tmp_path, words, message):
    with pytest.raises(SystemExit) as stop:
        sys.exit(main(words.split()))
    errors = capsys.readouterr().err
    assert stop.value.code in (1, 2) and message in errors and errors.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_flags_override_the_file_which_overrides_the_preset(tmp_path):
    (tmp_path / "mine.toml").write_text("max_kl = 0.5\ngae_lambda = 0.5\nsteps = 1e3\nseed = 4")
    made = plan("trpo", "MountainCarContinuous-v0", "--config", "mine.toml", "--max-kl", "0.25")
    assert (made.config.max_kl, made.config.gae_lambda, made.steps, made.seed) == (0.25, 0.5, 1000, 4)
    preset = tfrl.TRPOConfig.preset("MountainCarContinuous-v0")
    assert made.config.discount == preset.discount != tfrl.TRPOConfig().discount
    assert plan("trpo", "MountainCarContinuous-v0", "--preset", "none").config == tfrl.TRPOConfig()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["trpo", "--hidden-sizes", "3", "4"], (3, 4)),
        (["trpo", "--hidden-sizes", "3,4"], (3, 4)),
        (["trpo", "--hidden-sizes", "[3, 4]"], (3, 4)),
        (["trpo", "--hidden-sizes", "3"], (3,)),
        (["trpo", "--hidden-sizes"], ()),
        (["trpo", "--adaptive-kl"], True),
        (["trpo", "--scale-returns", "False"], False),
        (["trpo", "--observation-clip", "none"], None),
        (["trpo", "--initial-log-std", "-0.5"], -0.5),
        (["bdq", "--memory-capacity", "1e6"], 10**6),
        (["ppg", "--method", '{"kind": "Euler", "step": 0.5}'], tfrl.ppg.Euler(step=0.5)),
        (["ppg", "--method", "quadrature"], tfrl.ppg.Quadrature()),
    ],
)
def test_flag_values(words, expected):
    assert getattr(plan(words[0], "task", *words[1:]).config, words[1][2:].replace("-", "_")) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "text"), [("A.TOML", "# é\r\nMax-KL = 0.5\r\n"), ("a.json", '{\r\n"MAX_KL": 0.5}')])
def test_files_as_people_save_them(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert plan("trpo", "task", "--config", name).config == tfrl.TRPOConfig(max_kl=0.5)


def test_a_file_may_write_whole_numbers_as_a_flag_may(tmp_path):
    (tmp_path / "a.toml").write_text("memory_capacity = 1e6\ntrunk_sizes = [8.0, 4]\ndiscount = 1.0")
    expected = tfrl.BDQConfig(memory_capacity=10**6, trunk_sizes=(8, 4), discount=1.0)
    assert plan("bdq", "task", "--config", "a.toml").config == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"discont": 1}', "Did you mean 'discount'"),
        ('{"discount": 1, "Discount": 0}', "twice"),
        ('{"discount": 0.9,}', "line 1"),
        ("[1]", "names with their values"),
        pytest.param('{"a": ' * 200 + "1" + "}" * 200, "nested over 64 deep", id="deep"),
        (json.dumps({"format": "run", "version": 1, "agent": "BDQ", "config": {}}), "for BDQ, not for trpo"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        plan("trpo", "task", "--config", "a.json")


def test_training_ends_by_naming_a_limit_that_is_not_met(run, eager):
    output = run(
        "train", "trpo", "support.costs:Throttle", *TINY, "--steps", "10", "--cost-limits", "time=1", "fuel=1e9"
    )
    assert "total/fuel" in output and "'fuel'" not in output
    assert output.splitlines()[-1].startswith("Limit:  The limit of 1 on 'time' is not met")
    assert plan("trpo", "support.costs:Throttle").config.cost_limits == {"fuel": 1e9, "time": 1.0}
