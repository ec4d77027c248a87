"""Reading a setting as people write it, where 1e6 is an integer and `64 64` a list."""

import contextlib
import json
from typing import Any

from tfrl.core.settings import checked

_WORDS = {"true": True, "yes": True, "false": False, "no": False, "none": None}


def from_words(name: str, words: list[str], annotation: object) -> Any:
    """A flag's value: `64 64`, `64,64` and `[64, 64]` are lists, `a=1 b=2` is a dict, and a bare flag is True or []."""
    text = " ".join(words).strip()
    if text.startswith(("[", "{")):
        parts = [text]
    else:
        parts = text.replace(",", " ").split()
    values = [_from_word(part) for part in parts]
    if values and all(isinstance(value, str) and "=" in value for value in values):
        pairs = [part.rpartition("=") for part in parts]
        table = {key: _from_word(word) for key, _, word in pairs}
        if len(table) < len(pairs):
            raise ValueError(f"{name} names a key twice. Give each once.")
        with contextlib.suppress(TypeError):  # The setting may be text.
            return checked(name, table, annotation)
    if not values:
        return _first_valid(name, [True, []], annotation)
    if len(values) == 1:
        return _first_valid(name, [values[0], values], annotation)
    return checked(name, values, annotation)


def from_file(name: str, value: object, annotation: object) -> Any:
    """A value of a settings file, as it is or else with its whole numbers as integers."""
    return _first_valid(name, [value, whole(value)], annotation)


def whole(value: object) -> object:
    """1e6 as an integer, in lists and tables too."""
    if isinstance(value, list):
        return [whole(each) for each in value]
    if isinstance(value, dict):
        return {name: whole(each) for name, each in value.items()}
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _first_valid(name: str, readings: list[object], annotation: object) -> Any:
    """The first reading that the setting takes. If it takes none, the error is that of the first."""
    errors = []
    for reading in readings:
        try:
            return checked(name, reading, annotation)
        except (TypeError, ValueError) as error:
            errors.append(error)
    raise errors[0]


def _from_word(word: str) -> object:
    with contextlib.suppress(ValueError):
        return int(word)
    with contextlib.suppress(ValueError):
        return whole(float(word))
    with contextlib.suppress(ValueError):
        return json.loads(word)
    return _WORDS.get(word.lower(), word)
