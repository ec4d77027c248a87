"""Gradient descent on the cost of a control problem. `base.py` says where the gradients come from."""

import functools

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl import ControlLoop, Policy
from tfrl.agents.ppg.base import ProblemAgent
from tfrl.agents.ppg.config import PPGConfig
from tfrl.agents.ppg.controllers import PID, Controller, NetworkController, controller_model
from tfrl.agents.ppg.model import policy_model
from tfrl.extend import Distributed, LoopKind, Metrics, Parts, Round, Scales, Schedule, TaskSpec, Trainer, loop_scales
from tfrl.math.soap import SOAP

#: The weight of the newest gradient's norm in the usual one.
_FORGETTING = 0.02
_CONTROLLER_SIZES = (24, 24)
_ONLY_FOR_PROBLEMS = ("normalize", "observe_time", "window", "hold_time", "short_horizon")
#: The updates in which the automatic learning rate first halves.
_FIRST_HALVING = 200
_OPTIMIZERS = {"soap": SOAP, "adam": keras.optimizers.Adam}


class PPG(ProblemAgent[PPGConfig]):
    """Optimal control with known, differentiable dynamics (Ainsworth et al. 2021). This is not Phasic Policy Gradient.

    The task is a `ControlProblem` or a `ControlLoop`. `steps` counts gradient updates.
    """

    config_class = PPGConfig
    task_kinds = (LoopKind, *ProblemAgent.task_kinds)

    @functools.cached_property
    def problem_scales(self) -> Scales:
        """The typical sizes of the plant's states, actions, cost and constraints."""
        if isinstance(self.problem, ControlLoop):
            return loop_scales(self.problem).plant
        return super().problem_scales

    def build(self, spec: TaskSpec) -> Parts:
        config = self.config
        if isinstance(self.problem, ControlLoop):
            policy = self._loop_policy(self.problem, spec)
        else:
            policy = self._problem_policy(spec)
        self._log_norm = None
        if config.normalize:
            self._log_norm = tf.Variable(0.0, dtype=tf.float64, trainable=False)

        model = policy.model
        optimizer = _OPTIMIZERS[config.optimizer]()
        self._trainer = Trainer(model, optimizer, max_gradient_norm=config.max_gradient_norm)
        state = {"policy": model, "optimizer": self._trainer, "log_gradient_norm": self._log_norm}
        return Parts(policy, state)

    def _problem_policy(self, spec: TaskSpec) -> Policy:
        config = self.config
        config.require_unused(("controller",), "on a ControlProblem. Describe the plant as a ControlLoop.")
        scales = self.problem_scales if config.normalize else None
        return spec.policy(policy_model(self.problem, spec.network, config, scales), stochastic=False)

    def _loop_policy(self, loop: ControlLoop, spec: TaskSpec) -> Policy:
        config = self.config
        config.require_unused(_ONLY_FOR_PROBLEMS, "on a ControlLoop. Leave it out.")
        scales = loop_scales(loop)
        controller: Controller
        if config.controller == "pid":
            config.require_unused(("hidden_sizes", "activation"), 'with controller="pid". Leave it out.')
            if spec.network:
                raise ValueError('network= has no effect with controller="pid". Leave it out.')
            controller = PID(loop, scales)
        else:
            sizes = _CONTROLLER_SIZES if config.hidden_sizes is None else config.hidden_sizes
            controller = NetworkController(loop, scales, sizes, config.activation, spec.network)

        policy = spec.policy(controller_model(controller, loop), stochastic=False, state_size=controller.state_size)
        if isinstance(controller, PID):
            policy.read_gains = controller.plant_gains
        return policy

    def update(self, data: Distributed[tuple[list[Tensor], dict[str, Tensor]]], round: Round) -> Metrics:
        # Collecting has solved the closed loop from fresh starts, and its adjoint back: `data` holds dJ/dθ.
        gradients, metrics = data.mean(lambda estimate: estimate)

        earlier_updates = round.steps - 1
        learning_rate = _rate_schedule(self.config)(earlier_updates)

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


def _rate_schedule(config: PPGConfig) -> Schedule:
    if config.learning_rate_half_life == "auto":
        # The length of the run is unknown. This steadies a short one, and never brings a long one to a halt.
        return Schedule("inverse", config.learning_rate, _FIRST_HALVING)
    return Schedule("exponential", config.learning_rate, config.learning_rate_half_life)
