"""Gradient descent on the cost of a control problem. `base.py` says where the gradients come from."""

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents.ppg.base import ProblemAgent
from tfrl.agents.ppg.config import PPGConfig
from tfrl.agents.ppg.model import policy_model
from tfrl.extend import Distributed, Metrics, Parts, Round, Schedule, TaskSpec, Trainer
from tfrl.math.soap import SOAP

#: The weight of the newest gradient's norm in the usual one.
_FORGETTING = 0.02
_OPTIMIZERS = {"soap": SOAP, "adam": keras.optimizers.Adam}


class PPG(ProblemAgent[PPGConfig]):
    """Optimal control with known, differentiable dynamics (Ainsworth et al. 2021). This is not Phasic Policy Gradient.

    The task is a `ControlProblem`. `steps` counts gradient updates.
    """

    config_class = PPGConfig

    def build(self, spec: TaskSpec) -> Parts:
        config = self.config
        scales = None
        self._log_norm = None
        if config.normalize:
            scales = self.problem_scales
            self._log_norm = tf.Variable(0.0, dtype=tf.float64, trainable=False)

        model = policy_model(self.problem, spec.network, config, scales)
        optimizer = _OPTIMIZERS[config.optimizer]()
        self._trainer = Trainer(model, optimizer, max_gradient_norm=config.max_gradient_norm)
        state = {"policy": model, "optimizer": self._trainer, "log_gradient_norm": self._log_norm}
        return Parts(spec.policy(model, stochastic=False), state)

    def update(self, data: Distributed[tuple[list[Tensor], dict[str, Tensor]]], round: Round) -> Metrics:
        config = self.config
        # Collecting has solved the closed loop from fresh starts, and its adjoint back: `data` holds dJ/dθ.
        gradients, metrics = data.mean(lambda estimate: estimate)

        schedule = Schedule("exponential", config.learning_rate, config.learning_rate_half_life)
        earlier_updates = round.steps - 1
        learning_rate = schedule(earlier_updates)

        usual_norm = self._update_usual_norm(gradients, round.steps)
        norm = self._trainer.step(gradients, learning_rate=learning_rate, unit=usual_norm)
        return metrics | {"gradient_norm": norm, "learning_rate": learning_rate}

    def _update_usual_norm(self, gradients: list[Tensor], steps: Tensor) -> Tensor | None:
        """The geometric mean of recent norms. Measured in it, the optimiser and the clipping see no unit of cost."""
        if self._log_norm is None:
            return None
        norm = tf.linalg.global_norm([tf.cast(gradient, tf.float64) for gradient in gradients])
        # A plain mean at first, so that the starting value leaves no trace.
        weight = tf.maximum(1 / tf.cast(steps, tf.float64), _FORGETTING)
        before = self._log_norm.read_value()
        moved = before + weight * (tf.math.log(norm) - before)
        after = tf.where(norm > 0, moved, before)
        self._log_norm.assign(after)
        return tf.exp(after)
