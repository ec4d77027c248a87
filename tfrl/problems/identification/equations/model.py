"""A model of the user's equations."""

import dataclasses
import warnings
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from scipy import linalg, sparse
from tensorflow import Tensor
from tqdm.auto import tqdm

from tfrl.core.errors import SolverError
from tfrl.math.seeds import random_rows, split
from tfrl.problems.identification.equations.descent import HELD, Fit, least_noise, state_spreads
from tfrl.problems.identification.equations.functions import Dynamics, Equations, Measure
from tfrl.problems.identification.equations.search import search
from tfrl.problems.identification.equations.shooting import Coordinates, Prior, Shooting
from tfrl.problems.identification.equations.transitions import Transitions
from tfrl.problems.identification.equations.uncertainty import Uncertainty, drawn_constants, uncertainty
from tfrl.problems.identification.model import Model, Summary, sample_rows
from tfrl.problems.identification.model_file import Contents, Entries
from tfrl.problems.identification.records import Columns, Record, joined, root_mean_square, subdivided, usual_interval

_DRAWS = 1_024
_CHECKED_POINTS = 16
_LONGEST_TRANSITION = 10  # In usual intervals.


class EquationModel(Model):
    """The user's equations with fitted constants.

    Attributes:
        initial_states: [records, n], the fitted start of each record.
    """

    kind = "equations"

    def __init__(
        self,
        summary: Summary,
        transitions: Transitions,
        constants: np.ndarray,
        spread: Uncertainty,
        initial_states: np.ndarray,
        states: np.ndarray,
    ) -> None:
        super().__init__(summary)
        self.initial_states = initial_states
        self._transitions = transitions
        self._equations = transitions.equations
        self._constants = constants
        self._spread = spread
        self._states = states  # [points, n], at the summary's points.
        self._draws = drawn_constants(constants, spread, _DRAWS)

        rows = np.stack([constants, spread.low, spread.high])
        for name, (value, low, high) in self._equations.named(rows).items():
            self.parameters[name] = _plain(value)
            self.intervals[name] = (_plain(low), _plain(high))
        names = zip(self._equations.entry_names, spread.is_undetermined, strict=True)
        self.undetermined = tuple(name for name, is_undetermined in names if is_undetermined)

    @staticmethod
    def fitted(
        transitions: Transitions,
        columns: Columns,
        records: Sequence[Record],
        guesses: np.ndarray,
        starts: np.ndarray,
        bar: tqdm,
    ) -> "EquationModel":
        """Fits the constants, and warns of all that makes them doubtful."""
        fit, *rivals = search(transitions, records, guesses, starts, bar)
        record, begins = joined(records)
        run = fit.trial.run
        summary = Summary.of(columns, record, usual_interval(records), fit.trial.errors)
        states = run.states[sample_rows(record.size)]
        model = EquationModel(summary, transitions, run.constants, uncertainty(fit, rivals), run.states[begins], states)
        for doubt in _doubts(fit, model):
            warnings.warn(doubt, RuntimeWarning, stacklevel=3)
        return model

    @staticmethod
    def restored(summary: Summary, stored: Entries, dynamics: Dynamics, measure: Measure | None) -> "EquationModel":
        """The model of a file. Raises if the functions are not those that it was fitted with."""
        states = stored.array("states", [summary.points.size, None])
        equations = Equations(dynamics, measure, stored.shapes("shapes"), states.shape[1], summary.columns)
        count = equations.constant_size
        spread = Uncertainty(
            low=np.nan_to_num(stored.array("low", [count], finite=False), nan=-np.inf),
            high=np.nan_to_num(stored.array("high", [count], finite=False), nan=np.inf),
            is_undetermined=stored.array("is_undetermined", [count]) > 0,
            covariance=stored.array("covariance", [count * count]).reshape(count, count),
        )
        initial_states = stored.array("initial_states", [None, equations.state_size])
        constants = stored.array("constants", [count])
        model = EquationModel(summary, Transitions(equations), constants, spread, initial_states, states)

        for name, values in model._fingerprint().items():
            expected = stored.array(name, values.shape)
            if np.any(np.abs(values - expected) > 1e-3 * np.max(np.abs(expected), axis=0)):
                raise ValueError(
                    f"{name} gives other values than the function with which {stored.source} was fitted. Pass that "
                    "one, or identify the model again."
                )
        return model

    def _contents(self) -> Contents:
        return self._fingerprint() | {
            "shapes": self._equations.shapes,
            "constants": self._constants,
            "low": self._spread.low,
            "high": self._spread.high,
            "is_undetermined": self._spread.is_undetermined.astype(int),
            "covariance": self._spread.covariance.ravel(),
            "initial_states": self.initial_states,
            "states": self._states,
        }

    def _fingerprint(self) -> dict[str, np.ndarray]:
        """The functions' values at some of the points, by which a file recognises them."""
        rows = np.linspace(0, len(self._states) - 1, _CHECKED_POINTS).astype(int)
        time, inputs, _ = self._summary.points.rows(rows)
        # With the inputs of other points, since at rest all rates are rounding noise.
        slopes = self._equations.slopes(time, self._states[rows], inputs[::-1], self._constants)
        outputs = self._equations.outputs(time, self._states[rows], self._constants)
        return {"dynamics": np.nan_to_num(slopes), "measure": np.nan_to_num(outputs)}

    def _free_run(self, record: Record, warm_up: int) -> np.ndarray:
        start = self.initial_states[0]
        if warm_up:
            start = self._estimated_start(record.rows(slice(warm_up)))
        shooting, own_rows = self._shooting(record)
        run = shooting.trial(shooting.unknowns(self._constants, np.tile(start, [shooting.record.size, 1]))).run
        outputs = self._equations.outputs(record.time, run.states[own_rows], self._constants)
        if not np.isfinite(outputs).all():
            raise SolverError(f"The model cannot be run on this record: {run.failure(shooting.record.time)}")
        return outputs

    def _shooting(self, record: Record) -> tuple[Shooting, np.ndarray]:
        """The record as one piece, and the places of its rows in that."""
        fine, own_rows = subdivided(record, _LONGEST_TRANSITION * self._summary.interval)
        is_first = np.arange(fine.size) == 0
        noise = np.fmax(self._summary.rmse, least_noise(self._summary.points)) + 1e-300
        coordinates = Coordinates(self._constants)
        shooting = Shooting(
            self._transitions, coordinates, fine, is_first, is_first, noise, state_spreads(self._states)
        )
        return shooting, own_rows

    def _estimated_start(self, record: Record) -> np.ndarray:
        """The likeliest start of these rows. What they leave open is as it was in the fit under such an input."""
        points = self._summary.points
        shooting, _ = self._shooting(record)
        mean, weights = _usual_state(points, self._states / shooting.spreads, record.inputs[0])
        held = HELD * np.eye(len(self._constants))
        prior = Prior(
            weights=sparse.csr_array(linalg.block_diag(held, weights / shooting.spreads)),
            mean=np.append(shooting.coordinates.of(self._constants), mean * shooting.spreads),
        )
        shooting = dataclasses.replace(shooting, prior=prior)

        # The search begins at a state that the plant has been in.
        outputs = self._equations.outputs(points.time, self._states, self._constants)
        distances = np.nansum(np.square((outputs - record.outputs[0]) / shooting.noise), axis=1)
        states = np.tile(self._states[np.argmin(distances)], [shooting.record.size, 1])
        trial = shooting.trial(shooting.unknowns(self._constants, states))
        trial, *_ = shooting.minimized(trial, tolerance=1e-6, iterations=50)
        return trial.run.states[0]

    def _scenarios(self, count: int, seed: Tensor) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        point_seed, constant_seed = split(seed, 2)
        x0, u0 = random_rows((self._states, self._summary.points.inputs), count, point_seed)
        return x0, u0, self._equations.named(random_rows(self._draws, count, constant_seed))

    def _dynamics(self, t: Tensor, x: Tensor, u: Tensor, p: dict[str, Tensor]) -> Tensor:
        return tf.cast(self._equations.rates(*self._in_own_dtype(t, x, u, p)), x.dtype)

    def _measure(self, t: Tensor, x: Tensor, p: dict[str, Tensor]) -> Tensor:
        return tf.cast(self._equations.measured(*self._in_own_dtype(t, x, p)), x.dtype)

    def _in_own_dtype(self, *arguments: Tensor | dict[str, Tensor]) -> tuple:
        def cast(tensor: Tensor) -> Tensor:
            return tf.cast(tensor, self._equations.dtype) if tensor.dtype.is_floating else tensor

        return tf.nest.map_structure(cast, arguments)


def _plain(value: np.ndarray) -> float | np.ndarray:
    return value.copy() if value.ndim else float(value)


def _usual_state(points: Record, states: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of standardised `states` [points, n] given an input, and the weights of a generous prior around it."""
    low = points.inputs.min(axis=0)
    high = points.inputs.max(axis=0)

    def regressors(inputs: np.ndarray) -> np.ndarray:
        shares = (np.clip(inputs, low, high) - low) / np.where(high > low, high - low, 1)
        return np.column_stack([shares, np.ones(len(inputs))])

    slopes, *_ = np.linalg.lstsq(regressors(points.inputs), states)
    rest = states - regressors(points.inputs) @ slopes
    covariance = 4 * rest.T @ rest / len(rest) + 0.1 * np.eye(states.shape[1])
    return (regressors(inputs[None]) @ slopes)[0], np.linalg.inv(np.linalg.cholesky(covariance))


def _doubts(fit: Fit, model: EquationModel) -> list[str]:
    """What a user must know before trusting the constants."""
    doubts = []
    if model.undetermined:
        doubts.append(
            f"The data cannot determine {', '.join(model.undetermined)}: their effects are too small, or other "
            "constants or the start state can mimic them. Fix some at known values, measure more, or vary the inputs."
        )
    if not fit.converged or not fit.linearisation.is_complete:
        doubts.append(
            "The fit did not converge, so its constants and intervals may be wrong. Start again from them or from "
            "better guesses, and write any jump in the equations with tf.where or tf.sign."
        )
    shares = root_mean_square(fit.trial.errors) / np.nanstd(fit.shooting.record.outputs, axis=0)
    if not fit.leaves_only_noise and shares.max() > 0.5:
        doubts.append(
            f"The equations miss {model.outputs[shares.argmax()]!r} by {shares.max():.0%} of its deviation, which is "
            "not noise, so the constants mean little. Look at model.plot, and check the equations and the guesses."
        )
    return doubts
