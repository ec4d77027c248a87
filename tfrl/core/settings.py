"""Frozen dataclasses whose fields are checked against their annotations, and that survive a trip through JSON."""

import dataclasses
import inspect
import math
import numbers
import re
import reprlib
import types
import typing
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from tfrl.core.errors import suggestion
from tfrl.core.sizes import require_layers


@dataclasses.dataclass(frozen=True)
class Range:
    """Bounds on a number, as in `Annotated[float, Range(0, 1)]`. Both are included unless `above` is set."""

    low: float = -math.inf
    high: float = math.inf
    above: bool = False

    def __contains__(self, value: float) -> bool:
        if self.above and value == self.low:
            return False
        return self.low <= value <= self.high

    def __str__(self) -> str:
        relation = "above" if self.above else "at least"
        words = f"{relation} {self.low:,}"
        if self.high < math.inf:
            words += f" and at most {self.high:,}"
        return words


Fraction = Annotated[float, Range(0, 1)]
Positive = Annotated[float, Range(0, above=True)]
NonNegative = Annotated[float, Range(0)]
Count = Annotated[int, Range(1, 2**31 - 1)]
Natural = Annotated[int, Range(0, 2**63 - 1)]
EnvCount = Annotated[int, Range(1, 65_536)]
BatchSize = Annotated[int, Range(1, 2**20)]
Capacity = Annotated[int, Range(1, 2**63 - 1)]
UpdateRate = Annotated[float, Range(0, 1_000, above=True)]
Activation = Literal["tanh", "relu", "elu", "silu"]
LayerSize = Annotated[int, Range(1, 16_384)]
Sizes = tuple[LayerSize, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Base of all settings. A subclass that checks fields against each other extends `__post_init__`."""

    def __post_init__(self) -> None:
        for name, annotation in annotations(type(self)).items():
            object.__setattr__(self, name, checked(name, getattr(self, name), annotation))

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON data. Nested settings carry their class name as `kind`."""
        return {name: as_json(getattr(self, name)) for name in annotations(type(self))}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`. Missing fields take their defaults."""
        for name in values:
            if name not in annotations(cls):
                raise ValueError(f"{cls.__name__} has no setting {name!r}. {suggestion(name, annotations(cls))}")
        return cls(**values)


def annotations(settings: type) -> dict[str, Any]:
    """The annotation of each setting of a dataclass. A field whose name starts with an underscore is no setting."""
    hints = typing.get_type_hints(settings, include_extras=True)
    names = [field.name for field in dataclasses.fields(settings)]
    return {name: hints[name] for name in names if not name.startswith("_")}


def meanings(settings: type) -> dict[str, str]:
    """What the docstrings of a class and its bases say of each attribute, on lines of the form `name: meaning`."""
    text = "\n".join(inspect.cleandoc(each.__doc__ or "") for each in reversed(settings.__mro__))
    return dict(re.findall(r"^ +(\w+): (.+)$", text, re.MULTILINE))


def checked(name: str, value: Any, annotation: Any) -> Any:
    """`value` as the plain Python value that `annotation` describes. If it is none, the error names `name`."""
    try:
        converted = _convert(value, annotation)
    except _Mismatch as mismatch:
        raise mismatch.kind(f"{name} must be {describe(annotation)}, not {_brief(value)}.") from None
    if annotation == Sizes:
        require_layers(name, converted)
    return converted


def describe(annotation: Any) -> str:
    """An annotation in words."""
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin is Annotated:
        return f"{describe(arguments[0])} ({arguments[1]})"
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(describe, arguments))
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin is tuple:
        return f"a sequence, each entry {describe(arguments[0])}"
    if origin is Mapping:
        return f"a dict from {describe(arguments[0])} to {describe(arguments[1])}"
    words = {bool: "True or False", int: "an integer", float: "a finite number", str: "text", types.NoneType: "None"}
    return words.get(annotation, annotation.__name__)


def _brief(value: Any) -> str:
    """A `repr` that stays short, however long or deeply nested the value is."""
    writer = reprlib.Repr()
    writer.maxstring = writer.maxother = 200
    writer.maxlist = writer.maxtuple = writer.maxdict = 20
    return writer.repr(value)


class _Mismatch(Exception):
    """A value that its annotation does not allow. `checked` turns it into an error of this `kind`, with the name."""

    def __init__(self, kind: type[Exception]) -> None:
        self.kind = kind


def _convert(value: Any, annotation: Any) -> Any:
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if hasattr(value, "tolist"):  # A NumPy number or array.
        value = value.tolist()
    if origin is Annotated:
        value = _convert(value, arguments[0])
        return _require(value, value in arguments[1], ValueError)
    if origin in (typing.Union, types.UnionType):
        return _convert_to_any(value, arguments)
    if origin is Literal:
        return _require(value, value in arguments, ValueError)
    if origin is tuple:
        _require(value, isinstance(value, list | tuple), TypeError)
        return tuple(_convert(each, arguments[0]) for each in value)
    if origin is Mapping:
        _require(value, isinstance(value, Mapping), TypeError)
        entries = {_convert(key, arguments[0]): _convert(each, arguments[1]) for key, each in value.items()}
        return dict(sorted(entries.items()))  # Equal settings have one order.
    if annotation in (int, float):
        family = numbers.Integral if annotation is int else numbers.Real
        is_number = isinstance(value, family) and not isinstance(value, bool)
        _require(value, is_number, TypeError)
        is_finite = abs(value) < 1e308  # math.isfinite would overflow on a huge integer.
        _require(value, is_finite, ValueError)
        return annotation(value)
    if issubclass(annotation, Settings) and isinstance(value, str | Mapping):
        fields = {"kind": value} if isinstance(value, str) else dict(value)
        kind = str(fields.pop("kind", ""))
        _require(value, kind.casefold() == annotation.__name__.casefold(), ValueError)
        return annotation.from_dict(fields)
    return _require(value, isinstance(value, annotation), TypeError)


def _convert_to_any(value: Any, choices: tuple[Any, ...]) -> Any:
    kinds = set()
    for choice in choices:
        try:
            return _convert(value, choice)
        except _Mismatch as mismatch:
            kinds.add(mismatch.kind)
    raise _Mismatch(ValueError if ValueError in kinds else TypeError)


def _require(value: Any, condition: bool, kind: type[Exception]) -> Any:
    if not condition:
        raise _Mismatch(kind)
    return value


def as_json(value: Any) -> Any:
    """A checked value as JSON data."""
    if isinstance(value, Settings):
        return {"kind": type(value).__name__, **value.to_dict()}
    if isinstance(value, tuple):
        return [as_json(each) for each in value]
    if isinstance(value, dict):
        return {key: as_json(each) for key, each in value.items()}
    return value
