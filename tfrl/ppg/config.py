"""The settings of PPG, with known dynamics and with learned ones."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal

from tfrl.extend import EnvConfig, ProblemConfig
from tfrl.settings import Activation, BatchSize, Capacity, Count, Natural, NonNegative, Positive, Range, Sizes


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPGConfig(ProblemConfig):
    """Settings for `PPG`. docs/ppg.md explains each."""

    learning_rate: Positive = 3e-3
    learning_rate_half_life: Count | None = None
    max_gradient_norm: Positive | None = 10.0
    hidden_sizes: Sizes = (64, 64)
    activation: Activation = "tanh"
    optimizer: Literal["soap", "adam"] = dataclasses.field(default="soap", metadata={"before": "adam"})
    normalize: bool = dataclasses.field(default=True, metadata={"before": False})

    fixed_settings = ("hidden_sizes", "activation", "optimizer", "observe_time", "normalize", "window")
    presets_path = Path(__file__).with_name("presets.toml")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelBasedPPGConfig(EnvConfig):
    """Settings for `ModelBasedPPG`. docs/logs.md explains each."""

    discount: Annotated[float, Range(0, 0.9999)] = 0.98
    window: Annotated[int, Range(1, 1_000)] = 16
    batch_size: BatchSize = 64
    updates_per_step: Annotated[float, Range(0, 1_000, above=True)] = 1.5
    learning_rate: Positive = 2e-3
    hidden_sizes: Sizes = (64, 64)
    activation: Activation = "silu"

    members: Annotated[int, Range(2, 64)] = 3
    model_sizes: Sizes = (64, 64)
    model_updates_per_step: Annotated[float, Range(0, 1_000, above=True)] = 4.0
    model_learning_rate: Positive = 5e-3
    caution: NonNegative = 1.0

    random_steps: Natural = 400
    noise: NonNegative = 0.15
    memory_capacity: Capacity = 200_000

    normalize_actions = True
    fixed_settings = ("hidden_sizes", "activation", "members", "model_sizes", "memory_capacity")
    default_steps = 5_000
