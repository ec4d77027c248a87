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
        normalize_rewards: Whether rewards are scaled to one size, so that their unit does not matter.
        optimizer: The best response's.
        learning_rate: Its first rate.
        learning_rate_decay_steps: That is divided by 1 + steps / this. None keeps it constant.
        batch_size: The rows in one of its updates. "auto" follows the size of the game, as the three like it do.
        updates_per_step: Its updates for each hand.
        learning_starts: The rows that it needs before the first.
        target_period: The updates between copies to its target network.
        double_q: Whether the online network picks the action that the target network values.
        memory_capacity: The rows of its memory. "auto" is 2,000,000 and None 200,000, or 256 MiB if that is less.
        replay_growth: The mean age of replayed rows is this times the root of hands times distinct observations.
        average_learning_rate: The average policy's first rate.
        average_learning_rate_decay_steps: That is divided by 1 + steps / this. None keeps it constant.
        average_batch_size: The rows in one of its updates.
        average_updates_per_step: Its updates for each hand.
        average_learning_starts: The rows that it needs before the first.
        reservoir_capacity: The rows of its reservoir. None means 2,000,000, or 256 MiB if that is less.
    """

    anticipation: Annotated[float, Range(0, 1, above=True)] = 0.25
    epsilon: Fraction = 0.3
    epsilon_decay_steps: Count | None = 100_000
    discount: Fraction = 1.0

    hidden_sizes: Sizes = (64, 64)
    share_networks: bool = True
    max_gradient_norm: Positive | None = 10.0
    normalize_rewards: bool = True

    optimizer: Literal["sgd", "adam"] = "sgd"
    learning_rate: Positive = 0.06
    learning_rate_decay_steps: Count | None = 20_000_000
    batch_size: BatchSize | Literal["auto"] = "auto"
    updates_per_step: UpdateRate | Literal["auto"] = "auto"
    learning_starts: Natural = 1_000
    target_period: Count = 2
    double_q: bool = False
    memory_capacity: Capacity | Literal["auto"] | None = "auto"
    replay_growth: Positive | None = 3.0

    average_learning_rate: Positive = 0.01
    average_learning_rate_decay_steps: Count | None = 1_000_000
    average_batch_size: BatchSize | Literal["auto"] = "auto"
    average_updates_per_step: UpdateRate | Literal["auto"] = "auto"
    average_learning_starts: Natural = 1_000
    reservoir_capacity: Capacity | None = None

    fixed_settings = (
        "hidden_sizes",
        "share_networks",
        "normalize_rewards",
        "optimizer",
        "memory_capacity",
        "reservoir_capacity",
    )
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
        if isinstance(self.memory_capacity, int) and self.learning_starts > self.memory_capacity:
            raise ValueError("learning_starts exceeds memory_capacity, so learning would never start. Lower it.")
        if self.reservoir_capacity and self.average_learning_starts > self.reservoir_capacity:
            raise ValueError(
                "average_learning_starts exceeds reservoir_capacity, so learning would never start. Lower it."
            )
