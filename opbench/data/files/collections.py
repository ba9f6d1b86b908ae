"""The layouts of the field's public collections: what each array is, and which samples test."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import Array, with_samples

Arrays = dict[str, Array]


@dataclass(frozen=True)
class PublishedSplit:
    """The samples that a collection's own loader tests on."""

    # None stands for a tenth of the file.
    test_size: int | None = None
    # The validation samples lie next to the test samples, and are not trained on.
    validation_size: int = 0
    tests_on_first: bool = False

    def sizes(self, total: int) -> tuple[int, int] | None:
        """How many of `total` samples train and test, or None if they are too few."""
        test = self.test_size or total // 10
        train = total - test - self.validation_size
        return (train, test) if 0 < test <= train else None


@dataclass(frozen=True)
class Collection:
    """A public collection of data sets, such as PDEBench."""

    name: str
    # Files of one folder that agree in this are joined, as the chunks of one set.
    data_set: str = ""
    # None if its test samples have their own group or folder, or if it sets none aside.
    split: PublishedSplit | None = None


# The Elasticity files, whose shapes would pass for 972 samples of 2000 points.
_SAMPLES_LAST = {"Random_UnitCell_XY_10": "xcn", "Random_UnitCell_sigma_10": "xn"}

# A collection, and those of a file's arrays that it describes. None if the file is not from it.
Known = tuple[Collection, Arrays] | None


def recognise(arrays: Arrays, path: Path) -> tuple[Collection | None, Arrays]:
    """The file's collection, if any, and its arrays, with the axes and uses they have there."""
    for layout in _LAYOUTS:
        if (found := layout(arrays, path)) and found[1]:
            collection, described = found
            if all(len(array.axes or "") == len(array.shape) for array in described.values()):
                others = {key: array for key, array in arrays.items() if key not in described}
                return collection, described | others
    if (axes := _SAMPLES_LAST.get(path.stem)) and len(axes) == len(arrays[min(arrays)].shape):
        return None, arrays | _described(arrays, path.stem, axes, None)
    return None, arrays


def _described(arrays: Arrays, keys: str, axes: str, use: Any = "both") -> Arrays:
    """Those of the space-separated keys that the file has, with these axes and this use."""
    return {key: replace(arrays[key], axes=axes, use=use) for key in keys.split() if key in arrays}


def _space(arrays: Arrays, key: str) -> str:
    """The letters of the axes for which the file has coordinates under this pattern."""
    return "".join(axis for axis in "xyz" if key.format(axis) in arrays)


def _unnumbered(path: Path) -> str:
    return re.sub(r"\d+$", "", path.stem)


def _pdebench(arrays: Arrays, path: Path) -> Known:
    if not (space := _space(arrays, "{}-coordinate")):
        return None
    collection = Collection("PDEBench", path.stem, PublishedSplit(tests_on_first=True))
    if "nu" in arrays and "tensor" in arrays and arrays["tensor"].shape[1:2] == (1,):
        inputs = _described(arrays, "nu", f"n{space}", "input")
        return collection, inputs | _described(arrays, "tensor", f"nc{space}", "output")
    return collection, _described(arrays, "tensor density pressure Vx Vy Vz", f"nt{space}")


def _pdebench_grouped(arrays: Arrays, path: Path) -> Known:
    if not (space := _space(arrays, "*/grid/{}")):
        return None
    collection = Collection("PDEBench", path.stem, PublishedSplit())
    return collection, _described(arrays, "*/data", f"nt{space}c")


def _pdebench_incompressible(arrays: Arrays, path: Path) -> Known:
    if not arrays.keys() >= {"velocity", "particles", "force", "t"}:
        return None
    fields = _described(arrays, "velocity particles", "ntxyc")
    force = _described(arrays, "force", "nxyc", "input")
    return Collection("PDEBench", _unnumbered(path)), fields | force


def _the_well(arrays: Arrays, path: Path) -> Known:
    """The Well, whose attributes give the fields' order and the axes that an array leaves out."""
    fields, scalars = [], []
    for key, array in arrays.items():
        order = re.match(r"t([012])_fields/", key)
        if not (order or key.startswith("scalars/")):
            continue
        attributes, usual = array.attributes(), bool(order)
        varying = (attributes.get(name, usual) for name in ("sample_varying", "time_varying"))
        axes = "".join(letter for letter, varies in zip("nt", varying, strict=True) if varies)
        if order:
            components = "c" * int(order[1])
            axes += "xyz"[: len(array.shape) - len(axes + components)] + components
            names = np.array(attributes.get("field_names", [])).astype(str).tolist()
            place = [*names, name := key.partition("/")[2]].index(name)
            use: Any = "both" if "t" in axes else "input"
            fields.append((order[1], place, replace(array, axes=axes, use=use)))
        elif len(axes) == len(array.long_shape) or len(axes) == len(array.shape):
            scalars.append(replace(array, axes=axes.ljust(len(array.shape), "1")))
    listed = [array for *_, array in sorted(fields, key=lambda entry: entry[:2])]
    if not (counts := [array.shape[0] for array in listed if "n" in (array.axes or "")]):
        return None
    return Collection("The Well", str(path.parents[1:2])), {
        array.key: array if "n" in (array.axes or "") else with_samples(array, counts[0])
        for array in (*listed, *scalars)
    }


def _pdearena(arrays: Arrays, path: Path) -> Known:
    described: Arrays = {}
    for part in ("train", "valid", "test"):
        if f"{part}/vx" in arrays:
            described |= _described(arrays, f"{part}/u {part}/vx {part}/vy", "ntxy")
        keys = [key for key in arrays if re.fullmatch(rf"{part}/pde_\d+-\d+", key)]
        # Several such keys are one data set at several resolutions.
        finest = max(keys, key=lambda key: arrays[key].shape[::-1], default="")
        described |= _described(arrays, finest, "ntx")
    return Collection("PDEArena", re.split("train|valid|test", path.stem)[0]), described


def _poseidon(arrays: Arrays, path: Path) -> Known:
    validation = 120
    if "source" in arrays:
        described = _described(arrays, "source", "nxy", "input")
        described |= _described(arrays, "solution", "nxy", "output")
    elif "solution" in arrays:
        described = _described(arrays, "solution", "ntxy") | _described(arrays, "c", "nxy", "input")
        validation = 60
    else:
        described = _described(arrays, "velocity data", "ntcxy")
    # Poseidon's keys are common ones, so the file must also agree in its name or shapes.
    agrees = all(
        arrays[key].axes in (None, array.axes) and len(set(array.shape[-2:])) == 1
        for key, array in described.items()
    )
    named = re.match(r"(NS|CE|Wave|Poisson)-|ACE|[a-z]+_\d+$", path.stem)
    agrees &= bool(named) or all(
        array.shape[-1] == 128 or len(array.shape) == 5 for array in described.values()
    )
    if path.suffix.lower() != ".nc" or not agrees or described.keys() == {"source"}:
        return None
    split = PublishedSplit(test_size=240, validation_size=validation)
    return Collection("Poseidon", _unnumbered(path), split), described


def _rigno(arrays: Arrays, path: Path) -> Known:
    """RIGNO, whose arrays are (samples, times, points, channels), with 1 where constant."""
    u, x = arrays.get("u"), arrays.get("x")
    if not (u and x and len(u.shape) == len(x.shape) == 4 and x.shape[3] <= 3):
        return None
    if x.shape[:3] not in ((1, 1, u.shape[2]), (u.shape[0], 1, u.shape[2])) or u.shape[2] == 1:
        return None
    described: Arrays = {}
    for key, use in {"u": "both" if u.shape[1] > 1 else "output", "c": "input", "x": None}.items():
        if (array := arrays.get(key)) and len(array.shape) == 4:
            array = _without_repeats(array) if key == "c" else array
            sizes = zip("ntxc", array.shape, strict=True)
            axes = "".join(letter if size > 1 else "1" for letter, size in sizes)
            described |= _described({key: array}, key, axes, use)
    return Collection("RIGNO", path.stem), described


def _without_repeats(array: Array) -> Array:
    """The array at its first time alone, if samples from all over the file never change."""
    samples, times, *rest = array.shape
    if times == 1 or array.fault or not samples:
        return array
    for sample in range(0, samples, max(1, samples // 8)):
        values = array.read((slice(sample, sample + 1),))
        if (values != values[:, :1]).any():
            return array
    return replace(
        array,
        shape=(samples, 1, *rest),
        fetch=lambda index: array.read((index[0], slice(1), *index[2:])),
    )


_LAYOUTS: tuple[Callable[[Arrays, Path], Known], ...] = (
    _pdebench,
    _pdebench_grouped,
    _pdebench_incompressible,
    _the_well,
    _pdearena,
    _poseidon,
    _rigno,
)
