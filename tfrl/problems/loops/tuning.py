"""A first PID controller, from a coarse search on the linearised plant.

Descent then starts from a loop that is stable and has the right signs, whatever the plant's gain and speed.
Signals are multiples of their typical sizes, and time counts samples.
"""

import itertools
from typing import NamedTuple

import numpy as np

from tfrl.problems.loops.definition import LoopDefinition
from tfrl.problems.loops.scales import LoopScales

_EXAMPLES = 4
_GAIN_MARGIN = 1.5
_DISTURBANCE = 0.3
#: An action is taken to cross its size in this share of the horizon, at the price of an error of typical size.
_CROSSING = 1 / 40
#: An unstable plant shows the direction of its response once that has grown by so many powers of e.
_GROWTH = 3


class Tuning(NamedTuple):
    """move = gain @ (error / integral_time - change of y - derivative_time * change of y's filtered slope)."""

    gain: np.ndarray  # [m, j]
    integral_time: np.ndarray
    derivative_time: np.ndarray

    @property
    def filter_time(self) -> np.ndarray:
        """Of the derivative."""
        return np.maximum(self.derivative_time / 4, 0.5)


class _Sampled(NamedTuple):
    """x+ = A x + B u and y = C x, with the measurements that have set points, for each of several plants."""

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray


@np.errstate(all="ignore")  # Unstable candidates overflow.
def first_tuning(loop: LoopDefinition, scales: LoopScales, *, paired: bool) -> Tuning:
    """The best of a grid, for a loop with set points. If `paired`, action i answers only error i."""
    plants = _sampled(loop, scales)
    directions = [_direction(response, paired) for response in _step_responses(loop, plants)]
    factors = np.geomspace(1 / 32, 32, 11)
    gains = [factor * direction for direction in directions for factor in factors]
    integral_times = np.geomspace(1, 2 * loop.samples, 7)
    derivative_times = np.geomspace(0.25, max(loop.samples / 8, 1), 4)
    grid = itertools.product(gains, integral_times, derivative_times)
    candidates = Tuning(*map(np.array, zip(*grid, strict=True)))

    crossing_move = 1 / max(_CROSSING * loop.samples, 1)
    usual_move = np.minimum(crossing_move, loop.max_move / scales.plant.action)
    costs = _costs(loop, plants, candidates, usual_move)
    scores = np.log(np.nan_to_num(costs, nan=np.inf)).mean(axis=0)
    best = np.argmin(scores)
    return Tuning(*(each[best] for each in candidates))


def _sampled(loop: LoopDefinition, scales: LoopScales) -> _Sampled:
    """The exact hold of some examples, and of the same with a higher gain."""
    from scipy.linalg import expm  # Slow to import, and seldom needed.

    a, b, c = (each[:_EXAMPLES] for each in scales.linear)
    size = loop.state_size
    with_action = np.pad(np.concatenate([a, b], axis=2), [(0, 0), (0, loop.action_size), (0, 0)])
    hold = np.nan_to_num(expm(with_action * loop.sample_time))[:, :size]
    pushes = hold[..., size:]
    return _Sampled(
        a=np.tile(hold[..., :size], [2, 1, 1]),
        b=np.concatenate([pushes, _GAIN_MARGIN * pushes]),
        c=np.tile(c[:, : loop.set_point_size], [2, 1, 1]),
    )


def _step_responses(loop: LoopDefinition, plants: _Sampled) -> list[np.ndarray]:
    """The usual response [j, m] to a step of each action: soon, later, and at the horizon."""
    growth = np.log(np.abs(np.linalg.eigvals(plants.a)).max())
    latest = min(loop.samples, _GROWTH / max(growth, 1e-12))
    moments = np.ceil(latest * np.array([1 / 20, 1 / 4, 1]))
    responses = []
    x = np.zeros_like(plants.b)
    for sample in range(1, int(moments[-1]) + 1):
        x = plants.a @ x + plants.b
        if sample in moments:
            responses.append(np.median(plants.c @ x, axis=0))
    return responses


def _direction(response: np.ndarray, paired: bool) -> np.ndarray:
    """The gain that would undo an error by the time of this response."""
    pairs = np.eye(*response.shape)
    if paired:
        response = response * pairs
    # The plant may not answer at its start, as a tank's heater does not while the tank is empty.
    is_deaf = ~response.any(axis=1, keepdims=True)
    response = np.where(is_deaf, pairs, response)
    row_sizes = np.maximum(np.linalg.norm(response, axis=1), 1e-30)
    return np.linalg.pinv(response / row_sizes[:, None], rcond=1e-3) / row_sizes


def _costs(loop: LoopDefinition, plants: _Sampled, candidates: Tuning, usual_move: np.ndarray) -> np.ndarray:
    """[plants, candidates]: the squared errors and moves after a step of the set points and one of the load."""
    count = len(plants.a)
    rows = (count, len(candidates.gain))
    generator = np.random.default_rng(0)
    set_point = generator.choice([-1.0, 1.0], [count, 1, loop.set_point_size])
    load = _DISTURBANCE * generator.choice([-1.0, 1.0], [count, 1, loop.action_size])
    a, b, c = (each.swapaxes(1, 2) for each in plants)
    integral_time = candidates.integral_time[:, None]
    derivative_time = candidates.derivative_time[:, None]
    filter_rate = 1 / (1 + candidates.filter_time[:, None])

    x = np.zeros([*rows, loop.state_size])
    sent = [np.zeros([*rows, loop.action_size])] * (loop.delay + 1)
    last_y = x @ c
    slope = np.zeros_like(last_y)
    costs = np.zeros(rows)
    for sample in range(2 * loop.samples):
        y = x @ c
        error = set_point - y
        change = y - last_y
        bend = filter_rate * (change - slope)
        drive = error / integral_time - change - derivative_time * bend
        move = np.einsum("cmj,pcj->pcm", candidates.gain, drive)
        costs += np.square(error).sum(axis=2) + np.square(move / usual_move).sum(axis=2)

        sent = [*sent[1:], sent[-1] + move]
        x = x @ a + (sent[0] + load * (sample >= loop.samples)) @ b
        slope = slope + bend
        last_y = y
    return costs
