"""The state of Gymnasium's classic-control and MuJoCo environments as arrays, so that a run resumes without pickle."""

import json
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium import wrappers

if TYPE_CHECKING:
    from gymnasium.envs.mujoco import MujocoEnv

_STATELESS_WRAPPERS = (
    wrappers.ClipAction,
    wrappers.ClipReward,
    wrappers.DtypeObservation,
    wrappers.FlattenObservation,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,  # Its state shows only in the info, which tfrl does not read.
    wrappers.RescaleAction,
    wrappers.RescaleObservation,
    wrappers.ReshapeObservation,
)
# Ant and Humanoid read these before they step, and MuJoCo's own state leaves them out.
_MUJOCO_POSITIONS = ("xpos", "xipos")


def capture(env: gymnasium.Env) -> dict[str, np.ndarray] | None:
    """All that decides the future of `env`, or None if it or a wrapper may hold state that is unknown here."""
    # By exact type, since a subclass may add state.
    known_wrappers = (*_STATELESS_WRAPPERS, wrappers.TimeLimit)
    if not all(type(wrapper) in known_wrappers for wrapper in wrappers_of(env)):
        return None
    core: Any = env.unwrapped
    if core is not env and not wrappers_of(env):  # An adapter, such as a team's, hides what lies between.
        return None
    family = _family(core)
    if family == "classic_control":
        state = {"state": np.array(core.state)}
    elif family == "mujoco":
        state = _capture_physics(core)
    else:
        return None
    generator = json.dumps(core.np_random.bit_generator.state)
    state["generator"] = np.frombuffer(generator.encode(), np.uint8)
    elapsed = [limit._elapsed_steps for limit in _time_limits(env)]
    state["elapsed"] = np.array(elapsed, np.int64)
    return state


def apply(env: gymnasium.Env, state: dict[str, np.ndarray]) -> bool:
    """Puts `env` into a state that `capture` gave. If that is of another kind, it is only reset, and this is False."""
    env.reset(seed=0)
    own = capture(env)
    if own is None or not _is_same_kind(own, state):
        return False
    core: Any = env.unwrapped
    core.np_random.bit_generator.state = json.loads(state["generator"].tobytes())
    for limit, elapsed in zip(_time_limits(env), state["elapsed"].tolist(), strict=True):
        limit._elapsed_steps = elapsed
    if _family(core) == "classic_control":
        core.state = state["state"].copy()
    else:
        _apply_physics(core, state)
    return True


def wrappers_of(env: object) -> list[Any]:
    """The wrappers around an environment or a vector environment, outermost first."""
    found = []
    while isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        found.append(env)
        env = env.env
    return found


def _time_limits(env: gymnasium.Env) -> list[wrappers.TimeLimit]:
    return [wrapper for wrapper in wrappers_of(env) if type(wrapper) is wrappers.TimeLimit]


def _is_same_kind(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> bool:
    if first.keys() != second.keys():
        return False
    # The generator's state is text, whose length varies.
    fixed_in_shape = first.keys() - {"generator"}
    return all(first[name].shape == second[name].shape for name in fixed_in_shape)


def _capture_physics(core: "MujocoEnv") -> dict[str, np.ndarray]:
    import mujoco

    everything = mujoco.mjtState.mjSTATE_INTEGRATION
    physics = np.empty(mujoco.mj_stateSize(core.model, everything))
    mujoco.mj_getState(core.model, core.data, physics, everything)
    positions = {name: getattr(core.data, name).copy() for name in _MUJOCO_POSITIONS}
    return {"physics": physics, **positions}


def _apply_physics(core: "MujocoEnv", state: dict[str, np.ndarray]) -> None:
    import mujoco

    mujoco.mj_setState(core.model, core.data, state["physics"], mujoco.mjtState.mjSTATE_INTEGRATION)
    for name in _MUJOCO_POSITIONS:
        getattr(core.data, name)[:] = state[name]


def _family(core: gymnasium.Env) -> str:
    """The package under `gymnasium.envs` that defines the class. A user's subclass has none."""
    module = type(core).__module__.removeprefix("gymnasium.envs.")
    package, _, _ = module.rpartition(".")
    return package
