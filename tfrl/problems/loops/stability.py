"""The closed loop's point of rest, and the spectral radius of its map from sample to sample there."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.graph.functions import graph_function
from tfrl.policies.interface import STATE_KEY
from tfrl.policies.policy import Policy, decision_graph
from tfrl.problems.loops.gradient import SampledLoop
from tfrl.problems.loops.sampling import Controller, LoopState, Observation
from tfrl.problems.loops.simulation import Simulation, as_tensors
from tfrl.problems.ode.capacity import capacity_for
from tfrl.problems.ode.diagnostics import Diagnostics
from tfrl.problems.ode.precision import full_precision
from tfrl.problems.ode.solution import Status

_NEWTON_STEPS = 8
#: A point is at rest if a sample moves no entry by more than this share of its typical size.
_AT_REST = 1e-4


class SampleMap:
    """One sample of a simulation's loop without noise, between two times, as a map of one vector for each scenario.

    The vector holds the plant's state, the actions under way and the controller's state, as multiples of their sizes.
    """

    def __init__(self, simulation: Simulation, policy: Policy, start: float, end: float) -> None:
        self._simulation = simulation
        self._controller = _differentiable(policy)
        self._times = (start, end)
        scales = simulation.scales.plant
        _, sent, memory = simulation.start
        self._sizes = np.concatenate([scales.state, np.tile(scales.action, sent.shape[1]), np.ones(memory.shape[1])])

    def vector(self, state: LoopState) -> np.ndarray:
        """[scenarios, entries]."""
        return _joined(state) / self._sizes

    def spectral_radius(self, guesses: Sequence[np.ndarray], is_at_rest: np.ndarray) -> np.ndarray:
        """For each scenario, at the point of rest that Newton's method finds from the first guess that leads to one.

        A loop that swings or runs away has such a point too, and it is the unstable one that explains why. The radius
        is infinite where none is found.

        Args:
            guesses: Vectors.
            is_at_rest: The scenarios whose first guess is known to be such a point.
        """
        self._trace(self._simulation.most_steps)
        radius = np.full(len(is_at_rest), np.inf)
        found = np.zeros_like(is_at_rest)
        for guess in guesses:
            point = guess
            for _ in range(_NEWTON_STEPS):
                point, drift = self._drift(point)
                jacobian = self._jacobian(point)
                is_usable = np.isfinite(drift).all(axis=1) & np.isfinite(jacobian).all(axis=(1, 2))
                arrived = ~found & is_usable & (is_at_rest | (np.abs(drift).max(axis=1) < _AT_REST))
                radius[arrived] = np.abs(np.linalg.eigvals(jacobian[arrived])).max(axis=1)
                found |= arrived
                is_at_rest = np.zeros_like(found)
                if found.all():
                    return radius

                going = ~found & is_usable
                # A state that never changes, or an action at its bound, makes the matrix singular.
                inverse = np.linalg.pinv(np.eye(point.shape[1]) - jacobian[going], rcond=1e-7)
                point[going] += np.einsum("sij,sj->si", inverse, drift[going])
        return radius

    def _drift(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A point that can be solved from, and how far a sample moves it: NaN where `point` had to be replaced."""
        simulation = self._simulation
        simulation.state = self._state(point * self._sizes)
        simulation.lost = np.zeros_like(simulation.lost)
        simulation.step(*self._times)
        lost = simulation.lost[:, None]
        drift = np.where(lost, np.nan, self.vector(simulation.state) - point)
        return np.where(lost, self.vector(simulation.start), point), drift

    def _jacobian(self, point: np.ndarray) -> np.ndarray:
        """[scenarios, entries, entries], a row at a time by the adjoint."""
        state = as_tensors(self._state(point * self._sizes))
        rows: list[np.ndarray] = []
        while len(rows) < len(self._sizes):
            on_entry = np.zeros_like(point)
            on_entry[:, len(rows)] = 1 / self._sizes[len(rows)]
            with full_precision():
                adjoint, diagnostics = self._pull(state, as_tensors(self._state(on_entry)))
            if diagnostics.status == Status.FULL:
                self._trace(int(diagnostics.steps))
            elif diagnostics.ok:
                rows.append(_joined(adjoint) * self._sizes)
            else:
                raise self._simulation.plant.error(diagnostics)
        return np.stack(rows, axis=1)

    def _trace(self, steps: int) -> None:
        simulation = self._simulation
        plant = simulation.plant
        capacity = capacity_for(steps, simulation.solved, plant.method)
        sampled = SampledLoop(plant, self._controller, simulation.start.memory.shape[1], [], capacity)

        def pull(state: LoopState, later: LoopState) -> tuple[LoopState, Diagnostics]:
            hold = simulation.hold(*(tf.constant(each, plant.loop.dtype) for each in self._times))
            retreat = sampled.retreat(state, hold, noise=0.0, weight=tf.zeros_like(hold.start), later=later)
            return retreat.adjoint, retreat.diagnostics

        self._pull = graph_function(pull, xla=False)

    def _state(self, joined: np.ndarray) -> LoopState:
        like = self._simulation.start
        ends = np.cumsum([each[0].size for each in like])
        parts = np.split(joined, ends[:-1], axis=1)
        return LoopState(*(part.reshape(each.shape).astype(each.dtype) for part, each in zip(parts, like, strict=True)))


def _joined(state: LoopState) -> np.ndarray:
    return np.concatenate([np.reshape(each, [len(each), -1]) for each in state], axis=1, dtype=np.float64)


def _differentiable(policy: Policy) -> Controller:
    """A live or a loaded policy in a graph, with its most likely action."""
    leaves = [leaf.name for leaf in policy.interface.observations.leaves]
    state = [STATE_KEY] if policy.interface.state_size else []
    decide = decision_graph(policy, ["action", *state], leaves + state)

    def control(observation: Observation, memory: Tensor) -> tuple[Tensor, Tensor]:
        inputs = [tf.cast(observation[key], tf.float32) for key in sorted(observation)]
        if state:
            action, memory, _ = decide(*inputs, memory)
        else:
            action, _ = decide(*inputs)
        return action, memory

    return control
