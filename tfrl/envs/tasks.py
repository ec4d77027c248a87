"""From whatever a user gives as a task to a batch of environments."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeGuard

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from tfrl.core.errors import closed_on_error, missing_extra, suggestion
from tfrl.core.references import named_task
from tfrl.core.spaces.actions import Bins, actions_of
from tfrl.envs.adapters import sharing
from tfrl.envs.adapters.copies import make_copies
from tfrl.envs.adapters.diagnosis import require_env
from tfrl.envs.adapters.groups import EnvList, Group, SelfBatching
from tfrl.envs.adapters.vector import VectorGroup, objects_of
from tfrl.envs.adapters.workers import WorkerGroup
from tfrl.envs.batches import CompiledBatch, EnvBatch, PythonBatch
from tfrl.envs.compiled import CompiledEnv, advising
from tfrl.envs.goals.tasks import GoalUse, open_judge
from tfrl.envs.teams.env import TeamEnv
from tfrl.envs.teams.recognition import make_team, reader_of, tried_team

Env = gymnasium.Env | VectorEnv | CompiledEnv
Task = str | Env | Callable[[], Env]


def open_batch(
    task: Task,
    num_envs: int | None,
    *,
    default_num_envs: int,
    num_workers: int = 0,
    worker_timeout: float = 60.0,
    bins: Bins = None,
    info_keys: Sequence[str] = (),
    goal_use: GoalUse = "never",
    teams: bool = False,
) -> EnvBatch:
    """`num_envs` copies of a task; if that is None, as many as the task has, or else `default_num_envs`."""
    env, make = open_env(task, teams=teams)
    if isinstance(env, TeamEnv):
        env.team = tried_team(env)
        _, served_actions = env.team.policy_spaces()
        bins = env.team.joint_bins(actions_of(served_actions, bins).bins)
    count = num_envs or default_num_envs
    if num_workers and not (make and is_single(env)):
        raise ValueError(
            f"num_workers={num_workers} needs a Gymnasium id or a function that returns an Env, not {env}. "
            "Pass one, or leave num_workers at 0."
        )
    judge = open_judge(env, make if num_workers else None, goal_use)
    if isinstance(env, CompiledEnv):
        return CompiledBatch(env, count, bins, info_keys, judge)
    if judge:
        info_keys = list(dict.fromkeys([*info_keys, *judge.layout.info_keys]))
    group: Group
    copies: list[Any] = [env]
    if isinstance(env, VectorEnv):
        group = VectorGroup(env, owned=make is not None, info_keys=info_keys)
    elif isinstance(env, SelfBatching) and not (num_workers or info_keys) and (own := env.group(count)):
        group = own
    elif make is None:
        group = EnvList([env], owned=False, info_keys=info_keys)
    elif num_workers:
        env.close()
        group = WorkerGroup(make, count, num_workers, worker_timeout, info_keys)
    else:
        copies += make_copies(make, count - 1)
        group = EnvList(copies, owned=True, info_keys=info_keys)
    with closed_on_error(group):
        if num_envs not in (None, group.num_envs):
            raise ValueError(
                f"num_envs is {num_envs}, but the task holds {group.num_envs} environment(s). Leave num_envs at None, "
                "or pass a Gymnasium id or a function that makes one environment."
            )
        return PythonBatch(env_name(env), group, copies, bins, info_keys, judge)


def open_env(task: Any, *, teams: bool = False) -> tuple[Env, Callable[[], Any] | None]:
    """One environment of a task, and the function that makes more. That is None if the task is an object.

    With `teams`, a team is given as a `TeamEnv`.
    """
    task = named_task(task)
    make: Callable[[], Any] | None
    env: Any
    if isinstance(task, str):
        env = make_by_id(task)
        make = functools.partial(gymnasium.make, env.spec or task)
    elif callable(task) and not isinstance(task, Env):
        make = task
        env = task()
    else:
        make = None
        env = task
    if teams and (reader := reader_of(env)):
        return TeamEnv(reader(env)), make and functools.partial(make_team, reader, make)
    if not isinstance(env, CompiledEnv):
        require_env(env)
    return env, make


@contextlib.contextmanager
def visiting(task: Task, *, teams: bool = False) -> Iterator[Env]:
    """One environment of a task, to play for a while without disturbing an agent that trains on it."""
    with contextlib.ExitStack() as stack:
        env, make = open_env(task, teams=teams)
        stack.enter_context(advising(env))
        if isinstance(env, gymnasium.Env | VectorEnv):
            if make and not sharing.holders(objects_of(env)):
                stack.callback(env.close)
            stack.enter_context(sharing.borrowed(env))
        yield env


def is_single(env: object) -> TypeGuard[gymnasium.Env]:
    """Whether `env` is one Gymnasium environment. An EnvPool pool is an `Env` and a `VectorEnv` at once."""
    return isinstance(env, gymnasium.Env) and not isinstance(env, VectorEnv)


def env_name(env: object) -> str:
    """The id of an environment, or else the name of its class."""
    if isinstance(env, gymnasium.Env | VectorEnv):
        spec = getattr(env, "spec", None)
        if isinstance(spec, EnvSpec):
            return spec.id
    core = getattr(env, "unwrapped", env)
    if isinstance(env, TeamEnv):  # Most of PettingZoo's classes are called raw_env.
        return getattr(core, "metadata", {}).get("name", type(core).__name__)
    return type(core).__name__


def make_by_id(name: str, /, **arguments: Any) -> gymnasium.Env:
    """`gymnasium.make`, with errors that name the remedy."""
    try:
        return gymnasium.make(name, **arguments)
    except gymnasium.error.DependencyNotInstalled as error:
        for extra in ("mujoco", "box2d"):
            if extra in str(error).lower():
                raise missing_extra(name, extra) from error
        raise
    except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
        if name.lower().endswith((".csv", ".parquet")):
            raise ValueError(f"{name!r} is no environment. Make a log of the table with tfrl.from_table.") from error
        raise ValueError(f"Gymnasium has no environment {name!r}. {suggestion(name, gymnasium.registry)}") from error
