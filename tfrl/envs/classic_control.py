"""Gymnasium's classic-control tasks, with its spaces, constants and time limits. A state is float32 [batch, size]."""

import math

import numpy as np
import tensorflow as tf
from gymnasium import spaces
from tensorflow import Tensor

from tfrl.envs.compiled import CompiledEnv, Step
from tfrl.math.seeds import uniform


class CartPole(CompiledEnv):
    """CartPole-v1. The state is position, velocity, angle and angular velocity."""

    max_episode_steps = 500
    _TRACK = 2.4
    _TILT = math.radians(12)

    def __init__(self) -> None:
        self.observation_space = _symmetric_box(2 * self._TRACK, np.inf, 2 * self._TILT, np.inf)
        self.action_space = spaces.Discrete(2)

    def reset(self, count: int, seed: Tensor) -> Tensor:
        return uniform([count, 4], seed, -0.05, 0.05)

    def observe(self, state: Tensor) -> Tensor:
        return state

    def step(self, state: Tensor, action: Tensor, seed: Tensor) -> Step:
        _, velocity, angle, spin = tf.unstack(state, axis=1)
        total_mass = 1.1
        pole_mass = 0.1
        half_length = 0.5
        lever = pole_mass * half_length / total_mass
        sin = tf.sin(angle)
        cos = tf.cos(angle)
        push = tf.where(action == 1, 10.0, -10.0) / total_mass + lever * spin**2 * sin
        spin_rate = (9.8 * sin - cos * push) / (half_length * 4 / 3 - lever * cos**2)
        state += 0.02 * tf.stack([velocity, push - lever * spin_rate * cos, spin, spin_rate], axis=1)
        fallen = (tf.abs(state[:, 0]) > self._TRACK) | (tf.abs(state[:, 2]) > self._TILT)
        return Step(state, tf.ones_like(angle), fallen)


class Pendulum(CompiledEnv):
    """Pendulum-v1. The state is the angle from upright and the angular velocity."""

    max_episode_steps = 200

    def __init__(self) -> None:
        self.observation_space = _symmetric_box(1, 1, 8)
        self.action_space = _symmetric_box(2)

    def reset(self, count: int, seed: Tensor) -> Tensor:
        return uniform([count, 2], seed, -1, 1) * [math.pi, 1.0]

    def observe(self, state: Tensor) -> Tensor:
        angle, spin = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(angle), tf.sin(angle), spin], axis=1)

    def step(self, state: Tensor, action: Tensor, seed: Tensor) -> Step:
        angle, spin = tf.unstack(state, axis=1)
        torque = tf.clip_by_value(action[:, 0], -2, 2)
        cost = _wrap(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = tf.clip_by_value(spin + 0.05 * (15 * tf.sin(angle) + 3 * torque), -8, 8)
        return Step(tf.stack([angle + 0.05 * spin, spin], axis=1), -cost, tf.zeros_like(cost, tf.bool))


class Acrobot(CompiledEnv):
    """Acrobot-v1. The state is the angles of the two joints, then their angular velocities."""

    max_episode_steps = 500
    _TOP_SPEEDS = np.array([4 * math.pi, 9 * math.pi], np.float32)

    def __init__(self) -> None:
        self.observation_space = _symmetric_box(1, 1, 1, 1, *self._TOP_SPEEDS)
        self.action_space = spaces.Discrete(3)

    def reset(self, count: int, seed: Tensor) -> Tensor:
        return uniform([count, 4], seed, -0.1, 0.1)

    def observe(self, state: Tensor) -> Tensor:
        shoulder, elbow, *spins = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(shoulder), tf.sin(shoulder), tf.cos(elbow), tf.sin(elbow), *spins], axis=1)

    def step(self, state: Tensor, action: Tensor, seed: Tensor) -> Step:
        torque = tf.cast(action, tf.float32) - 1
        duration = 0.2
        slopes = [self._slope(state, torque)]
        for part in (0.5, 0.5, 1.0):  # One classical Runge-Kutta step.
            slopes.append(self._slope(state + part * duration * slopes[-1], torque))
        state += duration / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
        angles = _wrap(state[:, :2])
        spins = tf.clip_by_value(state[:, 2:], -self._TOP_SPEEDS, self._TOP_SPEEDS)
        raised = -tf.cos(angles[:, 0]) - tf.cos(angles[:, 0] + angles[:, 1]) > 1
        return Step(tf.concat([angles, spins], axis=1), tf.where(raised, 0.0, -1.0), raised)

    @staticmethod
    def _slope(state: Tensor, torque: Tensor) -> Tensor:
        """The equations of Sutton and Barto's book, for links of unit mass, length and inertia."""
        shoulder, elbow, shoulder_spin, elbow_spin = tf.unstack(state, axis=1)
        inertia = 3.5 + tf.cos(elbow)
        coupling = 1.25 + 0.5 * tf.cos(elbow)
        sin = tf.sin(elbow)
        outer_load = 4.9 * tf.sin(shoulder + elbow)
        load = 14.7 * tf.sin(shoulder) + outer_load - sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin)
        drive = torque + coupling / inertia * load - 0.5 * shoulder_spin**2 * sin - outer_load
        elbow_rate = drive / (1.25 - coupling**2 / inertia)
        return tf.stack([shoulder_spin, elbow_spin, -(coupling * elbow_rate + load) / inertia, elbow_rate], axis=1)


class MountainCar(CompiledEnv):
    """MountainCar-v0. The state is position and velocity."""

    max_episode_steps = 200

    def __init__(self) -> None:
        self.observation_space = _valley()
        self.action_space = spaces.Discrete(3)

    def reset(self, count: int, seed: Tensor) -> Tensor:
        return _park(count, seed)

    def observe(self, state: Tensor) -> Tensor:
        return state

    def step(self, state: Tensor, action: Tensor, seed: Tensor) -> Step:
        state, arrived = _drive(state, 0.001 * (tf.cast(action, tf.float32) - 1), goal=0.5)
        return Step(state, -tf.ones_like(arrived, tf.float32), arrived)


class MountainCarContinuous(CompiledEnv):
    """MountainCarContinuous-v0. The state is position and velocity."""

    max_episode_steps = 999

    def __init__(self) -> None:
        self.observation_space = _valley()
        self.action_space = _symmetric_box(1)

    def reset(self, count: int, seed: Tensor) -> Tensor:
        return _park(count, seed)

    def observe(self, state: Tensor) -> Tensor:
        return state

    def step(self, state: Tensor, action: Tensor, seed: Tensor) -> Step:
        state, arrived = _drive(state, 0.0015 * tf.clip_by_value(action[:, 0], -1, 1), goal=0.45)
        return Step(state, tf.where(arrived, 100.0, 0.0) - 0.1 * action[:, 0] ** 2, arrived)


def _symmetric_box(*high: float) -> spaces.Box:
    return spaces.Box(-np.array(high, np.float32), np.array(high, np.float32))


def _wrap(angle: Tensor) -> Tensor:
    return angle - 2 * math.pi * tf.floor(angle / (2 * math.pi) + 0.5)


def _valley() -> spaces.Box:
    return spaces.Box(np.array([-1.2, -0.07], np.float32), np.array([0.6, 0.07], np.float32))


def _park(count: int, seed: Tensor) -> Tensor:
    return tf.stack([uniform([count], seed, -0.6, -0.4), tf.zeros([count])], axis=1)


def _drive(state: Tensor, push: Tensor, goal: float) -> tuple[Tensor, Tensor]:
    current, velocity = tf.unstack(state, axis=1)
    velocity = tf.clip_by_value(velocity + push - 0.0025 * tf.cos(3 * current), -0.07, 0.07)
    current = tf.clip_by_value(current + velocity, -1.2, 0.6)
    velocity = tf.where((current <= -1.2) & (velocity < 0), 0.0, velocity)
    return tf.stack([current, velocity], axis=1), (current >= goal) & (velocity >= 0)
