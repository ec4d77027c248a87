"""The agents and tasks that names on the command line stand for."""

import importlib
import re
import sys
from typing import Any, NamedTuple

import tfrl
from tfrl.agent.config import Config, EnvConfig, GameConfig, ProblemConfig
from tfrl.errors import suggestion

#: What each of tfrl's own agents is for. Its class and its config are attributes of `tfrl`.
AGENTS = {
    "TRPO": "trust region policy optimisation, for continuous or discrete control",
    "BDQ": "branching DQN, for Q-learning with many action dimensions",
    "NFSP": "neural fictitious self-play, for imperfect-information games",
    "PPG": "policy gradients through ODE adjoints, for known dynamics",
    "ModelBasedPPG": "policy gradients through learned dynamics, for few real steps",
}
COMPILED_TWINS = ("Acrobot-v1", "CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1")


class AgentEntry(NamedTuple):
    """An agent, known by its config until its class is needed, since that loads TensorFlow."""

    name: str
    config: type[Config]
    module: Any = tfrl

    def load(self) -> Any:
        return getattr(self.module, self.name)


def is_reference(name: str) -> bool:
    """Whether `name` has the form module:attribute."""
    module, colon, attribute = name.partition(":")
    return bool(colon) and all(part.isidentifier() for part in [*module.split("."), attribute])


def find_agent(typed: str) -> AgentEntry:
    """One of tfrl's agents in lower case, or module:Class. Never pass a name from a file: it may be imported."""
    if not is_reference(typed):
        name = next(each for each in AGENTS if each.lower() == typed)
        return AgentEntry(name, getattr(tfrl, f"{name}Config"))
    module, name = resolve(typed)
    config = getattr(getattr(module, name), "config_class", None)
    if not (isinstance(config, type) and issubclass(config, Config)):
        raise TypeError(f"{typed} is not an agent. Subclass one from tfrl.extend, and set its config_class.")
    return AgentEntry(name, config, module)


def find_task(kind: type[Config], name: str, *, compiled: bool = False) -> Any:
    """What an agent with such a config takes for a name that the user typed. Never pass a name from a file."""
    if compiled:
        if name not in COMPILED_TWINS:
            raise ValueError(f"{name!r} has no compiled twin. {suggestion(name, COMPILED_TWINS)}")
        return getattr(tfrl.envs, name.partition("-")[0])()
    if is_reference(name):
        factory = getattr(*resolve(name))
        if not callable(factory) or issubclass(kind, EnvConfig):
            return factory
        made = factory()
        return factory if hasattr(made, "agent_iter") else made  # Each hand needs its own PettingZoo environment.
    if issubclass(kind, GameConfig):
        from tfrl.games.registry import named_game

        return named_game(name)
    if issubclass(kind, ProblemConfig):
        from tfrl.problems.registry import PROBLEMS

        if name not in PROBLEMS:
            raise ValueError(f"There is no built-in problem {name!r}. {suggestion(name, PROBLEMS)}")
        return PROBLEMS[name]()
    return name


def task_kind(policy: Any, name: str) -> type[Config]:
    """The config base of the agents that take the kind of task that `policy` is to play under this name."""
    interface = policy.interface
    if interface.players:
        return GameConfig
    is_gymnasium_id = re.search(r"-v\d+$", name)
    return EnvConfig if interface.stochastic or interface.actions.discrete or is_gymnasium_id else ProblemConfig


def resolve(reference: str) -> tuple[Any, str]:
    """The module of module:attribute, and the name of the attribute, which it has."""
    module_name, _, attribute = reference.partition(":")
    if "" not in sys.path:
        sys.path.insert(0, "")  # As `python -m tfrl` has it.
    module = importlib.import_module(module_name)
    if not hasattr(module, attribute):
        raise ValueError(f"{module_name} has no {attribute!r}. {suggestion(attribute, dir(module))}")
    return module, attribute
