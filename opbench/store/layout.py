"""Where things lie in a results folder."""

from pathlib import Path

from ..core.io import digest, file_digest, file_name
from ..core.record import Record

# The names and digests of a report's files, by which they are told from a user's.
MANIFEST = ".report.json"


def records_directory(folder: Path) -> Path:
    """The records that the folder's tables show."""
    return folder / "records"


def superseded_directory(folder: Path) -> Path:
    """Records that no table shows. They are reused if a study asks for them again."""
    return folder / "records" / "superseded"


def tuning_directory(folder: Path) -> Path:
    """The trials of --tune. It is a results folder of its own, without tables."""
    return folder / "tuning"


def work_directory(folder: Path) -> Path:
    """Checkpoints, locks and uncollected results: nothing that a finished study needs."""
    return folder / "work"


def record_path(folder: Path, record: Record) -> Path:
    return cell_path(folder, record.model.name, record.resolution, record.seed)


def cell_path(folder: Path, name: str, resolution: int, seed: int) -> Path:
    return records_directory(folder) / f"{file_name(name)}-s{resolution}-seed{seed}.json"


def weights_path(folder: Path, key: str) -> Path:
    return folder / "weights" / f"{key}.safetensors"


def state_path(weights: Path) -> Path:
    """The file beside the weights with what a model keeps outside its `state_dict`, if anything."""
    return weights.with_suffix(".state")


def work_path(folder: Path, key: str, kind: str) -> Path:
    return work_directory(folder) / f"{key}.{kind}"


def weights_checksum(weights: Path) -> str:
    """A digest of a weights file and of the state beside it."""
    files = (weights, state_path(weights))
    return digest([file_digest(file) for file in files if file.exists()])
