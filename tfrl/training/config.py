"""The base of the agents' configs, and their presets."""

import dataclasses
import importlib.resources
import tomllib
from typing import Annotated, Any, ClassVar, Self

from tfrl.errors import suggestion
from tfrl.settings import Count, EnvCount, Positive, Range, Settings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """An agent's settings.

    Presets live in `presets.toml` beside the subclass: a table for each task, with the settings that differ from the
    defaults, and `steps`, the budget that they were tuned for.
    """

    #: The settings that shape the stored state, and so cannot change when a checkpoint is restored.
    _fixed: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def preset(cls, name: str) -> Self:
        """The settings tuned for the task called `name`."""
        tables = presets(cls)
        if name not in tables:
            raise ValueError(f"{cls.__name__} has no preset {name!r}. {suggestion(str(name), tables)}")
        return cls.from_dict({key: value for key, value in tables[name].items() if key != "steps"})


@dataclasses.dataclass(frozen=True, kw_only=True)
class RolloutSettings(Settings):
    """The settings of every agent that steps environments."""

    num_envs: EnvCount | None = None
    num_workers: Annotated[int, Range(0, 256)] = 0
    worker_timeout: Positive = 60.0
    rollout_length: Count | None = None


def presets(config: type[Config]) -> dict[str, dict[str, Any]]:
    """The tables in the `presets.toml` of an agent's config."""
    own = next(each for each in config.__mro__ if Config in each.__bases__)
    package = own.__module__.rpartition(".")[0]
    return tomllib.loads(importlib.resources.files(package).joinpath("presets.toml").read_text(encoding="utf-8"))
