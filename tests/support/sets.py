"""Tasks with sets."""

import gymnasium
import numpy as np
from gymnasium import spaces

from tfrl.core.spaces.nests import map_parts
from tfrl.envs import Pick

MOST = 5
JOB = spaces.Dict(size=spaces.Box(10, 20, (2,)), kind=spaces.Discrete(3, start=1), late=spaces.MultiBinary(1))


class Depot(gymnasium.Env):
    """Shows 0 to `largest` random jobs, and insists on legal picks. A mask forbids the first of several jobs."""

    def __init__(self, *, masked=False, mixed=False, stack=False, most=MOST, largest=3):
        self.observation_space = spaces.Dict(jobs=spaces.Sequence(JOB, stack=stack), level=spaces.Box(0, 1, (1,)))
        self.action_space = Pick("jobs", most=most)
        if mixed:
            parts = [("gear", spaces.Discrete(2)), ("job", self.action_space), ("speed", spaces.Box(0, 1, (1,)))]
            self.action_space = spaces.Dict([*parts, ("lamp", spaces.Discrete(3))])
        self.masked, self.mixed, self.most, self.largest = masked, mixed, most, largest

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show()

    def step(self, action):
        job = action["job"] if self.mixed else action
        assert job < max(self.count, 1), (job, self.count)
        assert job or not self.masked or self.count < 2
        self.time += 1
        observation, info = self.show()
        return observation, float(job), False, self.time == 4, info

    def show(self):
        self.count = int(self.np_random.integers(self.largest + 1))
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        jobs = drawn_set(self.observation_space["jobs"], self.count)
        observation = {"jobs": jobs, "level": self.observation_space["level"].sample()}
        if not self.masked:
            return observation, {}
        # It allows places that hold no job, unless there is none at all.
        mask = np.full(self.most, self.count > 0)
        mask[0] = self.count == 1
        return observation, {"action_mask": {"job": mask} if self.mixed else mask}


def drawn_set(space, count):
    """Gymnasium itself cannot sample an empty stack."""
    members = space.sample(mask=(count + 1, None))
    if space.stack:
        return map_parts(lambda _, stack: stack[1:], space.feature_space, members)
    return members[1:]


def some_jobs(count, seed=0):
    """An observation of a `Depot`."""
    space = spaces.Sequence(JOB, seed=seed)
    return {"jobs": space.sample(mask=(count, None)), "level": np.float32([0.5])}
