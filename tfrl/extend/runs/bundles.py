"""The files of a checkpoint: TensorFlow bundles of named tensors."""

import functools
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.core.errors import CheckpointError
from tfrl.core.state import fill, overwrite, share_buffer

_SNAPSHOT = "snapshot/"
_RESUMABLE = "resumable"


def write_bundle(prefix: Path, values: Mapping[str, Any]) -> None:
    for each in values.values():
        if isinstance(each, tf.Variable):
            share_buffer(each)
    # The operation under tf.train.Checkpoint: it stores plain names, and arrays that are no variables.
    tensors = [tf.convert_to_tensor(each) for each in values.values()]
    tf.raw_ops.SaveV2(
        prefix=str(prefix), tensor_names=list(values), shape_and_slices=[""] * len(values), tensors=tensors
    )


def snapshot_values(snapshot: Mapping[str, np.ndarray] | None) -> dict[str, np.ndarray]:
    """A source's snapshot, or its lack of one, as values of a bundle."""
    arrays = {_SNAPSHOT + name: array for name, array in (snapshot or {}).items()}
    return arrays | {_RESUMABLE: np.array(snapshot is not None)}


class Bundle:
    """One stored bundle, found to hold exactly the given variables, though it may lack `optional` ones.

    Args:
        prefix: Of its files, on a path that TensorFlow can read for as long as this object is in use.
        folder: The checkpoint, as errors name it.
        whole: False allows it to hold other variables too.
        all_true: Masks that it cannot have, and that are to allow everything.
    """

    def __init__(
        self,
        prefix: Path,
        folder: Path,
        variables: Mapping[str, tf.Variable],
        optional: tuple[str, ...],
        *,
        whole: bool = True,
        all_true: Collection[str] = (),
    ) -> None:
        self._prefix = prefix
        self._reader = tf.train.load_checkpoint(str(prefix))
        self._variables = variables
        shapes = self._reader.get_variable_to_shape_map()
        dtypes = self._reader.get_variable_to_dtype_map()
        self._snapshot_names = [name for name in shapes if name.startswith(_SNAPSHOT)]
        stored = {
            name: f"{dtypes[name].name} {shapes[name]}" for name in shapes.keys() - {_RESUMABLE, *self._snapshot_names}
        }
        current = {name: f"{each.dtype.name} {each.shape.as_list()}" for name, each in variables.items()}
        self._fillers = dict.fromkeys(set(optional) - stored.keys(), tf.zeros) | dict.fromkeys(all_true, tf.ones)
        for name in [*current, *sorted(stored)] if whole else current:
            if stored.get(name) != current.get(name) and name not in self._fillers:
                raise CheckpointError(
                    f"{folder} does not fit this agent: its {name} is {stored.get(name, 'absent')}, but the "
                    f"agent's is {current.get(name, 'absent')}. Make the agent with the same network, num_envs and "
                    "capacities, or use another folder."
                )

    def assign(self) -> None:
        for name, variable in self._variables.items():
            if name in self._fillers:
                fill(variable, self._fillers[name])
            else:
                overwrite(variable, functools.partial(self._read, name, variable.dtype))

    def resume(self, source: Any) -> bool:
        """Puts a source into its stored state, if there is one and it fits."""
        snapshot = {name.removeprefix(_SNAPSHOT): self._reader.get_tensor(name) for name in self._snapshot_names}
        return bool(self._reader.get_tensor(_RESUMABLE)) and source.resume(snapshot)

    def _read(self, name: str, dtype: tf.DType) -> tf.Tensor:
        # The reader would pass it through NumPy, and so copy it twice.
        return tf.raw_ops.RestoreV2(
            prefix=str(self._prefix), tensor_names=[name], shape_and_slices=[""], dtypes=[dtype]
        )[0]
