"""The code in the README and the manual runs, page by page, and their links lead somewhere."""

import re
import shlex

import pytest
from support.processes import ROOT

from tfrl.cli.arguments import parse
from tfrl.cli.overrides import make_plan
from tfrl.training.agent import Agent

PAGES = [ROOT / "README.md", ROOT / "saved_models/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


@each_page([page for page in PAGES if blocks(page, "python")])
def test_python_blocks_run(page, tmp_path, monkeypatch):
    learn, names = Agent.learn, {"__name__": "__main__"}
    monkeypatch.setattr(Agent, "learn", lambda agent, total, **options: learn(agent, min(total, 2), **options))
    monkeypatch.chdir(tmp_path)
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), names)
    assert "tfrl" in names


def test_commands_parse(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "grid.toml").write_text(blocks(ROOT / "docs/command-line.md", "toml")[0])
    pattern = r"(?:^\$ |^|\.venv/bin/|`)tfrl ((?:train (?:trpo|bdq|nfsp|ppg) |evaluate |export |plot )[^`\n#]+)"
    commands = [shlex.split(each) for page in PAGES for each in re.findall(pattern, page.read_text(), re.MULTILINE)]
    plans = [make_plan(parsed) for words in commands if (parsed := parse(words)).command == "train"]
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
