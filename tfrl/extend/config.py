"""The bases of the agents' configs, one for each kind of task. Nothing here needs TensorFlow."""

import dataclasses
import tomllib
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from tfrl.core.errors import suggestion
from tfrl.core.settings import Count, EnvCount, Natural, NonNegative, Positive, Range, Settings
from tfrl.problems.ode.methods import Interpolating, Method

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
        search_space: What `tfrl tune` tries, as a settings file's `search` table gives it.
    """

    fixed_settings: ClassVar[tuple[str, ...]] = ()
    default_steps: ClassVar[int] = 200_000
    presets_path: ClassVar[Path | None] = None
    search_space: ClassVar[dict[str, Any]] = {}

    @classmethod
    def preset(cls, name: str) -> Self:
        """The settings tuned for the task called `name`."""
        tables = presets(cls)
        if name not in tables:
            raise ValueError(f"{cls.__name__} has no preset {name!r}. {suggestion(str(name), tables)}")
        return cls.from_dict({key: value for key, value in tables[name].items() if key != "steps"})


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvConfig(Config):
    """The settings of every `EnvAgent`. The kit also applies `normalize_actions` and `recurrent_size`, if declared.

    Attributes:
        num_envs: How many environments are stepped together. None takes the task's number, or else the agent's.
        num_workers: Processes that step them. With 0, this one does.
        worker_timeout: The seconds after which a silent worker is an error.
        rollout_length: The steps of each environment between updates. None leaves it to the agent.
        image_channels: Where an image has its channels, if its shape leaves that open.
        observation_epsilon: Added to each variance of the normaliser, to quiet entries that hold only rounding noise.
        info_keys: Keys of `info` whose last values and totals in each episode become metrics.
    """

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
    """The settings of every `GameAgent`.

    Attributes:
        num_envs: The hands in an iteration.
        exploitability_period: The hands between exact measurements. None suits the game, and 0 means never.
    """

    num_envs: EnvCount | None = None
    exploitability_period: Natural | None = None

    default_steps = 1_000_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProblemConfig(Config):
    """The settings of every `ProblemAgent`.

    Attributes:
        method: How the gradient is taken, with its tolerances.
        batch_size: The start states in an update.
        hold_time: How long trajectories run past the horizon, which teaches the policy to stay at its goal.
        hold_after: The update from which they do.
        hold_weight: The factor on the running cost past the horizon.
        short_horizon: Where trajectories end in the first updates.
        short_until: The update from which they run to the horizon.
        observe_time: Whether the policy sees the time.
        window: The longest time that an update differentiates through. A critic stands for the rest.
    """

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
    """The tables in a config's presets file. TOML has no None, so "none" stands for it."""
    tables = tomllib.loads(config.presets_path.read_text(encoding="utf-8-sig")) if config.presets_path else {}
    return {name: {key: None if each == "none" else each for key, each in own.items()} for name, own in tables.items()}
