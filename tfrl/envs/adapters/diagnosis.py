"""Saying why an object is no Gymnasium environment. Nothing here needs TensorFlow."""

from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from tfrl.core.spaces.nests import require_small_nest
from tfrl.envs.adapters.snapshots import wrappers_of

_OLD_GYM = "For an environment written for the old Gym, see Gymnasium's migration guide or the shimmy package."
_SPACES = ("observation_space", "action_space")
_METHODS = ("reset", "step")


def require_env(env: object) -> None:
    """Raises, with the cause, unless `env` is a Gymnasium environment or vector environment that can be played."""
    if not isinstance(env, gymnasium.Env | VectorEnv):
        raise TypeError(
            "The task must be a Gymnasium id, a gymnasium.Env, a VectorEnv, a tfrl.envs.CompiledEnv, or a function "
            f"that returns an environment, not a {type(env).__name__}. {_advice(env)}".rstrip()
        )
    name = type(env.unwrapped).__name__
    prefix = "single_" if isinstance(env, VectorEnv) else ""
    for attribute in _SPACES:
        space = getattr(env, prefix + attribute, None)
        if not isinstance(space, gymnasium.Space):
            raise TypeError(f"The {prefix}{attribute} of {name} must be one of gymnasium.spaces, not {type(space)}.")
        require_small_nest(space, attribute.replace("_", " "))
    # A wrapper of the user's may supply what the environment inside it lacks.
    modules = [type(wrapper).__module__ for wrapper in wrappers_of(env)]
    if not all(module.startswith("gymnasium.") for module in modules):
        return
    for method in _METHODS:
        bound = getattr(env.unwrapped, method)
        if getattr(bound, "__func__", None) is getattr(gymnasium.Env, method):
            raise TypeError(f"{name} has no {method}() of its own. Define it, as gymnasium.Env describes.")


def require_reset_result(result: object) -> None:
    """Raises unless this is what `reset` must return."""
    if result is None:
        raise TypeError("reset() returned None. It must return an observation and an info dict.")
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise TypeError(f"reset() must return an observation and an info dict. {_OLD_GYM}")


def require_five_values(result: object) -> None:
    """Raises unless `step` returned as many values as it must."""
    if not (isinstance(result, (tuple, list)) and len(result) == 5):
        raise TypeError(
            "step() must return five values: observation, reward, terminated, truncated and info. "
            + _step_advice(result)
        )


def require_step_result(result: Any) -> None:
    """Raises unless this is what a single environment's `step` must return."""
    require_five_values(result)
    info = result[4]
    # This runs at every step, and the test for a dict is much quicker than that for a Mapping.
    if not isinstance(info, (dict, Mapping)):
        raise TypeError(f"The info that step() returns must be a dict, not {type(info).__name__}. It may be empty.")


def _step_advice(result: object) -> str:
    if not (isinstance(result, tuple | list) and result):
        return f"It returned {type(result).__name__}."
    if len(result) == 4:
        return _OLD_GYM
    if len(result) == 6:
        return (
            "It returned 6. If the third is a cost, as in Safety-Gymnasium, wrap the environment in "
            'safety_gymnasium.wrappers.SafetyGymnasium2Gymnasium, which moves that to info["cost"].'
        )
    return f"It returned {len(result)}."


def _advice(env: object) -> str:
    packages = {base.__module__.partition(".")[0] for base in type(env).__mro__}
    if "gym" in packages:
        return _OLD_GYM
    if hasattr(env, "possible_agents"):
        return (
            "It has several agents. Give a game to NFSP, and a team, as PettingZoo's parallel_env, to TRPO or BDQ. "
            "Nothing else takes a team, and it cannot be logged."
        )
    missing = [f"{method}()" for method in _METHODS if not hasattr(env, method)]
    if not any(hasattr(env, each) for each in _SPACES):
        return _OLD_GYM if hasattr(env, "step") else ""
    if missing:
        return f"It has spaces, but no {' and no '.join(missing)}. Define what is missing, and subclass gymnasium.Env."
    return "It has spaces, reset() and step(), but does not subclass gymnasium.Env. Make it a subclass."
