"""The search for the best optimum, and for its rivals, by descents from several guesses."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.stats import qmc
from tqdm.auto import tqdm

from tfrl.core.errors import SolverError
from tfrl.problems.identification.equations.descent import Descent, Fit
from tfrl.problems.identification.equations.shooting import Trial
from tfrl.problems.identification.equations.transitions import Transitions
from tfrl.problems.identification.records import Record, joined, root_mean_square, white_noise

_REACH = 3.5  # The factor by which other guesses may differ from the user's.
_CANDIDATES = 64
_FURTHER_DESCENTS = 4
_RIVAL_DEVIANCE = 6.0  # An optimum that is no worse than this cannot be ruled out.
_EASY_ATTEMPTS = 30  # Of the solver, for each row. A guess that needs more would take long to descend from.
_EXCERPT_ROWS = 3_000


def search(
    transitions: Transitions, records: Sequence[Record], guesses: np.ndarray, starts: np.ndarray, bar: tqdm
) -> list[Fit]:
    """The best fit, and after it the others that are about as good.

    Args:
        starts: [records, n], guesses of the start states.
    """
    descent = Descent(transitions, records, guesses, starts, bar)
    excerpt = _excerpt(records, max(_EXCERPT_ROWS, 30 * descent.shortest))
    if excerpt is None:
        fits = _optima(descent, guesses)
    else:
        leads = _contenders(_optima(Descent(transitions, excerpt, guesses, starts, bar), guesses))
        fits = []
        for place, lead in enumerate(leads):
            if not any(np.allclose(lead.constants, each.constants, rtol=0.01, atol=0) for each in leads[:place]):
                is_stable = not lead.shooting.junctions.size
                fits.append(descent.from_guess(lead.constants, descent.shortest * (16 if is_stable else 1)))

    best, *rivals = _contenders(fits)
    if best.trial.failures:
        raise SolverError(
            "No constants were found near the first guesses with which the equations can be solved: "
            f"{best.trial.run.failure(best.shooting.record.time)}"
        )
    return [descent.bridged(best), *rivals]


def _optima(descent: Descent, guesses: np.ndarray) -> list[Fit]:
    """Descends from the user's guess; from others near it until only noise is left; and last from around the best."""
    fits = []
    if _is_easy(descent.tried(guesses, None)):
        fits.append(descent.from_guess(guesses, descent.shortest))
    if not guesses.size:
        return fits or [descent.from_guess(guesses, descent.shortest)]

    exponents = 2 * qmc.Sobol(len(guesses), rng=0).random(_CANDIDATES) - 1
    if not (fits and fits[0].leaves_only_noise):
        states = fits[0].trial.run.states if fits else None
        trials = [descent.tried(constants, states) for constants in guesses * _REACH**exponents]
        for trial in sorted(filter(_is_easy, trials), key=_size_of_errors)[:_FURTHER_DESCENTS]:
            fits.append(descent.from_guess(trial.run.constants, descent.shortest))
            if fits[-1].leaves_only_noise:
                break
        if not any(each.leaves_only_noise for each in fits) and not _is_easy(descent.tried(guesses, None)):
            fits.append(descent.from_guess(guesses, descent.shortest))

    # Two lags in a row, for one, fit nearly as well when they are swapped. Opposite guesses fall on either side.
    best, *_ = _contenders(fits)
    for exponent in np.concatenate([exponents[:2], -exponents[:2]]):
        constants = best.constants * _REACH**exponent
        if _is_easy(descent.tried(constants, best.trial.run.states)):
            fits.append(descent.from_guess(constants, descent.shortest))
    return fits


def _contenders(fits: Sequence[Fit]) -> list[Fit]:
    """The best by the Bayesian information criterion, which charges for each piece's start, and then its rivals."""
    scores = [each.deviance + len(each.trial.unknowns) * math.log(each.shooting.record.size) for each in fits]
    # Of those that are as good, the first, which is nearest to what the user guessed.
    place = next(place for place, score in enumerate(scores) if score <= min(scores) + 0.1)
    best = fits[place]
    if best.trial.failures:
        return [best]
    # Errors that last count as fewer measurements.
    errors = best.trial.errors
    variance_ratio = np.max(np.square(root_mean_square(errors) / (white_noise(errors) + 1e-300)))
    limit = scores[place] + _RIVAL_DEVIANCE * max(2 * variance_ratio - 1, 1)
    return [best, *(each for each, score in zip(fits, scores, strict=True) if each is not best and score < limit)]


def _is_easy(trial: Trial) -> bool:
    return not trial.failures and np.mean(trial.run.attempts) < _EASY_ATTEMPTS


def _size_of_errors(trial: Trial) -> float:
    return float(np.nansum(np.log(root_mean_square(trial.errors) + 1e-300)))


def _excerpt(records: Sequence[Record], rows: int) -> list[Record] | None:
    """The first rows of long records, on which many descents are cheap. None if they cannot stand for the rest."""
    whole, _ = joined(records)
    if whole.size < 2 * rows:
        return None
    for first, values in zip(whole.outputs[:rows].T, whole.outputs.T, strict=True):
        if np.sum(~np.isnan(first)) < 50 or np.nanstd(first) < 0.3 * np.nanstd(values):
            return None
    offsets = np.cumsum([0, *(record.size for record in records[:-1])])
    return [each.rows(slice(rows - offset)) for each, offset in zip(records, offsets, strict=True) if offset < rows]
