"""The gated recurrent unit (Cho et al. 2014), for one step and along sequences.

`inputs` are already multiplied by their own weights: [..., 3 * size], for the reset gate, the update gate and the
candidate. `kernel`, [size, 3 * size], holds the weights of the state.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor


class _Gates(NamedTuple):
    reset: Tensor
    update: Tensor  # the share of the state that is kept
    candidate: Tensor
    recalled: Tensor  # the state's part in the candidate, before the reset gate


def gru_step(inputs: Tensor, state: Tensor, kernel: Tensor) -> Tensor:
    """The next state, [batch, size]."""
    return _next_state(_gates(inputs, state, kernel), state)


def gru_sequence(inputs: Tensor, start: Tensor, restart: Tensor, kernel: Tensor) -> Tensor:
    """The state after each step, [time, batch, size], from `start`, and from zeros where `restart`, [time, batch].

    Its gradient goes back through all time. Autodiff never sees a loop: it differentiates one step of all rows at once,
    and a linear recurrence adds what later steps contribute. That gradient can be differentiated by its cotangent,
    as a Fisher product needs, but second derivatives by the inputs or weights would lack terms.
    """
    size = kernel.shape[0]
    keep = tf.cast(~restart, inputs.dtype)[..., None]
    fixed_inputs, fixed_start, fixed_kernel = map(tf.stop_gradient, (inputs, start, kernel))

    def step(state: Tensor, at: tuple[Tensor, ...]) -> Tensor:
        step_inputs, step_keep = at
        return gru_step(step_inputs, step_keep * state, fixed_kernel)

    # The loop finds the states, with no gradient.
    states = _scan(step, (fixed_inputs, keep), fixed_start)

    # Every step is then taken again from the state before it, all at once and with a gradient.
    before = keep * tf.concat([start[None], tf.stop_gradient(states[:-1])], axis=0)
    gates = _gates(tf.reshape(inputs, [-1, 3 * size]), tf.reshape(before, [-1, size]), kernel)
    gates = _Gates(*(tf.reshape(each, states.shape) for each in gates))

    fixed_gates = _Gates(*map(tf.stop_gradient, gates))
    join_steps = _through_time(fixed_gates, tf.stop_gradient(before), keep, fixed_kernel)
    return join_steps(_next_state(gates, before))


def _gates(inputs: Tensor, state: Tensor, kernel: Tensor) -> _Gates:
    reset, update, candidate = tf.split(inputs, 3, axis=-1)
    own_reset, own_update, recalled = tf.split(state @ kernel, 3, axis=-1)
    reset = tf.sigmoid(reset + own_reset)
    update = tf.sigmoid(update + own_update)
    candidate = tf.tanh(candidate + reset * recalled)
    return _Gates(reset, update, candidate, recalled)


def _next_state(gates: _Gates, state: Tensor) -> Tensor:
    return gates.candidate + gates.update * (state - gates.candidate)


def _through_time(gates: _Gates, before: Tensor, keep: Tensor, kernel: Tensor) -> Callable[[Tensor], Tensor]:
    """The identity on states, with a gradient that also flows from each state to the one before it."""
    by_candidate = (1 - gates.update) * (1 - tf.square(gates.candidate))
    by_reset = by_candidate * gates.recalled * gates.reset * (1 - gates.reset)
    by_update = (before - gates.candidate) * gates.update * (1 - gates.update)
    # A state's derivatives by the one before it: directly, and through each column of the product with the kernel.
    direct = keep * gates.update
    indirect = keep * tf.concat([by_reset, by_update, by_candidate * gates.reset], axis=-1)
    transposed = tf.transpose(kernel)

    def forward(earlier: Tensor, at: tuple[Tensor, ...]) -> Tensor:
        own, direct, indirect = at
        through_gates = tf.split(indirect * (earlier @ kernel), 3, axis=-1)
        return own + direct * earlier + tf.add_n(through_gates)

    def backward(later: Tensor, at: tuple[Tensor, ...]) -> Tensor:
        own, direct, indirect = at
        by_gates = indirect * tf.concat([later] * 3, axis=-1)
        return own + direct * later + by_gates @ transposed

    def tangents(own: Tensor) -> Tensor:
        return _scan(forward, (tf.stop_gradient(own), direct, indirect), tf.zeros_like(direct[0]))

    @tf.custom_gradient
    def cotangents(own: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        # The last step has no later one, so what rolls round to it multiplies zeros.
        steps = (tf.stop_gradient(own), tf.roll(direct, -1, 0), tf.roll(indirect, -1, 0))
        return _scan(backward, steps, tf.zeros_like(direct[0]), reverse=True), tangents

    return tf.custom_gradient(lambda states: (tf.identity(states), cotangents))


def _scan(step: Callable[..., Tensor], steps: tuple[Tensor, ...], start: Tensor, *, reverse: bool = False) -> Tensor:
    """As `tf.scan`, at twice its speed.

    XLA does not vectorise arithmetic that it has fused with a slice. So each turn only computes on what the turn before
    it fetched, and stores what that one computed.
    """
    length = steps[0].shape[0]

    def place(turn: Tensor | int) -> Tensor:
        if reverse:
            turn = length - 1 - turn
        return tf.clip_by_value(turn, 0, length - 1)

    def fetch(turn: Tensor | int) -> tuple[Tensor, ...]:
        return tuple(tf.gather(each, place(turn)) for each in steps)

    def advance(turn: Tensor, state: Tensor, at: tuple[Tensor, ...], earlier: tf.TensorArray) -> tuple[object, ...]:
        return turn + 1, step(state, at), fetch(turn + 1), earlier.write(place(turn), state)

    first = (0, start, fetch(0), tf.TensorArray(start.dtype, length, element_shape=start.shape))
    _, last, _, earlier = tf.while_loop(lambda turn, *_: turn < length, advance, first, parallel_iterations=1)
    states = tf.ensure_shape(earlier.stack(), [length, *start.shape])
    # Those are the states before each step.
    if reverse:
        return tf.concat([last[None], states[:-1]], axis=0)
    return tf.concat([states[1:], last[None]], axis=0)
