"""`opbench data`: a suite's rows as one NumPy archive."""

from pathlib import Path

import numpy as np

from ..errors import InputError
from ..store.storage import replacing
from ..study.progress import data_progress
from ..suites import Suite
from .dataset import Part
from .holding import require_room, roomy_array


def export_suite(suite: Suite, out: Path, *, train_size: int | None, test_size: int | None) -> str:
    """Write `input` and `output`, each (rows, [channels,] *grid), and say what was written."""
    if out.suffix.lower() != ".npz":
        raise InputError(f"--out should end in .npz, not {out.name!r}")
    dataset = suite.dataset(
        train_size=train_size or suite.train_size, test_size=test_size or suite.test_size
    )
    grid, rows = dataset.info.grid, dataset.train_size + dataset.test_size
    require_room(suite.name, rows, dataset.row_bytes(grid[0]), dataset.bytes_to_generate())
    starts: dict[Part, int] = {"train": 0, "test": dataset.train_size}
    with data_progress() as on_progress:
        dataset.prepare(tuple(starts), on_progress)
    inputs, outputs = (
        roomy_array((rows, count, *grid))
        for count in (dataset.info.in_channels, dataset.info.out_channels)
    )
    for part, start in starts.items():
        for places, pairs in dataset.blocks(part, grid[0]):
            inputs[start + places], outputs[start + places] = pairs
    inputs, outputs = (each[:, 0] if each.shape[1] == 1 else each for each in (inputs, outputs))
    with replacing(out) as temporary, temporary.open("wb") as file:
        np.savez(file, input=inputs, output=outputs)
    return f"Wrote {out}: input and output {inputs.shape}, with {dataset.test_size} test rows last."
