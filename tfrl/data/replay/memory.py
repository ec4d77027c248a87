"""The first-in, first-out replay memory."""

from tfrl.data.replay.ring import Ring


class Memory(Ring):
    """Keeps the newest `capacity` rows. Adding and sampling compile, and cost the same at any capacity.

    >>> memory = Memory(1000, {"observation": tf.TensorSpec([3]), "action": tf.TensorSpec([], tf.int32)})
    >>> memory.add({"observation": [0.0, 1.0, 2.0], "action": 1})
    >>> memory.sample(32)["observation"].shape
    TensorShape([32, 3])
    """
