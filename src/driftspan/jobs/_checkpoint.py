"""What a command saves beside its model. docs/state.md describes it."""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Self

from driftspan.jobs._job import Job


@dataclass
class Checkpoint:
    """Everything but `plots` is permanent: a field stays once it is released."""

    command: str
    live: bool = False
    position: int = 0
    first_position: int = 0
    """The sample at which the results in the ledger begin."""
    finished: bool = False
    same_options: bool = True
    """Whether the model has had its present options since this input began."""
    bookmark: dict[str, Any] | None = None
    open_line: dict[str, Any] | None = None
    """How to take back the row of a last line that had no end."""
    parts: dict[str, Any] | None = None
    memory: dict[str, Any] = field(default_factory=dict)
    counts: dict[str, Any] = field(default_factory=dict)
    plots: dict[str, Any] | None = None

    @classmethod
    def from_notes(cls, notes: Any, command: str) -> Self | None:
        """The checkpoint among a state file's notes, if that command left one."""
        saved = notes.get("checkpoint") if isinstance(notes, dict) else None
        if not isinstance(saved, dict) or saved.get("command") != command:
            return None
        checkpoint = cls(command)
        _fill(checkpoint, saved | {"plots": notes.get("plots")})
        return checkpoint

    def notes(self) -> dict[str, Any]:
        permanent = _unpacked(self)
        return {"plots": permanent.pop("plots"), "checkpoint": permanent}

    def keep_results(self, job: Job[Any], plots_from: int) -> None:
        """Take over a job's counts and plots."""
        self.counts = _unpacked(job.counts) or {}
        layout, buffers = _layout(job.plots), _unpacked(job.plots)
        self.plots = {"layout": layout, "first_position": plots_from, "buffers": buffers}

    def restore_results(self, job: Job[Any]) -> int:
        """Give a job its counts and, if they still suit it, its plots; return where those begin."""
        job.begin_results()
        _fill(job.counts, self.counts)
        if self.plots is None or self.plots["layout"] != _layout(job.plots):
            return self.position
        _fill(job.plots, self.plots["buffers"])
        return int(self.plots["first_position"])


def _members(value: Any) -> dict[str, Any]:
    return {f.name: getattr(value, f.name) for f in fields(value)} if is_dataclass(value) else {}


def _unpacked(value: Any) -> Any:
    """Like `dataclasses.asdict`, but without copying arrays and models."""
    if not is_dataclass(value):
        return value
    return {name: _unpacked(member) for name, member in _members(value).items()}


def _fill(target: Any, saved: dict[str, Any]) -> None:
    for name, member in _members(target).items():
        if name in saved and is_dataclass(member):
            _fill(member, saved[name])
        elif name in saved:
            setattr(target, name, saved[name])


def _layout(value: Any) -> str:
    return " ".join(f"{name}({_layout(member)})" for name, member in _members(value).items())
