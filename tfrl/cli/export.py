"""`tfrl export`."""

import argparse
import tempfile
from pathlib import Path

from tfrl.cli.catalog import open_policy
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
    with tempfile.TemporaryDirectory() as scratch:
        if not is_export:
            policy = open_policy(source, arguments.task)
            source = Path(scratch) if to_tflite else target
            policy.export(source)
        if to_tflite:
            from tfrl.policies.export import write_tflite

            write_tflite(source, target)
    print(f"Export: {target}")
