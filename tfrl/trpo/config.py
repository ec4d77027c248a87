"""TRPO's settings."""

import dataclasses
from pathlib import Path
from typing import Annotated

from tfrl.extend import EnvConfig
from tfrl.settings import Activation, Count, Fraction, LayerSize, NonNegative, Positive, Range, Sizes


@dataclasses.dataclass(frozen=True, kw_only=True)
class TRPOConfig(EnvConfig):
    """Settings for `TRPO`. docs/trpo.md explains each."""

    discount: Fraction = 0.99
    gae_lambda: Fraction = 0.95

    max_kl: Positive = 0.01
    adaptive_kl: bool = False
    entropy_bonus: NonNegative = 0.0
    cg_iterations: Annotated[int, Range(1, 10_000)] = 15
    cg_damping: NonNegative = 0.1
    fisher_subsample: Count = 1
    line_search_trials: Annotated[int, Range(1, 1_000)] = 10
    line_search_shrink: Annotated[float, Range(0, 1, above=True)] = 0.8

    value_epochs: Annotated[int, Range(1, 10_000)] = 10
    value_batch_size: Count = 128
    value_learning_rate: Positive = 1e-3

    hidden_sizes: Sizes = (64, 64)
    activation: Activation = "tanh"
    initial_log_std: Annotated[float, Range(-20, 20)] = 0.0
    recurrent_size: LayerSize | None = None

    normalize_observations: bool = True
    center_observations: bool = True
    observation_clip: Positive | None = 10.0
    normalize_actions: bool = dataclasses.field(default=True, metadata={"before": False})
    scale_returns: bool = True
    standardize_rewards: bool = dataclasses.field(default=True, metadata={"before": False})

    fixed_settings = (
        "hidden_sizes",
        "activation",
        "recurrent_size",
        "normalize_observations",
        "center_observations",
        "observation_clip",
        "normalize_actions",
        "scale_returns",
        "standardize_rewards",
    )
    presets_path = Path(__file__).with_name("presets.toml")
