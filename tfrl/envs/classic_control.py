"""Gymnasium's classic-control tasks, with its spaces, constants and time limits. A state is float32 [batch, size]."""

import math

import numpy as np
import tensorflow as tf
from gymnasium import spaces
from tensorflow import Tensor

from tfrl.envs.compiled import CompiledEnv, Step
from tfrl.math.seeds import uniform

_GRAVITY = 9.8
# The mountain cars' valley.
_LEFT_WALL = -1.2
_RIGHT_END = 0.6
_CAR_TOP_SPEED = 0.07


class CartPole(CompiledEnv):
    """CartPole-v1. The state is position, velocity, angle and angular velocity."""

    max_episode_steps = 500
    _TRACK = 2.4  # An episode ends this far from the middle,
    _TILT = math.radians(12)  # or at this angle.
    _FORCE = 10.0
    _TOTAL_MASS = 1.1
    _POLE_MASS = 0.1
    _HALF_LENGTH = 0.5
    _TIME_STEP = 0.02

    def __init__(self) -> None:
        self.observation_space = _symmetric_box(2 * self._TRACK, np.inf, 2 * self._TILT, np.inf)
        self.action_space = spaces.Discrete(2)

    def reset(self, count: int, seed: Tensor) -> Tensor:
        return uniform([count, 4], seed, -0.05, 0.05)

    def observe(self, state: Tensor) -> Tensor:
        return state

    def step(self, state: Tensor, action: Tensor, seed: Tensor) -> Step:
        _, velocity, angle, spin = tf.unstack(state, axis=1)
        sin = tf.sin(angle)
        cos = tf.cos(angle)
        force = tf.where(action == 1, self._FORCE, -self._FORCE)

        # The equations of Florian (2007), without friction.
        lever = self._POLE_MASS * self._HALF_LENGTH / self._TOTAL_MASS
        centrifugal = lever * spin**2 * sin
        push = force / self._TOTAL_MASS + centrifugal
        effective_length = self._HALF_LENGTH * 4 / 3 - lever * cos**2
        spin_rate = (_GRAVITY * sin - cos * push) / effective_length
        acceleration = push - lever * spin_rate * cos
        slope = tf.stack([velocity, acceleration, spin, spin_rate], axis=1)
        state += self._TIME_STEP * slope

        off_track = tf.abs(state[:, 0]) > self._TRACK
        fallen = tf.abs(state[:, 2]) > self._TILT
        return Step(state, reward=tf.ones_like(angle), terminated=off_track | fallen)


class Pendulum(CompiledEnv):
    """Pendulum-v1. The state is the angle from upright and the angular velocity."""

    max_episode_steps = 200
    _TOP_SPEED = 8
    _MAX_TORQUE = 2
    _TIME_STEP = 0.05

    def __init__(self) -> None:
        self.observation_space = _symmetric_box(1, 1, self._TOP_SPEED)
        self.action_space = _symmetric_box(self._MAX_TORQUE)

    def reset(self, count: int, seed: Tensor) -> Tensor:
        return uniform([count, 2], seed, -1, 1) * [math.pi, 1.0]

    def observe(self, state: Tensor) -> Tensor:
        angle, spin = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(angle), tf.sin(angle), spin], axis=1)

    def step(self, state: Tensor, action: Tensor, seed: Tensor) -> Step:
        angle, spin = tf.unstack(state, axis=1)
        torque = tf.clip_by_value(action[:, 0], -self._MAX_TORQUE, self._MAX_TORQUE)
        cost = _wrap(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2

        # A rod of unit mass and length, under a gravity of 10.
        spin_rate = 15 * tf.sin(angle) + 3 * torque
        spin += self._TIME_STEP * spin_rate
        spin = tf.clip_by_value(spin, -self._TOP_SPEED, self._TOP_SPEED)
        angle += self._TIME_STEP * spin
        state = tf.stack([angle, spin], axis=1)
        return Step(state, reward=-cost, terminated=tf.zeros_like(cost, tf.bool))


class Acrobot(CompiledEnv):
    """Acrobot-v1. The state is the angles of the two joints, then their angular velocities."""

    max_episode_steps = 500
    _TOP_SPEEDS = np.array([4 * math.pi, 9 * math.pi], np.float32)
    _TIME_STEP = 0.2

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
        state = self._runge_kutta_step(state, torque)
        angles = _wrap(state[:, :2])
        spins = tf.clip_by_value(state[:, 2:], -self._TOP_SPEEDS, self._TOP_SPEEDS)
        state = tf.concat([angles, spins], axis=1)

        shoulder, elbow = tf.unstack(angles, axis=1)
        tip_height = -tf.cos(shoulder) - tf.cos(shoulder + elbow)
        raised = tip_height > 1
        return Step(state, reward=tf.where(raised, 0.0, -1.0), terminated=raised)

    def _runge_kutta_step(self, state: Tensor, torque: Tensor) -> Tensor:
        """One step of the classical fourth-order method."""
        duration = self._TIME_STEP
        first = self._slope(state, torque)
        second = self._slope(state + duration / 2 * first, torque)
        third = self._slope(state + duration / 2 * second, torque)
        fourth = self._slope(state + duration * third, torque)
        weighted = first + 2 * second + 2 * third + fourth
        return state + duration / 6 * weighted

    @staticmethod
    def _slope(state: Tensor, torque: Tensor) -> Tensor:
        """The equations of Sutton and Barto's book, for links of unit mass, length and inertia."""
        shoulder, elbow, shoulder_spin, elbow_spin = tf.unstack(state, axis=1)
        sin = tf.sin(elbow)
        cos = tf.cos(elbow)
        # The mass matrix is [[inertia, coupling], [coupling, outer_inertia]].
        inertia = 3.5 + cos
        coupling = 1.25 + 0.5 * cos
        outer_inertia = 1.25

        outer_weight = 4.9 * tf.sin(shoulder + elbow)
        inner_weight = 14.7 * tf.sin(shoulder)
        coriolis = sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin)
        centrifugal = 0.5 * shoulder_spin**2 * sin
        load = inner_weight + outer_weight - coriolis
        drive = torque + coupling / inertia * load - centrifugal - outer_weight
        elbow_rate = drive / (outer_inertia - coupling**2 / inertia)
        shoulder_rate = -(coupling * elbow_rate + load) / inertia
        return tf.stack([shoulder_spin, elbow_spin, shoulder_rate, elbow_rate], axis=1)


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
        direction = tf.cast(action, tf.float32) - 1
        state, arrived = _drive(state, push=0.001 * direction, goal=0.5)
        return Step(state, reward=-tf.ones_like(arrived, tf.float32), terminated=arrived)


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
        asked = action[:, 0]
        throttle = tf.clip_by_value(asked, -1, 1)
        state, arrived = _drive(state, push=0.0015 * throttle, goal=0.45)
        prize = tf.where(arrived, 100.0, 0.0)
        # As in Gymnasium, the fuel is charged before the action is clipped.
        fuel = 0.1 * asked**2
        return Step(state, reward=prize - fuel, terminated=arrived)


def _symmetric_box(*limits: float) -> spaces.Box:
    high = np.array(limits, np.float32)
    return spaces.Box(-high, high)


def _wrap(angle: Tensor) -> Tensor:
    """The same angle, between -pi and pi."""
    full_turn = 2 * math.pi
    turns = tf.floor(angle / full_turn + 0.5)
    return angle - full_turn * turns


def _valley() -> spaces.Box:
    low = np.array([_LEFT_WALL, -_CAR_TOP_SPEED], np.float32)
    high = np.array([_RIGHT_END, _CAR_TOP_SPEED], np.float32)
    return spaces.Box(low, high)


def _park(count: int, seed: Tensor) -> Tensor:
    """Cars at rest near the bottom of the valley."""
    position = uniform([count], seed, -0.6, -0.4)
    return tf.stack([position, tf.zeros([count])], axis=1)


def _drive(state: Tensor, push: Tensor, goal: float) -> tuple[Tensor, Tensor]:
    """The cars' next state, and whether they have reached the goal."""
    position, velocity = tf.unstack(state, axis=1)
    downhill = 0.0025 * tf.cos(3 * position)
    velocity = tf.clip_by_value(velocity + push - downhill, -_CAR_TOP_SPEED, _CAR_TOP_SPEED)
    position = tf.clip_by_value(position + velocity, _LEFT_WALL, _RIGHT_END)
    hits_wall = (position <= _LEFT_WALL) & (velocity < 0)
    velocity = tf.where(hits_wall, 0.0, velocity)
    arrived = (position >= goal) & (velocity >= 0)
    return tf.stack([position, velocity], axis=1), arrived
