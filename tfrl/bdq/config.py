"""BDQ's settings."""

import dataclasses
from pathlib import Path
from typing import Annotated

from tfrl.extend import EnvConfig
from tfrl.settings import (
    Activation,
    BatchSize,
    Capacity,
    Count,
    Fraction,
    LayerSize,
    Natural,
    NonNegative,
    Positive,
    Range,
    Settings,
    Sizes,
    UpdateRate,
)

BinCount = Annotated[int, Range(2, 2**20)]
Rate = Annotated[float, Range(0, 1, above=True)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class EpsilonGreedy(Settings):
    """Each branch on its own takes a random legal choice, with a chance that goes from `start` to `end` in `steps`."""

    start: Fraction = 1.0
    end: Fraction = 0.05
    steps: Count = 20_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class GaussianNoise(Settings):
    """Each branch takes the legal choice nearest to its best one plus noise. For choices that lie in order, as bins do.

    `sigma`, one number or one for each branch, is measured as if a branch ran from -1 to 1.
    """

    sigma: NonNegative | tuple[NonNegative, ...] = 0.2


@dataclasses.dataclass(frozen=True, kw_only=True)
class OrnsteinUhlenbeckNoise(Settings):
    """As `GaussianNoise`, but the noise loses only the share `theta` of itself in a step. Episodes start at zero."""

    sigma: NonNegative | tuple[NonNegative, ...] = 0.2
    theta: Rate = 0.15


Exploration = EpsilonGreedy | GaussianNoise | OrnsteinUhlenbeckNoise


@dataclasses.dataclass(frozen=True, kw_only=True)
class BDQConfig(EnvConfig):
    """Settings for `BDQ`. docs/bdq.md explains each."""

    bins: BinCount | tuple[BinCount, ...] = 17
    bin_growth_steps: Count | None = None
    exploration: Exploration = EpsilonGreedy()

    discount: Fraction = 0.99
    return_steps: Annotated[int, Range(1, 32)] = 1
    learning_rate: Positive = 5e-4
    learning_rate_half_life: Count | None = None
    batch_size: BatchSize = 128
    updates_per_step: UpdateRate = 0.25
    learning_starts: Natural = 1_000
    shared_error: bool = False
    critics: Annotated[int, Range(1, 8)] = 1
    double_q: bool = True
    target_period: Count | None = 100
    target_rate: Rate = 1.0
    max_gradient_norm: Positive | None = 10.0
    scale_trunk_gradient: bool = True

    memory_capacity: Capacity = 100_000
    prioritized: bool = False
    priority_exponent: Fraction = 0.6
    importance_exponent: Fraction = 0.4
    importance_updates: Count | None = 100_000

    trunk_sizes: Sizes = (128, 128)
    residual_trunk: bool = False
    head_sizes: Sizes = (64,)
    activation: Activation = "relu"

    recurrent_size: LayerSize | None = None
    sequence_length: Annotated[int, Range(1, 4_096)] = 24
    burn_in: Annotated[int, Range(0, 4_096)] = 8

    normalize_observations: bool = True
    standardize_rewards: bool = dataclasses.field(default=True, metadata={"before": False})
    normalize_rewards: bool = False
    reward_clip: Positive | None = None

    fixed_settings = (
        "bins",
        "bin_growth_steps",
        "critics",
        "residual_trunk",
        "memory_capacity",
        "prioritized",
        "priority_exponent",
        "trunk_sizes",
        "head_sizes",
        "activation",
        "recurrent_size",
        "normalize_observations",
        "standardize_rewards",
        "normalize_rewards",
    )
    default_steps = 100_000
    presets_path = Path(__file__).with_name("presets.toml")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("priority_exponent", "importance_exponent", "importance_updates"):
            if not self.prioritized and getattr(self, name) != getattr(BDQConfig, name):
                raise ValueError(f"{name} has no effect on uniform replay. Set prioritized=True, or leave it out.")
        for name in ("sequence_length", "burn_in"):
            if not self.recurrent_size and getattr(self, name) != getattr(BDQConfig, name):
                raise ValueError(f"{name} has no effect without recurrence. Set recurrent_size, or leave it out.")
        if self.recurrent_size and self.return_steps > self.sequence_length:
            raise ValueError(f"return_steps={self.return_steps} does not fit in a sequence. Raise sequence_length.")
        if self.residual_trunk and not self.trunk_sizes:
            raise ValueError("residual_trunk has no effect without layers. Set trunk_sizes, or leave it out.")
        if self.target_period is None and self.target_rate != 1:
            raise ValueError("target_rate needs a target network. For soft updates, set target_period=1.")
