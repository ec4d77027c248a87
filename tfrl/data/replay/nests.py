"""Rows that are nests of tensors, as the flat dicts that memories hold. `names` is such a nest of field names."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf


def to_fields(names: Any, rows: Any) -> dict[str, Any]:
    """Each leaf of `rows` under its name."""
    return dict(zip(tf.nest.flatten(names), tf.nest.flatten(rows), strict=True))


def from_fields(names: Any, fields: Mapping[str, Any]) -> Any:
    """The inverse of `to_fields`."""
    return tf.nest.map_structure(fields.__getitem__, names)
