"""The first-in, first-out replay memory."""

from collections.abc import Mapping
from types import MappingProxyType

from gymnasium import Space

from tfrl.core.spaces.descriptions import build_space, describe_space
from tfrl.core.storage import memory_file
from tfrl.data.replay.ring import Ring


class Memory(Ring):
    """Keeps the newest `capacity` rows. Adding and sampling compile, and cost the same at any capacity.

    >>> memory = Memory(1000, {"observation": tf.TensorSpec([3]), "action": tf.TensorSpec([], tf.int32)})
    >>> memory.add({"observation": [0.0, 1.0, 2.0], "action": 1})
    >>> memory.sample(32)["observation"].shape
    TensorShape([32, 3])

    Attributes:
        observation_space: That of a log, or None. It is saved with the rows, as the next two are.
        action_space: That of a log, or None.
        categories: For each column of text in the table that a log was made of, the names that its numbers stand for.
    """

    observation_space: Space | None = None
    action_space: Space | None = None
    categories: Mapping[str, list[str]] = MappingProxyType({})

    def _contents(self) -> memory_file.Contents:
        contents = super()._contents()
        if self.observation_space is not None and self.action_space is not None:
            contents.header["log"] = {
                "observation_space": describe_space(self.observation_space, ordered=True),
                "action_space": describe_space(self.action_space, ordered=True),
                "categories": dict(self.categories),
            }
        return contents

    def _restore(self, file: memory_file.Reader) -> None:
        super()._restore(file)
        if log := file.header.get("log"):
            self.observation_space = build_space(log["observation_space"])
            self.action_space = build_space(log["action_space"])
            self.categories = dict(log["categories"])
