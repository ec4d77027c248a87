"""The step of the policy within its trust region (Schulman et al. 2015, appendix C)."""

from typing import NamedTuple

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl import math
from tfrl.agents.trpo.bounded_step import Allowance, Bounds, bounded_mixture
from tfrl.agents.trpo.config import TRPOConfig
from tfrl.agents.trpo.parameters import FlatModel
from tfrl.agents.trpo.recipe import cg_damping
from tfrl.agents.trpo.samples import Samples
from tfrl.extend import Distributed, TaskSpec
from tfrl.math.distributions import Distribution, clipped_log_prob
from tfrl.math.trust_region import dot


class Objective(NamedTuple):
    """What a step maximises besides the return's surrogate."""

    entropy_bonus: Tensor | None = None
    weights: Tensor | None = None  # [1 + key], of the return's objective and of each cost's surrogate


class _Solution(NamedTuple):
    """The natural gradient of one surrogate, and what came with it."""

    direction: Tensor
    product: Tensor  # of the damped Fisher matrix and `direction`
    gradient_norm: Tensor
    entropy: Tensor


class PolicyStep:
    """Maximises the surrogate objective by an actor's weights, subject to a bound on the mean KL."""

    def __init__(self, spec: TaskSpec, config: TRPOConfig, actor: keras.Model) -> None:
        self._spec = spec
        self._config = config
        self._damping = cg_damping(config, spec.actions)
        self._actor = FlatModel(actor)

    def take(
        self, samples: Distributed[Samples], fisher_samples: Distributed[Samples], objective: Objective, max_kl: Tensor
    ) -> dict[str, Tensor]:
        """Takes the natural-gradient step that a line search accepts, if there is one. Returns its metrics."""
        start = self._actor.read()
        old = samples.map(lambda rows: self._distribution(start, rows))

        # The gradient g of the surrogate objective, and the natural gradient x.
        gradient, entropy = samples.mean(self._gradient_and_entropy, old, start, objective)
        direction = self._natural_gradient(fisher_samples, start, gradient)

        # The step along x at which the quadratic model of the KL meets the bound. Conjugate gradient leaves its
        # residual orthogonal to x, so x'Fx equals x'g and needs no further product.
        curvature = dot(direction, gradient)
        step = direction * tf.sqrt(tf.math.divide_no_nan(2 * max_kl, curvature))
        metrics = self._search(samples, old, start, step, max_kl, objective)
        return metrics | {"entropy": entropy, "gradient_norm": tf.norm(gradient)}

    def take_within(
        self,
        allowance: Allowance,
        samples: Distributed[Samples],
        fisher_samples: Distributed[Samples],
        objective: Objective,
        max_kl: Tensor,
    ) -> tuple[dict[str, Tensor], Bounds]:
        """As `take`, with a bound on the change of each cost."""
        start = self._actor.read()
        old = samples.map(lambda rows: self._distribution(start, rows))

        def solve(weights: Tensor) -> _Solution:
            weighted = objective._replace(weights=weights)
            gradient, entropy = samples.mean(self._gradient_and_entropy, old, start, weighted)
            direction = self._natural_gradient(fisher_samples, start, gradient)
            return _Solution(
                direction, self._damped_product(fisher_samples, start, direction), tf.norm(gradient), entropy
            )

        # A row for the return and one for each cost.
        count = 1 + samples.values[0].cost_advantage.shape[1]
        dtypes = _Solution(*[tf.float32] * len(_Solution._fields))
        solved = tf.map_fn(solve, tf.eye(count), fn_output_signature=dtypes, parallel_iterations=1)
        gram = tf.matmul(solved.direction, solved.product, transpose_b=True)
        weights, bounds = bounded_mixture((gram + tf.transpose(gram)) / 2, max_kl, allowance)
        step = tf.linalg.matvec(solved.direction, weights, transpose_a=True)

        # That is the natural gradient of the surrogates under the same weights, so the search judges by their sum.
        shares = tf.math.divide_no_nan(weights, tf.reduce_sum(tf.abs(weights)))
        metrics = self._search(samples, old, start, step, max_kl, objective._replace(weights=shares))
        return metrics | {"entropy": solved.entropy[0], "gradient_norm": solved.gradient_norm[0]}, bounds

    def _natural_gradient(self, fisher_samples: Distributed[Samples], start: Tensor, gradient: Tensor) -> Tensor:
        """The x that solves Fx = g, for the damped Fisher matrix F. Weights at a constraint stay put."""
        actor = self._actor

        def free_product(vector: Tensor) -> Tensor:
            return actor.free_part(self._damped_product(fisher_samples, start, vector), start, gradient)

        free_gradient = actor.free_part(gradient, start, gradient)
        return math.conjugate_gradient(free_product, free_gradient, iterations=self._config.cg_iterations)

    def _damped_product(self, fisher_samples: Distributed[Samples], start: Tensor, vector: Tensor) -> Tensor:
        return fisher_samples.mean(self._fisher_product, start, vector) + self._damping * vector

    def _search(
        self,
        samples: Distributed[Samples],
        old: Distributed[Distribution],
        start: Tensor,
        step: Tensor,
        max_kl: Tensor,
        objective: Objective,
    ) -> dict[str, Tensor]:
        """Shrinks a step until the objective improves and the real KL is within the bound, and takes it."""
        config = self._config
        actor = self._actor

        def score(candidate: Tensor) -> tuple[Tensor, Tensor]:
            return samples.mean(self._gain_and_kl, old, start, actor.project(candidate), objective)

        found = math.line_search(
            score, start, step, max_kl=max_kl, trials=config.line_search_trials, shrink=config.line_search_shrink
        )
        actor.assign(actor.project(found.parameters))
        return {"kl": found.kl, "surrogate_gain": found.gain, "accepted_step": found.fraction}

    def _gain_and_kl(
        self, rows: Samples, old: Distribution, start: Tensor, parameters: Tensor, objective: Objective
    ) -> tuple[Tensor, Tensor]:
        """The surrogate objective's gain over the `old` policy, whose parameters are `start`, and the KL from it."""
        entropy_bonus, weights = objective
        new = self._distribution(parameters, rows)
        log_ratio = self._log_prob(new, rows) - self._log_prob(old, rows)
        # The ratio less one, so that a small gain is not lost in rounding.
        ratio_change = tf.math.expm1(log_ratio)
        gains = ratio_change * rows.advantage
        if entropy_bonus is not None:
            gains += entropy_bonus * (new.entropy() - old.entropy())
        gain = tf.reduce_mean(rows.weight * gains)
        if self._actor.has_penalty:
            gain -= self._actor.penalty(parameters) - tf.stop_gradient(self._actor.penalty(start))
        if weights is not None:
            cost_advantage = tf.linalg.matvec(rows.cost_advantage, weights[1:])
            gain = weights[0] * gain + tf.reduce_mean(rows.weight * ratio_change * cost_advantage)
        kl = tf.reduce_mean(rows.weight * old.kl(new))  # type: ignore[arg-type]  # Both are of one kind.
        return gain, kl

    def _gradient_and_entropy(
        self, rows: Samples, old: Distribution, start: Tensor, objective: Objective
    ) -> tuple[Tensor, Tensor]:
        def surrogate() -> Tensor:
            gain, _ = self._gain_and_kl(rows, old, start, start, objective)
            return gain

        _, gradient = math.flat_gradient(surrogate, [start])
        return gradient, tf.reduce_mean(rows.weight * old.entropy())

    def _log_prob(self, distribution: Distribution, rows: Samples) -> Tensor:
        continuous = self._spec.actions.continuous
        if continuous and self._config.clipped_likelihood:
            return clipped_log_prob(distribution, rows.action, *continuous.choice_bounds())
        return distribution.log_prob(rows.action)

    def _fisher_product(self, rows: Samples, parameters: Tensor, vector: Tensor) -> Tensor:
        return math.fisher_vector_product(self._distribution, parameters, vector, rows, weights=rows.weight)

    def _distribution(self, parameters: Tensor, rows: Samples) -> Distribution:
        outputs = self._actor(parameters, rows.features)
        return self._spec.distribution(outputs, rows.action_mask)
