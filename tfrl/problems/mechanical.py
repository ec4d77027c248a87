"""The mechanical problems of Ainsworth et al. (2021). Units are metres, seconds and radians."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.seeds import normal, split, uniform
from tfrl.problems.problem import ControlProblem

_GRAVITY = 9.8


class Pendulum(ControlProblem):
    """Swing a pendulum up and hold it there. The state is (angle, its rate), with 0 hanging down; u is a torque."""

    def __init__(self, *, horizon: float = 5.0, dtype: tf.DType | str = "float32") -> None:
        super().__init__(self._dynamics, self._cost, self._starts, horizon, action_size=1, angles=[0], dtype=dtype)

    def _dynamics(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        angle, rate = tf.unstack(x, axis=1)
        acceleration = u[:, 0] - _GRAVITY * tf.sin(angle)
        return tf.stack([rate, acceleration], axis=1)

    def _cost(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        angle, rate = tf.unstack(x, axis=1)
        from_upright = angle % (2 * math.pi) - math.pi
        return tf.square(from_upright) + 0.1 * tf.square(rate) + 0.001 * _squared_norm(u)

    def _starts(self, count: int, seed: Tensor) -> Tensor:
        return _uniform(count, seed, [0, -1], [2 * math.pi, 1])


class DifferentialDrive(ControlProblem):
    """Drive a two-wheeled robot to the origin.

    The state is (x, y, heading, left wheel's rate, right wheel's rate), and u accelerates the wheels, which have
    radius 0.5 and are 1 apart.
    """

    def __init__(self, *, horizon: float = 5.0, dtype: tf.DType | str = "float32") -> None:
        super().__init__(self._dynamics, self._cost, self._starts, horizon, action_size=2, angles=[2], dtype=dtype)

    def _dynamics(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        _, _, heading, left, right = tf.unstack(x, axis=1)
        speed = 0.25 * (left + right)
        turn = 0.5 * (right - left)
        velocity = [speed * tf.cos(heading), speed * tf.sin(heading)]
        wheel_accelerations = tf.unstack(u, axis=1)
        return tf.stack([*velocity, turn, *wheel_accelerations], axis=1)

    def _cost(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        position = x[:, :2]
        wheel_rates = x[:, 3:]
        effort = _squared_norm(wheel_rates) + _squared_norm(u)
        return _squared_norm(position) + 0.1 * effort

    def _starts(self, count: int, seed: Tensor) -> Tensor:
        return _uniform(count, seed, [-5, -5, 0, 0, 0], [5, 5, 2 * math.pi, 0, 0])


class CartPoleSwingUp(ControlProblem):
    """Swing up a pole on a cart, and balance it.

    The state is (position, angle, velocity, the angle's rate), with 0 upright. u in [-1, 1] pushes with up to 10 N.
    """

    def __init__(self, *, horizon: float = 3.0, dtype: tf.DType | str = "float32") -> None:
        super().__init__(
            self._dynamics,
            self._cost,
            self._starts,
            horizon,
            action_size=1,
            action_bounds=(-1, 1),
            angles=[1],
            dtype=dtype,
        )

    def _dynamics(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        _, angle, velocity, rate = tf.unstack(x, axis=1)
        mass = 1.1  # Of the cart and the pole together.
        inertia = 0.03442  # Of the pole, about its hinge.
        moment = 0.05  # The pole's mass times the distance from the hinge to its centre.
        weight_moment = 0.4905  # That, times gravity.
        force = 10 * u[:, 0] + moment * tf.square(rate) * tf.sin(angle)
        torque = weight_moment * tf.sin(angle)

        # Cramer's rule for the mass matrix [[mass, coupling], [coupling, inertia]].
        coupling = moment * tf.cos(angle)
        determinant = mass * inertia - tf.square(coupling)
        acceleration = (inertia * force - coupling * torque) / determinant
        angular_acceleration = (mass * torque - coupling * force) / determinant
        return tf.stack([velocity, rate, acceleration, angular_acceleration], axis=1)

    def _cost(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        position = x[:, 0]
        angle = x[:, 1]
        return 0.01 * tf.square(position) - tf.cos(angle)

    def _starts(self, count: int, seed: Tensor) -> Tensor:
        return _uniform(count, seed, [-0.1, math.pi - 0.1, 0, 0], [0.1, math.pi + 0.1, 0, 0])


class Quadrotor(ControlProblem):
    """Fly a rigid body of unit mass and inertia to the origin.

    The state is the position (z up), the Z-Y-X angles (roll, pitch, yaw), the velocity in the world's frame and the
    angular velocity in the body's. u is the thrust along the body's z axis, and three torques.
    """

    def __init__(self, *, horizon: float = 5.0, dtype: tf.DType | str = "float32") -> None:
        super().__init__(
            self._dynamics, self._cost, self._starts, horizon, action_size=4, angles=[3, 4, 5], dtype=dtype
        )

    def _dynamics(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        angles = x[:, 3:6]
        velocity = x[:, 6:9]
        sin_roll, sin_pitch, sin_yaw = tf.unstack(tf.sin(angles), axis=1)
        cos_roll, cos_pitch, cos_yaw = tf.unstack(tf.cos(angles), axis=1)

        p, q, r = tf.unstack(x[:, 9:], axis=1)  # The angular velocity about the body's x, y and z.
        yaw_rate = (q * sin_roll + r * cos_roll) / cos_pitch
        roll_rate = p + yaw_rate * sin_pitch
        pitch_rate = q * cos_roll - r * sin_roll
        angle_rates = [roll_rate, pitch_rate, yaw_rate]

        thrust = u[:, 0]
        acceleration = [
            thrust * (cos_yaw * sin_pitch * cos_roll + sin_yaw * sin_roll),
            thrust * (sin_yaw * sin_pitch * cos_roll - cos_yaw * sin_roll),
            thrust * cos_pitch * cos_roll - _GRAVITY,
        ]
        # With equal inertia about every axis there is no gyroscopic torque.
        angular_acceleration = u[:, 1:]
        return tf.concat([velocity, tf.stack([*angle_rates, *acceleration], axis=1), angular_acceleration], axis=1)

    def _cost(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        position = x[:, :3]
        velocity = x[:, 6:9]
        return _squared_norm(position) + _squared_norm(velocity) + 0.01 * _squared_norm(u)

    def _starts(self, count: int, seed: Tensor) -> Tensor:
        position_seed, others_seed = split(seed, 2)
        position = _uniform(count, position_seed, [-2.5] * 3, [2.5] * 3)
        others = 0.1 * normal([count, 9], others_seed)
        return tf.concat([position, others], axis=1)


def _squared_norm(vectors: Tensor) -> Tensor:
    return tf.reduce_sum(tf.square(vectors), axis=1)


def _uniform(count: int, seed: Tensor, low: Sequence[float], high: Sequence[float]) -> Tensor:
    return low + uniform([count, len(low)], seed) * np.subtract(high, low)
