"""The mechanical problems of Ainsworth et al. (2021). Units are metres, seconds and radians."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.seeds import normal, split, uniform
from tfrl.problems.problem import ControlProblem


class Pendulum(ControlProblem):
    """Swing a pendulum up and hold it there. The state is (angle, its rate), with 0 hanging down; u is a torque."""

    def __init__(self, *, horizon: float = 5.0, dtype: tf.DType | str = "float32") -> None:
        super().__init__(self._dynamics, self._cost, self._starts, horizon, 1, angles=[0], dtype=dtype)

    def _dynamics(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        angle, rate = tf.unstack(x, axis=1)
        return tf.stack([rate, u[:, 0] - 9.8 * tf.sin(angle)], axis=1)

    def _cost(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        angle, rate = tf.unstack(x, axis=1)
        return tf.square(angle % (2 * math.pi) - math.pi) + 0.1 * tf.square(rate) + 0.001 * _squared_norm(u)

    def _starts(self, count: int, seed: Tensor) -> Tensor:
        return _uniform(count, seed, [0, -1], [2 * math.pi, 1])


class DifferentialDrive(ControlProblem):
    """Drive a two-wheeled robot to the origin.

    The state is (x, y, heading, left wheel's rate, right wheel's rate), and u accelerates the wheels, which have
    radius 0.5 and are 1 apart.
    """

    def __init__(self, *, horizon: float = 5.0, dtype: tf.DType | str = "float32") -> None:
        super().__init__(self._dynamics, self._cost, self._starts, horizon, 2, angles=[2], dtype=dtype)

    def _dynamics(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        _, _, heading, left, right = tf.unstack(x, axis=1)
        speed = 0.25 * (left + right)
        turn = 0.5 * (right - left)
        return tf.stack([speed * tf.cos(heading), speed * tf.sin(heading), turn, *tf.unstack(u, axis=1)], axis=1)

    def _cost(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        return _squared_norm(x[:, :2]) + 0.1 * (_squared_norm(x[:, 3:]) + _squared_norm(u))

    def _starts(self, count: int, seed: Tensor) -> Tensor:
        return _uniform(count, seed, [-5, -5, 0, 0, 0], [5, 5, 2 * math.pi, 0, 0])


class CartPoleSwingUp(ControlProblem):
    """Swing up a pole on a cart, and balance it.

    The state is (position, angle, velocity, the angle's rate), with 0 upright. u in [-1, 1] pushes with up to 10 N.
    """

    def __init__(self, *, horizon: float = 3.0, dtype: tf.DType | str = "float32") -> None:
        super().__init__(
            self._dynamics, self._cost, self._starts, horizon, 1, action_bounds=(-1, 1), angles=[1], dtype=dtype
        )

    def _dynamics(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        _, angle, velocity, rate = tf.unstack(x, axis=1)
        mass = 1.1
        inertia = 0.03442
        coupling = 0.05 * tf.cos(angle)
        force = 10 * u[:, 0] + 0.05 * tf.square(rate) * tf.sin(angle)
        torque = 0.4905 * tf.sin(angle)
        determinant = mass * inertia - tf.square(coupling)
        acceleration = (inertia * force - coupling * torque) / determinant
        return tf.stack([velocity, rate, acceleration, (mass * torque - coupling * force) / determinant], axis=1)

    def _cost(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        return 0.01 * tf.square(x[:, 0]) - tf.cos(x[:, 1])

    def _starts(self, count: int, seed: Tensor) -> Tensor:
        return _uniform(count, seed, [-0.1, math.pi - 0.1, 0, 0], [0.1, math.pi + 0.1, 0, 0])


class Quadrotor(ControlProblem):
    """Fly a rigid body of unit mass and inertia to the origin.

    The state is the position (z up), the Z-Y-X angles (roll, pitch, yaw), the velocity in the world's frame and the
    angular velocity in the body's. u is the thrust along the body's z axis, and three torques.
    """

    def __init__(self, *, horizon: float = 5.0, dtype: tf.DType | str = "float32") -> None:
        super().__init__(self._dynamics, self._cost, self._starts, horizon, 4, angles=[3, 4, 5], dtype=dtype)

    def _dynamics(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        sin_roll, sin_pitch, sin_yaw = tf.unstack(tf.sin(x[:, 3:6]), axis=1)
        cos_roll, cos_pitch, cos_yaw = tf.unstack(tf.cos(x[:, 3:6]), axis=1)
        p, q, r = tf.unstack(x[:, 9:], axis=1)
        yaw_rate = (q * sin_roll + r * cos_roll) / cos_pitch
        angle_rates = [p + yaw_rate * sin_pitch, q * cos_roll - r * sin_roll, yaw_rate]
        thrust = u[:, 0]
        acceleration = [
            thrust * (cos_yaw * sin_pitch * cos_roll + sin_yaw * sin_roll),
            thrust * (sin_yaw * sin_pitch * cos_roll - cos_yaw * sin_roll),
            thrust * cos_pitch * cos_roll - 9.8,
        ]
        # With equal inertia about every axis there is no gyroscopic torque.
        return tf.concat([x[:, 6:9], tf.stack(angle_rates + acceleration, axis=1), u[:, 1:]], axis=1)

    def _cost(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        return _squared_norm(x[:, :3]) + _squared_norm(x[:, 6:9]) + 0.01 * _squared_norm(u)

    def _starts(self, count: int, seed: Tensor) -> Tensor:
        first, second = split(seed, 2)
        position = _uniform(count, first, [-2.5] * 3, [2.5] * 3)
        return tf.concat([position, 0.1 * normal([count, 9], second)], axis=1)


def _squared_norm(vectors: Tensor) -> Tensor:
    return tf.reduce_sum(tf.square(vectors), axis=1)


def _uniform(count: int, seed: Tensor, low: Sequence[float], high: Sequence[float]) -> Tensor:
    return low + uniform([count, len(low)], seed) * np.subtract(high, low)
