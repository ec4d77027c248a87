"""Reading a Minari dataset as a log."""

import warnings
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf
from gymnasium import Space, spaces

from tfrl.core.errors import missing_extra, suggestion
from tfrl.core.spaces.actions import Actions, actions_of
from tfrl.core.spaces.leaves import is_readable
from tfrl.core.spaces.mask_sources import MaskReader
from tfrl.core.spaces.nests import parts_of, values_of
from tfrl.core.spaces.observations import Observations
from tfrl.data.logs.log import Log
from tfrl.data.replay.memory import Memory

if TYPE_CHECKING:
    from minari import EpisodeData, MinariDataset


def read_dataset(dataset: "MinariDataset | str", leave_out: Collection[str]) -> Memory:
    """What `from_minari` gives."""
    try:
        import minari
    except ImportError as error:
        raise missing_extra("from_minari", "minari") from error
    if isinstance(dataset, str):
        dataset = minari.load_dataset(dataset)
    if not isinstance(dataset, minari.MinariDataset):
        raise TypeError(f"from_minari takes a MinariDataset or its id, not {dataset!r}.")
    observations = Observations(_kept_space(dataset.observation_space, leave_out))
    actions = actions_of(dataset.action_space)
    _warn_of_jpeg(dataset, observations)

    masks = MaskReader(observations.space, actions.space)
    episodes = [_read_episode(each, observations, actions, masks) for each in dataset.iterate_episodes()]
    if not episodes:
        raise ValueError("The Minari dataset has no episodes.")
    log = tf.nest.map_structure(lambda *columns: np.concatenate(columns), *episodes)
    return log.memory(observations, actions)


def _read_episode(episode: "EpisodeData", observations: Observations, actions: Actions, masks: MaskReader) -> Log:
    count = len(episode) + 1
    leaves = []
    for leaf, values in zip(observations.leaves, observations.split(episode.observations), strict=True):
        if not isinstance(values, np.ndarray):  # An array keeps its precision, which is checked when the log is read.
            values = leaf.array(values, (count,))
        leaves.append(values)
    is_final = np.arange(count) == len(episode)
    kept = episode.observations
    if isinstance(observations.space, spaces.Dict):  # A mask that was left out is not to be read.
        kept = {key: kept[key] for key in observations.space.spaces}
    mask = masks.read(kept, _with_tuples(episode.infos or {}), (count,), final=is_final)
    if mask is None:
        mask = np.zeros([count, 0], bool)
    return Log(
        observation=[each[:-1] for each in leaves],
        action_mask=mask[:-1],
        action=values_of(actions.space, episode.actions),
        reward=episode.rewards,
        next_observation=[each[1:] for each in leaves],
        next_action_mask=mask[1:],
        terminated=episode.terminations,
        truncated=episode.truncations,
    )


def _with_tuples(info: Any) -> Any:
    """An info as the environment nested it. Minari stores a tuple as a dict of `_index_0`, `_index_1` and so on."""
    if not isinstance(info, Mapping):
        return info
    members = {key: _with_tuples(each) for key, each in info.items()}
    places = [f"_index_{place}" for place in range(len(members))]
    if places and members.keys() == set(places):
        return tuple(members[place] for place in places)
    return members


def _kept_space(space: Space, leave_out: Collection[str]) -> Space:
    keys = {key for path, _ in parts_of(space) for key in path if isinstance(key, str)}
    for key in leave_out:
        if key not in keys:
            raise ValueError(f"leave_out names {key!r}, which is no key of {space}. {suggestion(str(key), keys)}")
    kept = _without(space, leave_out)
    for path, part in parts_of(kept):
        if not is_readable(part) and path and isinstance(path[-1], str):
            raise TypeError(
                f"The dataset's observation {path[-1]!r} is {part}, which a log cannot hold. Pass "
                f"leave_out={[*leave_out, path[-1]]}."
            )
    return kept


def _without(space: Space, keys: Collection[str]) -> Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _without(each, keys)) for key, each in space.spaces.items() if key not in keys])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([_without(each, keys) for each in space.spaces])
    return space


def _warn_of_jpeg(dataset: "MinariDataset", observations: Observations) -> None:
    from minari.dataset.minari_storage import is_image_space

    images = [leaf.name for leaf in observations.leaves if is_image_space(leaf.space)]
    if images and dataset.storage.jpeg_encoding:
        warnings.warn(
            f"The dataset stores {' and '.join(images)} as JPEG, which is lossy, so the log's pixels differ from those "
            "that the environment gave. To keep them exact, record it with jpeg_encoding=False.",
            stacklevel=4,
        )
