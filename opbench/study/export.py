"""`opbench data`: a suite's samples as one NumPy archive."""

from pathlib import Path

import numpy as np

from ..core.errors import InputError
from ..core.io import replacing
from ..data.dataset import PARTS, Dataset
from ..data.holding import require_room, roomy_array
from ..suites import Suite
from .progress import data_progress


def export_suite(suite: Suite, out: Path, *, train_size: int | None, test_size: int | None) -> str:
    """Write an archive that `--data` reads, and say what was written."""
    if out.suffix.lower() != ".npz":
        raise InputError(f"--out should end in .npz, not {out.name!r}")
    dataset = suite.dataset(
        train_size=train_size or suite.train_size, test_size=test_size or suite.test_size
    )
    on_meshes = dataset.info.is_unequal
    resolution = max(suite.resolutions) if on_meshes else dataset.info.grid[0]
    dataset = dataset.needed_at([resolution], [])
    samples = dataset.train_size + dataset.test_size
    require_room(suite.name, samples, dataset.sample_bytes(resolution), dataset.bytes_to_generate())
    with data_progress() as on_progress:
        dataset.prepare(PARTS, on_progress)
    if on_meshes:
        arrays = _meshes(dataset, resolution)
        held = f"xy and u for each of {samples} samples at resolution {resolution}"
    else:
        arrays = _grids(dataset)
        held = ", ".join(f"{key} {values.shape}" for key, values in arrays.items())
    with replacing(out) as temporary, temporary.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
    message = f"Wrote {out}: {held}, with {dataset.test_size} test samples last."
    if flags := [f"--{key}-key {key}" for key in ("mask", "forcing") if key in arrays]:
        message += f" Read it with {' '.join(flags)}."
    return message


def _grids(dataset: Dataset) -> dict[str, np.ndarray]:
    """A suite's arrays on its grid, as (samples, [frames,] [channels,] *grid), and times."""
    info, samples = dataset.info, dataset.train_size + dataset.test_size
    inputs, outputs = (roomy_array((samples, count, *info.grid)) for count in info.stored_channels)
    for part, start in zip(PARTS, (0, dataset.train_size), strict=True):
        for places, pairs in dataset.blocks(part, info.grid[0]):
            inputs[start + places], outputs[start + places] = pairs
    forcing, inputs = np.split(inputs, [info.frames * info.forcing_channels], axis=1)
    named: dict[str, np.ndarray] = {}
    if info.has_mask:
        inputs, named["mask"] = inputs[:, :-1], inputs[:, -1] > 0
    if info.forcing_channels:
        named["forcing"] = _by_frame(forcing, info.frames, info.forcing_channels)
    if info.lengths:
        axes = zip("xyz", info.grid, info.domain.spacing, strict=False)
        named |= {name: step * np.arange(size) for name, size, step in axes}
    has_inputs = inputs.shape[1] > 0
    inputs = inputs[:, 0] if inputs.shape[1] == 1 else inputs
    outputs = _by_frame(outputs, info.frames, info.out_channels)
    if not info.frames:
        return {"input": inputs, "output": outputs, **named}
    # Beside frames, an array called `input` would be read as their start.
    static = {"f": inputs} if has_inputs else {}
    return {**static, "u": outputs, "t": np.arange(info.frames) * (info.time_step or 1), **named}


def _by_frame(values: np.ndarray, frames: int, channels: int) -> np.ndarray:
    """(samples, frames * channels, *grid) with an axis for each of the two that exceeds one."""
    axes = [size for size in (frames, channels) if size > 1]
    return values.reshape(len(values), *axes, *values.shape[2:])


def _meshes(dataset: Dataset, resolution: int) -> dict[str, np.ndarray]:
    """Each sample's nodes and solution, under keys such as "000012/xy" and "000012/u"."""
    samples = (pairs for part in PARTS for _, pairs in dataset.blocks(part, resolution))
    return {
        f"{number:06}/{key}": values
        for number, (nodes, solution) in enumerate(samples)
        for key, values in (("xy", nodes[0].T), ("u", solution[0, 0]))
    }
