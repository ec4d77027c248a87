import hashlib
import struct

import numpy as np
from support.decisions import chain_log, chain_table, tank_log, tank_table

from tfrl.core.spaces.actions import actions_of
from tfrl.core.spaces.observations import Observations
from tfrl.data.logs.episodes import Episodes
from tfrl.data.logs.log import read_log


def episodes_of(log):
    return Episodes(read_log(log[:], Observations(log.observation_space), actions_of(log.action_space), masked=False))


def learned(log, held_out):
    episodes = episodes_of(log)
    return episodes.fingerprints(~episodes.set_aside(held_out))


def test_episodes_are_known_under_other_names_rewards_and_lengths():
    table = tank_table(30, seed=0)
    early = {name: column[table["day"] < 5] for name, column in table.items()}
    fingerprints = learned(tank_log(early), held_out=6)
    changed = table | {"episode": 100 - table["episode"], "reward": 2 * table["reward"]}
    assert np.count_nonzero(episodes_of(tank_log(changed)).seen_by(fingerprints)) == 24
    assert not episodes_of(tank_log(tank_table(30, seed=1))).seen_by(fingerprints).any()


def test_equal_episodes_are_shared_out_between_both_sides():
    table = chain_table(500, seed=0) | {"place": np.zeros(2_000), "action": np.zeros(2_000)}
    table["reward"] = np.repeat(np.arange(500) % 2, 4)
    log = chain_log(table)
    episodes = episodes_of(log)
    is_unseen = ~episodes.seen_by(learned(log, held_out=100))
    assert np.count_nonzero(is_unseen) == 100
    assert 0.35 < episodes.log.reward[episodes.firsts][is_unseen].mean() < 0.65


def test_short_episodes_that_another_log_has_by_chance_are_not_seen():
    def log_with_short_episodes(seed):
        table = chain_table(400, seed)
        is_kept = (table["episode"] % 2 == 0) | (table["day"] == 0)
        table["place"] += 24 * np.random.default_rng(seed).integers(3, size=1_600) * (table["day"] > 0)
        table["place"] = table["place"].astype(float)
        return chain_log({name: column[is_kept] for name, column in table.items()}, observation_space=None)

    fingerprints = learned(log_with_short_episodes(0), held_out=80)
    assert not episodes_of(log_with_short_episodes(1)).seen_by(fingerprints).any()


def test_fingerprints_never_change():
    table = {"episode": [0, 0], "day": [0, 1], "place": [3, 7], "action": [1, 0], "reward": [0.0, 1.0]}
    contents = hashlib.blake2b(struct.pack("<6f", 3, 1, 0, 7, 0, 1)).digest() + bytes(8)
    first_step = struct.pack("<3f", 3, 1, 7)
    expected = [
        int.from_bytes(hashlib.blake2b(message, digest_size=8, person=purpose).digest(), "little", signed=True)
        for message, purpose in [(contents, b"contents"), (first_step, b"outline")]
    ]
    assert learned(chain_log(table), held_out=0).tolist() == sorted(expected)
