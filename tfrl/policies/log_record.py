"""What a policy remembers of the logs that it learned from."""

import base64
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

_KEY = "logs"


@dataclasses.dataclass(frozen=True, eq=False)
class LogRecord:
    """It goes with the weights, into checkpoints and exports.

    Attributes:
        fingerprints: Sorted int64 hashes of the episodes.
        categories: For each column of text, the names that its numbers stand for.
    """

    fingerprints: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    categories: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)

    def joined(self, other: "LogRecord") -> "LogRecord":
        """The record of a policy that has learned from the logs of both."""
        self.require_categories(other.categories)
        fingerprints = np.union1d(self.fingerprints, other.fingerprints)
        return LogRecord(fingerprints, {**self.categories, **other.categories})

    def require_categories(self, categories: Mapping[str, list[str]]) -> None:
        """Raises if a number stands for another name in `categories`."""
        missing = {column: names for column, names in self.categories.items() if column not in categories}
        for column, names in categories.items():
            if missing and column not in self.categories and names not in missing.values():
                raise ValueError(
                    f"One log has the categories {missing}, and the other has {names} in a column {column!r}, so their "
                    "numbers may mean different things. Pass the policy's to from_table under the column's new name: "
                    "categories={new_name: policy.categories[old_name]}."
                )
            known = self.categories.get(column, names)
            if known != names:
                raise ValueError(
                    f"The categories of {column!r} are {known} in one log and {names} in the other, so their numbers "
                    "mean different things. Pass the policy's to from_table: categories=policy.categories."
                )

    def as_entries(self) -> dict[str, Any]:
        """What it adds to a manifest, as JSON data. That is nothing for a policy that has seen no log."""
        if not len(self.fingerprints):
            return {}
        encoded = base64.b64encode(self.fingerprints.astype("<i8").tobytes()).decode()
        return {_KEY: {"fingerprints": encoded, "categories": dict(self.categories)}}

    @classmethod
    def from_entries(cls, entries: Mapping[str, Any]) -> "LogRecord":
        """The inverse of `as_entries`."""
        if _KEY not in entries:
            return cls()
        stored = entries[_KEY]
        return cls(np.frombuffer(base64.b64decode(stored["fingerprints"]), "<i8"), stored["categories"])
