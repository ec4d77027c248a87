"""`tfrl export`."""

import argparse
import tempfile
from pathlib import Path

from tfrl.cli.stored import find_policy
from tfrl.storage.folders import stored_format


def run(arguments: argparse.Namespace) -> None:
    """Writes the SavedModel or the TFLite file of a stored policy."""
    source = arguments.source
    target = arguments.target
    is_export = stored_format(source) == "export"
    to_tflite = target.suffix.lower() == ".tflite"
    if is_export and arguments.task:
        raise ValueError(f"--task is for a run or a checkpoint, and {source} is an export. Leave it out.")
    if is_export and not to_tflite:
        raise ValueError(f"{source} is a SavedModel already. Copy the folder, or name a target that ends in .tflite.")
    found = find_policy(source, arguments.task, arguments.network, task_is_optional=True)
    from tfrl.policies.export import EXPORT, write_tflite

    if isinstance(found, Path):
        (write_tflite if to_tflite else EXPORT.copy)(found, target)
    elif to_tflite:
        with tempfile.TemporaryDirectory() as scratch:
            found.export(scratch)
            write_tflite(scratch, target)
    else:
        found.export(target)
    print(f"Export: {target}")
