"""`opbench data`: a suite's rows as one NumPy archive."""

from pathlib import Path

import numpy as np

from ..errors import InputError
from ..store.storage import replacing
from ..study.progress import data_progress
from ..suites import suite_named
from .dataset import Part


def export_suite(name: str, out: Path, *, train_size: int | None, test_size: int | None) -> str:
    """Write `input` and `output`, each (rows, *grid), and say what was written."""
    suite = suite_named(name)
    if out.suffix.lower() != ".npz":
        raise InputError(f"--out should end in .npz, not {out.name!r}")
    dataset = suite.dataset(
        train_size=train_size or suite.train_size, test_size=test_size or suite.test_size
    )
    parts: tuple[Part, ...] = ("train", "test")
    with data_progress() as on_progress:
        dataset.prepare(parts, on_progress)
    pairs = [dataset.read(part, dataset.info.grid[0]) for part in parts]
    inputs, outputs = (np.concatenate(arrays)[:, 0] for arrays in zip(*pairs, strict=True))
    with replacing(out) as temporary, temporary.open("wb") as file:
        np.savez(file, input=inputs, output=outputs)
    return f"Wrote {out}: input and output {inputs.shape}, with {dataset.test_size} test rows last."
