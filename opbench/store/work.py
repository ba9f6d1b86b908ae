"""A folder's work area, where a run's process leaves its result for the command to collect.

Each file is named by the run's key. `run` says that the run is wanted, `scored` is its record while
it is being timed and scored on other grids, and `json` is its final record.
"""

from contextlib import suppress
from pathlib import Path

from ..core.io import digest, write_file
from ..core.record import Record
from . import layout
from .records import DamagedRecord, read_record, write_record

_RESULT = ("json", "scored", "safetensors", "state")


def result(folder: Path, key: str, kind: str = "json") -> Record | None:
    """The record that a run's process has left, unless it or its weights are damaged."""
    with suppress(DamagedRecord):
        record = read_record(layout.work_path(folder, key, kind))
        waiting = layout.work_path(folder, key, "safetensors")
        if (
            not record.weights
            or _holds(waiting, record)
            or _holds(_place_for(folder, record), record)
        ):
            return record
    return None


def is_wanted(folder: Path, key: str) -> bool:
    """Whether a run still has to train. A cluster's job may start after its run was collected."""
    salvage(folder, key)
    left = result(folder, key)
    return layout.work_path(folder, key, "run").exists() and not (left and left.finished)


def salvage(folder: Path, key: str) -> None:
    """Keep the scores of a run whose process is gone, if it had come as far as having them."""
    if not result(folder, key) and (record := result(folder, key, "scored")):
        write_record(layout.work_path(folder, key, "json"), record)


def record_loss(folder: Path, failure: Record) -> None:
    """Store a failure for a run whose process is gone, unless that has left a result."""
    salvage(folder, failure.key)
    if not result(folder, failure.key):
        write_record(layout.work_path(folder, failure.key, "json"), failure)


def keep_weights(folder: Path, record: Record) -> Record:
    """Move a result's weights to their place, and give the record the key that names them."""
    if not record.weights:
        return record
    waiting, place = layout.work_path(folder, record.key, "safetensors"), _place_for(folder, record)
    if not _holds(place, record):
        for path in (layout.state_path(waiting), waiting):
            if path.exists():
                # They are copied, so that a crash between the two files loses neither.
                write_file(place.with_suffix(path.suffix), path.read_bytes())
    return record.replaced(key=place.stem)


def _place_for(folder: Path, record: Record) -> Path:
    """Where a record's weights are kept. Those of another record are never overwritten."""
    assert record.weights
    usual = layout.weights_path(folder, record.key)
    if not usual.exists() or _holds(usual, record):
        return usual
    return layout.weights_path(folder, digest([record.key, record.weights.checksum]))


def _holds(weights: Path, record: Record) -> bool:
    """Whether this file has the record's weights, undamaged."""
    return bool(record.weights and record.weights.checksum == layout.weights_checksum(weights))


def clear(folder: Path, key: str, *, keep_checkpoint: bool = False) -> None:
    """Delete a run's work files. A checkpoint that is kept keeps the `run` file that names it."""
    resumable = keep_checkpoint and layout.work_path(folder, key, "checkpoint").exists()
    for kind in (*_RESULT, "job", "lock", *(() if resumable else ("run", "checkpoint"))):
        layout.work_path(folder, key, kind).unlink(missing_ok=True)
