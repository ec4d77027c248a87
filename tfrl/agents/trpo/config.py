"""TRPO's settings."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, ClassVar

from tfrl.extend import Activation, Count, EnvConfig, Fraction, LayerSize, NonNegative, Positive, Range, Sizes

_MOST_LIMITS = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class TRPOConfig(EnvConfig):
    """Settings for `TRPO`. docs/trpo.md says more.

    Attributes:
        discount: What a reward is worth one step earlier. None suits it to the action, and lets it rise.
        gae_lambda: How far advantages rely on real rewards, and not on the critic. None suits it to the action.
        cost_limits: For keys of `info`, the most that an episode's total may be on average.
        max_kl: The bound on the mean KL divergence of a step. None suits it to the action, and lets it fall.
        max_kl_half_life: The steps in which that bound halves, if it is to.
        adaptive_kl: Whether that bound tightens while returns fall.
        averaged_updates: The policy is the mean of the weights over so many updates. None takes the latest.
        entropy_bonus: The weight of the entropy in the objective. None suits it to the action.
        clipped_likelihood: Whether all draws beyond a bound count as the one action that they are clipped to.
        cg_iterations: The conjugate-gradient steps for the natural gradient.
        cg_damping: What is added to the Fisher matrix's diagonal. None suits it to the action.
        fisher_subsample: Fisher products use one in so many steps.
        line_search_trials: How often a step may be shortened.
        line_search_shrink: The factor by which it is.
        residual_critic: Whether the critic has normalised residual ReLU layers, and not the actor's kind.
        value_sweeps: The critic's fits before each step. With 0 it has one, after. None suits it to the observation.
        value_epochs: The critic's passes over a rollout in each fit.
        value_batch_size: The rows in its minibatch.
        value_learning_rate: The rate of its Adam.
        hidden_sizes: The layers of the actor, and of the critic.
        activation: Of the actor's layers, and of a plain critic's.
        initial_log_std: The log of a new Gaussian policy's standard deviation. None suits it to the action.
        smooth_choices: Whether neighbouring choices of a MultiDiscrete also learn from each other, as amounts should.
        recurrent_size: The units of a GRU that gives the policy a memory.
        normalize_observations: Whether running statistics scale the observations.
        center_observations: Whether they also take out the mean.
        observation_clip: The largest size of a normalised entry.
        normalize_actions: Whether the policy chooses between -1 and 1, whatever the bounds.
        scale_returns: Whether rewards are divided by the deviation of their discounted sum.
        standardize_rewards: Whether their offset and scale are taken out first.
    """

    discount: Fraction | None = None
    gae_lambda: Fraction | None = None
    cost_limits: Mapping[str, float] | None = dataclasses.field(default=None, hash=False)

    max_kl: Positive | None = None
    max_kl_half_life: Count | None = None
    adaptive_kl: bool = False
    averaged_updates: Count | None = 10
    entropy_bonus: NonNegative | None = None
    clipped_likelihood: bool = True
    cg_iterations: Annotated[int, Range(1, 10_000)] = 10
    cg_damping: NonNegative | None = None
    fisher_subsample: Count = 2
    line_search_trials: Annotated[int, Range(1, 1_000)] = 10
    line_search_shrink: Annotated[float, Range(0, 1, above=True)] = 0.8

    residual_critic: bool = True
    value_sweeps: Annotated[int, Range(0, 1_000)] | None = None
    value_epochs: Annotated[int, Range(1, 10_000)] = 3
    value_batch_size: Count = 256
    value_learning_rate: Positive = 4e-3

    hidden_sizes: Sizes = (64, 64)
    activation: Activation = "tanh"
    initial_log_std: Annotated[float, Range(-20, 20)] | None = None
    smooth_choices: bool = True
    recurrent_size: LayerSize | None = None

    normalize_observations: bool = True
    center_observations: bool = True
    observation_clip: Positive | None = 10.0
    normalize_actions: bool = True
    scale_returns: bool = True
    standardize_rewards: bool = True

    fixed_settings = (
        "cost_limits",
        "averaged_updates",
        "residual_critic",
        "hidden_sizes",
        "activation",
        "smooth_choices",
        "recurrent_size",
        "normalize_observations",
        "center_observations",
        "observation_clip",
        "normalize_actions",
        "scale_returns",
        "standardize_rewards",
    )
    search_space: ClassVar = {
        "discount": [0.9, 0.95, 0.98, 0.99, 0.995],
        "gae_lambda": {"low": 0.7, "high": 1.0},
        "max_kl": {"low": 0.003, "high": 0.1, "log": True},
        "rollout_length": [16, 32, 64, 128, 256],
        "cg_damping": {"low": 0.01, "high": 0.3, "log": True},
        "value_learning_rate": {"low": 3e-4, "high": 1e-2, "log": True},
    }
    presets_path = Path(__file__).with_name("presets.toml")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.cost_limits:
            object.__setattr__(self, "cost_limits", None)  # An empty dict means the same, to a stored run too.
        elif len(self.cost_limits) > _MOST_LIMITS:
            raise ValueError(f"cost_limits takes at most {_MOST_LIMITS} keys. Add up some of the costs under one.")
