"""The bases of the agents' configs, one for each kind of task. Nothing here needs TensorFlow."""

import dataclasses
import tomllib
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from tfrl.errors import suggestion
from tfrl.ode.methods import Interpolating, Method
from tfrl.settings import Count, EnvCount, Natural, NonNegative, Positive, Range, Settings

# The noise of a batch of start states far outweighs the error that these tolerances leave.
_DEFAULT_METHOD = Interpolating(rtol=1e-4, atol=1e-4)
_MAX_INFO_KEYS = 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """An agent's settings. Each field has a default; its annotation gives its check and its command-line flag.

    Attributes:
        fixed_settings: Those that shape the stored state, and so cannot change when a checkpoint is restored.
        default_steps: How far the command line trains, unless a preset or a flag says otherwise.
        presets_path: A TOML file with a table for each task: the settings that differ from the defaults, and `steps`.
    """

    fixed_settings: ClassVar[tuple[str, ...]] = ()
    default_steps: ClassVar[int] = 200_000
    presets_path: ClassVar[Path | None] = None

    @classmethod
    def preset(cls, name: str) -> Self:
        """The settings tuned for the task called `name`."""
        tables = presets(cls)
        if name not in tables:
            raise ValueError(f"{cls.__name__} has no preset {name!r}. {suggestion(str(name), tables)}")
        return cls.from_dict({key: value for key, value in tables[name].items() if key != "steps"})


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvConfig(Config):
    """The settings of every `EnvAgent`. The kit also applies `normalize_actions` and `recurrent_size`, if declared."""

    num_envs: EnvCount | None = None
    num_workers: Annotated[int, Range(0, 256)] = 0
    worker_timeout: Positive = 60.0
    rollout_length: Count | None = None
    image_channels: Literal["first", "last"] | None = None
    observation_epsilon: NonNegative = dataclasses.field(default=0.0, metadata={"before": 1e-8})
    info_keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_info_keys(self.info_keys)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GameConfig(Config):
    """The settings of every `GameAgent`."""

    num_envs: EnvCount | None = None
    exploitability_period: Natural | None = None

    default_steps = 1_000_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProblemConfig(Config):
    """The settings of every `ProblemAgent`."""

    method: Method = _DEFAULT_METHOD
    batch_size: EnvCount = 32
    hold_time: NonNegative = 0.0
    hold_after: Natural = 0
    hold_weight: Positive = 1.0
    short_horizon: Positive | None = None
    short_until: Natural = 0
    observe_time: bool = False
    window: Positive | None = None

    default_steps = 500

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, default in [("hold_after", 0), ("hold_weight", 1)]:
            if (value := getattr(self, name)) != default and not self.hold_time:
                raise ValueError(f"{name}={value} has no effect without a hold_time. Set both, or neither.")
        if bool(self.short_horizon) != bool(self.short_until):
            raise ValueError("short_horizon and short_until have no effect without each other. Set both, or neither.")
        if self.window and (self.short_horizon or self.hold_time):
            raise ValueError("A window's critic knows one horizon. Leave out short_horizon and hold_time, or window.")
        if self.hold_time and self.hold_after < self.short_until:
            raise ValueError(
                f"Holding cannot begin while the horizon is short. Set hold_after to {self.short_until} or more."
            )


def check_info_keys(keys: tuple[str, ...]) -> None:
    """Raises unless each key can have a metric of its own."""
    if len(set(keys)) < len(keys) or len(keys) > _MAX_INFO_KEYS:
        raise ValueError(f"info_keys must be at most {_MAX_INFO_KEYS} different names, not {keys}.")


def presets(config: type[Config]) -> dict[str, dict[str, Any]]:
    """The tables in a config's presets file."""
    return tomllib.loads(config.presets_path.read_text(encoding="utf-8-sig")) if config.presets_path else {}
