"""The code in the README and the manual runs, their links lead somewhere, and their tables are current."""

import ast
import importlib.util
import json
import re
import runpy
import shlex
import shutil
import sys
import textwrap
import types

import numpy as np
import pytest
from support.processes import ROOT

import tfrl
from tfrl.cli.arguments import parse
from tfrl.cli.overrides import make_plan
from tfrl.extend.agent import Agent

MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [ROOT / name for name in ("README.md", "CHANGELOG.md", "benchmarks/README.md", "saved_models/README.md")]
PAGES += MANUAL
RESULTS_PAGE = ROOT / "docs/benchmarks.md"
RESULTS = sorted(ROOT.glob("benchmarks/results/*.jsonl"))
SCRIPTS = sorted(ROOT.glob("benchmarks/**/*.py"))


#: What the names that a page's code leaves behind must satisfy, after a single iteration of any training.
CLAIMS = {
    "README": lambda page: acts_alike(tfrl.load_policy("exports/pendulum"), page.agent.policy),
    "bdq": lambda page: page.agent.config == tfrl.BDQConfig() and page.config.bins == (9, 33),
    "budgets": lambda page: page.agent.cost_limits == {"effort": 100.0} and page.result.excess({"effort": 1.0}) > 0,
    "choosing": lambda page: 15 < page.history["episode_return"][-1] < 30,
    "distribution": lambda page: page.agent.steps == 2048 * page.tf.distribute.MirroredStrategy().num_replicas_in_sync,
    "environments": lambda page: page.Walk().step(np.float32([[4]]), np.ones(1), None).terminated,
    "export": lambda page: acts_alike(page.same, page.policy) and page.action == page.policy.act(np.zeros(4)),
    "games": lambda page: len(page.state.history()) == 3 and tfrl.exploitability(page.policy, "kuhn_poker") > 0.4,
    "gradients": lambda page: np.allclose(page.trajectory(0.0), page.x0) and np.any(page.result.gradients[0]),
    "logs": lambda page: (
        page.errors.relative[0] < 0.05
        and page.planner.config.window == 1
        and len(page.log) == 400
        and tfrl.problems.LearnedProblem(page.tank_log, step=1.0).horizon == 100
    ),
    "loops": lambda page: page.report.offset.max() < 1e-3 and 0.1 < page.action[0] <= 0.15,
    "nfsp": lambda page: tfrl.exploitability(tfrl.load_policy("exports/kuhn"), page.game) > 0.3,
    "offline": lambda page: page.agent.policy.act(page.log.categories["customer"].index("new")) in (4, 5),
    "plants": lambda page: np.allclose([page.by_restitution, page.by_opening], [2.429447, -0.4], rtol=1e-3),
    "ppg": lambda page: acts_alike(tfrl.load_policy("exports/lqr"), page.agent.policy),
    "recurrence": lambda page: page.ended and page.state.shape == (64,) and page.state.all(),
    "replay": lambda page: len(page.memory) == 10 and page.memory.probabilities().std() > 0,
    "runs": lambda page: np.isnan(page.history["evaluation_return"]).all() and page.evaluation.best_score is None,
    "sets": lambda page: page.first in range(3),
    "tasks": lambda page: (
        page.Thermostat.action_space.contains(page.action) and len(page.result.info["is_success"]) == 20
    ),
    "teams": lambda page: page.door in (0, 1) and page.agent.policy.action_space.contains(page.door),
    "trpo": lambda page: np.allclose(page.fisher(page.natural_gradient), 1, atol=1e-4),
    "tutorial": lambda page: page.valid[0] and np.allclose(page.watts[0], page.agent.policy.act([20, 5]), rtol=1e-3),
    "goals": lambda page: page.agent.local_states[0].hindsight is not None,
    "writing-an-agent": lambda page: (
        page.history["updates"] == 1
        and page.history["gradient_norm"] > 0
        and len(page.learner.local_states[0].memory) == 500 + page.learner.steps
    ),
}


def acts_alike(first, second):
    observation = np.ones(first.observation_space.shape)
    return np.allclose(first.act(observation), second.act(observation))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


@each_page([page for page in PAGES if blocks(page, "python")])
@pytest.mark.slow
def test_python_blocks_run(page, tmp_path, monkeypatch, capsys):
    learn, names = Agent.learn, {"__name__": "__main__"}
    trained = []

    def learn_briefly(agent, total, **options):
        trained.append(learn(agent, min(total, 2), **options))
        return trained[-1]

    monkeypatch.setattr(Agent, "learn", learn_briefly)
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(page, "python"))
    exec(compile(code, str(page), "exec"), names)
    assert len(trained) == code.count(".learn(") and all(each["steps"][-1] >= 2 for each in trained)
    for folder in re.findall(r'(?:\.export\(|run_dir=)"(.*?)"', code):
        assert (tmp_path / folder).is_file() or any((tmp_path / folder).rglob("tfrl.json")), folder
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) >= code.count("print(") and not re.search(r"\b(nan|inf)\b", printed)
    assert CLAIMS[page.stem](types.SimpleNamespace(**names))


def test_the_tutorial_on_data_quotes_its_example():
    example = (ROOT / "examples/control/identify_tanks.py").read_text()
    quoted = blocks(ROOT / "docs/from-data.md", "py")
    assert quoted and all(each in example for each in quoted)


def test_commands_parse(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "grid.toml").write_text(blocks(ROOT / "docs/command-line.md", "toml")[0])
    beginning = r"(?:(?:train|tune) (?:trpo|bdq|nfsp|ppg)|evaluate|export|plot|identify) "
    pattern = rf"(?:^\$ |^|\.venv/bin/|`)tfrl ({beginning}[^`\n#]+)"
    commands = [shlex.split(each) for page in PAGES for each in re.findall(pattern, page.read_text(), re.MULTILINE)]
    plans = [
        make_plan(each) for each in map(parse, commands) if each.command in ("train", "tune") and not each.init_from
    ]
    assert len(plans) > 8 and any(
        plan.config.to_dict()["hidden_sizes"] == [128, 128] for plan in plans if plan.steps == 500_000
    )


@each_page(PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_index_lists_every_page():
    linked = re.findall(r"\]\(([\w-]+\.md)", (ROOT / "docs/README.md").read_text())
    assert {*linked, "README.md"} == {page.name for page in MANUAL}


@each_page([page for page in MANUAL if "<!-- generated" in page.read_text()])
def test_generated_tables_are_current(page):
    generated = runpy.run_path(str(ROOT / "docs/generate.py"))["generated"]
    assert page.read_text() == generated(page), "Run `python docs/generate.py`."


def requests(kind, pages):
    return sorted(name for page in pages for name in re.findall(rf"<!-- generated: {kind} (\w+)", page.read_text()))


def test_each_config_has_one_table_of_settings():
    assert requests("settings", PAGES) == sorted(name for name in tfrl.__all__ if name.endswith("Config"))


def test_each_stored_table_stands_once_and_on_the_results_page():
    assert requests("results", PAGES) == requests("results", [RESULTS_PAGE]) == sorted(path.stem for path in RESULTS)


def test_only_the_results_page_names_a_machine():
    assert [page for page in PAGES if re.search(r"Xeon|EPYC|Zen \d|GHz", page.read_text())] == [RESULTS_PAGE]


def test_the_readme_repeats_stored_ratios():
    rows = [json.loads(line) for path in RESULTS for line in path.read_text().splitlines()]
    stored = {(*row["case"].values(), row["figures"].get("Ratio")) for row in rows}
    repeated = re.findall(r"^\| (.+) \| (.+) \| ([\d.]+) \|$", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert repeated and set(repeated) <= stored


def stores_rows(script):
    return script.stem not in ("harness", "store") and re.search(r"\b(record|harness\.compare)\(", script.read_text())


def test_the_results_page_names_every_benchmark_and_no_other():
    named = set(re.findall(r"`python -m (benchmarks[\w.]+)", RESULTS_PAGE.read_text()))
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts) for path in SCRIPTS if stores_rows(path)}
    assert named == modules


def test_every_table_that_a_benchmark_names_is_stored():
    code = "".join(path.read_text() for path in SCRIPTS if stores_rows(path))
    tables = set(re.findall(r'\b(?:record|compare)\(\s*"(\w+)"', code))
    assert tables and tables <= {path.stem for path in RESULTS}


def test_every_script_without_a_table_serves_another():
    for helper in SCRIPTS:
        if helper.stem != "__init__" and not stores_rows(helper):
            users = [path for path in SCRIPTS if path != helper and path.parent.is_relative_to(helper.parent)]
            assert any(re.search(rf"\b{helper.stem}\b", path.read_text()) for path in users), helper


def test_what_the_benchmarks_import_from_tfrl_exists():
    nodes = [node for path in SCRIPTS for node in ast.walk(ast.parse(path.read_text()))]
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tfrl"):
            module = importlib.import_module(node.module)
            assert all(hasattr(module, each.name) for each in node.names), ast.unparse(node)


@pytest.mark.parametrize(("folder", "subject"), [("tasks", "Tasks"), ("new_subject", "New subject")])
def test_a_new_benchmark_gets_its_section(folder, subject, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "benchmarks", tmp_path / "benchmarks")
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    guide = (ROOT / "benchmarks/README.md").read_text()
    script = tmp_path / "benchmarks" / folder / "random_play.py"
    script.parent.mkdir(exist_ok=True)
    script.write_text(textwrap.dedent(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1]))

    # The copy's store writes beside itself, and has no repository to ask for a commit.
    specification = importlib.util.spec_from_file_location("store", tmp_path / "benchmarks/store.py")
    store = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(store)
    store._commit = lambda: "1234567"
    monkeypatch.setitem(sys.modules, "benchmarks.store", store)
    runpy.run_path(str(script))

    generated = runpy.run_path(str(tmp_path / "docs/generate.py"))["generated"]
    page = tmp_path / "docs/benchmarks.md"
    page.write_text(generated(page))
    assert page.read_text() == generated(page)
    [text] = [each for each in page.read_text().split("\n## ") if each.startswith(f"{subject}\n")]
    section = text.split("\n### ")[-1]
    assert section.startswith("Random play\n\nEach figure is")
    assert f"`python -m benchmarks.{folder}.random_play`" in section
    assert re.search(r"\| CartPole-v1 \| \d\d, \d\d, \d\d \|\n\n.* at 1234567\. Machine: ", section)
    assert "[Random play](#random-play)" in page.read_text()
