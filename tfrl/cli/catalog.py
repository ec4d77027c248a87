"""The agents, tasks and policies that names on the command line stand for."""

import importlib
import sys
import warnings
from pathlib import Path
from typing import Any

import tfrl
from tfrl.errors import suggestion
from tfrl.folders import MANIFEST, stored_format
from tfrl.training.config import Config, presets

AGENTS = {
    "trpo": "trust region policy optimisation, for continuous or discrete control",
    "bdq": "branching DQN, for Q-learning with many action dimensions",
    "nfsp": "neural fictitious self-play, for imperfect-information games",
    "ppg": "policy gradients through ODE adjoints, for known dynamics",
}
COMPILED_TWINS = ("Acrobot-v1", "CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1")


def config_class(agent: str) -> type[Config]:
    """The config of the agent with this name."""
    return getattr(tfrl, f"{agent.upper()}Config")


def find_task(agent: str, name: str, *, compiled: bool = False) -> Any:
    """What an agent takes for a name that the user typed. Never pass a name from a file: it may be imported."""
    if compiled:
        if name not in COMPILED_TWINS:
            raise ValueError(f"{name!r} has no compiled twin. {suggestion(name, COMPILED_TWINS)}")
        return getattr(tfrl.envs, name.partition("-")[0])()
    module, colon, attribute = name.partition(":")
    if colon and all(part.isidentifier() for part in [*module.split("."), attribute]):
        return _from_factory(agent, module, attribute)
    if agent == "nfsp":
        from tfrl.games.registry import named_game

        return named_game(name)
    if agent == "ppg":
        from tfrl.problems.registry import PROBLEMS

        if name not in PROBLEMS:
            raise ValueError(f"There is no built-in problem {name!r}. {suggestion(name, PROBLEMS)}")
        return PROBLEMS[name]()
    return name


def open_policy(source: Path, task: str | None) -> Any:
    """The policy in an export, a checkpoint or a run folder."""
    if stored_format(source) == "export":
        return tfrl.load_policy(source)
    if not (source / MANIFEST).exists() and not (source / "checkpoints").is_dir():
        raise ValueError(f"{source} is not an export, a checkpoint or a run folder with checkpoints.")
    from tfrl.training.run_folder import open_checkpoint

    folder, manifest = open_checkpoint(source)
    name = manifest["agent"].lower()
    config = config_class(name).from_dict(manifest["config"])
    found = find_task(name, task) if task else _stored_task(name, manifest["task"])
    with getattr(tfrl, name.upper())(found, config) as agent, warnings.catch_warnings(action="ignore"):
        agent.restore(folder)
    return agent.policy


def agent_for(policy: Any) -> str:
    """An agent that takes the same kind of task as the one that trained `policy`."""
    interface = policy._interface
    if interface.players:
        return "nfsp"
    return "trpo" if interface.stochastic or interface.actions.sizes else "ppg"


def _stored_task(agent: str, name: str) -> Any:
    """The task that a checkpoint names, if finding it imports none of the user's code."""
    import gymnasium

    plain = name.replace("_", "").casefold()
    for twin in COMPILED_TWINS if agent in ("trpo", "bdq") else ():
        if name == twin.partition("-")[0]:
            return find_task(agent, twin, compiled=True)
    known = [each for each in presets(config_class(agent)) if each.replace("_", "").casefold() == plain]
    if known or (agent in ("trpo", "bdq") and name in gymnasium.registry):
        return find_task(agent, known[0] if known else name)
    raise ValueError(f"This run's task, {name}, is not built in. Name it with --task, as for `tfrl train`.")


def _from_factory(agent: str, module_name: str, attribute: str) -> Any:
    if "" not in sys.path:
        sys.path.insert(0, "")  # As `python -m tfrl` has it.
    module = importlib.import_module(module_name)
    if not hasattr(module, attribute):
        raise ValueError(f"{module_name} has no {attribute!r}. {suggestion(attribute, dir(module))}")
    factory = getattr(module, attribute)
    if not callable(factory) or agent in ("trpo", "bdq"):
        return factory
    made = factory()
    return factory if hasattr(made, "agent_iter") else made  # NFSP makes its own PettingZoo environments.
