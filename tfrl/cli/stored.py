"""The policy in an export, a checkpoint or a run folder, without its environments or its replay memory."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tfrl
from tfrl.cli.catalog import AGENTS, find_agent, find_task, resolve
from tfrl.core.references import is_reference
from tfrl.core.storage.folders import stored_format
from tfrl.extend.config import Config, ProblemConfig, presets

if TYPE_CHECKING:
    from tfrl.extend.runs.checkpoints import Checkpoint
    from tfrl.policies.policy import Policy


def open_policy(source: Path, task: str | None, network: str | None, task_args: dict[str, Any]) -> "Policy":
    """The policy in `source`. `task` and `network`, as the user typed them, serve a checkpoint that needs them."""
    found = find_policy(source, task, network, task_args)
    if isinstance(found, Path):
        return tfrl.load_policy(found)
    return found


def find_policy(
    source: Path, task: str | None, network: str | None, task_args: dict[str, Any], *, task_is_optional: bool = False
) -> "Path | Policy":
    """The folder of an export that holds the policy, or else the policy, rebuilt from a checkpoint."""
    if stored_format(source) is None and not (source / "checkpoints").is_dir():
        raise ValueError(f"{source} is not an export, a checkpoint or a run folder with checkpoints.")

    def check_flags(*, needs_task: bool, needs_network: bool) -> None:
        if task and task_is_optional and not needs_task:
            warnings.warn(f"--task is not needed for {source}.", stacklevel=3)
        if network and not needs_network:
            raise ValueError(f"{source} needs no --network. Leave it out.")

    found = _export_or_checkpoint(source)
    if isinstance(found, Path):
        check_flags(needs_task=False, needs_network=False)
        return found

    manifest = found.manifest
    # Only tfrl's own agents are built from a name in a file. Another's would have to be imported.
    if manifest["agent"] not in AGENTS:
        raise ValueError(
            f"{found.folder} has no export of its policy. Restore it in Python, and call agent.policy.export."
        )
    entry = find_agent(manifest["agent"].lower())
    needs_task = issubclass(entry.config, ProblemConfig)
    check_flags(needs_task=needs_task, needs_network=bool(manifest["network"]))
    if manifest["network"] and not (network and is_reference(network)):
        raise ValueError(
            f"{found.folder} was trained with network={manifest['network']}, and does not hold that layer. "
            "Name the function that makes it with --network module:function."
        )
    from tfrl.extend.access import rebuilt_policy

    problem = None
    if needs_task:
        name = task or _built_in(entry.config, manifest["task"])
        problem = find_task(entry.config, name, task_args)
    make_network = None
    if network:
        make_network = resolve(network)
    return rebuilt_policy(entry.load(), found, problem, make_network)


def _export_or_checkpoint(source: Path) -> "Path | Checkpoint":
    """The folder of the export that `source` is or holds, or else its checkpoint, which has none."""
    from tfrl.extend.runs.checkpoints import POLICY
    from tfrl.extend.runs.run_folder import open_checkpoint

    if stored_format(source) == "export":
        return source
    checkpoint = open_checkpoint(source)
    if any(name.startswith(f"{POLICY}/") for name in checkpoint.manifest["files"]):
        return checkpoint.folder / POLICY
    return checkpoint


def _built_in(config: type[Config], name: str) -> str:
    """The command line's name for a built-in problem's class."""
    for each in presets(config):
        if each.replace("_", "").casefold() == name.casefold():
            return each
    raise ValueError(f"This run's task, {name}, is not built in. Name it with --task, as for `tfrl train`.")
