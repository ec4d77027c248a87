"""Short hashes that tell a log's rows apart."""

import hashlib
from collections.abc import Sequence

import numpy as np


def fingerprints(columns: Sequence[np.ndarray]) -> np.ndarray:
    """int64 [row], equal for rows that are equal in float32. Checkpoints store them, so they must never change.

    Args:
        columns: Each [row, ...].
    """
    rows = row_bytes(columns)
    digests = b"".join(hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rows)
    return np.frombuffer(digests, "<i8")


def row_bytes(columns: Sequence[np.ndarray]) -> np.ndarray:
    """uint8 [row, byte]: the columns side by side, with all but pixels in float32."""
    count = len(columns[0])
    return np.hstack([_as_bytes(each.reshape(count, each.size // count)) for each in columns])


def _as_bytes(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    # Adding zero turns -0.0 into 0.0.
    return (values.astype("<f4", order="C") + np.float32(0)).view(np.uint8)
