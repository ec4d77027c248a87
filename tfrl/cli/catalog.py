"""The agents and tasks that names on the command line stand for."""

import functools
import inspect
import re
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import tfrl
from tfrl.cli.processes.xla_cache import follow_variables
from tfrl.core import references
from tfrl.core.errors import suggestion
from tfrl.core.references import is_reference
from tfrl.extend.config import Config, EnvConfig, GameConfig, ProblemConfig

if TYPE_CHECKING:
    from tfrl.policies.policy import Policy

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
    own_class: Any = None

    def load(self) -> Any:
        return self.own_class or getattr(tfrl, self.name)


def find_agent(typed: str) -> AgentEntry:
    """One of tfrl's agents in lower case, or module:Class. Never pass a name from a file: it may be imported."""
    if not is_reference(typed):
        name = next(each for each in AGENTS if each.lower() == typed)
        return AgentEntry(name, getattr(tfrl, f"{name}Config"))
    found = resolve(typed)
    config = getattr(found, "config_class", None)
    if not (isinstance(config, type) and issubclass(config, Config)):
        raise TypeError(f"{typed} is not an agent. Subclass one from tfrl.extend, and set its config_class.")
    return AgentEntry(typed.partition(":")[2], config, found)


def is_feed_forward(config: Config) -> bool:
    """Whether such an agent is known to loop over nothing but its steps and its updates."""
    return isinstance(config, tfrl.TRPOConfig | tfrl.BDQConfig) and not config.recurrent_size


def find_task(
    kind: type[Config],
    name: str,
    arguments: Mapping[str, Any] | None = None,
    *,
    compiled: bool = False,
    for_gymnasium: Mapping[str, Any] | None = None,
) -> Any:
    """What an agent with such a config takes for a name that the user typed. Never pass a name from a file.

    `arguments` go to whatever makes the task, and `for_gymnasium` only to `gymnasium.make`.
    """
    arguments = arguments or {}
    if compiled:
        if name not in COMPILED_TWINS:
            raise ValueError(f"{name!r} has no compiled twin. {suggestion(name, COMPILED_TWINS)}")
        class_name, _, _ = name.partition("-")
        factory = _bound(getattr(tfrl.envs, class_name), arguments, f"The compiled {name}")
        return factory()
    if is_log_file(name):
        return _log(name, arguments)
    _look_here()
    found = references.named_task(name)
    if found is not name:
        follow_variables()  # The user's module may have set XLA's flags.
        return _own_task(kind, _bound(found, arguments, name))
    if issubclass(kind, GameConfig):
        return _game(name, arguments)
    if issubclass(kind, ProblemConfig):
        return _problem(name, arguments)
    return _gymnasium_task(name, {**(for_gymnasium or {}), **arguments})


def is_log_file(name: str) -> bool:
    """Whether a task's name is that of a saved log, or of a table."""
    return name.lower().endswith((".npz", ".csv", ".parquet", ".pq"))


def _log(name: str, arguments: Mapping[str, Any]) -> object:
    if name.lower().endswith(".npz"):
        if arguments:
            raise ValueError(f"{name} is a saved log, so it takes no arguments. Leave them out.")
        return tfrl.Memory.load(name)
    missing = [key for key in ("episode", "time", "observation", "action", "reward") if key not in arguments]
    if missing:
        flags = " ".join(f"{key}=COLUMN" for key in missing)
        raise ValueError(f"A table needs the names of its columns, as tfrl.from_table does. Add --task-args {flags}")
    return _bound(tfrl.from_table, arguments, name)(name)


def _own_task(kind: type[Config], factory: object) -> object:
    """The user's factory for an agent that makes copies of its task, and else what the factory makes."""
    if not callable(factory) or issubclass(kind, EnvConfig):
        return factory
    made = factory()
    if hasattr(made, "possible_agents"):  # Each hand needs its own PettingZoo environment.
        return factory
    return made


def _game(name: str, arguments: Mapping[str, object]) -> object:
    from tfrl.games.registry import named_game

    if not arguments:
        return named_game(name)
    parameters = ",".join(f"{key}={value}" for key, value in arguments.items())
    return named_game(f"{name}({parameters})")


def _problem(name: str, arguments: Mapping[str, object]) -> object:
    from tfrl.problems.registry import PROBLEMS

    if name not in PROBLEMS:
        raise ValueError(f"There is no built-in problem {name!r}. {suggestion(name, PROBLEMS)}")
    factory = _bound(PROBLEMS[name], arguments, name)
    return factory()


def _gymnasium_task(name: str, arguments: Mapping[str, object]) -> object:
    from tfrl.envs.tasks import make_by_id

    if not arguments:
        return name
    return functools.partial(make_by_id, name, **arguments)


def task_kind(policy: "Policy", name: str) -> type[Config]:
    """The config base of the agents that take the kind of task that `policy` is to play under this name."""
    interface = policy.interface
    if interface.plays_game:
        return GameConfig
    is_gymnasium_id = re.search(r"-v\d+$", name)
    # A control problem takes only a policy that is deterministic and continuous.
    if interface.stochastic or interface.actions.discrete or is_gymnasium_id:
        return EnvConfig
    return ProblemConfig


def resolve(reference: str) -> Any:
    """What module:attribute names."""
    _look_here()
    found = references.resolve(reference)
    follow_variables()  # The user's module may have set XLA's flags.
    return found


def _look_here() -> None:
    if "" not in sys.path:
        sys.path.insert(0, "")  # As `python -m tfrl` has it.


def _bound(factory: Any, arguments: Mapping[str, Any], name: str) -> Any:
    """`factory` with these arguments, if it takes them."""
    if not arguments:
        return factory
    if not callable(factory):
        raise ValueError(f"{name} is an object, so it takes no arguments. Name a function or a class that makes it.")
    parameters = inspect.signature(factory).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        for key in arguments.keys() - parameters.keys():
            advice = suggestion(key, parameters) if parameters else "It takes none."
            raise ValueError(f"{name} has no argument {key!r}. {advice}")
    return functools.partial(factory, **arguments)
