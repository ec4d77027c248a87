"""`tfrl.analyze`: what a control engineer wants to know of a controller before a plant runs it."""

import dataclasses
import warnings
from typing import NamedTuple

import numpy as np

from tfrl.core.settings import Count, Natural, checked
from tfrl.core.storage.files import PathLike
from tfrl.policies.policy import Policy
from tfrl.problems.loops.definition import LoopDefinition
from tfrl.problems.loops.picture import Responses, draw
from tfrl.problems.loops.simulation import Sample, Simulation
from tfrl.problems.loops.stability import SampleMap

#: The loop settles in stretches of one horizon, or of so many samples if that is more.
_SHORTEST_STRETCH = 50
_MOST_STRETCHES = 20
#: It has settled once nothing moves in a stretch by more than this share of its typical size, beyond its rounding.
_STILL = 1e-4
_MOST_RECORDED_NUMBERS = 2**28


@dataclasses.dataclass(frozen=True, eq=False)
class Analysis:
    """What `analyze` found. Each array has a value for each scenario, which is infinite where the plant blew up.

    Attributes:
        cost: Over the horizon, with noise.
        offset: The largest error that remains once the loop has settled without noise. 0 without set points.
        violation: The largest value of the constraints over the horizon: above 0, one was broken. 0 without any.
        spectral_radius: Of the closed loop from sample to sample, at its point of rest: below 1, that is stable. It is
            infinite if no such point was found, and NaN for a policy with discrete actions.
        settled: Whether the loop came to rest. If not, `offset` is how far it still swings or has to creep.
        parameters: The scenarios' `p`.
        responses: The `times` of the samples, and at each the `measurement` without noise, `set_point` and `action`.
    """

    cost: np.ndarray
    offset: np.ndarray
    violation: np.ndarray
    spectral_radius: np.ndarray
    settled: np.ndarray
    parameters: dict[str, np.ndarray]
    responses: Responses

    @property
    def worst(self) -> int:
        """The scenario that breaks a constraint furthest, or if none does, the one that costs most."""
        if self.violation.max() > 0:
            return int(self.violation.argmax())
        return int(self.cost.argmax())

    def plot(self, path: PathLike) -> None:
        """Draws responses, actions and moves, with the worst scenario marked. It needs the plot extra."""
        draw(self.responses, self.worst, path)

    def __repr__(self) -> str:
        return (
            f"Analysis(mean_cost={self.cost.mean():.6g}, worst_offset={self.offset.max():.3g}, "
            f"worst_violation={self.violation.max():.3g}, worst_spectral_radius={self.spectral_radius.max():.5g}, "
            f"settled={self.settled.sum()} of {len(self.cost)})"
        )


class _Stretch(NamedTuple):
    """The last stretch of settling, for each scenario."""

    offset: np.ndarray
    is_still: np.ndarray
    rest: np.ndarray  # Where it ended if it is still, and else its mean, as a vector of the `SampleMap`.


def analyze(policy: Policy, loop: LoopDefinition, *, scenarios: int = 1_000, seed: int = 0) -> Analysis:
    """Plays a controller on fresh scenarios: over the horizon with noise, and then without it until the loop settles.

    While it settles, set points and disturbances stay as they are in the last sample.

    Args:
        policy: A live or a loaded policy. It takes its most likely action.
        loop: Any `ControlLoop` with the policy's measurements, set points and actions, such as `loop.replace(delay=3)`.
        scenarios: How many to draw.
        seed: Decides them and the noise, as it does for `tfrl.evaluate`.
    """
    if not isinstance(policy, Policy):
        raise TypeError(
            f"analyze takes a policy, such as agent.policy or one from tfrl.load_policy, not {policy!r}. "
            "tfrl.evaluate also scores a function."
        )
    if not isinstance(loop, LoopDefinition):
        raise TypeError(f"analyze takes a tfrl.ControlLoop, not {loop!r}. tfrl.evaluate scores any other task.")
    count = checked("scenarios", scenarios, Count)
    most = _MOST_RECORDED_NUMBERS // (loop.samples * (2 * loop.measurement_size + loop.action_size))
    if count > most:
        raise ValueError(f"scenarios must be at most {most:,} on this loop, whose responses are kept, not {count:,}.")
    simulation = Simulation(policy, loop, count, checked("seed", seed, Natural), deterministic=True, is_long=True)

    samples: list[Sample] = []
    played = simulation.play(samples.append)
    responses = Responses(
        times=loop.times,
        measurement=np.stack([each.measurement for each in samples]),
        set_point=np.stack([each.set_point for each in samples]),
        action=np.stack([each.action for each in samples]),
        first_action=simulation.start.sent[:, -1],
    )

    last_hold = (loop.horizon - loop.sample_time, loop.horizon)
    sample_map = SampleMap(simulation, policy, *last_hold)
    for _ in range(_MOST_STRETCHES):
        stretch = _settle(simulation, sample_map, last_hold)
        if (stretch.is_still | simulation.lost).all():
            break
    lost = simulation.lost
    if lost.any():
        warnings.warn(
            f"The plant blew up in {lost.sum():,} of {count:,} scenarios. {simulation.first_loss}", RuntimeWarning, 2
        )

    settled = stretch.is_still & ~lost
    radius = np.full(count, np.nan)
    if not policy.interface.actions.discrete:
        radius = sample_map.spectral_radius([stretch.rest, sample_map.vector(simulation.start)], settled)
    parameters = {name: values.numpy() for name, values in simulation.scenarios.p.items()}
    offset = np.where(lost, np.inf, stretch.offset)
    return Analysis(played.cost, offset, played.violation, radius, settled, parameters, responses)


def _settle(simulation: Simulation, sample_map: SampleMap, hold: tuple[float, float]) -> _Stretch:
    """Repeats one hold for a stretch."""
    loop = simulation.loop
    length = max(loop.samples, _SHORTEST_STRETCH)
    point = sample_map.vector(simulation.state)
    lowest = highest = point
    total = np.zeros_like(point)
    offset = np.zeros(len(point))
    for _ in range(length):
        sample = simulation.step(*hold)
        error = sample.set_point - sample.measurement[:, : loop.set_point_size]
        offset = np.maximum(offset, np.abs(error).max(axis=1, initial=0))
        point = sample_map.vector(simulation.state)
        lowest = np.minimum(lowest, point)
        highest = np.maximum(highest, point)
        total += point

    # The controller rounds to float32, and may hunt among its last digits. Its own state has no known size.
    allowed = _STILL + 32 * np.finfo(np.float32).eps * np.abs(point)
    physical = point.shape[1] - simulation.state.memory.shape[1]
    is_still = (highest - lowest <= allowed)[:, :physical].all(axis=1)
    return _Stretch(offset, is_still, np.where(is_still[:, None], point, total / length))
