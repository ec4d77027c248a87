"""Multiple shooting (Bock and Plitt 1984): the errors of a record that is simulated in pieces, and their least squares.

The unknowns are one vector: the constants' coordinates, and then the start state of each piece.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from tfrl.problems.identification.equations.transitions import Run, Sizes, Transitions
from tfrl.problems.identification.records import Record

_LINEAR_RANGE = 0.15  # As a share of a constant's first guess.
_LONGEST_STEP = 1.5  # In a constant's coordinate.
_LEAST_DAMPING = 1e-3


class Coordinates(NamedTuple):
    """Where the search sees the constants: logarithmic around their first guesses, and linear through zero."""

    guesses: np.ndarray

    @property
    def knee(self) -> np.ndarray:
        return np.where(self.guesses == 0, 1, _LINEAR_RANGE * np.abs(self.guesses))

    def of(self, constants: np.ndarray) -> np.ndarray:
        return np.arcsinh(constants / self.knee)

    def constants(self, coordinates: np.ndarray) -> np.ndarray:
        return self.knee * np.sinh(coordinates)

    def sizes(self, constants: np.ndarray) -> np.ndarray:
        """The derivative of each constant by its coordinate."""
        return np.hypot(self.knee, constants)


class Prior(NamedTuple):
    """Further residuals: `weights @ (unknowns - mean)`."""

    weights: sparse.sparray
    mean: np.ndarray


class Trial(NamedTuple):
    """The unknowns, and what comes of them."""

    unknowns: np.ndarray
    run: Run
    errors: np.ndarray  # [rows, outputs], NaN where nothing was measured or the run failed.
    failures: int  # The measurements that the run did not reach.


class Linearisation(NamedTuple):
    """The Jacobian of the residuals at a trial."""

    jacobian: sparse.csr_array
    transitions: np.ndarray  # [rows, n, n], the Jacobian of each row's transition by its start.
    is_complete: bool  # Whether every transition could be differentiated.


@dataclasses.dataclass(frozen=True, eq=False)
class Shooting:
    """A weighted least-squares problem.

    Its residuals are the errors of the measurements, the jumps from the end of a piece to the start of the next, and
    those of a prior.

    Attributes:
        begins: [rows], whether a row has no connection with the one before.
        restarts: [rows], whether a piece begins there.
        noise: [outputs], the unit of each one's errors.
        spreads: [n], by how much each state varies.
        jump_share: The share of its spread by which a state's jump counts as much as an error of one unit.
        is_exact: Whether the Jacobian must cover every transition, whatever that costs.
    """

    transitions: Transitions
    coordinates: Coordinates
    record: Record
    begins: np.ndarray
    restarts: np.ndarray
    noise: np.ndarray
    spreads: np.ndarray
    jump_share: float = 1.0
    prior: Prior | None = None
    is_exact: bool = False

    @functools.cached_property
    def is_measured(self) -> np.ndarray:
        return ~np.isnan(self.record.outputs)

    @functools.cached_property
    def junctions(self) -> np.ndarray:
        """The rows at which a piece goes on from another."""
        return np.flatnonzero(self.restarts & ~self.begins)

    def unknowns(self, constants: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Those that start each piece at its row of `states` [rows, n]."""
        return np.concatenate([self.coordinates.of(constants), states[self.restarts].ravel()])

    def trial(self, unknowns: np.ndarray) -> Trial:
        count = len(self.coordinates.guesses)
        constants = self.coordinates.constants(unknowns[:count])
        starts = unknowns[count:].reshape(-1, len(self.spreads))
        run = self.transitions.run(
            self.record, self._intervals, self.restarts, starts, constants, self._sizes(constants)
        )
        errors = self.transitions.equations.outputs(self.record.time, run.states, constants) - self.record.outputs
        # Beyond this a sum of squares would overflow.
        errors[~(np.abs(errors) < 1e50 * self.noise)] = np.nan
        return Trial(unknowns, run, errors, failures=int(np.sum(np.isnan(errors) & self.is_measured)))

    def residuals(self, trial: Trial) -> np.ndarray:
        """All residuals, with zero for those that the run did not reach."""
        jumps = trial.run.ends[self.junctions - 1] - trial.run.states[self.junctions]
        parts = [(trial.errors / self.noise)[self.is_measured], (jumps / self._jump_unit).ravel()]
        if self.prior is not None:
            parts.append(self.prior.weights @ (trial.unknowns - self.prior.mean))
        return np.clip(np.nan_to_num(np.concatenate(parts)), -1e50, 1e50)

    def linearised(self, trial: Trial) -> Linearisation:
        run = trial.run
        n = len(self.spreads)
        sizes = self._sizes(run.constants)
        steps = self.transitions.jacobians(self.record, self._intervals, run, sizes, exact=self.is_exact)
        is_complete = not np.isnan(steps).any()
        steps = np.nan_to_num(steps)
        at_rows, at_ends = _chained(steps, self.restarts)

        by_output = self.transitions.equations.output_jacobians(self.record.time, run.states, run.constants)
        errors = by_output[..., :n] @ at_rows
        errors[..., n:] += by_output[..., n:]
        errors[np.isnan(trial.errors)] = 0
        errors /= self.noise[:, None]
        piece = np.cumsum(self.restarts) - 1
        measured_rows, _ = np.nonzero(self.is_measured)
        blocks = [self._placed(errors[self.is_measured], piece[measured_rows], sizes)]

        # A jump is the end of one piece minus the start of the next.
        is_reached = np.isfinite(run.ends[self.junctions - 1]).reshape(-1, n, 1)
        weights = is_reached / self._jump_unit[:, None]
        next_piece = np.repeat(piece[self.junctions], n)
        ends = (weights * at_ends[self.junctions - 1]).reshape(-1, steps.shape[2])
        starts = (weights * np.eye(*steps.shape[1:])).reshape(ends.shape)
        blocks.append(self._placed(ends, next_piece - 1, sizes) - self._placed(starts, next_piece, sizes))
        if self.prior is not None:
            blocks.append(self.prior.weights)
        return Linearisation(sparse.vstack(blocks, format="csr"), steps[..., :n], is_complete)

    def minimized(
        self, trial: Trial, tolerance: float, iterations: int, on_step: Callable[[Trial], None] = lambda trial: None
    ) -> tuple[Trial, Linearisation, bool]:
        """Levenberg-Marquardt from `trial`. Also returns the last linearisation, and whether it converged.

        Args:
            tolerance: It stops when a step promises less than this share of the sum of squares.
        """
        count = len(self.coordinates.guesses)
        units = np.concatenate([np.ones(count), np.tile(self.spreads, np.sum(self.restarts))])
        identity = sparse.eye_array(len(units))
        residuals = self.residuals(trial)
        damping = 1e-2 * np.sum(self.is_measured)
        for _ in range(iterations):
            linearisation = self.linearised(trial)
            jacobian = linearisation.jacobian @ sparse.diags_array(units)
            curvature = jacobian.T @ jacobian
            gradient = jacobian.T @ residuals
            cost = residuals @ residuals
            # Damping is relative to the mean square, and never lost in the rounding of the curvature.
            mean_square = cost / len(residuals) + 1e-30
            rounding = sparse.diags_array(1e-14 * curvature.diagonal())

            was_too_far = False
            while True:
                step = -solved(curvature + rounding + damping * mean_square * identity, gradient)
                promised = -2 * gradient @ step - np.sum(np.square(jacobian @ step))
                if not promised > tolerance * cost:
                    if was_too_far or damping <= _LEAST_DAMPING:
                        return trial, linearisation, True
                    damping = max(damping / 100, _LEAST_DAMPING)
                    continue
                if np.max(np.abs(step[:count]), initial=0) <= _LONGEST_STEP:
                    candidate = self.trial(trial.unknowns + units * step)
                    new_residuals = self.residuals(candidate)
                    gain = (cost - new_residuals @ new_residuals) / promised
                    if candidate.failures < trial.failures or (candidate.failures == trial.failures and gain > 0):
                        break
                was_too_far = True
                damping *= 5

            trial = candidate
            residuals = new_residuals
            on_step(trial)
            if gain > 0.5:
                damping = max(damping / (3 if was_too_far else 10), _LEAST_DAMPING)
            elif gain < 0.2:
                damping *= 2
        return trial, self.linearised(trial), False

    @functools.cached_property
    def _intervals(self) -> np.ndarray:
        is_last = np.roll(self.begins, -1)
        return np.where(is_last, 0, np.diff(self.record.time, append=0))

    @property
    def _jump_unit(self) -> np.ndarray:
        return self.jump_share * self.spreads

    def _sizes(self, constants: np.ndarray) -> Sizes:
        return Sizes(self.spreads, self.coordinates.sizes(constants))

    def _placed(self, rows: np.ndarray, piece: np.ndarray, sizes: Sizes) -> sparse.csr_array:
        """Derivatives [residuals, n + constants], by the start of each one's `piece`, as rows of the Jacobian."""
        n = len(sizes.states)
        count = len(sizes.constants)
        values = np.hstack([rows[:, n:] * sizes.constants, rows[:, :n]])
        values = np.clip(np.nan_to_num(values), -1e50, 1e50)
        places = np.tile(np.arange(count + n), [len(rows), 1])
        places[:, count:] += n * piece[:, None]
        row_starts = (count + n) * np.arange(len(rows) + 1)
        shape = (len(rows), count + n * np.sum(self.restarts))
        return sparse.csr_array((values.ravel(), places.ravel(), row_starts), shape)


def solved(matrix: sparse.sparray, right: np.ndarray) -> np.ndarray:
    """Solves a positive definite system in the unknowns. From the last to the first, elimination fills in nothing."""
    backwards = sparse.csc_array(matrix)[::-1, ::-1]
    return splu(backwards, permc_spec="NATURAL", diag_pivot_thresh=0).solve(right[::-1])[::-1]


def _chained(steps: np.ndarray, restarts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Jacobians of the state at each row and after its transition, by its piece's start and the constants."""
    _, n, width = steps.shape
    at_start = np.eye(n, width)
    by_constants = steps.copy()
    by_constants[..., :n] = 0
    at_ends = np.empty_like(steps)
    current = at_start
    with np.errstate(over="ignore", invalid="ignore"):
        for row, restarted in enumerate(restarts):
            if restarted:
                current = at_start
            current = steps[row, :, :n] @ current + by_constants[row]
            at_ends[row] = current
    return np.where(restarts[:, None, None], at_start, np.roll(at_ends, 1, axis=0)), at_ends
