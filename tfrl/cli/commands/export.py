"""`tfrl export`."""

import argparse
from pathlib import Path

import tfrl
from tfrl.cli.settings_files import recorded_task_args
from tfrl.cli.stored import find_policy
from tfrl.core.storage.folders import stored_format


def run(arguments: argparse.Namespace) -> None:
    """Writes the SavedModel, or the ONNX, TFLite or C file, of a stored policy."""
    source = arguments.source
    target = arguments.target
    is_export = stored_format(source) == "export"
    if is_export and arguments.task:
        raise ValueError(f"--task is for a run or a checkpoint, and {source} is an export. Leave it out.")
    task_args = recorded_task_args(source, arguments.task)
    found = find_policy(source, arguments.task, arguments.network, task_args, task_is_optional=True)
    from tfrl.policies.export import EXPORT, SUFFIXES, require_folder_name

    if not isinstance(found, Path):
        found.export(target, deterministic=arguments.deterministic)
    elif target.suffix.lower() in SUFFIXES or arguments.deterministic is not None:
        tfrl.load_policy(found).export(target, deterministic=arguments.deterministic)
    else:
        require_folder_name(target)
        if is_export:
            raise ValueError(
                f"{source} is a SavedModel already. Copy it, or name a target that ends in .onnx, .tflite or .c."
            )
        EXPORT.copy(found, target)
    print(f"Export: {target}")
