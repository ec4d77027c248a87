"""Dates in their common spellings, as seconds."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

#: Raises for the first row that is marked, with words that go on from the cell's value.
Refuse = Callable[[np.ndarray | pd.Series, str], None]

_IN_DIGITS = ("%d.%m.%Y", "%d.%m.%y", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d")
_IN_WORDS = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d %Y", "%B %d %Y")
_DAY_FIRST = (*_IN_DIGITS, *_IN_WORDS, "%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y")
_MONTH_FIRST = (*_IN_DIGITS, *_IN_WORDS, "%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y")
_CLOCKS = (" %H:%M:%S", " %H:%M", "", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p", " %I:%M:%S.%f %p")
_ZONES = ("", "%z", " %z")
_HAS_ZONE = r":[0-9.]+ ?(?:Z|UTC|[+-][0-9:]+)$"
_TIME_OF_DAY = r"[0-9]+:[0-5][0-9]:[0-5][0-9](?:\.[0-9]+)?"
_ADVICE = "Write dates as 2024-01-31 13:45:00."


def seconds(moments: pd.Series) -> np.ndarray:
    """Dates or durations, as the seconds since the earliest."""
    return ((moments - moments.min()) / pd.Timedelta(seconds=1)).to_numpy(np.float64, copy=True)


def parsed_seconds(text: pd.Series, refuse: Refuse) -> np.ndarray:
    """`seconds` of dates that are text. Where day and month could be swapped, that must make no difference."""
    if text.str.fullmatch(_TIME_OF_DAY).all():
        elapsed = seconds(pd.to_timedelta(text))
        goes_back = np.diff(elapsed, prepend=0) < 0
        refuse(goes_back, f"is before the row above, and may be on the next day. {_ADVICE}")
        return elapsed

    has_zone = text.str.contains(_HAS_ZONE)
    if not has_zone.all():
        refuse(has_zone, "has a time zone, and other rows have none. Give all rows one, or none.")
    text = text.str.replace(r",? +", " ", regex=True).str.replace(r"(:[0-9]{2}),", r"\1.", regex=True)
    is_iso = text.str.match(r"[0-9]{4}-[0-9]{2}")
    iso = pd.to_datetime(text.where(is_iso), format="ISO8601", utc=True, errors="coerce").dt.as_unit("ns")
    day_first = _completed(iso, text, _DAY_FIRST)
    month_first = _completed(iso, text, _MONTH_FIRST)

    readings = [seconds(each) for each in (day_first, month_first) if each.notna().all()]
    if not readings:
        farthest = max(day_first, month_first, key=lambda each: np.argmax(each.isna()))
        refuse(farthest.isna(), f"is neither a number nor a date like those above it. {_ADVICE}")
    refuse(readings[0] != readings[-1], f"may have the day or the month first. {_ADVICE}")
    return readings[0]


def _completed(moments: pd.Series, text: pd.Series, days: Sequence[str]) -> pd.Series:
    """`moments`, with the missing ones read from `text`, up to the first that has none of these spellings."""
    # A column may have several: a spreadsheet leaves out midnight, and a logger a fraction of zero.
    spellings = ["".join(parts) for parts in itertools.product(days, _CLOCKS, _ZONES)]
    while moments.isna().any():
        unread = text[moments.isna()]
        fitting = (each for each in spellings if pd.notna(_parsed(unread.iloc[0], each)))
        spelling = next(fitting, None)
        if spelling is None:
            break
        spellings.remove(spelling)
        moments = moments.fillna(_parsed(unread, spelling))
    return moments


def _parsed(text: pd.Series | str, spelling: str) -> pd.Series | pd.Timestamp:
    return pd.to_datetime(text, format=spelling, utc=True, errors="coerce")
