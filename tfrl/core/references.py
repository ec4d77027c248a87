"""Names of the form module:attribute. Never pass one from a file: its module is imported."""

import importlib
from typing import Any

from tfrl.core.errors import suggestion


def is_reference(name: object) -> bool:
    """Whether `name` has that form."""
    if not isinstance(name, str):
        return False
    module, _, attribute = name.partition(":")
    return all(part.isidentifier() for part in [*module.split("."), attribute])


def resolve(reference: str) -> Any:
    """What it names."""
    module_name, _, attribute = reference.partition(":")
    module = importlib.import_module(module_name)
    if not hasattr(module, attribute):
        raise ValueError(f"{module_name} has no {attribute!r}. {suggestion(attribute, dir(module))}")
    return getattr(module, attribute)


def named_task(task: Any) -> Any:
    """The task that `task` names, if it is a reference. Gymnasium's own module:id stays as it is."""
    if not is_reference(task):
        return task
    import gymnasium

    module_name, _, name = task.partition(":")
    importlib.import_module(module_name)
    is_registered = any(spec.name == name for spec in gymnasium.registry.values())
    if is_registered:
        return task
    return resolve(task)
