"""What a check has found."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Finding:
    kind: str
    cause: str
    remedy: str

    def __str__(self) -> str:
        return " ".join(f"{self.cause} {self.remedy}".split())


@dataclass
class Report:
    """`problems` are the environment's faults. `notes` are advice on settings for a sound one."""

    env: str
    problems: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    steps_per_second: float | None = None
    algorithms: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems

    def problem(self, kind: str, cause: object, remedy: str = "") -> None:
        """Only the first of a kind is kept."""
        if all(found.kind != kind for found in self.problems):
            self.problems.append(Finding(kind, str(cause), remedy))

    def to_mapping(self) -> dict[str, Any]:
        return asdict(self) | {"ok": self.ok}

    def __str__(self) -> str:
        facts = dict(self.facts)
        if self.steps_per_second:
            facts["speed"] = (
                f"{self.steps_per_second:,.0f} steps a second, one at a time from Python"
            )
        if self.algorithms:
            facts["algorithms"] = ", ".join(self.algorithms)
        count = len(self.problems)
        return "\n".join(
            [
                *(f"{name:<14}{' '.join(text.split())}" for name, text in facts.items()),
                *(f"{'note':<14}{note}" for note in self.notes),
                *(f"{'PROBLEM':<14}{problem}" for problem in self.problems),
                f"{self.env}: {count or 'no'} problem{'s' * (count != 1)} found.",
            ]
        )
