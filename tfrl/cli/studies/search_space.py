"""What a study may try, checked and turned into Optuna's distributions."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from optuna import distributions

from tfrl.core.errors import suggestion
from tfrl.core.settings import annotations, checked
from tfrl.extend.config import Config

_FORMS = "a list of choices, or a range such as { low = 1e-4, high = 1e-2, log = true }"


class SearchSpace:
    """A range or a list of choices for each of some settings of `config`."""

    def __init__(self, table: object, config: Config) -> None:
        if not (isinstance(table, Mapping) and table):
            raise ValueError(f"There is nothing to tune. In a settings file's [search] table, give settings {_FORMS}.")
        self._config = config
        hints = annotations(type(config))
        for name in table:
            if name not in hints:
                raise ValueError(f"[search] names {name!r}, which is no setting. {suggestion(name, hints)}")
        self.distributions = {name: _distribution(name, entry, hints[name]) for name, entry in table.items()}

    def values(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that a trial's parameters stand for. Ranges keep three digits."""
        settings = {}
        for name, parameter in parameters.items():
            if isinstance(parameter, str):  # A choice, as JSON.
                settings[name] = json.loads(parameter)
            else:
                number_type = type(parameter)
                settings[name] = number_type(self._rounded(name, parameter))
        return settings

    def config(self, parameters: Mapping[str, Any]) -> Config:
        """Raises `ValueError` if they do not go together."""
        return dataclasses.replace(self._config, **self.values(parameters))

    def _rounded(self, name: str, number: float) -> float:
        """The number to three digits, unless its range is too narrow for that."""
        span = self.distributions[name]
        assert isinstance(span, distributions.IntDistribution | distributions.FloatDistribution)
        rounded = float(f"{number:.3g}")
        is_close = abs(rounded - number) < (span.high - span.low) / 100
        if is_close and span.low <= rounded <= span.high:
            return rounded
        return number


def _distribution(name: str, entry: object, annotation: object) -> distributions.BaseDistribution:
    label = f"[search] {name}"
    if isinstance(entry, list) and entry:
        for choice in entry:
            checked(f"Each choice of {label}", choice, annotation)
        # Optuna stores only plain values, and a choice may be a list or a table.
        return distributions.CategoricalDistribution([json.dumps(each, sort_keys=True) for each in entry])
    if not (isinstance(entry, Mapping) and entry.keys() - {"log"} == {"low", "high"}):
        raise ValueError(f"{label} must be {_FORMS}, not {entry!r}.")
    low = checked(f"The low end of {label}", entry["low"], annotation)
    high = checked(f"The high end of {label}", entry["high"], annotation)
    log = checked(f"log of {label}", entry.get("log", False), bool)
    if not {type(low), type(high)} <= {int, float}:
        raise ValueError(f"{label} is no number, so it has no range. Give it a list of choices.")
    if log and not 0 < low < high:
        raise ValueError(f"{label} runs from {low} to {high}. Make low less than high, and above 0.")
    if not low < high:
        raise ValueError(f"{label} runs from {low} to {high}. Make low less than high.")
    if isinstance(low, int):
        return distributions.IntDistribution(low, high, log=log)
    return distributions.FloatDistribution(low, high, log=log)
