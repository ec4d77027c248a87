"""NFSP's settings."""

import dataclasses
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from tfrl.extend import BatchSize, Capacity, Count, Fraction, GameConfig, Natural, Positive, Range, Sizes, UpdateRate


@dataclasses.dataclass(frozen=True, kw_only=True)
class NFSPConfig(GameConfig):
    """Settings for `NFSP`. docs/nfsp.md says more.

    Attributes:
        anticipation: The chance that a player follows its best response for a hand.
        epsilon: The first chance that the best response moves at random.
        epsilon_decay_steps: That is divided by the root of 1 + steps / this. None keeps it constant.
        discount: What a reward is worth one of the player's decisions earlier.
        hidden_sizes: The layers of both networks.
        share_networks: Whether all seats share one pair of networks.
        max_gradient_norm: The norm to which gradients are clipped.
        optimizer: The best response's.
        learning_rate: Its first rate.
        learning_rate_decay_steps: That is divided by 1 + steps / this. None keeps it constant.
        batch_size: The rows in one of its updates.
        updates_per_step: Its updates for each hand.
        learning_starts: The rows that it needs before the first.
        target_period: The updates between copies to its target network.
        double_q: Whether the online network picks the action that the target network values.
        memory_capacity: The rows of its memory. None means 200,000, or 256 MiB if that is less.
        replay_growth: The mean age of replayed rows is this times the root of hands times distinct observations.
        average_learning_rate: The average policy's first rate.
        average_learning_rate_decay_steps: That is divided by 1 + steps / this. None keeps it constant.
        average_batch_size: The rows in one of its updates.
        average_updates_per_step: Its updates for each hand.
        average_learning_starts: The rows that it needs before the first.
        reservoir_capacity: The rows of its reservoir. None means 2,000,000, or 256 MiB if that is less.
    """

    anticipation: Annotated[float, Range(0, 1, above=True)] = 0.1
    epsilon: Fraction = 0.12
    epsilon_decay_steps: Count | None = 1_000_000
    discount: Fraction = 1.0

    hidden_sizes: Sizes = (64, 64)
    share_networks: bool = True
    max_gradient_norm: Positive | None = 10.0

    optimizer: Literal["sgd", "adam"] = "sgd"
    learning_rate: Positive = 0.03
    learning_rate_decay_steps: Count | None = 6_000_000
    batch_size: BatchSize = 256
    updates_per_step: UpdateRate = 1 / 64
    learning_starts: Natural = 1_000
    target_period: Count = 8
    double_q: bool = False
    memory_capacity: Capacity | None = None
    replay_growth: Positive | None = 2.0

    average_learning_rate: Positive = 5e-3
    average_learning_rate_decay_steps: Count | None = 1_000_000
    average_batch_size: BatchSize = 512
    average_updates_per_step: UpdateRate = 1 / 256
    average_learning_starts: Natural = 1_000
    reservoir_capacity: Capacity | None = None

    fixed_settings = ("hidden_sizes", "share_networks", "optimizer", "memory_capacity", "reservoir_capacity")
    search_space: ClassVar = {
        "anticipation": {"low": 0.05, "high": 0.5, "log": True},
        "epsilon": {"low": 0.05, "high": 0.6, "log": True},
        "learning_rate": {"low": 0.005, "high": 0.1, "log": True},
        "average_learning_rate": {"low": 5e-4, "high": 0.02, "log": True},
        "replay_growth": {"low": 0.5, "high": 10.0, "log": True},
        "target_period": {"low": 2, "high": 64, "log": True},
    }
    presets_path = Path(__file__).with_name("presets.toml")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.memory_capacity and self.learning_starts > self.memory_capacity:
            raise ValueError("learning_starts exceeds memory_capacity, so learning would never start. Lower it.")
        if self.reservoir_capacity and self.average_learning_starts > self.reservoir_capacity:
            raise ValueError(
                "average_learning_starts exceeds reservoir_capacity, so learning would never start. Lower it."
            )
