"""Gradient descent on the cost of a control problem, with continuous-time policy gradients."""

from typing import Any

import keras
from tensorflow import Tensor

from tfrl.extend import Distributed, Parts, ProblemAgent, Round, Schedule, TaskSpec, Trainer
from tfrl.ppg.config import PPGConfig
from tfrl.ppg.model import policy_model


class PPG(ProblemAgent[PPGConfig]):
    """Optimal control with known, differentiable dynamics (Ainsworth et al. 2021). This is not Phasic Policy Gradient.

    The task is a `ControlProblem`. `steps` counts gradient updates.
    """

    config_class = PPGConfig

    def build(self, spec: TaskSpec) -> Parts:
        config = self.config
        model = policy_model(self.problem, spec.network, config)
        self._trainer = Trainer(model, keras.optimizers.Adam(), max_gradient_norm=config.max_gradient_norm)
        return Parts(spec.policy(model, stochastic=False), {"policy": model, "optimizer": self._trainer})

    def update(self, data: Distributed[tuple[list[Tensor], dict[str, Tensor]]], round: Round) -> dict[str, Any]:
        config = self.config
        gradients, metrics = data.mean(lambda own: own)
        rate = Schedule("exponential", config.learning_rate, config.learning_rate_half_life)(round.steps - 1)
        norm = self._trainer.step(gradients, learning_rate=rate)
        return metrics | {"gradient_norm": norm, "learning_rate": rate}
