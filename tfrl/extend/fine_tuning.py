"""Giving a new agent the weights and normalisers of an earlier one."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras

from tfrl.core.errors import CheckpointError
from tfrl.core.settings import completed
from tfrl.core.state import named_variables
from tfrl.core.storage.files import plain_path
from tfrl.core.storage.folders import stored_format
from tfrl.core.trainer import TargetNetwork
from tfrl.extend.config import Config
from tfrl.extend.runs.bundles import Bundle
from tfrl.extend.runs.run_folder import open_checkpoint
from tfrl.policies.interface import Interface
from tfrl.policies.policy import Policy, load_policy, require_layout

#: Fixed settings that shape only what a new run starts afresh.
_NOT_OF_WEIGHTS = ("memory_capacity", "reservoir_capacity", "prioritized", "priority_exponent", "optimizer")


class Origin:
    """A run folder, a checkpoint or an export, opened to take weights from.

    Attributes:
        manifest: As a checkpoint's: the agent, its network, its config, its spaces and its way of acting.
    """

    def __init__(self, path: Path) -> None:
        self._export = load_policy(path) if stored_format(path) == "export" else None
        if self._export is None:
            self.folder, self.manifest = open_checkpoint(path)
        elif self._export.trained_by:
            self.folder = path
            self.manifest = self._export.interface.to_dict() | self._export.trained_by
            self.manifest["deterministic"] = self._export.deterministic
        else:
            raise CheckpointError(f"{path} does not say what settings it was trained with. Start from its run folder.")

    def require_fit(self, policy: Policy, config: Config) -> None:
        """Raises unless the weights mean the same to an agent with this policy and config."""
        stored = self.manifest | completed(type(config), self.manifest["config"])
        own = policy.trained_by | config.to_dict()
        for name in ["agent", "network", *(each for each in config.fixed_settings if each not in _NOT_OF_WEIGHTS)]:
            if stored[name] != own[name]:
                raise CheckpointError(
                    f"{self.folder} does not fit this agent: its {name} is {stored[name]}, but the agent's is "
                    f"{own[name]}. Give the new agent the same."
                )
        require_layout(Policy(Interface.from_dict(self.manifest), None), policy.observation_space, policy.action_space)

    def give(self, policy: Policy, state: Mapping[str, Any], added_later: tuple[str, ...]) -> None:
        """Sets the layers in `state`. An export has only those of the policy."""
        parts = list(_parts(state))
        if self._export is None:
            layers = named_variables([each for each in parts if isinstance(each, keras.Layer)])
            wanted = set(map(id, layers.values()))
            variables = {name: each for name, each in named_variables(state).items() if id(each) in wanted}
            with plain_path(self.folder) as plain:
                Bundle(plain / "shared", self.folder, variables, added_later, whole=False).assign()
        else:
            stored = self._export.saved.variables
            if [each.shape for each in stored] != [each.shape for each in policy.model.variables]:
                raise CheckpointError(f"{self.folder} has other layers than this agent. Give it the same network.")
            for variable, value in zip(policy.model.variables, stored, strict=True):
                variable.assign(value.numpy())
        for target in (each for each in parts if isinstance(each, TargetNetwork)):
            target.catch_up()


def _parts(state: Any) -> Iterator[Any]:
    if isinstance(state, keras.Layer | TargetNetwork):
        yield state
    elif isinstance(state, Mapping | list | tuple):
        for member in state.values() if isinstance(state, Mapping) else state:
            yield from _parts(member)
    elif dataclasses.is_dataclass(state):
        yield from _parts(vars(state))
    elif hasattr(state, "variables"):
        yield from _parts(state.variables)
