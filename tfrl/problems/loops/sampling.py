"""What happens at a sample: the controller's view of the plant, and the way of its action to the plant."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.seeds import normal
from tfrl.problems.loops.definition import LoopDefinition, Parameters, Scenarios, measured, set_points

#: By the keys of the loop's `observation_space`, in the loop's dtype.
Observation = dict[str, Tensor]
#: (an observation, its memory [batch, size]) -> its action and its next memory. The memory is float32.
Controller = Callable[[Observation, Tensor], tuple[Tensor, Tensor]]


class LoopState(NamedTuple):
    """All that passes from one sample to the next, or the adjoint of that."""

    x: Tensor  # [batch, n]
    sent: Tensor  # [batch, max(delay, 1), m], the latest actions, oldest first.
    memory: Tensor  # [batch, size], the controller's state.


class Command(NamedTuple):
    """What follows from a controller's action."""

    applied: Tensor  # [batch, m], what the plant gets until the next sample.
    sent: Tensor
    move_cost: Tensor  # [batch]


def first_state(loop: LoopDefinition, scenarios: Scenarios, memory_size: int) -> LoopState:
    """The first action has been in force all along, and the controller has just been switched on."""
    x0, u0, _ = scenarios
    sent = tf.tile(u0[:, None], [1, max(loop.delay, 1), 1])
    return LoopState(x0, sent, tf.zeros([x0.shape[0], memory_size]))


def draw_noise(loop: LoopDefinition, shape: list[int], seed: Tensor) -> Tensor:
    """The noise on the measurements, [*shape, measurements]."""
    shape = [*shape, loop.measurement_size]
    if not loop.noise.any():
        return tf.zeros(shape, loop.dtype)
    return tf.cast(normal(shape, seed), loop.dtype) * loop.noise


def observe(loop: LoopDefinition, t: Tensor, state: LoopState, p: Parameters, noise: Tensor | float) -> Observation:
    """What the controller sees."""
    observation = {"last_action": state.sent[:, -1], "measurement": measured(loop, t, state.x, p) + noise}
    if loop.set_point is not None:
        observation["set_point"] = set_points(loop, t, p)
    return observation


def send(loop: LoopDefinition, sent: Tensor, action: Tensor) -> Command:
    """Keeps an action within the rate limit and the bounds, and queues it behind those that are still under way."""
    last = sent[:, -1]
    action = tf.cast(action, loop.dtype)
    max_move, low, high = np.clip([loop.max_move, *loop.action_bounds], -1e36, 1e36)
    action = _clipped(action, last - max_move, last + max_move)
    action = _clipped(action, tf.constant(low, loop.dtype), tf.constant(high, loop.dtype))

    move_cost = tf.reduce_sum(tf.square(action - last) * loop.move_cost, axis=1)
    queue = tf.concat([sent, action[:, None]], axis=1)
    return Command(applied=queue[:, -1 - loop.delay], sent=queue[:, 1:], move_cost=move_cost)


def decide(
    loop: LoopDefinition, controller: Controller, t: Tensor, state: LoopState, p: Parameters, noise: Tensor | float
) -> tuple[Command, Tensor]:
    """One sample of a controller: its command, and its next memory."""
    action, memory = controller(observe(loop, t, state, p, noise), state.memory)
    return send(loop, state.sent, action), memory


def _clipped(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    # Unlike a minimum or a maximum under XLA, a selection cannot turn a NaN into a bound.
    return tf.where(values < low, low, tf.where(values > high, high, values))
