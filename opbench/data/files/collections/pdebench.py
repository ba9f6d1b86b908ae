"""PDEBench's three kinds of file."""

from dataclasses import replace
from pathlib import Path

from ..arrays import Array, merged
from .collection import Arrays, Collection, Known, PublishedSplit, described, unnumbered

_PDEBENCH = Collection("PDEBench", metrics=("pdebench_nrmse",))


def flat(arrays: Arrays, path: Path) -> Known:
    """A file with one array for each field."""
    if not (space := _space(arrays, "{}-coordinate")):
        return None
    collection = replace(_PDEBENCH, data_set=path.stem, split=PublishedSplit(tests_on_first=True))
    if "nu" in arrays and "tensor" in arrays and arrays["tensor"].shape[1:2] == (1,):
        inputs = described(arrays, "nu", f"n{space}", "input")
        return collection, inputs | described(arrays, "tensor", f"nc{space}", "output")
    fields = described(arrays, "tensor density pressure Vx Vy Vz", f"nt{space}")
    return collection, {
        key: replace(merged(array), axes=array.axes)
        if _has_devices(array, arrays, space)
        else array
        for key, array in fields.items()
    }


def grouped(arrays: Arrays, path: Path) -> Known:
    """A file with a group for each sample."""
    if not (space := _space(arrays, "*/grid/{}")):
        return None
    collection = replace(_PDEBENCH, data_set=path.stem, split=PublishedSplit())
    return collection, described(arrays, "*/data", f"nt{space}c")


def incompressible(arrays: Arrays, path: Path) -> Known:
    """One of the many files of `ns_incom_inhom`."""
    if not arrays.keys() >= {"velocity", "particles", "force", "t"}:
        return None
    fields = described(arrays, "velocity particles", "ntxyc")
    force = described(arrays, "force", "nxyc", "input")
    return replace(_PDEBENCH, data_set=unnumbered(path)), fields | force


def _space(arrays: Arrays, key: str) -> str:
    """The letters of the axes for which the file has coordinates under this pattern."""
    return "".join(axis for axis in "xyz" if key.format(axis) in arrays)


def _has_devices(array: Array, arrays: Arrays, space: str) -> bool:
    """Whether an array is (devices, samples, times, *grid), as the generators write it."""
    grid = tuple(size for axis in space for size in arrays[f"{axis}-coordinate"].long_shape)
    if array.shape[3:] != grid or "t-coordinate" not in arrays or 0 in array.shape:
        return False
    return arrays["t-coordinate"].long_shape in ((array.shape[2],), (array.shape[2] + 1,))
