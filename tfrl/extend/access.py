"""What the command line needs of an agent beyond its public members."""

import warnings
from typing import Any

from tfrl.core.errors import CheckpointError
from tfrl.extend.agent import Agent
from tfrl.extend.config import layered
from tfrl.extend.runs.checkpoints import SHARED, Checkpoint
from tfrl.extend.stored_task import StoredTask
from tfrl.policies.interface import Interface
from tfrl.policies.networks import Network
from tfrl.policies.policy import Policy
from tfrl.problems.problem import ControlProblem


def rebuilt_policy(
    agent_class: type[Agent[Any]], checkpoint: Checkpoint, problem: ControlProblem | None, network: Network | None
) -> Policy:
    """The policy in a checkpoint, without its environments or its memories. Only PPG's needs its `problem`."""
    folder, manifest, bundles = checkpoint
    task = StoredTask(manifest["task"], Interface.from_dict(manifest), problem)
    config_class = agent_class.config_class
    config = layered(config_class, unset=config_class.completed(manifest["config"]), chosen={})
    with warnings.catch_warnings(action="ignore"):  # Its warnings are about training.
        agent = agent_class(task, config, network=network)

    checkpointer = agent._checkpointer  # noqa: SLF001
    described = checkpointer.build.identity["network"]
    if described != manifest["network"]:
        raise CheckpointError(f"{folder} has the network {manifest['network']}, not {described}.")
    variables = checkpointer.build.engine.shared
    bundles[SHARED].require_fit(variables, folder, whole=False)
    bundles[SHARED].assign(variables)
    checkpointer.take_on_run(manifest, with_memories=False)
    agent.policy.own_way = lambda: manifest["deterministic"]
    return agent.policy


def record_command(agent: Agent[Any], command: dict[str, Any]) -> None:
    """Keeps JSON data on how the command line made the agent in its run's settings and checkpoints."""
    agent._checkpointer.command = command  # noqa: SLF001


def devices_of(agent: Agent[Any]) -> str:
    """Where this process trains it, in words."""
    return agent._replicas.devices  # noqa: SLF001
