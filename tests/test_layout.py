"""What keeps the source readable, beyond ruff and the import contracts."""

import ast
import importlib
import re

from support.agents import BUILT_IN
from support.processes import ROOT


def nodes(path):
    return ast.walk(ast.parse(path.read_text()))


def test_the_package_has_few_entries():
    entries = [path for path in ROOT.glob("tfrl/*") if path.suffix == ".py" or (path / "__init__.py").exists()]
    assert 0 < len(entries) <= 14


def public_names(module):
    """What `from module import ...` may take, if the manual shows that module."""
    package = importlib.import_module("tfrl")
    if module != "tfrl" and module.removeprefix("tfrl.") not in package.__all__:
        return []
    return importlib.import_module(module).__all__


def imports_from_outside_the_kit(tree, own_package):
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names if alias.name.startswith("tfrl")]
        elif isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "tfrl":
            if f"{node.module}.".startswith(("tfrl.math.", f"{own_package}.")):
                continue
            allowed = public_names(node.module)
            found += [f"{node.module}.{alias.name}" for alias in node.names if alias.name not in allowed]
    return found


def private_members(tree):
    """The names with one leading underscore that the agent classes of a module define or touch."""
    names = set()
    for agent in ast.walk(tree):
        if not isinstance(agent, ast.ClassDef):
            continue
        if not (agent.name == "Agent" or any("Agent" in ast.unparse(base) for base in agent.bases)):
            continue
        for node in ast.walk(agent):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "super()"):
                names.add(node.attr)
            elif isinstance(node, ast.FunctionDef):
                names.add(node.name)
    return {name for name in names if re.match("_[a-z]", name)}


def agent_modules():
    return {path: ast.parse(path.read_text()) for path in ROOT.glob("tfrl/agents/*/*.py")}


def test_the_built_in_agents_import_only_the_kit_the_maths_and_public_names():
    stray = ast.parse(
        "import tfrl.core\nfrom tfrl.extend import Trainer, rounds\nfrom tfrl.core.trainer import Trainer"
    )
    assert len(imports_from_outside_the_kit(stray, "tfrl.agents.trpo")) == 3

    for path, tree in agent_modules().items():
        assert imports_from_outside_the_kit(tree, f"tfrl.agents.{path.parent.name}") == [], path


def test_the_built_in_agents_use_no_private_member_of_their_bases():
    agents = agent_modules()
    bases = {path: ast.parse(path.read_text()) for path in ROOT.glob("tfrl/extend/**/*.py")}
    problem_agent = ROOT / "tfrl/agents/ppg/base.py"
    bases[problem_agent] = agents[problem_agent]
    assert "_engine" in private_members(bases[ROOT / "tfrl/extend/agent.py"])

    for path, tree in agents.items():
        for base_path, base in bases.items():
            if base_path != path:
                assert private_members(tree) & private_members(base) == set(), (path, base_path)


def test_no_agent_speaks_of_how_it_is_run():
    paths = [path for name in BUILT_IN for path in ROOT.glob(f"tfrl/agents/{name}/*.py")]
    words = re.compile(r"defer|compil(?!ed\s+environment)|xla|shard|replica|strategy", re.IGNORECASE)
    assert len(paths) > 12 and [(path, found) for path in paths if (found := words.findall(path.read_text()))] == []


def test_the_command_line_names_no_agent_outside_its_catalog():
    paths = [path for path in ROOT.glob("tfrl/cli/**/*.py") if path.stem != "catalog"]
    assert paths and [path for path in paths if re.search("|".join(BUILT_IN), path.read_text(), re.IGNORECASE)] == []


def test_no_line_packs_several_assignments():
    assignments = [
        (path, node) for path in ROOT.glob("tfrl/**/*.py") for node in nodes(path) if type(node) is ast.Assign
    ]
    packed = [
        (path, node.lineno) for path, node in assignments if type(node.targets[0]) is type(node.value) is ast.Tuple
    ]
    assert assignments and packed == []


def test_the_example_agent_is_short_and_uses_only_the_kit():
    text = (ROOT / "examples/ppo.py").read_text()
    assert re.findall(r"^(?:from|import) tfrl.*", text, re.MULTILINE) == ["import tfrl", "from tfrl import extend"]
    assert len(text.splitlines()) < 200
