"""Short hashes that tell a log's rows apart."""

import hashlib
from collections.abc import Sequence

import numpy as np


def fingerprints(columns: Sequence[np.ndarray]) -> np.ndarray:
    """int64 [row], equal for rows that are equal in float32. Checkpoints store them, so they must never change.

    Args:
        columns: Each [row, ...].
    """
    count = len(columns[0])
    rows = np.hstack([_as_bytes(each.reshape(count, -1)) for each in columns])
    digests = b"".join(hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rows)
    return np.frombuffer(digests, "<i8")


def _as_bytes(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    # Adding zero turns -0.0 into 0.0.
    return (values.astype("<f4", order="C") + np.float32(0)).view(np.uint8)
