"""Giving a new agent the weights and normalisers of an earlier one."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras

from tfrl.core.errors import CheckpointError
from tfrl.core.state import named_variables
from tfrl.core.storage.bundles import Bundle
from tfrl.core.storage.folders import stored_format
from tfrl.core.trainer import TargetNetwork
from tfrl.extend.config import Config
from tfrl.extend.runs.blueprint import settings_of_weights
from tfrl.extend.runs.checkpoints import SHARED
from tfrl.extend.runs.run_folder import open_checkpoint
from tfrl.policies.interface import Interface
from tfrl.policies.log_record import LogRecord
from tfrl.policies.policy import Policy, load_policy, require_layout


class Origin:
    """A run folder, a checkpoint or an export, opened to take weights from.

    Attributes:
        folder: The checkpoint or the export.
        manifest: As a checkpoint's: the agent, its network, its config, its spaces and its way of acting.
    """

    def __init__(self, path: Path) -> None:
        self._weights: Bundle | Policy
        if stored_format(path) != "export":
            self.folder, self.manifest, bundles = open_checkpoint(path)
            self._weights = bundles[SHARED]
            return

        export = load_policy(path)
        if not export.trained_by:
            raise CheckpointError(f"{path} does not say what settings it was trained with. Start from its run folder.")
        self.folder = path
        self.manifest = {**export.interface.to_dict(), **export.trained_by, "deterministic": export.deterministic}
        self.manifest |= export.log_record.as_entries()
        self._weights = export

    def require_fit(self, policy: Policy, config: Config) -> None:
        """Raises unless the weights mean the same to an agent with this policy and config."""
        stored = self.manifest | config.completed(self.manifest["config"])
        own = policy.trained_by | config.to_dict()
        for name in ["agent", "network", *settings_of_weights(config)]:
            if stored[name] != own[name]:
                raise CheckpointError(
                    f"{self.folder} does not fit this agent: its {name} is {stored[name]}, but the agent's is "
                    f"{own[name]}. Give the new agent the same."
                )
        stored_policy = Policy(Interface.from_dict(self.manifest), None)
        require_layout(stored_policy, policy.observation_space, policy.action_space)
        LogRecord.from_entries(self.manifest).require_categories(policy.categories)

    def give(self, policy: Policy, state: Mapping[str, Any], migrate: Callable[[Bundle], None]) -> None:
        """Sets the layers in `state`. An export has only those of the policy. `migrate` is the agent's."""
        networks = list(_networks(state))
        if isinstance(self._weights, Policy):
            self._give_export(self._weights, policy)
        else:
            layers = [network for network in networks if isinstance(network, keras.Layer)]
            in_layers = set(map(id, named_variables(layers).values()))
            variables = {name: each for name, each in named_variables(state).items() if id(each) in in_layers}
            migrate(self._weights)
            self._weights.require_fit(variables, self.folder, whole=False)
            self._weights.assign(variables)

        for network in networks:
            if isinstance(network, TargetNetwork):
                network.catch_up()
        policy.log_record = policy.log_record.joined(LogRecord.from_entries(self.manifest))

    def _give_export(self, export: Policy, policy: Policy) -> None:
        stored = export.saved.variables
        own = policy.model.variables
        if [each.shape for each in stored] != [each.shape for each in own]:
            raise CheckpointError(f"{self.folder} has other layers than this agent. Give it the same network.")
        for variable, value in zip(own, stored, strict=True):
            variable.assign(value.numpy())


def _networks(state: object) -> Iterator[keras.Layer | TargetNetwork]:
    """Those in an agent's state, however deep they lie."""
    if isinstance(state, keras.Layer | TargetNetwork):
        yield state
    elif isinstance(state, Mapping):
        yield from _networks(list(state.values()))
    elif isinstance(state, list | tuple):
        for member in state:
            yield from _networks(member)
    elif dataclasses.is_dataclass(state):
        yield from _networks(vars(state))
    elif hasattr(state, "variables"):
        yield from _networks(state.variables)
