"""How well a fit determines each constant, from its Jacobian."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, signal, sparse, stats

from tfrl.problems.identification.equations.descent import Fit, least_noise
from tfrl.problems.identification.equations.shooting import solved

# Of a constant's effect on the outputs, the share that no other unknown can mimic: below the first it is lost in the
# error of the Jacobian, and below the second a wide interval is too curved to trust.
_NO_SHARE = 1e-4
_SMALL_SHARE = 0.05
_WIDEST_DRAWS = 0.5  # The largest deviation of drawn constants in any direction, as a share of their sizes.
_LONGEST_MEMORY = 20  # The highest order of an autoregression of the errors.


class Uncertainty(NamedTuple):
    """Of the vector of constants."""

    low: np.ndarray  # The ends of the 95% intervals, which may be infinite.
    high: np.ndarray
    is_undetermined: np.ndarray
    covariance: np.ndarray  # To draw from. Where the data say little or nothing, it is bounded.


class _Noise(NamedTuple):
    """One output's residuals as an autoregression."""

    rows: np.ndarray  # Of the Jacobian, in time order.
    polynomial: np.ndarray
    deviation: float  # Of the innovations.


def uncertainty(fit: Fit, rivals: Sequence[Fit]) -> Uncertainty:
    """That of the best fit, with the intervals widened to take in those of other optima that are about as good."""
    own = _linearised(fit)
    spread = own
    for rival in rivals:
        is_apart = np.abs(rival.constants - fit.constants) > own.high - own.low
        if is_apart.any():
            other = _linearised(rival)
            spread = spread._replace(
                low=np.where(is_apart, np.minimum(spread.low, other.low), spread.low),
                high=np.where(is_apart, np.maximum(spread.high, other.high), spread.high),
                is_undetermined=spread.is_undetermined | is_apart,
            )
    return spread


def _linearised(fit: Fit) -> Uncertainty:
    """From the Jacobian. It allows for unknown start states, and for errors that last from row to row."""
    constants = fit.trial.run.constants
    coordinates = fit.shooting.coordinates
    count = len(constants)
    if not count:
        return Uncertainty(constants, constants, np.zeros(0, bool), np.zeros([0, 0]))
    jacobian = fit.linearisation.jacobian
    effects = jacobian[:, :count].toarray() / coordinates.sizes(constants)
    own_effects = _without(effects, jacobian[:, count:])
    freedoms = max(jacobian.shape[0] - jacobian.shape[1], 1)
    noises = _noises(fit, inflation=np.sqrt(jacobian.shape[0] / freedoms))

    norms = np.linalg.norm(effects, axis=0)
    has_effect = norms > 0
    norms[~has_effect] = 1
    left, singular, right = np.linalg.svd(own_effects / norms, full_matrices=False)
    gains = 1 / np.maximum(singular, 1e-9)
    own_share = 1 / np.linalg.norm(gains[:, None] * right, axis=0)
    deviations = np.sqrt(np.diag(_covariance((left * gains) @ right, noises))) / norms
    half_widths = stats.t.ppf(0.975, freedoms) * deviations

    # A first guess of zero says nothing of the size that matters.
    is_wide = (half_widths > np.maximum(np.abs(constants), np.abs(coordinates.guesses))) & (coordinates.guesses != 0)
    is_unbounded = ~has_effect | (own_share < _NO_SHARE) | (is_wide & (own_share < _SMALL_SHARE))
    half_widths[is_unbounded] = np.inf

    sizes = np.where(is_unbounded, np.abs(constants), np.maximum(np.abs(constants), 2 * half_widths))
    left, singular, right = np.linalg.svd(own_effects * sizes, full_matrices=False)
    gains = 1 / np.maximum(singular, 1 / _WIDEST_DRAWS)
    covariance = _covariance((left * gains) @ right * sizes, noises)
    return Uncertainty(constants - half_widths, constants + half_widths, is_unbounded | is_wide, covariance)


def drawn_constants(constants: np.ndarray, spread: Uncertainty, count: int) -> np.ndarray:
    """[count, constants], always the same. Those whose interval excludes zero, or is unbounded, keep their sign."""
    deviations = np.sqrt(np.diag(spread.covariance))
    units = np.where(deviations > 0, deviations, 1)
    variances, directions = np.linalg.eigh(spread.covariance / np.outer(units, units))
    normal = np.random.default_rng(0).standard_normal([count, len(constants)])
    changes = units * ((normal * np.sqrt(np.maximum(variances, 0))) @ directions.T)

    keeps_sign = (np.isinf(spread.high) | (spread.low > 0) | (spread.high < 0)) & (constants != 0)
    shares = np.divide(changes, constants, out=np.zeros_like(changes), where=keeps_sign)
    return np.where(keeps_sign, constants * np.exp(shares), constants + changes)


def _without(effects: np.ndarray, others: sparse.csr_array) -> np.ndarray:
    """What is left of the columns of `effects` once those of `others` have mimicked them as well as they can."""
    curvature = others.T @ others
    diagonal = curvature.diagonal()
    ridge = sparse.diags_array(np.where(diagonal > 0, 1e-13 * diagonal, 1))
    for _ in range(2):  # The second time takes up the rounding of the normal equations.
        effects = effects - others @ solved(curvature + ridge, others.T @ effects)
    return effects


def _covariance(influence: np.ndarray, noises: list[_Noise]) -> np.ndarray:
    """Of `influence.T @ residuals`. The residuals after those of the outputs are jumps, with a deviation of one."""
    by_innovation = influence.copy()
    for noise in noises:
        backwards = noise.rows[::-1]
        by_innovation[backwards] = signal.lfilter([noise.deviation], noise.polynomial, influence[backwards], axis=0)
    return by_innovation.T @ by_innovation


def _noises(fit: Fit, inflation: float) -> list[_Noise]:
    """For each output. `inflation` makes up for what the fit took out of the residuals."""
    shooting = fit.shooting
    residuals = shooting.residuals(fit.trial)
    _, output_of_row = np.nonzero(shooting.is_measured)
    noises = []
    for output, least in enumerate(least_noise(shooting.record) / shooting.noise):
        rows = np.flatnonzero(output_of_row == output)
        polynomial, deviation = _autoregression(residuals[rows], least)
        noises.append(_Noise(rows, polynomial, inflation * deviation))
    return noises


def _autoregression(series: np.ndarray, least: float) -> tuple[np.ndarray, float]:
    """The polynomial and the innovations' deviation, by Yule-Walker, of the order that has the least BIC."""
    size = len(series)
    highest = min(_LONGEST_MEMORY, size // 10)
    covariances = np.array([series[lag:] @ series[: size - lag] for lag in range(highest + 1)]) / size
    covariances[0] += least**2
    fits = [(np.ones(1), covariances[0])]
    for order in range(1, highest + 1):
        weights = linalg.solve_toeplitz(covariances[:order], covariances[1 : order + 1])
        fits.append((np.append(1, -weights), covariances[0] - weights @ covariances[1 : order + 1]))
    polynomial, variance = min(fits, key=lambda each: size * np.log(each[1]) + len(each[0]) * np.log(size))
    return polynomial, float(np.sqrt(variance))
