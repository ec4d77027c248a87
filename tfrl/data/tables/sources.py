"""Finding the wanted columns in a file, a data frame or a dict."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from tfrl.core.errors import suggestion
from tfrl.core.storage.files import PathLike
from tfrl.data.tables.table import UNDECODED, Table

MAX_ROWS = 10_000_000
MAX_CSV_BYTES = 1_000_000_000

_SEPARATORS = ",;\t|"
_HEADER_LINES = 200  # The header is among so many first lines.
_LONGEST_HEADER = 100_000  # In characters.
_SPLIT_ADVICE = "If its numbers have decimal commas, save it with semicolons between the cells, or with decimal points."


class _Header(NamedTuple):
    line: int  # Counted from 0.
    separator: str
    cells: list[str]


def from_file(path: PathLike, names: Sequence[str]) -> Table:
    """A Parquet file, by its extension, or else a CSV file."""
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {str(path)!r}. A table is a CSV or Parquet file.")
    extension = path.suffix.lower()
    if extension in (".parquet", ".pq"):
        return _from_parquet(path, names)
    if extension in (".xls", ".xlsx", ".ods", ".gz", ".zip"):
        raise ValueError(f"{path.name} is neither a CSV nor a Parquet file. Save it as one, or pass a data frame.")
    return _from_csv(path, names)


def from_columns(table: object, names: Sequence[str], source: str = "the table") -> Table:
    """A dict of columns, or a data frame of pandas, Polars or Arrow."""
    if isinstance(table, pa.Table):
        table = table.to_pandas(ignore_metadata=True)
    if isinstance(table, pd.DataFrame):
        # The time is often a frame's index.
        levels = [level for level in table.index.names if level is not None and level not in table.columns]
        table = table.reset_index(levels)
    if isinstance(table, Mapping):
        keys = list(table)
    elif hasattr(table, "columns") and hasattr(table, "__getitem__"):
        keys = list(table.columns)
    else:
        raise TypeError(
            "A table is the path of a CSV or Parquet file, a data frame or a dict of columns, not "
            f"{type(table).__name__}."
        )

    places = _places(names, [str(key) for key in keys], source)
    columns = {name: _series(name, table[keys[place]]) for name, place in places.items()}
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns of {source} must be equally long, and their lengths are {lengths}.")
    return Table(pd.DataFrame(columns), source, first_row=None)


def _series(name: str, values: object) -> pd.Series:
    if not isinstance(values, pd.Series | pd.Index | np.ma.MaskedArray | list | tuple):
        values = np.asarray(values)
    if np.ndim(values) != 1:
        raise ValueError(
            f"The column {name!r} must have one value in each row, not the shape {np.shape(values)}. Give each entry "
            "of a vector a column of its own."
        )
    _require_rows(len(values), "the table")
    return pd.Series(values).reset_index(drop=True)


def _from_parquet(path: Path, names: Sequence[str]) -> Table:
    try:
        with path.open("rb") as file:
            stored = parquet.ParquetFile(file)
            _require_rows(stored.metadata.num_rows, path.name)
            header = stored.schema_arrow.names
            places = _places(names, header, path.name)
            columns = stored.read([header[place] for place in places.values()])
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path.name} cannot be read as a Parquet file: {error}") from None
    return from_columns(columns, names, path.name)


def _from_csv(path: Path, names: Sequence[str]) -> Table:
    if path.stat().st_size > MAX_CSV_BYTES:
        raise ValueError(f"{path.name} is larger than {MAX_CSV_BYTES:,} bytes. Save only the columns that you need.")
    with _opened(path) as file:
        lines = itertools.islice(iter(lambda: file.readline(_LONGEST_HEADER), ""), _HEADER_LINES)
        header = _find_header(list(lines), names, path.name)
        places = _places(names, header.cells, path.name)
        width = len(header.cells)

        file.seek(0)
        for _ in range(header.line):
            file.readline()
        try:
            # Empty rows are kept, so that rows have the numbers that a spreadsheet shows. One more column takes what
            # follows a separator at the end of a row.
            cells = pd.read_csv(
                file,
                sep=header.separator,
                names=range(width + 1),
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                nrows=MAX_ROWS + 2,
            )
        except pd.errors.ParserError as error:
            raise _malformed(str(error), header, path.name) from None

    cells = cells.iloc[1:].reset_index(drop=True)
    _require_rows(len(cells), path.name)
    first_row = header.line + 2
    overflowing = np.flatnonzero(cells[width].str.strip() != "")
    if overflowing.size:
        raise _too_many_cells(first_row + overflowing[0], header, path.name)
    wanted = pd.DataFrame({name: cells[place] for name, place in places.items()})
    _require_whole_rows(path, header, cells, list(places.values()))
    return Table(wanted, path.name, first_row)


def _opened(path: Path) -> TextIO:
    # Bytes that are not UTF-8 do no harm in a title, or in a column that is not wanted.
    return path.open(encoding="utf-8-sig", errors="replace")


def _require_whole_rows(path: Path, header: _Header, cells: pd.DataFrame, places: list[int]) -> None:
    """Raises for a row that may have lost a cell. Rows may end early where most do, if no wanted column is cut off."""
    last = max(place for place, name in enumerate(header.cells) if name.strip() or place in places)
    ends_empty = (cells[last] == "").to_numpy()
    if not ends_empty.any():
        return
    has_values = np.any([cells[place].str.strip() != "" for place in places], axis=0)
    if not np.any(ends_empty & has_values):
        return

    # pandas fills a short row with empty cells, and leaves no trace of it.
    with _opened(path) as file:
        rows = csv.reader(itertools.islice(file, header.line, None), delimiter=header.separator, skipinitialspace=True)
        try:
            lengths = np.fromiter(map(len, rows), int)[1:]
        except csv.Error as error:
            raise _malformed(str(error), header, path.name) from None
    usual = np.quantile(lengths[has_values], 0.5, method="higher")
    needed = max(usual, max(places) + 1)
    short = np.flatnonzero(ends_empty & has_values & (lengths < needed))
    if short.size:
        length = lengths[short[0]]
        raise ValueError(
            f"Row {header.line + 2 + short[0]} of {path.name} has {length} of {needed} cells, and none for the column "
            f"{header.cells[min(length, last)].strip()!r}. If an earlier cell is missing, the others have shifted. "
            "Write every empty cell with its separator. If only last cells are left out, you may pass the data frame "
            "of pandas.read_csv."
        )


def _find_header(lines: Sequence[str], names: Sequence[str], source: str) -> _Header:
    """The first line that has the most of `names` as its cells. All above it is a title."""
    wanted = {_folded(name) for name in names}
    candidates = []
    for (number, line), separator in itertools.product(enumerate(lines), _SEPARATORS):
        if line.strip():
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            candidates.append(_Header(number, separator, cells))
    if not candidates:
        raise ValueError(f"{source} is empty. It needs a row of names, and rows of values below it.")

    def likeness(header: _Header) -> tuple[int, int]:
        found = wanted.intersection(map(_folded, header.cells))
        words = [cell for cell in header.cells if cell.strip()[:1].isalpha()]
        return len(found), len(words)

    return max(candidates, key=likeness)


def _places(names: Sequence[str], header: Sequence[str], source: str) -> dict[str, int]:
    """Where each name is in the header. Its exact spelling comes before any other."""
    folded = [_folded(cell) for cell in header]
    places: dict[str, int] = {}
    for name in names:
        exact = [place for place, cell in enumerate(header) if cell.strip() == name]
        matches = exact or [place for place, cell in enumerate(folded) if cell == _folded(name)]
        if len(matches) > 1:
            raise ValueError(f"There are {len(matches)} columns called {name!r} in {source}. Rename all but one.")
        if not matches:
            advice = suggestion(name, [cell.strip() for cell in header if cell.strip()])
            if any(UNDECODED in cell or "\0" in cell for cell in header):
                advice = "Its header is not in UTF-8. Save it as CSV in UTF-8."
            raise ValueError(f"There is no column {name!r} in {source}. {advice}")
        if matches[0] in places.values():
            raise ValueError(f"The column {header[matches[0]]!r} of {source} is named twice, once as {name!r}.")
        places[name] = matches[0]
    return places


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _require_rows(count: int, source: str) -> None:
    if count > MAX_ROWS:
        raise ValueError(f"There are more than {MAX_ROWS:,} rows in {source}. Use a part of it.")


def _malformed(message: str, header: _Header, source: str) -> ValueError:
    """The error for one of pandas', which counts from the header."""
    if too_long := re.search(r"fields in line (\d+)", message):
        return _too_many_cells(header.line + int(too_long[1]), header, source)
    if unclosed := re.search(r"string starting at row (\d+)", message):
        row = header.line + int(unclosed[1]) + 1
        return ValueError(f"A quotation mark in row {row} of {source} is never closed. Close it, or remove it.")
    return ValueError(f"{source} cannot be read as a CSV file: {message}")


def _too_many_cells(row: int, header: _Header, source: str) -> ValueError:
    advice = _SPLIT_ADVICE if header.separator == "," else "Give each column a name."
    return ValueError(f"Row {row} of {source} has cells beyond the last column, {header.cells[-1].strip()!r}. {advice}")
