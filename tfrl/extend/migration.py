"""All that tfrl knows of how earlier releases stored their runs. docs/runs.md says how to add to it.

- **A new setting** gets a line in `ABSENT_SETTINGS`.
- **A new, renamed or reshaped variable**, or a new entry of the manifest, gets a new `VERSION` and a step in `_STEPS`.
- **A changed default or preset** needs nothing: a checkpoint holds every setting.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tfrl.core.storage.lineage import Lineage, derived_run_id, digest_of

if TYPE_CHECKING:  # Configs import this module, and need no TensorFlow.
    from tfrl.core.storage.bundles import Bundle

Manifest = dict[str, Any]

#: That of the checkpoints which are written.
VERSION = 2

#: For each class of settings, the values which give the behaviour of a run that was stored before they existed.
#: They are facts about the past, so they never change, whatever becomes of the defaults.
ABSENT_SETTINGS: dict[str, dict[str, Any]] = {
    "EnvConfig": {
        "image_channels": None,
        "image_encoder": "cnn",
        "one_hot_codes": False,
        "observation_epsilon": 1e-8,
        "info_keys": [],
    },
    "ProblemConfig": {
        "hold_weight": 1.0,
        "short_horizon": None,
        "short_until": 0,
        "observe_time": False,
        "window": None,
    },
    "TRPOConfig": {
        "cost_limits": None,
        "max_kl_half_life": None,
        "averaged_updates": None,
        "clipped_likelihood": False,
        "residual_critic": False,
        "value_sweeps": 0,
        "smooth_choices": False,
        "recurrent_size": None,
        "normalize_actions": False,
        "standardize_rewards": False,
    },
    "ModelBasedPPGConfig": {"held_out": "auto"},
    "BDQConfig": {
        "held_out": "auto",
        "caution": 1.0,
        "bin_smoothing": None,
        "return_steps": 1,
        "learning_rate_half_life": None,
        "shared_error": False,
        "clipped_q": False,
        "residual_trunk": False,
        "recurrent_size": None,
        "sequence_length": 24,
        "burn_in": 8,
        "standardize_rewards": False,
        "reward_clip": None,
        "averaged_updates": None,
        "smooth_choices": False,
        "hindsight": 0.0,
        "recency": 0.0,
    },
    "NFSPConfig": {"replay_growth": None, "normalize_rewards": False},
    "PPGConfig": {"optimizer": "adam", "normalize": False, "controller": "network"},
    "Adaptive": {"max_step": None},
}


def migrate(manifest: Manifest, bundles: Mapping[str, "Bundle"]) -> Manifest:
    """A checkpoint's manifest as the current version has it. Its bundles, if any are given, are changed to match."""
    while step := _STEPS.get(manifest["version"]):
        manifest = step(manifest, bundles) | {"version": manifest["version"] + 1}
    return manifest


def _from_version_1(manifest: Manifest, bundles: Mapping[str, "Bundle"]) -> Manifest:
    """Version 1 gained entries and variables over time, so a checkpoint may lack any of these."""
    for bundle in bundles.values():
        _complete_version_1_arrays(manifest, bundle)

    # A checkpoint without a lineage is told from others by what else it says.
    branch = digest_of(manifest, ("agent", "task", "seed", "replicas", "task_parameters"))
    lineage = Lineage(derived_run_id(manifest), branch, saves={branch: manifest["steps"]})
    absent = {
        **lineage.to_dict(),
        "default_sizes": _version_1_default_sizes(manifest["config"]),
        "task_parameters": None,
        "image_axes": {},  # Each image is read as its shape alone suggests.
        "stop_metrics": None,
        "trained_with": None,
        "deterministic": not manifest["players"],
    }
    kept = {name: value for name, value in manifest.items() if name != "inherited"}
    return absent | kept


def _complete_version_1_arrays(manifest: Manifest, bundle: "Bundle") -> None:
    patterns = [
        "own_way/*",
        "preloaded_rows",
        # TRPO
        "imitated_log",
        # BDQ. Without links, a row is a transition of its own, whose reward may be summed already.
        "logged_steps",
        "starts_skilled",
        "experience/rows/extra_return_steps",
        "experience/rows/demonstrated",
        "experience/rows/action_mask",
        "experience/rows/has_next",
        "experience/rows/next_row",
        "experience/rows/continues",
        "experience/rows/ends_rollout",
        "experience/newest",
        "experience/has_newest",
        # NFSP
        "inherits",
    ]
    if "model_sizes" in manifest["config"]:
        # ModelBasedPPG's price of an ending, and its moments in Adam. They are numbered after all the others.
        patterns += ["ensemble/*", "ensemble_optimizer/*"]
    for pattern in patterns:
        bundle.zero_if_absent(pattern)

    config = manifest["config"]
    if _is_bdq(config) and "imitated_steps" in bundle.names:
        bundle.put("starts_skilled", np.array(bundle.read("imitated_steps") > 0))
        bundle.drop("imitated_steps")
    if _is_bdq(config) and config.get("recurrent_size") and "experience/rows/state" in bundle.names:
        _link_version_1_sequences(bundle)
    if "anticipation" in config and "inherits" in bundle.names:  # NFSP
        bundle.put("inherits", np.array(bundle.read("inherits") > 0))


def _link_version_1_sequences(bundle: "Bundle") -> None:
    """A recurrent BDQ stored the steps of its environments in turn. A state of zeros marked the start of an episode."""
    states = bundle.read("experience/rows/state")
    capacity = len(states) - 1  # The last slot is spare.
    num_envs = len(bundle.read("source/recurrent_state"))
    start = int(bundle.read("experience/start"))
    end = start + int(bundle.read("experience/size"))

    earlier = np.arange(start, end - num_envs)
    later = earlier + num_envs
    links = {
        "has_next": np.ones(len(later), bool),
        "next_row": later,
        "continues": states[later % capacity].any(axis=1),
    }
    for name, values in links.items():
        column = np.zeros(len(states), values.dtype)
        column[earlier % capacity] = values
        bundle.put(f"experience/rows/{name}", column)

    newest = np.arange(end - num_envs, end)
    bundle.put("experience/newest", newest)
    bundle.put("experience/has_newest", newest >= start)


def _is_bdq(config: Mapping[str, Any]) -> bool:
    return "trunk_sizes" in config and "bins" in config


def _version_1_default_sizes(config: Mapping[str, Any]) -> dict[str, int]:
    """The agent is told by its settings, since a user's subclass of it has a name of its own."""
    if _is_bdq(config):
        return {"default_num_envs": 8, "default_rollout_steps": 128}
    if "model_updates_per_step" in config:  # ModelBasedPPG
        return {"default_num_envs": 1, "default_rollout_steps": 100}
    if "rollout_length" in config:  # Any other EnvAgent
        return {"default_num_envs": 16, "default_rollout_steps": 2048}
    if "exploitability_period" in config:  # Any GameAgent
        return {"default_num_envs": 256}
    return {}


#: For each version, the step to the next.
_STEPS: dict[int, Callable[[Manifest, Mapping[str, "Bundle"]], Manifest]] = {1: _from_version_1}
