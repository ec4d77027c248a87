"""One descent to an optimum of the constants: from short pieces, which forgive a poor guess, to whole records."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from tqdm.auto import tqdm

from tfrl.problems.identification.equations.shooting import Coordinates, Linearisation, Prior, Shooting, Trial
from tfrl.problems.identification.equations.transitions import Transitions
from tfrl.problems.identification.records import (
    Record,
    correlation_time,
    joined,
    root_mean_square,
    split_at_gaps,
    usual_interval,
    white_noise,
)

HELD = 1e8  # The weight of a prior that keeps an unknown where it is.

_LENGTHENING = 4
_MOST_GROWTH = 1e3  # Of a disturbance within one piece.
_STAGE_DEVIATION = 1.0  # Of a prior on how far a rough stage moves a constant's coordinate.
_ROUGH_TOLERANCE = 3e-3
_FINE_TOLERANCE = 1e-4  # In squared standard errors.
_ROUGH_REPEATS = 4
_ROUGH_ITERATIONS = 25
_FINE_ITERATIONS = 100
_REWEIGHTINGS = 8
_TRIED_ROWS = 96
_LEAST_NOISE = 1e-6  # As a share of an output's deviation. The solver's own error is not far below.


class Fit(NamedTuple):
    """The end of a stage of the search."""

    shooting: Shooting
    trial: Trial
    linearisation: Linearisation
    converged: bool

    @property
    def misfit(self) -> float:
        """The geometric mean of the outputs' errors, which is least where the likelihood is greatest."""
        if self.trial.failures:
            return math.inf
        errors = np.maximum(root_mean_square(self.trial.errors), least_noise(self.shooting.record))
        return float(np.exp(np.average(np.log(errors), weights=self.shooting.is_measured.sum(axis=0))))

    @property
    def deviance(self) -> float:
        """Minus twice the logarithm of the likelihood, but for a constant."""
        return 2 * int(np.sum(self.shooting.is_measured)) * math.log(self.misfit)

    @property
    def constants(self) -> np.ndarray:
        return self.trial.run.constants

    @property
    def leaves_only_noise(self) -> bool:
        """Whether the errors are about as small as the noise on the measurements."""
        if self.trial.failures:
            return False
        noise = np.maximum(white_noise(self.trial.errors), least_noise(self.shooting.record))
        return bool(np.all(root_mean_square(self.trial.errors) < 1.5 * noise))


def least_noise(record: Record) -> np.ndarray:
    return _LEAST_NOISE * np.nanstd(record.outputs, axis=0)


def state_spreads(states: np.ndarray) -> np.ndarray:
    """By how much each entry of [rows, n] varies, without rare wild values. One that does not has its size, or 1."""
    low, high = np.nanquantile(states, [0.05, 0.95], axis=0)
    spreads = np.maximum((high - low) / 3, 1e-3 * np.maximum(np.abs(low), np.abs(high)))
    return np.where(spreads > 0, spreads, 1)


class Descent:
    """Fits constants and start states to some records, from one guess or another.

    Args:
        guesses: The user's, which say how large each constant is.
        starts: [records, n], guesses of the start states.
    """

    def __init__(
        self, transitions: Transitions, records: Sequence[Record], guesses: np.ndarray, starts: np.ndarray, bar: tqdm
    ) -> None:
        self._transitions = transitions
        self._coordinates = Coordinates(guesses)
        self._bar = bar
        interval = usual_interval(records)
        self._record, self._record_begins = joined(records)
        # In a gap the inputs may have been anything, so at first nothing is carried across it.
        _, self._begins = joined([part for record in records for part in split_at_gaps(record, interval)])
        self._first_states = starts[np.cumsum(self._record_begins) - 1]
        self._deviations = np.nanstd(self._record.outputs, axis=0)

        rows_per_cell = self._record.size / np.sum(~np.isnan(self._record.outputs))
        enough_cells = 4 * starts.shape[1] * rows_per_cell
        self.shortest = math.ceil(max(8, enough_cells, correlation_time(records, interval) / interval / 2))

    def from_guess(self, constants: np.ndarray, length: int) -> Fit:
        """The optimum that these constants lead to, through pieces of `length` rows and then longer ones.

        It has one piece for each stretch between gaps, unless the plant is unstable.
        """
        return self._finished(self._lengthened(self._begun(constants, length), length))

    def tried(self, constants: np.ndarray, states: np.ndarray | None) -> Trial:
        """A cheap look at some constants: the first few short pieces, from `states` [rows, n] or else the guess."""
        rows = slice(_TRIED_ROWS)
        states = self._first_states[rows] if states is None else states[rows]
        states = np.where(np.isfinite(states), states, self._first_states[rows])
        whole = self._shooting(self._begins[rows], self._restarts(self.shortest)[rows], state_spreads(states))
        shooting = dataclasses.replace(whole, record=self._record.rows(rows))
        return shooting.trial(shooting.unknowns(constants, states))

    def _begun(self, guesses: np.ndarray, length: int) -> Fit:
        """A first fit in pieces of this length, each from the guess of its record's start."""
        states = self._first_states
        sizes = np.max(np.abs(states), axis=0)
        shooting = self._shooting(self._begins, self._restarts(length), np.where(sizes > 0, sizes, 1))
        trial = shooting.trial(shooting.unknowns(guesses, states))
        # The states come first, so that the constants are not bent to make up for them.
        spreads = np.maximum(state_spreads(trial.run.states), sizes)
        shooting = dataclasses.replace(shooting, spreads=spreads, prior=self._staying_near(trial, HELD))
        trial, *_ = shooting.minimized(trial, 10 * _ROUGH_TOLERANCE, iterations=8, on_step=self._show)
        return self._rough(shooting, trial)

    def _lengthened(self, fit: Fit, length: int) -> Fit:
        """Fits ever longer pieces, until they are whole, or a disturbance would grow too much in one."""
        while fit.shooting.junctions.size:
            length *= _LENGTHENING
            restarts = self._restarts(length)
            growth = _growth(fit.linearisation.transitions, restarts)
            if growth > _MOST_GROWTH and not fit.trial.failures:
                break
            longer = self._rough(*self._cut_anew(fit, self._begins, restarts))
            lost_track = growth > 10 and longer.misfit > 3 * fit.misfit
            if lost_track or longer.trial.failures > fit.trial.failures:
                break
            fit = longer
        return fit

    def bridged(self, fit: Fit) -> Fit:
        """The fit with the inputs held across the gaps, if the outputs agree with that."""
        gaps = self._begins & ~self._record_begins
        if not gaps.any() or fit.shooting.junctions.size:
            return fit
        shooting, trial = self._cut_anew(fit, self._record_begins, self._record_begins)
        if trial.failures:
            return fit
        bridged = self._finished(self._rough(shooting, trial))
        # A test of the ratio of the likelihoods, at about four standard deviations.
        statistic = bridged.deviance - fit.deviance
        freedoms = np.sum(gaps) * len(shooting.spreads)
        return bridged if statistic < freedoms + 4 * math.sqrt(2 * freedoms) + 4 else fit

    def _rough(self, shooting: Shooting, trial: Trial) -> Fit:
        """A rough fit near `trial`, and then near that, for as long as the constants move far."""
        for _ in range(_ROUGH_REPEATS):
            # Short pieces can fit a rare output exactly, which is no reason to trust it so.
            shooting = self._reweighted(shooting, trial, least=0.02 * self._deviations)
            prior = self._staying_near(trial, 1 / _STAGE_DEVIATION)
            shooting = dataclasses.replace(shooting, prior=prior)
            fit = Fit(shooting, *shooting.minimized(trial, _ROUGH_TOLERANCE, _ROUGH_ITERATIONS, self._show))
            trial = fit.trial
            if np.all(np.abs(prior.weights @ (trial.unknowns - prior.mean)) < 1):
                break
        return fit

    def _finished(self, fit: Fit) -> Fit:
        """The greatest likelihood near `fit`, where each output has a noise of its own, and there is no prior."""
        for _ in range(_REWEIGHTINGS):
            shooting = self._reweighted(fit.shooting, fit.trial, least_noise(self._record))
            shooting = dataclasses.replace(shooting, prior=None, is_exact=True)
            tolerance = _FINE_TOLERANCE / np.sum(shooting.is_measured)
            fit = Fit(shooting, *shooting.minimized(fit.trial, tolerance, _FINE_ITERATIONS, self._show))
            ratios = self._reweighted(shooting, fit.trial, least_noise(self._record)).noise / shooting.noise
            if np.allclose(ratios, 1, atol=0.01) or not fit.converged:
                break
        return fit

    def _reweighted(self, shooting: Shooting, trial: Trial, least: np.ndarray) -> Shooting:
        """`shooting`, with the errors and the states of `trial` as its units. A jump counts as one measurement."""
        noise = np.fmax(root_mean_square(trial.errors), least)
        jump_share = float(np.exp(np.mean(np.log(noise / self._deviations))))
        return dataclasses.replace(
            shooting, noise=noise, spreads=state_spreads(trial.run.states), jump_share=jump_share
        )

    def _staying_near(self, trial: Trial, weight: float) -> Prior:
        """Keeps the constants of which short pieces say little from wandering off."""
        selection = sparse.eye_array(len(self._coordinates.guesses), len(trial.unknowns), format="csr")
        return Prior(weight * selection, trial.unknowns)

    def _cut_anew(self, fit: Fit, begins: np.ndarray, restarts: np.ndarray) -> tuple[Shooting, Trial]:
        """Other pieces, each of which starts where `fit` was."""
        run = fit.trial.run
        shooting = self._shooting(begins, restarts, fit.shooting.spreads)
        states = np.where(np.isfinite(run.states), run.states, self._first_states)
        return shooting, shooting.trial(shooting.unknowns(run.constants, states))

    def _shooting(self, begins: np.ndarray, restarts: np.ndarray, spreads: np.ndarray) -> Shooting:
        return Shooting(self._transitions, self._coordinates, self._record, begins, restarts, self._deviations, spreads)

    def _restarts(self, length: int) -> np.ndarray:
        """Where pieces of `length` rows begin. The last before a break takes a short remainder too."""
        firsts = np.flatnonzero(self._begins)
        part = np.cumsum(self._begins) - 1
        place = np.arange(self._record.size) - firsts[part]
        remaining = np.diff(firsts, append=self._record.size)[part] - place
        return self._begins | ((place % length == 0) & (2 * remaining >= length))

    def _show(self, trial: Trial) -> None:
        pieces = (len(trial.unknowns) - len(self._coordinates.guesses)) // trial.run.states.shape[1]
        errors = ", ".join(f"{each:.4g}" for each in root_mean_square(trial.errors))
        self._bar.set_postfix_str(f"pieces={pieces}, error={errors}", refresh=False)
        self._bar.update()


def _growth(transitions: np.ndarray, restarts: np.ndarray) -> float:
    """The largest factor by which a piece multiplies a disturbance. As an eigenvalue, it has no unit."""
    products = []
    with np.errstate(over="ignore", invalid="ignore"):
        for transition, restarted in zip(transitions, restarts, strict=True):
            if restarted:
                products.append(transition)
            else:
                products[-1] = transition @ products[-1]
    if not np.isfinite(products).all():
        return math.inf
    return float(np.max(np.abs(np.linalg.eigvals(products))))
