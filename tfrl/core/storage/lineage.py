"""Which run wrote a checkpoint or an export, and what it supersedes. Nothing else may be deleted or replaced."""

import dataclasses
import hashlib
import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, Self

#: In an export's notes, the score for which it was kept.
SCORE = "evaluation_return"
# The start of the id of a run that began before runs had one.
_DERIVED = "derived-"
_EXPORTED_WEIGHTS = "variables/variables.data-00000-of-00001"


def _new_id() -> str:
    return uuid.uuid4().hex


@dataclasses.dataclass(frozen=True)
class Lineage:
    """The ancestry of an agent's state, or of a checkpoint.

    Several agents may go on from one checkpoint, so a run is a tree. Each restore begins a branch, and the checkpoints
    of a branch are numbered.

    Attributes:
        run_id: Drawn when an agent is made, and taken on by every agent that is restored from it.
        branch: The one that this state is on.
        saves: For each branch that leads here, the number of its last checkpoint on the way.
        left_behind: Likewise, the checkpoints whose memories a restore did not take on.
        restored_states: A digest of each checkpoint that was restored whole on the way. It may have twins elsewhere.
    """

    run_id: str = dataclasses.field(default_factory=_new_id)
    branch: str = dataclasses.field(default_factory=_new_id)
    saves: dict[str, int] = dataclasses.field(default_factory=dict)
    left_behind: dict[str, int] = dataclasses.field(default_factory=dict)
    restored_states: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, manifest: Mapping[str, Any]) -> Self:
        """That of a checkpoint."""
        return cls(manifest["run_id"], **manifest["lineage"])

    @classmethod
    def restored_from(cls, manifest: Mapping[str, Any], *, with_memories: bool) -> Self:
        """That of an agent that is restored from a checkpoint."""
        stored = cls.of(manifest)
        lineage = dataclasses.replace(stored, branch=_new_id())
        if with_memories:
            return dataclasses.replace(lineage, restored_states=[*stored.restored_states, _state_digest(manifest)])
        return dataclasses.replace(lineage, left_behind=stored.left_behind | {stored.branch: stored.number})

    def to_dict(self) -> dict[str, Any]:
        """Its part of a checkpoint's manifest."""
        fields = dataclasses.asdict(self)
        return {"run_id": fields.pop("run_id"), "lineage": fields}

    @property
    def number(self) -> int:
        """That of the latest checkpoint on this branch."""
        return self.saves.get(self.branch, 0)

    def saved(self) -> Self:
        """That of the next checkpoint, and of the agent from then on."""
        return dataclasses.replace(self, saves=self.saves | {self.branch: self.number + 1})

    def descends_from(self, checkpoint: "Lineage") -> bool:
        """Whether this state was once that of the checkpoint."""
        return checkpoint.branch in self.saves and checkpoint.number <= self.saves[checkpoint.branch]

    def supersedes(self, checkpoint: "Lineage") -> bool:
        """Whether this state has grown from all that the checkpoint holds."""
        return self.descends_from(checkpoint) and self.left_behind.get(checkpoint.branch) != checkpoint.number


def checkpoint_supersedes(new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    """Whether the checkpoint with one manifest may take the place of that with another."""
    lineage = Lineage.of(new)
    known_states = [_state_digest(new), *lineage.restored_states]
    return _state_digest(old) in known_states or lineage.supersedes(Lineage.of(old))


def export_supersedes(new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    """Whether the export with one manifest may take the place of that with another."""
    if (SCORE in old["notes"]) != (SCORE in new["notes"]):  # One is a run's best, and the user wrote the other.
        return False
    same_weights = new["files"].get(_EXPORTED_WEIGHTS) == old["files"].get(_EXPORTED_WEIGHTS)
    return same_weights or exported_by(new["notes"].get("trained_by", {}), old["notes"])


def exported_by(trained_by: Mapping[str, Any], notes: Mapping[str, Any]) -> bool:
    """Whether an export with these notes comes from the run of a policy with this `trained_by`."""
    run_id = trained_by.get("run_id", "")
    stored = notes.get("trained_by", {})
    if "run_id" in stored:
        return stored["run_id"] == run_id
    if "run" in notes:
        return derived_run_id(notes["run"]) == run_id
    # Neither it nor the run had an id, so their settings are all that there is to go by.
    return run_id.startswith(_DERIVED) and bool(stored) and stored["config"].items() <= trained_by["config"].items()


def _state_digest(manifest: Mapping[str, Any]) -> str:
    """Of a checkpoint's bundles. The export in a folder beside them differs each time that it is written."""
    return digest_of(manifest["files"], sorted(name for name in manifest["files"] if "/" not in name))


def derived_run_id(record: Mapping[str, Any]) -> str:
    """The id of a run that was stored without one, from what else its checkpoint or its export says."""
    return _DERIVED + digest_of(record, ("agent", "network", "task", "seed"))


def digest_of(record: Mapping[str, Any], names: Sequence[str]) -> str:
    """A short hash of some entries of JSON data."""
    text = json.dumps([record.get(name) for name in names], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]
