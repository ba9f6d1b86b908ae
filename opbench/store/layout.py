"""Where things lie in a results folder."""

import re
from pathlib import Path

from .records import Record
from .storage import digest

# Names and digests of a report's files, which is how ours are told from a user's.
MANIFEST = ".report.json"


def records_directory(folder: Path) -> Path:
    return folder / "records"


def superseded_directory(folder: Path) -> Path:
    return folder / "records" / "superseded"


def work_directory(folder: Path) -> Path:
    """Checkpoints, locks and uncollected results: nothing that a finished study needs."""
    return folder / "work"


def record_path(folder: Path, record: Record) -> Path:
    return cell_path(folder, record.operator.name, record.resolution, record.seed)


def cell_path(folder: Path, name: str, resolution: int, seed: int) -> Path:
    return records_directory(folder) / f"{file_name(name)}-s{resolution}-seed{seed}.json"


def weights_path(folder: Path, key: str) -> Path:
    return folder / "weights" / f"{key}.safetensors"


def state_path(weights: Path) -> Path:
    """Beside the weights: what a model keeps outside its `state_dict`, if anything."""
    return weights.with_suffix(".state")


def work_path(folder: Path, key: str, kind: str) -> Path:
    return work_directory(folder) / f"{key}.{kind}"


def file_name(text: str) -> str:
    """A name that every file system takes, and that differs wherever the text does."""
    safe = re.sub(r"[^a-z0-9_.]+", "-", text.lower())[:60].strip("-.")
    return safe if safe == text else f"{safe}-{digest(text)[:6]}".lstrip("-")


def weights_checksum(weights: Path) -> str:
    """Of the weights and the state beside them."""
    files = (weights, state_path(weights))
    return digest([digest(file.read_bytes()) for file in files if file.exists()])
