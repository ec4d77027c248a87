"""PPG's settings."""

import dataclasses
from pathlib import Path
from typing import Literal

from tfrl.extend import ProblemConfig
from tfrl.settings import Activation, Count, Positive, Sizes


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

    fixed_settings = ("hidden_sizes", "activation", "optimizer", "observe_time", "normalize")
    presets_path = Path(__file__).with_name("presets.toml")
