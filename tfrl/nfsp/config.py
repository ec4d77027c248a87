"""NFSP's settings."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal

from tfrl.extend import GameConfig
from tfrl.settings import BatchSize, Capacity, Count, Fraction, Natural, Positive, Range, Sizes, UpdateRate


@dataclasses.dataclass(frozen=True, kw_only=True)
class NFSPConfig(GameConfig):
    """Settings for `NFSP`. docs/nfsp.md explains each.

    `batch_size` and the others beside it are the best response's; the average policy's begin with `average_`.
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

    average_learning_rate: Positive = 5e-3
    average_learning_rate_decay_steps: Count | None = 1_000_000
    average_batch_size: BatchSize = 512
    average_updates_per_step: UpdateRate = 1 / 256
    average_learning_starts: Natural = 1_000
    reservoir_capacity: Capacity | None = None
    recency: Annotated[float, Range(0, 8)] = dataclasses.field(default=1.0, metadata={"before": 0.0})

    fixed_settings = ("hidden_sizes", "share_networks", "optimizer", "memory_capacity", "reservoir_capacity")
    presets_path = Path(__file__).with_name("presets.toml")

    def __post_init__(self) -> None:
        super().__post_init__()
        for start, size in [("learning_starts", "memory_capacity"), ("average_learning_starts", "reservoir_capacity")]:
            if getattr(self, size) is not None and getattr(self, start) > getattr(self, size):
                raise ValueError(f"{start} exceeds {size}, so learning would never start. Lower it.")
