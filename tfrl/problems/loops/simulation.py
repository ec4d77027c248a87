"""Playing any policy on a loop, sample by sample from Python, as a plant would call it."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.errors import SolverError
from tfrl.core.graph.functions import graph_function
from tfrl.core.spaces.actions import ContinuousActions
from tfrl.core.spaces.observations import Observations
from tfrl.envs.actors import Playable
from tfrl.math.seeds import make_seed
from tfrl.policies.plain_function import PlainFunction
from tfrl.policies.policy import Policy, require_layout
from tfrl.problems.loops.definition import LoopDefinition, draw_scenarios, end_cost
from tfrl.problems.loops.plant import Hold, Plant
from tfrl.problems.loops.sampling import LoopState, first_state, observe, send
from tfrl.problems.loops.scales import loop_scales
from tfrl.problems.ode.capacity import capacity_for, first_capacity
from tfrl.problems.ode.diagnostics import Diagnostics
from tfrl.problems.ode.methods import Quadrature
from tfrl.problems.ode.precision import full_precision
from tfrl.problems.ode.solution import Status
from tfrl.problems.ode.steppers import MAX_BDF_STATES

MAX_SCENARIOS = 100_000
_EXPLICIT = Quadrature(rtol=1e-5, atol=1e-5, max_steps=1_000)
_STIFF = Quadrature(solver="bdf")
#: A state that is so many typical sizes from its start has blown up.
_FARTHEST = 1e9


class Sample(NamedTuple):
    """What happened at a sample and in the hold after it. Each array begins with the scenarios' axis."""

    measurement: np.ndarray  # Without its noise.
    set_point: np.ndarray
    action: np.ndarray  # As it was sent.
    cost: np.ndarray
    violation: np.ndarray


class Played(NamedTuple):
    """Each scenario's totals over the horizon. They are infinite where the plant blew up."""

    cost: np.ndarray
    violation: np.ndarray  # Zeros if the loop has no constraints.


class _Advance(NamedTuple):
    x: Tensor
    sent: Tensor
    cost: Tensor
    worst: Tensor
    status: Tensor  # [batch]
    diagnostics: Diagnostics


class Simulation:
    """Some scenarios of a loop under a policy.

    Args:
        is_long: Whether enough samples will be played to repay compiling.

    Attributes:
        state: The present one, in NumPy.
        lost: Which scenarios have blown up. They stay at their start, so that the others can go on.
        first_loss: The error that says how the first did.
    """

    def __init__(
        self,
        policy: Playable,
        loop: LoopDefinition,
        count: int,
        seed: int,
        deterministic: bool | None = None,
        *,
        is_long: bool = False,
    ) -> None:
        if count > MAX_SCENARIOS:
            raise ValueError(f"At most {MAX_SCENARIOS:,} scenarios of a loop are played at once, not {count:,}.")
        memory_size = 0
        if isinstance(policy, Policy):
            require_layout(policy, loop.observation_space, loop.action_space)
            memory_size = policy.interface.state_size
        self._policy = policy
        self._deterministic = deterministic
        self._is_long = is_long
        self._noise_generator, self._action_generator = np.random.default_rng(seed).spawn(2)
        self.loop = loop
        self.scales = loop_scales(loop)
        self.scenarios = draw_scenarios(loop, count, make_seed(seed))
        self.start = LoopState(*map(np.array, first_state(loop, self.scenarios, memory_size)))
        self.state = self.start
        self.lost = np.zeros(count, bool)
        self.first_loss: SolverError | None = None

        self.solved = tf.TensorSpec([count, loop.state_size + loop.action_size], loop.dtype)
        self.plant = Plant(loop, self.scales.plant, _EXPLICIT)
        self.most_steps = 1
        self._capacity = 0
        if loop.constraints is not None:  # Only they are read from the dense output.
            self._capacity = first_capacity(self.solved, self.plant.method, loop.sample_time)
        self._observe = graph_function(self._observation, xla=False)
        self._trace()

    def play(self, watch: Callable[[Sample], None] = lambda sample: None) -> Played:
        """Plays the horizon with noise, and shows each sample to `watch`."""
        loop = self.loop
        count = len(self.lost)
        cost = np.zeros(count)
        violation = np.full(count, -np.inf)
        for start, end in itertools.pairwise(loop.times):
            noise = loop.noise * self._noise_generator.normal(size=(count, loop.measurement_size))
            sample = self.step(start, end, noise)
            cost += sample.cost
            violation = np.maximum(violation, sample.violation)
            watch(sample)
        cost += end_cost(loop, tf.constant(self.state.x), self.scenarios.p).numpy()
        if not np.isfinite(cost[~self.lost]).all():
            raise SolverError(f"The terminal cost at t = {loop.horizon:g} is NaN or infinite. Check terminal_cost.")
        if loop.constraints is not None:
            violation[self.lost] = np.inf
        return Played(np.where(self.lost, np.inf, cost), violation)

    def step(self, start: float, end: float, noise: np.ndarray | float = 0.0) -> Sample:
        """Samples at `start`, and holds until `end`."""
        start, end = (tf.constant(each, self.loop.dtype) for each in (start, end))
        true = {key: each.numpy() for key, each in self._observe(start, as_tensors(self.state)).items()}
        action, memory = self._act(true | {"measurement": true["measurement"] + noise})
        advance = self._hold(start, end, action)

        moved = LoopState(advance.x.numpy(), advance.sent.numpy(), memory)
        is_near = np.abs(moved.x - self.start.x) < _FARTHEST * self.scales.plant.state
        self._lose(~is_near.all(axis=1), SolverError(f"The plant's state had blown up by t = {float(end):g}."))
        self.state = self._with_lost_at_start(moved)

        violation = np.zeros(len(action))
        if self.loop.constraints is not None:
            violation = np.max(advance.worst, axis=1)
        set_point = true.get("set_point", true["measurement"][:, :0])
        return Sample(true["measurement"], set_point, moved.sent[:, -1], advance.cost.numpy(), violation)

    def _act(self, observation: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        observation = {key: each.astype(np.float32) for key, each in observation.items()}
        memory = self.state.memory
        if isinstance(self._policy, Policy):
            return self._policy.step(
                observation, memory, deterministic=self._deterministic, seed=self._action_generator
            )
        observations = Observations(self.loop.observation_space)
        rule = PlainFunction(self._policy, observations, ContinuousActions(self.loop.action_space))
        (action,) = rule.act(observations.split(observation), np.zeros([len(memory), 0], bool))
        return action, memory

    def _hold(self, start: Tensor, end: Tensor, action: np.ndarray) -> _Advance:
        """Solves a hold, and again after each failure that has a remedy."""
        while True:
            state = self._with_lost_at_start(self.state)
            kept_action = np.where(self.lost[:, None], state.sent[:, -1], action).astype(state.x.dtype)
            with full_precision():
                advance = self._advance(start, end, as_tensors(state), tf.constant(kept_action))
            diagnostics = advance.diagnostics
            status = Status(int(diagnostics.status))
            blown = np.isin(advance.status, [Status.NON_FINITE, Status.STALLED]) & ~self.lost
            is_explicit = self.plant.method.solver == _EXPLICIT.solver
            if status == Status.OK:
                self.most_steps = max(self.most_steps, int(diagnostics.steps))
                return advance
            if blown.any():
                self._lose(blown, self.plant.error(diagnostics))
            elif status == Status.FULL:
                self._capacity = capacity_for(int(diagnostics.steps), self.solved, self.plant.method)
                self._trace()
            elif status == Status.TOO_MANY_STEPS and is_explicit and self.solved.shape[1] < MAX_BDF_STATES:
                self.plant = Plant(self.loop, self.scales.plant, _STIFF)
                self._trace()
            else:
                raise self.plant.error(diagnostics)

    def _trace(self) -> None:
        def advance(start: Tensor, end: Tensor, state: LoopState, action: Tensor) -> _Advance:
            command = send(self.loop, state.sent, action)
            held = self.plant.solve(state.x, command.applied, self.hold(start, end), self._capacity)
            cost = held.cost + command.move_cost
            return _Advance(held.x, command.sent, cost, held.worst, held.path.solution.status, held.path.diagnostics)

        is_stiff = self.plant.method.solver == _STIFF.solver
        self._advance = graph_function(advance, xla=(self._is_long or is_stiff) and self.plant.compiles())

    def hold(self, start: Tensor, end: Tensor) -> Hold:
        """The hold of all scenarios between two times."""
        rows = [len(self.lost)]
        return Hold(tf.fill(rows, start), tf.fill(rows, end), self.scenarios.p)

    def _observation(self, t: Tensor, state: LoopState) -> dict[str, Tensor]:
        return observe(self.loop, tf.fill([len(self.lost)], t), state, self.scenarios.p, noise=0.0)

    def _lose(self, rows: np.ndarray, error: SolverError) -> None:
        if rows.any() and self.first_loss is None:
            self.first_loss = error
        self.lost = self.lost | rows

    def _with_lost_at_start(self, state: LoopState) -> LoopState:
        parts = [np.array(each) for each in state]
        for part, start in zip(parts, self.start, strict=True):
            part[self.lost] = start[self.lost]
        return LoopState(*parts)


def as_tensors(state: LoopState) -> LoopState:
    """A state of arrays as a graph takes it, also while functions run eagerly."""
    return LoopState(*map(tf.constant, state))
