"""The bases of the agents' configs, one for each kind of task. Nothing here needs TensorFlow."""

import dataclasses
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from tfrl.core.errors import suggestion
from tfrl.core.settings import (
    Count,
    EnvCount,
    Natural,
    NonNegative,
    Positive,
    Range,
    Settings,
    annotations,
    as_json,
    checked,
)
from tfrl.extend.migration import ABSENT_SETTINGS
from tfrl.problems.ode.methods import Interpolating, Method

# The noise of a batch of start states far outweighs the error that these tolerances leave.
_DEFAULT_METHOD = Interpolating(rtol=1e-4, atol=1e-4)
_MAX_INFO_KEYS = 64

ConfigT = TypeVar("ConfigT", bound="Config")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """An agent's settings. Each field has a default; its annotation gives its check and its command-line flag.

    A config remembers which settings the program chose. The others take a stored run's values when it is restored.

    Attributes:
        fixed_settings: Those that shape the stored state, and so cannot change on restoring. Of a dict, only the keys.
        default_steps: How far the command line trains, unless a preset or a flag says otherwise.
        presets_path: A TOML file with a table for each task: the settings that differ from the defaults, and `steps`.
        search_space: What `tfrl tune` tries, as a settings file's `search` table gives it.
    """

    fixed_settings: ClassVar[tuple[str, ...]] = ()
    default_steps: ClassVar[int] = 200_000
    presets_path: ClassVar[Path | None] = None
    search_space: ClassVar[dict[str, Any]] = {}

    # The settings that the program left unset, with the values that a default, a preset or a stored run gave them.
    # It is a field so that `dataclasses.replace` hands it on. Whatever that changes no longer matches, and is chosen.
    _unset: dict[str, Any] | None = dataclasses.field(default=None, repr=False, compare=False)

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        # Only here can an argument be told from a default of the same value.
        config = super().__new__(cls)
        positional_names = [field.name for field in dataclasses.fields(cls) if not field.kw_only]
        vars(config)["_given"] = {*positional_names[: len(positional)], *named}
        return config

    def __post_init__(self) -> None:
        super().__post_init__()
        given = vars(self).pop("_given")
        if self._unset is None:
            vars(self)["_unset"] = {name: value for name, value in self.to_dict().items() if name not in given}

    @classmethod
    def completed(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        """A stored run's settings as JSON data, with a value for each that is newer than the run.

        tfrl's own settings get the values that give that run's behaviour, and any others their defaults. Where a new
        setting of yours needs another, override this: `return super().completed({"depth": 1, **stored})`.
        """
        values = cls().to_dict() | _absent_settings(cls) | dict(stored)
        for name, annotation in annotations(cls).items():
            nested = values[name]
            if not isinstance(nested, Mapping):
                continue
            nested_class = type(checked(name, nested, annotation))
            if issubclass(nested_class, Settings):
                values[name] = {**nested_class().to_dict(), **_absent_settings(nested_class), **nested}
        return values

    @classmethod
    def preset(cls, name: str) -> Self:
        """The settings tuned for the task called `name`."""
        tables = presets(cls)
        if name not in tables:
            raise ValueError(f"{cls.__name__} has no preset {name!r}. {suggestion(str(name), tables)}")
        tuned = {key: value for key, value in tables[name].items() if key != "steps"}
        return with_unset(cls(), tuned)

    def is_chosen(self, name: str) -> bool:
        """Whether the program gave this setting its value, and not a default, a preset or a stored run."""
        return name in chosen_settings(self)

    def require_unused(self, names: tuple[str, ...], reason: str) -> None:
        """Raises if the program moved one of these settings from its default, though it has no effect.

        A value that a stored run gave is let be: it may have been the default then.
        """
        chosen = chosen_settings(self)
        for name in names:
            if name in chosen and getattr(self, name) != getattr(type(self), name):
                raise ValueError(f"{name} has no effect {reason}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvConfig(Config):
    """The settings of every `EnvAgent`. The kit also applies `normalize_actions` and `recurrent_size`, if declared.

    Attributes:
        num_envs: How many environments are stepped together. None takes the task's number, or else the agent's.
        num_workers: Processes that step them. With 0, this one does.
        worker_timeout: The seconds after which a silent worker is an error.
        rollout_length: The steps of each environment between updates. None leaves it to the agent.
        image_channels: Where an image has its channels, if its shape leaves that open.
        image_encoder: Whether images go through a CNN, or are standardised for dense layers. None goes by their size.
        one_hot_codes: Whether the default network also sees a board of up to 16 whole numbers one-hot.
        observation_epsilon: A number makes the normaliser a plain one, which adds it to each variance.
        info_keys: Keys of `info` whose last values and totals in each episode become metrics.
    """

    num_envs: EnvCount | None = None
    num_workers: Annotated[int, Range(0, 256)] = 0
    worker_timeout: Positive = 60.0
    rollout_length: Count | None = None
    image_channels: Literal["first", "last"] | None = None
    image_encoder: Literal["cnn", "dense"] | None = None
    one_hot_codes: bool = True
    observation_epsilon: NonNegative | None = None
    info_keys: tuple[str, ...] = ()

    #: The settings that have no effect where the task is a log.
    not_on_logs: ClassVar[tuple[str, ...]] = (
        "num_envs",
        "num_workers",
        "worker_timeout",
        "rollout_length",
        "info_keys",
    )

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
        short_until: The update from which they run to the horizon. "auto" leaves both to the problem.
        observe_time: Whether the policy sees the time.
        window: The longest time that an update differentiates through. A critic stands for the rest.
    """

    method: Method = _DEFAULT_METHOD
    batch_size: EnvCount = 32
    hold_time: NonNegative = 0.0
    hold_after: Natural = 0
    hold_weight: Positive = 1.0
    short_horizon: Positive | None = None
    short_until: Natural | Literal["auto"] = "auto"
    observe_time: bool = False
    window: Positive | None = None

    default_steps = 500

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.hold_time:
            self.require_unused(("hold_after", "hold_weight"), "without a hold_time. Set both, or neither.")
        short_until = 0 if self.short_until == "auto" else self.short_until
        if bool(self.short_horizon) != bool(short_until):
            raise ValueError("short_horizon and short_until have no effect without each other. Set both, or neither.")
        if self.window and (self.short_horizon or self.hold_time):
            raise ValueError("A window's critic knows one horizon. Leave out short_horizon and hold_time, or window.")
        if self.hold_time and self.hold_after < short_until:
            raise ValueError(
                f"Holding cannot begin while the horizon is short. Set hold_after to {short_until} or more."
            )


def cost_limits_of(config: Config) -> Mapping[str, float]:
    """The limit of each key of `info` that has one. Only some agents' configs declare them."""
    return getattr(config, "cost_limits", None) or {}


def chosen_settings(config: Config) -> set[str]:
    """The names of the settings that the program gave the constructor, or changed by `dataclasses.replace`."""
    unset = config._unset or {}  # noqa: SLF001
    return {name for name, value in config.to_dict().items() if name not in unset or unset[name] != value}


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of `new` that have another value in `old`. Both are settings as JSON data."""
    return {name: value for name, value in new.items() if old[name] != value}


def with_unset(config: ConfigT, values: Mapping[str, Any]) -> ConfigT:
    """`config` with other values, as JSON data, for settings that the program left unset. They stay unset."""
    own = config.to_dict()
    chosen = {name: own[name] for name in chosen_settings(config)}
    return layered(type(config), own | dict(values), chosen)


def layered(config_class: type[ConfigT], unset: Mapping[str, Any], chosen: Mapping[str, Any]) -> ConfigT:
    """A config of `chosen` values over `unset` ones over the defaults. Only the first count as the program's."""
    hints = annotations(config_class)
    values = config_class().to_dict() | dict(unset) | dict(chosen)
    for name in values.keys() - hints.keys():
        raise ValueError(f"{config_class.__name__} has no setting {name!r}. {suggestion(name, hints)}")
    left = {name: as_json(checked(name, values[name], hints[name])) for name in values if name not in chosen}
    return config_class(**values, _unset=left)


def _absent_settings(settings_class: type[Settings]) -> dict[str, Any]:
    absent: dict[str, Any] = {}
    for base in reversed(settings_class.__mro__):
        if base.__module__.startswith("tfrl."):
            absent |= ABSENT_SETTINGS.get(base.__name__, {})
    return absent


def check_info_keys(keys: tuple[str, ...]) -> None:
    """Raises unless each key can have a metric of its own."""
    if len(set(keys)) < len(keys) or len(keys) > _MAX_INFO_KEYS:
        raise ValueError(f"info_keys must be at most {_MAX_INFO_KEYS} different names, not {keys}.")


def presets(config: type[Config]) -> dict[str, dict[str, Any]]:
    """The tables in a config's presets file. TOML has no None, so "none" stands for it."""
    if config.presets_path is None:
        return {}
    tables = tomllib.loads(config.presets_path.read_text(encoding="utf-8-sig"))
    for table in tables.values():
        for name, value in table.items():
            if value == "none":
                table[name] = None
    return tables
