"""What an agent is built from, and which parts of that a stored run decides."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from tfrl.core.errors import CheckpointError
from tfrl.extend.config import Config, chosen_settings, with_unset

#: The class attributes of an agent that say what a setting of None stands for.
DEFAULT_SIZES = ("default_num_envs", "default_rollout_steps")
#: These say how a process steps and watches its environments, not what a run learns.
_OF_THE_PROCESS = ("num_workers", "worker_timeout", "info_keys")
#: These matter only to an agent that takes on the stored environments and memories.
_OF_THE_BATCH = ("num_envs", "rollout_length")
#: These decide what the stored networks were shown.
_OF_THE_ENCODER = ("image_encoder", "one_hot_codes", "observation_epsilon")
#: Fixed settings that shape only what a fine-tuned run starts afresh.
_NOT_OF_WEIGHTS = (
    "cost_limits",
    "memory_capacity",
    "reservoir_capacity",
    "prioritized",
    "priority_exponent",
    "optimizer",
)


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """All that shapes an agent besides its task, its network and its seed.

    Attributes:
        config: Its settings.
        default_sizes: The values of those `DEFAULT_SIZES` that the agent has from tfrl's classes, not from the user's.
        image_axes: The height and width axes of each image. None reads them from the task.
    """

    config: Config
    default_sizes: Mapping[str, int]
    image_axes: Mapping[str, tuple[int, int]] | None = None

    def resuming(self, manifest: Mapping[str, Any], *, with_replay: bool) -> "Blueprint":
        """This blueprint, with a stored run's value for all that the program left unset."""
        names = set(self.config.to_dict()) - set(_OF_THE_PROCESS)
        if not with_replay:
            return self._taking(names - set(_OF_THE_BATCH), manifest)
        stored_sizes = manifest["default_sizes"]
        sizes = {name: stored_sizes.get(name, own) for name, own in self.default_sizes.items()}
        return dataclasses.replace(self._taking(names, manifest), default_sizes=sizes)

    def fine_tuning(self, manifest: Mapping[str, Any]) -> "Blueprint":
        """As `resuming`, but only for the settings that give the stored weights their meaning."""
        return self._taking([*settings_of_weights(self.config), *_OF_THE_ENCODER], manifest)

    def _taking(self, names: Collection[str], manifest: Mapping[str, Any]) -> "Blueprint":
        own = self.config.to_dict()
        stored = self.config.completed(manifest["config"])
        taken = {name: stored[name] for name in own if name in names}
        try:
            config = with_unset(self.config, taken)
        except (TypeError, ValueError) as error:
            chosen = ", ".join(sorted(chosen_settings(self.config)))
            raise CheckpointError(
                f"The stored run's settings do not go with those that this agent was given ({chosen}): {error}"
            ) from error
        _require_same_normalizer(stored, config.to_dict())
        return dataclasses.replace(self, config=config)


def _require_same_normalizer(stored: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    """A plain normaliser keeps other statistics than the default one."""
    stored_epsilon = stored.get("observation_epsilon")
    own_epsilon = own.get("observation_epsilon")
    if (stored_epsilon is None) != (own_epsilon is None):
        raise CheckpointError(
            f"The stored run has observation_epsilon={stored_epsilon}, and so another kind of normaliser than "
            f"observation_epsilon={own_epsilon} gives. Leave it unset, or start a new run."
        )


def settings_of_weights(config: Config) -> list[str]:
    """The names of the settings that must agree for one agent to use another's weights."""
    return [name for name in config.fixed_settings if name not in _NOT_OF_WEIGHTS]


def default_sizes(agent_class: type) -> dict[str, int]:
    """The `DEFAULT_SIZES` of an agent's class, but for those that the program chose by a subclass of its own."""
    sizes = {}
    for name in DEFAULT_SIZES:
        owners = [each for each in agent_class.__mro__ if name in vars(each)]
        if owners and owners[0].__module__.startswith("tfrl."):
            sizes[name] = getattr(agent_class, name)
    return sizes
