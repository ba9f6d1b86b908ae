"""What `opbench check` reports."""

from dataclasses import dataclass
from typing import Literal

Outcome = Literal["pass", "FAIL", "skip", "note"]


@dataclass(frozen=True)
class Finding:
    name: str
    outcome: Outcome
    detail: str

    def __str__(self) -> str:
        return f"{self.outcome}  {self.name}: {self.detail}"
