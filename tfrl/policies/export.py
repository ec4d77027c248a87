"""Writing a policy as a SavedModel that needs only TensorFlow."""

from typing import Any

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.distributions import gumbel
from tfrl.policies.interface import Interface
from tfrl.storage.files import PathLike, plain_path
from tfrl.storage.folders import FolderFormat
from tfrl.version import __version__

EXPORT = FolderFormat("export", version=1)


def _decision_function(interface: Interface, model: keras.Model) -> Any:
    """`interface.decide` as a `tf.function` of positional tensors, for any batch size."""
    specs = interface.inputs("decide")

    def decide(*tensors: Tensor) -> dict[str, Tensor]:
        return interface.decide(model, _by_name(specs, tensors))

    return tf.function(decide, input_signature=specs, autograph=False)


def serve_model(interface: Interface, model: keras.Model, /, **inputs: Tensor) -> dict[str, Tensor]:
    """What an export's signature does."""
    if interface.players:
        # tf.random.uniform would take on the global seed of this process, and then every load would draw alike.
        shape = tf.stack([tf.shape(inputs["player"])[0], *interface.actions.noise_shape])
        inputs["noise"] = gumbel(tf.raw_ops.RandomUniform(shape=shape, dtype=tf.float32))
    return interface.serve(model, inputs)


def write_export(path: PathLike, interface: Interface, model: keras.Model, notes: dict[str, Any]) -> None:
    """Writes the export. `notes` is JSON data that is kept in its manifest."""
    specs = interface.inputs("serve")

    def serve(*tensors: Tensor) -> dict[str, Tensor]:
        return serve_model(interface, model, **_by_name(specs, tensors))

    contents = {"tfrl": __version__, "interface": interface.to_dict(), "notes": notes}
    with EXPORT.writing(path, contents) as folder, plain_path(folder) as plain:
        archive = keras.export.ExportArchive()
        archive.track(model)
        archive.add_endpoint("serving_default", serve, specs)
        # Saved as a function but not as a second signature, which TFLite would make its users choose between.
        archive._tf_trackable.decide = _decision_function(interface, model)
        archive.write_out(str(plain), verbose=False)


def _by_name(specs: list[tf.TensorSpec], tensors: tuple[Tensor, ...]) -> dict[str, Tensor]:
    return {spec.name: tensor for spec, tensor in zip(specs, tensors, strict=True)}
