"""Opens what earlier releases stored. No other code knows of their formats."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from .old_records import migrated

if TYPE_CHECKING:
    from ..run import Run

__all__ = ["migrated", "unclaimed_checkpoint", "upgrade", "upgraded_study"]


def upgrade(folder: Path) -> None:
    pass


def upgraded_study(folder: Path) -> dict[str, Any] | None:
    return None


def unclaimed_checkpoint(folder: Path, run: "Run", shapes: list[list[int]]) -> Path | None:
    return None
