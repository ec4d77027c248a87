"""`identify` and `load_model`."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from tqdm.auto import tqdm

from tfrl.core.settings import Count, Natural, Range, checked
from tfrl.core.storage.files import PathLike
from tfrl.data.tables.reading import TableLike
from tfrl.problems.identification.equations.functions import Dynamics, Equations, Measure
from tfrl.problems.identification.equations.model import EquationModel
from tfrl.problems.identification.equations.transitions import Transitions
from tfrl.problems.identification.model import Model, Summary
from tfrl.problems.identification.model_file import Entries
from tfrl.problems.identification.neural.model import MAX_STATES, NeuralModel
from tfrl.problems.identification.records import Columns, Record, joined, read_record, require_rows

MAX_CONSTANTS = 256

_UPDATES = 3_000
_FEWEST_NEURAL_CELLS = 20  # Of each output.


def identify(
    table: TableLike | Sequence[TableLike],
    *,
    time: str,
    inputs: str | Sequence[str] = (),
    outputs: str | Sequence[str],
    dynamics: Dynamics | None = None,
    measure: Measure | None = None,
    parameters: Mapping[str, ArrayLike] | None = None,
    initial_state: ArrayLike | None = None,
    states: int | None = None,
    updates: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Model:
    """Fits a model of a plant to its records, by the error of simulated runs: your `dynamics`, or else a neural ODE.

    Args:
        table: The path of a CSV or Parquet file, a data frame or a dict of columns; or a list, one for each record.
        time: A column of numbers, or of dates, which count in seconds from a record's first.
        inputs: Columns that each hold their value until the next row.
        outputs: Columns of measurements. Cells may be empty.
        dynamics: (t [batch], x [batch, n], u [batch, inputs], p) -> [batch, n], where `p` is a dict of [batch, ...].
        measure: (t, x, p) -> [batch, outputs]. By default the outputs are the state.
        parameters: A first guess of each constant in `p`: a number or an array.
        initial_state: A first guess of the state at the first row: n numbers, or [records, n].
        states: Of a neural ODE. By default, two for each output.
        updates: The gradient steps of a neural fit. By default 3,000.
        seed: Decides a neural fit's first weights and batches. A fit of equations draws nothing.
        progress: Whether to show a bar. None does so on a terminal and in notebooks.
    """
    columns = Columns.checked(time, inputs, outputs)
    seed = checked("seed", seed, Natural)
    progress = checked("progress", progress, bool | None)
    hidden = None if progress is None else not progress

    if dynamics is None:
        _require_unset("needs dynamics=", measure=measure, parameters=parameters, initial_state=initial_state)
        states = checked("states", states, Annotated[int, Range(1, MAX_STATES)] | None)
        states = states or min(2 * len(columns.outputs), MAX_STATES)
        updates = checked("updates", updates, Count | None) or _UPDATES
        records = _records(table, columns)
        _require_enough_for_networks(records, columns)
        with tqdm(desc="identify", total=updates, unit="update", disable=hidden) as bar:
            return NeuralModel.fitted(columns, records, states, updates, seed, bar)

    _require_unset("is for a neural model, and dynamics= was given", states=states, updates=updates)
    guesses = _guesses(parameters)
    vector = np.concatenate([np.zeros(0), *(each.ravel() for each in guesses.values())])
    records = _records(table, columns)
    starts = _starts(initial_state, len(records))
    cells = sum(np.sum(~np.isnan(record.outputs)) for record in records)
    if cells <= vector.size + starts.size:
        raise ValueError(
            f"There are {cells} measurements for {vector.size + starts.size} constants and start states. Record more."
        )
    shapes = {name: guess.shape for name, guess in guesses.items()}
    transitions = Transitions(Equations(dynamics, measure, shapes, starts.shape[1], columns))
    with tqdm(desc="identify", unit="step", disable=hidden) as bar:
        return EquationModel.fitted(transitions, columns, records, vector, starts, bar)


def load_model(path: PathLike, *, dynamics: Dynamics | None = None, measure: Measure | None = None) -> Model:
    """The model that `model.save` wrote. A file holds no code, so a model of equations needs its functions again."""
    stored = Entries(path)
    kind = stored.text("kind")
    summary = Summary.restored(stored)
    if kind == NeuralModel.kind:
        _require_unset(f"is for a model of equations, and {path} is neural", dynamics=dynamics, measure=measure)
        return NeuralModel.restored(summary, stored)
    if kind != EquationModel.kind:
        raise stored.damaged("kind")
    if dynamics is None:
        raise ValueError(f"{path} is a model of your equations, and holds no code. Pass dynamics= and measure= again.")
    return EquationModel.restored(summary, stored, dynamics, measure)


def _require_unset(reason: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"{name} {reason}.")


def _records(tables: TableLike | Sequence[TableLike], columns: Columns) -> list[Record]:
    if not isinstance(tables, list | tuple):
        tables = [tables]
    if not tables:
        raise ValueError("The list of tables is empty. Pass one table for each record.")
    records: list[Record] = []
    rows = 0
    for place, table in enumerate(tables):
        try:
            record = read_record(table, columns)
            if record.size < 3:
                raise ValueError(f"A record needs at least 3 rows, not {record.size}.")
        except ValueError as error:
            if len(tables) == 1:
                raise
            raise ValueError(f"In tables[{place}]: {error}") from None
        records.append(record)
        rows += record.size
        require_rows(rows)

    for name, values in zip(columns.outputs, joined(records)[0].outputs.T, strict=True):
        if len(np.unique(values[~np.isnan(values)])) < 2:
            raise ValueError(
                f"The output {name!r} is empty or never changes, so there is nothing to fit. Leave it out."
            )
    return records


def _require_enough_for_networks(records: Sequence[Record], columns: Columns) -> None:
    record, _ = joined(records)
    for name, values in zip(columns.inputs, record.inputs.T, strict=True):
        if not np.ptp(values):
            raise ValueError(f"The input {name!r} never changes, so nothing tells what it does. Leave it out.")
    for name, cells in zip(columns.outputs, np.sum(~np.isnan(record.outputs), axis=0), strict=True):
        if cells < _FEWEST_NEURAL_CELLS:
            raise ValueError(
                f"The output {name!r} has {cells} values, and a neural model needs at least {_FEWEST_NEURAL_CELLS}. "
                "Record for longer, or pass equations."
            )


def _guesses(parameters: Mapping[str, ArrayLike] | None) -> dict[str, np.ndarray]:
    if not (isinstance(parameters, Mapping) and all(isinstance(name, str) for name in parameters)):
        raise TypeError(f'parameters must be a dict of first guesses, such as {{"k": 0.05}}, not {parameters!r}.')
    guesses = {name: _finite(f"parameters[{name!r}]", guess) for name, guess in parameters.items()}
    count = sum(guess.size for guess in guesses.values())
    if count > MAX_CONSTANTS:
        raise ValueError(f"parameters may hold at most {MAX_CONSTANTS} numbers, not {count:,}. Fix some of them.")
    return guesses


def _starts(initial_state: ArrayLike | None, records: int) -> np.ndarray:
    if initial_state is None:
        raise ValueError("With dynamics=, pass initial_state: a first guess of each state at the first row.")
    starts = np.atleast_2d(_finite("initial_state", initial_state))
    if starts.ndim > 2 or len(starts) not in (1, records) or starts.shape[1] > MAX_STATES:
        raise ValueError(
            f"initial_state must have the shape [n] or [{records}, n], with n at most {MAX_STATES}, not {starts.shape}."
        )
    return np.broadcast_to(starts, [records, starts.shape[1]])


def _finite(name: str, value: ArrayLike) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind not in "iuf" or not array.size or not np.isfinite(array).all():
        raise ValueError(f"{name} must be a finite number or an array of them, not {value!r}.")
    return array.astype(np.float64)
