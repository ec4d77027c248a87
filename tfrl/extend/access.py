"""What the command line needs of an agent beyond its public members."""

import warnings
from pathlib import Path
from typing import Any

from tfrl.core.errors import CheckpointError
from tfrl.core.settings import completed
from tfrl.core.state import named_variables
from tfrl.core.storage.files import plain_path
from tfrl.core.storage.lineage import Lineage
from tfrl.extend.agent import Agent
from tfrl.extend.runs.bundles import Bundle
from tfrl.extend.runs.checkpoints import trained_settings, training_record
from tfrl.policies.interface import Interface
from tfrl.policies.networks import Network, NetworkMaker, seeded_initializers
from tfrl.policies.policy import Policy
from tfrl.policies.task_spec import TaskSpec


def rebuilt_policy(
    agent_class: type[Agent[Any]], folder: Path, manifest: dict[str, Any], problem: Any, network: Network | None
) -> Policy:
    """The policy in an opened checkpoint, from an agent that has only its networks. Only PPG's needs its `problem`."""
    agent = agent_class.__new__(agent_class)
    maker = NetworkMaker(network) if network else None
    interface = Interface.from_dict(manifest)
    spec = TaskSpec(interface.observations, interface.actions, interface.masked, interface.players, maker)
    config = agent_class.config_class.from_dict(completed(agent_class.config_class, manifest["config"]))
    vars(agent).update(_config=config, problem=problem)
    with warnings.catch_warnings(action="ignore"), seeded_initializers(0):  # Its warnings are about training.
        parts = agent.build(agent.configured_spec(spec))
    if maker and maker.description != manifest["network"]:
        raise CheckpointError(f"{folder} has the network {manifest['network']}, not {maker.description}.")
    with plain_path(folder) as plain:
        Bundle(plain / "shared", folder, named_variables(parts.state), parts.added_later, whole=False).assign()
    settings = trained_settings(agent_class.config_class, manifest)
    parts.policy.trained_by = training_record(manifest, Lineage.of(manifest).run_id, settings, parts.policy)
    deterministic = manifest.get("deterministic", parts.policy.deterministic)
    parts.policy.own_way = lambda: deterministic
    return parts.policy


def record_command(agent: Agent[Any], command: dict[str, Any]) -> None:
    """Keeps JSON data on how the command line made the agent in its run's settings and checkpoints."""
    agent._checkpointer.command = command  # noqa: SLF001


def devices_of(agent: Agent[Any]) -> str:
    """Where this process trains it, in words."""
    return agent._replicas.devices  # noqa: SLF001
