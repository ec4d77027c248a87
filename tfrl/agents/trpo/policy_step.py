"""The step of the policy within its trust region (Schulman et al. 2015, appendix C)."""

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl import math
from tfrl.agents.trpo.config import TRPOConfig
from tfrl.agents.trpo.parameters import FlatModel
from tfrl.agents.trpo.samples import Samples
from tfrl.extend import Distributed, TaskSpec
from tfrl.math.distributions import Distribution
from tfrl.math.trust_region import dot


class PolicyStep:
    """Maximises the surrogate objective by an actor's weights, subject to a bound on the mean KL."""

    def __init__(self, spec: TaskSpec, config: TRPOConfig, actor: keras.Model) -> None:
        self._spec = spec
        self._config = config
        self._actor = FlatModel(actor)

    def take(
        self, samples: Distributed[Samples], fisher_samples: Distributed[Samples], max_kl: Tensor
    ) -> dict[str, Tensor]:
        """Takes the natural-gradient step that a line search accepts, if there is one. Returns its metrics."""
        config = self._config
        actor = self._actor
        start = actor.read()
        old = samples.map(lambda rows: self._distribution(start, rows))

        # The gradient g of the surrogate objective.
        gradient, entropy = samples.mean(self._gradient_and_entropy, old, start)

        # The natural gradient x, which solves Fx = g for the Fisher matrix F. Weights at a constraint stay put.
        def damped_product(vector: Tensor) -> Tensor:
            product = fisher_samples.mean(self._fisher_product, start, vector) + config.cg_damping * vector
            return actor.free_part(product, start, gradient)

        free_gradient = actor.free_part(gradient, start, gradient)
        direction = math.conjugate_gradient(damped_product, free_gradient, iterations=config.cg_iterations)

        # The step along x at which the quadratic model of the KL meets the bound. Conjugate gradient leaves its
        # residual orthogonal to x, so x'Fx equals x'g and needs no further product.
        curvature = dot(direction, gradient)
        step = direction * tf.sqrt(tf.math.divide_no_nan(2 * max_kl, curvature))

        # Shrink it until the objective improves, and the real KL is within the bound.
        def score(candidate: Tensor) -> tuple[Tensor, Tensor]:
            return samples.mean(self._gain_and_kl, old, start, actor.project(candidate))

        found = math.line_search(
            score, start, step, max_kl=max_kl, trials=config.line_search_trials, shrink=config.line_search_shrink
        )
        actor.assign(actor.project(found.parameters))
        return {
            "kl": found.kl,
            "surrogate_gain": found.gain,
            "accepted_step": found.fraction,
            "entropy": entropy,
            "gradient_norm": tf.norm(gradient),
        }

    def _gain_and_kl(
        self, rows: Samples, old: Distribution, start: Tensor, parameters: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The surrogate objective's gain over the `old` policy, whose parameters are `start`, and the KL from it."""
        new = self._distribution(parameters, rows)
        log_ratio = new.log_prob(rows.action) - old.log_prob(rows.action)
        # The ratio less one, so that a small gain is not lost in rounding.
        gains = tf.math.expm1(log_ratio) * rows.advantage
        if self._config.entropy_bonus:
            gains += self._config.entropy_bonus * (new.entropy() - old.entropy())
        gain = tf.reduce_mean(rows.weight * gains)
        if self._actor.has_penalty:
            gain -= self._actor.penalty(parameters) - tf.stop_gradient(self._actor.penalty(start))
        kl = tf.reduce_mean(rows.weight * old.kl(new))  # type: ignore[arg-type]  # Both are of one kind.
        return gain, kl

    def _gradient_and_entropy(self, rows: Samples, old: Distribution, start: Tensor) -> tuple[Tensor, Tensor]:
        def objective() -> Tensor:
            gain, _ = self._gain_and_kl(rows, old, start, start)
            return gain

        _, gradient = math.flat_gradient(objective, [start])
        return gradient, tf.reduce_mean(rows.weight * old.entropy())

    def _fisher_product(self, rows: Samples, parameters: Tensor, vector: Tensor) -> Tensor:
        return math.fisher_vector_product(self._distribution, parameters, vector, rows, weights=rows.weight)

    def _distribution(self, parameters: Tensor, rows: Samples) -> Distribution:
        outputs = self._actor(parameters, rows.features)
        return self._spec.distribution(outputs, rows.action_mask)
