"""Where things lie in a results folder."""

import re
from pathlib import Path

from .records import Record
from .storage import digest


def records_directory(folder: Path) -> Path:
    return folder / "records"


def superseded_directory(folder: Path) -> Path:
    return folder / "records" / "superseded"


def work_directory(folder: Path) -> Path:
    """Checkpoints, locks and uncollected results: nothing that a finished study needs."""
    return folder / "work"


def record_path(folder: Path, record: Record) -> Path:
    name = f"{file_name(record.operator.name)}-s{record.resolution}-seed{record.seed}.json"
    return records_directory(folder) / name


def weights_path(folder: Path, key: str) -> Path:
    return folder / "weights" / f"{key}.safetensors"


def work_path(folder: Path, key: str, kind: str) -> Path:
    return work_directory(folder) / f"{key}.{kind}"


def file_name(text: str) -> str:
    """A name that every file system takes, and that differs wherever the text does."""
    safe = re.sub(r"[^a-z0-9_.]+", "-", text.lower())[:60].strip("-.")
    return safe if safe == text else f"{safe}-{digest(text)[:6]}".lstrip("-")
