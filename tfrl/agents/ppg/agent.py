"""Gradient descent on the cost of a control problem, with continuous-time policy gradients."""

from typing import Any

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents.ppg.config import PPGConfig
from tfrl.agents.ppg.model import policy_model
from tfrl.extend import Distributed, Parts, ProblemAgent, Round, Schedule, TaskSpec, Trainer
from tfrl.math.soap import SOAP

_FORGETTING = 0.02


class PPG(ProblemAgent[PPGConfig]):
    """Optimal control with known, differentiable dynamics (Ainsworth et al. 2021). This is not Phasic Policy Gradient.

    The task is a `ControlProblem`. `steps` counts gradient updates.
    """

    config_class = PPGConfig

    def build(self, spec: TaskSpec) -> Parts:
        config = self.config
        model = policy_model(self.problem, spec.network, config, self._scales if config.normalize else None)
        self._trainer = Trainer(
            model,
            SOAP() if config.optimizer == "soap" else keras.optimizers.Adam(),
            max_gradient_norm=config.max_gradient_norm,
        )
        self._log_norm = tf.Variable(0.0, dtype=tf.float64, trainable=False) if config.normalize else None
        state = {"policy": model, "optimizer": self._trainer, "log_gradient_norm": self._log_norm}
        return Parts(spec.policy(model, stochastic=False), state)

    def update(self, data: Distributed[tuple[list[Tensor], dict[str, Tensor]]], round: Round) -> dict[str, Any]:
        config = self.config
        gradients, metrics = data.mean(lambda own: own)
        rate = Schedule("exponential", config.learning_rate, config.learning_rate_half_life)(round.steps - 1)
        norm = self._trainer.step(gradients, learning_rate=rate, unit=self._usual_norm(gradients, round.steps))
        return metrics | {"gradient_norm": norm, "learning_rate": rate}

    def _usual_norm(self, gradients: list[Tensor], steps: Tensor) -> Tensor | None:
        """The geometric mean of recent gradients' norms. Measured in it, Adam and clipping see no unit of cost."""
        if self._log_norm is None:
            return None
        norm = tf.linalg.global_norm([tf.cast(each, tf.float64) for each in gradients])
        weight = tf.maximum(1 / tf.cast(steps, tf.float64), _FORGETTING)
        before = self._log_norm.read_value()
        after = tf.where(norm > 0, before + weight * (tf.math.log(norm) - before), before)
        self._log_norm.assign(after)
        return tf.exp(after)
