"""Writing a policy as a SavedModel that needs only TensorFlow."""

import contextlib
import difflib
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.spaces.actions import Actions
from tfrl.core.storage.files import PathLike, plain_path
from tfrl.core.storage.folders import FolderFormat
from tfrl.core.storage.lineage import export_supersedes
from tfrl.core.version import __version__
from tfrl.math.distributions import gumbel
from tfrl.policies.interface import Interface, Tensors, row_count

#: What `tf.saved_model.load` gives for an export. TensorFlow has no public type for it.
SavedModel: TypeAlias = Any

EXPORT = FolderFormat("export", version=1, supersedes=export_supersedes)
# Names of folders lie too near ".c" for it to be among these.
_LONG_SUFFIXES = (".onnx", ".tflite")
#: Those of the exports that are files.
SUFFIXES = (*_LONG_SUFFIXES, ".c")
# A list, since a folder may well be called policy.v2 or lr-0.01.
_OTHER_FORMATS = re.compile(
    r"\.(pt|pt2|pte|pth|ptl|jit|torch|torchscript|ckpt|safetensors|gguf|bin|msgpack|keras|h5|hdf5|pb|pbtxt|tfjs|litert"
    r"|lite|ort|engine|trt|plan|mlmodel|mlpackage|coreml|xml|pkl|pickle|joblib|npy|npz|mat|json|yaml|yml|toml|csv|txt"
    r"|zip|tar|gz|tgz|c|h|cpp|py|js|wasm|so|dll|fmu)"
)


def _decision_function(interface: Interface, model: keras.Model) -> tf.types.experimental.PolymorphicFunction:
    """`interface.decide` as a `tf.function` of positional tensors, for any batch size."""
    specs = interface.inputs("decide")

    def decide(*tensors: Tensor) -> Tensors:
        return interface.decide(model, _by_name(specs, tensors))

    return tf.function(decide, input_signature=specs, autograph=False)


def serve_model(interface: Interface, model: keras.Model, deterministic: bool, /, **inputs: Tensor) -> Tensors:
    """What an export's signature does."""
    if interface.stochastic and not deterministic:
        inputs["noise"] = _fresh_noise(interface.actions, inputs)
    return interface.serve(model, inputs)


def serve_saved(interface: Interface, saved: SavedModel, deterministic: bool, /, **inputs: Tensor) -> Tensors:
    """The same from a loaded export, whether its own signature draws or not."""
    served = saved.signatures["serving_default"](**inputs)
    if not interface.stochastic:
        return served
    if deterministic:
        return interface.choose_anew(served, noise=None)
    return interface.choose_anew(served, _fresh_noise(interface.actions, inputs))


def _fresh_noise(actions: Actions, inputs: Tensors) -> Tensor:
    """Noise for a batch of `inputs` that is new in every call and every process."""
    # tf.random would take on the global seed of this process, and then every load would draw alike.
    count = row_count(inputs)
    parts = []
    if actions.continuous:
        shape = tf.stack([count, actions.continuous.size])
        parts.append(tf.raw_ops.RandomStandardNormal(shape=shape, dtype=tf.float32))
    if actions.branches:
        shape = tf.stack([count, math.prod(actions.branches.noise_shape)])
        uniform = tf.raw_ops.RandomUniform(shape=shape, dtype=tf.float32)
        parts.append(gumbel(uniform))
    return tf.reshape(tf.concat(parts, axis=1), [-1, *actions.noise_shape])


def require_folder_name(path: PathLike) -> None:
    """Raises if the name of a new SavedModel folder would pass for a file of some other format."""
    suffix = Path(path).suffix.lower()
    misspelt = difflib.get_close_matches(suffix, _LONG_SUFFIXES, cutoff=0.75)
    looks_like_file = misspelt or _OTHER_FORMATS.fullmatch(suffix)
    if looks_like_file and not Path(path).exists():
        raise ValueError(
            f"{path} would be a SavedModel folder, not a {suffix} file. Leave out the suffix. For one file, give "
            "policy.export or tfrl export a name that ends in .onnx, .tflite or .c."
        )


def write_export(
    path: PathLike, interface: Interface, model: keras.Model, notes: dict[str, Any], deterministic: bool
) -> None:
    """Writes the export. `notes` is JSON data that is kept in its manifest."""
    specs = interface.inputs("serve")

    def serve(*tensors: Tensor) -> Tensors:
        return serve_model(interface, model, deterministic, **_by_name(specs, tensors))

    with _writing(path, interface, notes, deterministic) as folder:
        archive = keras.export.ExportArchive()
        archive.track(model)
        archive.add_endpoint("serving_default", serve, specs)
        # Saved as a function but not as a second signature, which TFLite would make its users choose between.
        archive._tf_trackable.decide = _decision_function(interface, model)
        archive.write_out(folder, verbose=False)


def rewrite_export(
    path: PathLike, interface: Interface, saved: SavedModel, notes: dict[str, Any], deterministic: bool
) -> None:
    """As `write_export`, from a loaded export."""
    specs = interface.inputs("serve")

    def serve(*tensors: Tensor) -> Tensors:
        return serve_saved(interface, saved, deterministic, **_by_name(specs, tensors))

    with _writing(path, interface, notes, deterministic) as folder:
        signature = tf.function(serve, input_signature=specs, autograph=False)
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(saved, folder, signature, options)


@contextlib.contextmanager
def _writing(path: PathLike, interface: Interface, notes: dict[str, Any], deterministic: bool) -> Iterator[str]:
    require_folder_name(path)
    contents = {"tfrl": __version__, "interface": interface.to_dict(), "deterministic": deterministic, "notes": notes}
    with EXPORT.writing(path, contents) as folder, plain_path(folder) as plain:
        yield str(plain)


def _by_name(specs: list[tf.TensorSpec], tensors: tuple[Tensor, ...]) -> Tensors:
    return {spec.name: tensor for spec, tensor in zip(specs, tensors, strict=True)}
