"""The policy in an export, a checkpoint or a run folder, without its environments or its replay memory."""

import warnings
from pathlib import Path
from typing import Any

import tfrl
from tfrl.cli.catalog import AGENTS, find_agent, find_task, resolve
from tfrl.core.references import is_reference
from tfrl.core.storage.folders import stored_format
from tfrl.extend.config import ProblemConfig, presets


def open_policy(source: Path, task: str | None, network: str | None, task_args: dict[str, Any]) -> Any:
    """The policy in `source`. `task` and `network`, as the user typed them, serve a checkpoint that needs them."""
    found = find_policy(source, task, network, task_args)
    return tfrl.load_policy(found) if isinstance(found, Path) else found


def find_policy(
    source: Path, task: str | None, network: str | None, task_args: dict[str, Any], *, task_is_optional: bool = False
) -> Any:
    """The folder of an export that holds the policy, or else the policy, rebuilt from a checkpoint."""
    if stored_format(source) is None and not (source / "checkpoints").is_dir():
        raise ValueError(f"{source} is not an export, a checkpoint or a run folder with checkpoints.")
    from tfrl.extend.access import rebuilt_policy
    from tfrl.extend.runs.checkpoints import POLICY
    from tfrl.extend.runs.run_folder import open_checkpoint

    checkpoint = None if stored_format(source) == "export" else open_checkpoint(source)
    folder, manifest = (checkpoint.folder, checkpoint.manifest) if checkpoint else (source, {})
    exported = folder / POLICY if manifest else folder
    whole = not manifest or any(name.startswith(f"{POLICY}/") for name in manifest["files"])
    if not whole and manifest["agent"] not in AGENTS:
        raise ValueError(f"{folder} has no export of its policy. Restore it in Python, and call agent.policy.export.")
    entry = None if whole else find_agent(manifest["agent"].lower())
    needs_task = entry is not None and issubclass(entry.config, ProblemConfig)
    if task and task_is_optional and not needs_task:
        warnings.warn(f"--task is not needed for {source}.", stacklevel=2)
    if network and (whole or not manifest["network"]):
        raise ValueError(f"{source} needs no --network. Leave it out.")
    if entry is None or checkpoint is None:
        return exported
    if manifest["network"] and not (network and is_reference(network)):
        raise ValueError(
            f"{folder} was trained with network={manifest['network']}, and does not hold that layer. "
            "Name the function that makes it with --network module:function."
        )
    problem = None
    if needs_task:
        problem = find_task(entry.config, task or _built_in(entry.config, manifest["task"]), task_args)
    return rebuilt_policy(entry.load(), checkpoint, problem, resolve(network) if network else None)


def _built_in(config: Any, name: str) -> str:
    """The command line's name for a built-in problem's class."""
    for each in presets(config):
        if each.replace("_", "").casefold() == name.casefold():
            return each
    raise ValueError(f"This run's task, {name}, is not built in. Name it with --task, as for `tfrl train`.")
