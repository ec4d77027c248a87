"""The arrays that an observation is made of. To support another space, subclass `Leaf` and list the class here.

Worker processes check observations without loading TensorFlow, so a method that needs it or Keras imports it itself.
"""

from gymnasium import Space

from tfrl.core.spaces.leaves.boxes import Image, Measurements
from tfrl.core.spaces.leaves.discrete import Bits, Categories
from tfrl.core.spaces.leaves.leaf import Leaf
from tfrl.core.spaces.leaves.members import Members

#: A space goes to the first of these that reads it.
LEAF_CLASSES: list[type[Leaf]] = [Image, Measurements, Categories, Bits, Members]


def leaf_class(space: Space, name: str) -> type[Leaf]:
    """The class that reads a space which is no Dict or Tuple. `name` is what an error calls the space."""
    for candidate in LEAF_CLASSES:
        if candidate.reads(space):
            return candidate
    supported = ", ".join(leaf_classes_by_kind())
    raise TypeError(
        f"{type(space).__name__} observations are not supported ({name} is {space}). Wrap the environment so that it "
        f"gives Gymnasium's {supported}, Dict or Tuple."
    )


def is_readable(space: Space) -> bool:
    """Whether some class reads a space which is no Dict or Tuple."""
    return any(candidate.reads(space) for candidate in LEAF_CLASSES)


def leaf_classes_by_kind() -> dict[str, type[Leaf]]:
    """For the name of each supported type of space, such as "Box", a class that can rebuild one from JSON data."""
    classes = {}
    for candidate in LEAF_CLASSES:
        for space_type in candidate.space_types:
            classes[space_type.__name__] = candidate
    return classes
