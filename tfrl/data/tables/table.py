"""The cells of a table as numbers, times, booleans or text, and errors that say where a cell is."""

import functools
import reprlib

import numpy as np
import pandas as pd
from pandas.api import types

from tfrl.data.tables import dates

#: Stands for bytes that were not UTF-8.
UNDECODED = "\N{REPLACEMENT CHARACTER}"

_NO_NUMBER = ("", "nan", "na", "n/a", "#n/a", "null", "none")
_BOOLEANS = {"true": 1, "yes": 1, "t": 1, "y": 1, "1": 1, "1.0": 1}
_BOOLEANS |= {"false": 0, "no": 0, "f": 0, "n": 0, "0": 0, "0.0": 0}
_NUMBER = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:e[+-]?[0-9]+)?"
# Such as 1,234 or 1.234, where the mark may as well separate thousands.
_MAYBE_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"


class Table:
    """Some columns of a user's table, without the rows that are blank in all of them. `read_table` makes it.

    Each method takes a column's name as it was asked for, and returns [rows] in the table's own order.

    Args:
        source: What a message calls the table.
        first_row: The number that a spreadsheet shows beside the first row, if it is from a text file.
    """

    def __init__(self, cells: pd.DataFrame, source: str, first_row: int | None) -> None:
        self.source = source
        self._first_row = first_row
        cells = pd.DataFrame({name: _tidy(column) for name, column in cells.items()})
        is_blank = cells.isna() | (cells == "")
        self._cells = cells[~is_blank.all(axis=1)]
        if self._cells.empty:
            raise ValueError(f"There are no rows of values in {source}.")

    def __len__(self) -> int:
        return len(self._cells)

    def row(self, index: int) -> str:
        """Words for a row, by which the user finds it: "row 12"."""
        place = self._cells.index[index]
        if self._first_row is None:
            return f"row {place} (counting from 0)"
        return f"row {self._first_row + place}"

    def error(self, name: str, index: int, problem: str) -> ValueError:
        """The error for a cell. `problem` goes on from its value, as in "is negative. Mend it."."""
        value = self._cells[name].iloc[index]
        shown = "the cell" if pd.isna(value) or value == "" else reprlib.repr(str(value))
        return ValueError(f"In column {name!r}, {self.row(index)} of {self.source}, {shown} {problem}")

    def refuse(self, name: str, is_wrong: np.ndarray | pd.Series, problem: str) -> None:
        """Raises the `error` of the first row that `is_wrong` marks, if there is one."""
        if np.any(is_wrong):
            raise self.error(name, int(np.argmax(is_wrong)), problem)

    def is_numeric(self, name: str) -> bool:
        """Whether most of a column's values are numbers. Then any text in it is a mistake, and no category."""
        column = self._cells[name]
        if not _is_text(column):
            return types.is_numeric_dtype(column) and not types.is_bool_dtype(column)
        spelled = _spelled_plainly(column)
        filled = spelled[~spelled.isin(_NO_NUMBER)]
        return 2 * filled.str.fullmatch(_NUMBER).sum() > len(filled)

    def numbers(self, name: str, *, blanks: bool = False) -> np.ndarray:
        """Finite float64 numbers, with true as 1 and false as 0. With `blanks`, a cell without a value is NaN."""
        column = self._cells[name]
        if _is_text(column):
            values = self._parsed_numbers(name)
        elif types.is_numeric_dtype(column) and not types.is_complex_dtype(column):
            values = column.to_numpy(np.float64, na_value=np.nan, copy=True)
        else:
            raise self.error(name, 0, "is not a real number. Convert the column to numbers.")
        self.refuse(name, np.isinf(values), "is infinite. Mend it.")
        if not blanks:
            self.refuse(name, np.isnan(values), "has no value. Fill it in, or remove the row.")
        return values

    def times(self, name: str) -> np.ndarray:
        """Float64 times: numbers as they are, and dates as the seconds since the column's earliest."""
        column = self._cells[name]
        self._require_filled(name)
        if self.is_numeric(name):
            return self.numbers(name)
        if _is_text(column):
            return dates.parsed_seconds(column, functools.partial(self.refuse, name))
        if types.is_bool_dtype(column):
            raise self.error(name, 0, "is not a time. Name a column of numbers or dates.")
        return dates.seconds(column)

    def booleans(self, name: str) -> np.ndarray:
        """Booleans, from true and false, yes and no, or 1 and 0."""
        self._require_filled(name)
        values = self._cells[name].astype(str).str.lower().map(_BOOLEANS)
        self.refuse(name, values.isna(), "is neither true nor false. Write true and false, or 1 and 0.")
        return values.to_numpy(bool)

    def labels(self, name: str) -> tuple[np.ndarray, list[str]]:
        """Each row's place among the distinct values, and those values as sorted text. "007" is not "7"."""
        self._require_filled(name)
        column = self._cells[name]
        text = column.astype(str)
        if types.is_float_dtype(column):
            text = text.str.removesuffix(".0")
        self.refuse(name, text.str.contains(UNDECODED), "is not in UTF-8. Save the file as CSV in UTF-8.")
        codes, distinct = pd.factorize(text, sort=True)
        return codes, list(distinct)

    def categories(self, name: str) -> tuple[np.ndarray, list[str]]:
        """As `labels`, for words that people type: two that differ only in case are refused."""
        codes, distinct = self.labels(name)
        commonest: dict[str, str] = {}
        for code in np.argsort(-np.bincount(codes), kind="stable"):
            word = distinct[code]
            usual = commonest.setdefault(word.casefold(), word)
            if usual != word:
                self.refuse(name, codes == code, f"differs from {usual!r} only in case. Spell them alike.")
        return codes, distinct

    def _require_filled(self, name: str) -> None:
        column = self._cells[name]
        self.refuse(name, column.isna() | (column == ""), "has no value. Fill it in, or remove the row.")

    def _parsed_numbers(self, name: str) -> np.ndarray:
        spelled = _spelled_plainly(self._cells[name])
        is_blank = spelled.isin(_NO_NUMBER)
        if spelled[~is_blank].isin(["true", "false"]).all():
            return spelled.map(_BOOLEANS).to_numpy(np.float64, copy=True)
        self.refuse(
            name,
            ~is_blank & ~spelled.str.fullmatch(_NUMBER),
            "is not a number. Write it without units or thousands separators, or remove it.",
        )

        has_comma = spelled.str.contains(",", regex=False)
        has_point = spelled.str.contains(".", regex=False)
        if has_comma.any() and has_point.any():
            rarer = min(has_comma, has_point, key=np.sum)
            self.refuse(name, rarer, "has another mark than the column's other numbers. Use decimal points alone.")
        unclear = "may have a decimal mark or a thousands separator. Use decimal points, and no thousands separators."
        if has_comma.any() and not self._has_decimal_commas:
            self.refuse(name, has_comma, unclear)
        if has_point.any() and spelled[has_point].str.fullmatch(_MAYBE_THOUSANDS).all() and self._has_decimal_commas:
            self.refuse(name, has_point, unclear)
        return spelled.mask(is_blank, "nan").str.replace(",", ".").to_numpy(object).astype(np.float64)

    @functools.cached_property
    def _has_decimal_commas(self) -> bool:
        """Whether some number has a comma that cannot separate thousands."""
        for _, column in self._cells.items():
            if _is_text(column):
                spelled = _spelled_plainly(column[column.str.contains(",", regex=False)])
                if (spelled.str.fullmatch(_NUMBER) & ~spelled.str.fullmatch(_MAYBE_THOUSANDS)).any():
                    return True
        return False


def _tidy(column: pd.Series) -> pd.Series:
    """A column of numbers, booleans or dates as it is, and any other as text without surrounding spaces."""
    column = column.infer_objects()
    if column.dtype.kind in "biufcmM":
        return column
    text = column.astype(str).mask(column.isna(), "").str.strip()
    if not text.str.isascii().all():
        text = text.str.normalize("NFC")
    return text


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind == "O"


def _spelled_plainly(text: pd.Series) -> pd.Series:
    return text.str.lower().str.replace("\N{MINUS SIGN}", "-")
