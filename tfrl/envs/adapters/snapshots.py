"""The state of Gymnasium's classic-control and MuJoCo environments as arrays, so that a run resumes without pickle."""

import json
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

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
    layers = wrappers_of(env)
    core: Any = env.unwrapped
    if not all(type(each) in (*_STATELESS_WRAPPERS, wrappers.TimeLimit) for each in layers):
        return None
    if _family(core) == "classic_control":
        state = {"state": np.array(core.state)}
    elif _family(core) == "mujoco":
        import mujoco

        everything = mujoco.mjtState.mjSTATE_INTEGRATION
        state = {"physics": np.empty(mujoco.mj_stateSize(core.model, everything))}
        mujoco.mj_getState(core.model, core.data, state["physics"], everything)
        state |= {name: getattr(core.data, name).copy() for name in _MUJOCO_POSITIONS}
    else:
        return None
    generator = json.dumps(core.np_random.bit_generator.state).encode()
    elapsed = [each._elapsed_steps for each in layers if type(each) is wrappers.TimeLimit]
    return state | {"generator": np.frombuffer(generator, np.uint8), "elapsed": np.array(elapsed, np.int64)}


def apply(env: gymnasium.Env, state: dict[str, np.ndarray]) -> bool:
    """Puts `env` into a state that `capture` gave. If that is of another kind, it is only reset, and this is False."""
    env.reset(seed=0)
    own = capture(env) or {}
    if own.keys() != state.keys() or any(own[name].shape != state[name].shape for name in own.keys() - {"generator"}):
        return False
    core: Any = env.unwrapped
    core.np_random.bit_generator.state = json.loads(state["generator"].tobytes())
    limits = [each for each in wrappers_of(env) if type(each) is wrappers.TimeLimit]
    for limit, elapsed in zip(limits, state["elapsed"].tolist(), strict=False):
        limit._elapsed_steps = elapsed
    if _family(core) == "classic_control":
        core.state = state["state"].copy()
    else:
        import mujoco

        mujoco.mj_setState(core.model, core.data, state["physics"], mujoco.mjtState.mjSTATE_INTEGRATION)
        for name in _MUJOCO_POSITIONS:
            getattr(core.data, name)[:] = state[name]
    return True


def wrappers_of(env: Any) -> list[Any]:
    """The wrappers around an environment or a vector environment, outermost first."""
    return [env, *wrappers_of(env.env)] if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper) else []


def _family(core: Any) -> str:
    """The package under `gymnasium.envs` that defines the class. A user's subclass has none."""
    return type(core).__module__.removeprefix("gymnasium.envs.").rpartition(".")[0]
