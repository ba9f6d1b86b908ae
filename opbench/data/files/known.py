"""The layouts of the field's public collections: what each array is, and which rows test."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import Array, with_rows
from .split import Published

Arrays = dict[str, Array]


@dataclass(frozen=True)
class Collection:
    name: str
    # Files of one folder that agree in this are joined, as the chunks of one set.
    data_set: str = ""
    # None if its test rows have their own group or folder, or if it sets none aside.
    split: Published | None = None


# The Elasticity files, whose shapes would pass for 972 rows of 2000 points.
_ROWS_LAST = {"Random_UnitCell_XY_10": "xcn", "Random_UnitCell_sigma_10": "xn"}

Known = tuple[Collection, Arrays] | None


def recognise(arrays: Arrays, path: Path) -> tuple[Collection | None, Arrays]:
    """The file's collection, if any, and its arrays, with the axes and uses they have there."""
    for layout in _LAYOUTS:
        if (found := layout(arrays, path)) and found[1]:
            collection, described = found
            if all(len(each.axes or "") == len(each.shape) for each in described.values()):
                others = {key: each for key, each in arrays.items() if key not in described}
                return collection, described | others
    if (axes := _ROWS_LAST.get(path.stem)) and len(axes) == len(arrays[min(arrays)].shape):
        return None, arrays | _described(arrays, path.stem, axes, None)
    return None, arrays


def _described(arrays: Arrays, keys: str, axes: str, use: Any = "both") -> Arrays:
    return {key: replace(arrays[key], axes=axes, use=use) for key in keys.split() if key in arrays}


def _space(arrays: Arrays, key: str) -> str:
    return "".join(axis for axis in "xyz" if key.format(axis) in arrays)


def _unnumbered(path: Path) -> str:
    return re.sub(r"\d+$", "", path.stem)


def _pdebench(arrays: Arrays, path: Path) -> Known:
    if not (space := _space(arrays, "{}-coordinate")):
        return None
    collection = Collection("PDEBench", path.stem, Published(first=True))
    if "nu" in arrays and "tensor" in arrays and arrays["tensor"].shape[1:2] == (1,):
        inputs = _described(arrays, "nu", f"n{space}", "input")
        return collection, inputs | _described(arrays, "tensor", f"nc{space}", "output")
    return collection, _described(arrays, "tensor density pressure Vx Vy Vz", f"nt{space}")


def _pdebench_grouped(arrays: Arrays, path: Path) -> Known:
    if not (space := _space(arrays, "*/grid/{}")):
        return None
    collection = Collection("PDEBench", path.stem, Published())
    return collection, _described(arrays, "*/data", f"nt{space}c")


def _pdebench_incompressible(arrays: Arrays, path: Path) -> Known:
    if not arrays.keys() >= {"velocity", "particles", "force", "t"}:
        return None
    fields = _described(arrays, "velocity particles", "ntxyc")
    force = _described(arrays, "force", "nxyc", "input")
    return Collection("PDEBench", _unnumbered(path)), fields | force


def _the_well(arrays: Arrays, path: Path) -> Known:
    """Its attributes tell which axes an array leaves out, and give the order of the fields."""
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
    listed = [array for *_, array in sorted(fields, key=lambda each: each[:2])]
    if not (counts := [each.shape[0] for each in listed if "n" in (each.axes or "")]):
        return None
    return Collection("The Well", str(path.parents[1:2])), {
        each.key: each if "n" in (each.axes or "") else with_rows(each, counts[0])
        for each in (*listed, *scalars)
    }


def _pdearena(arrays: Arrays, path: Path) -> Known:
    described: Arrays = {}
    for part in ("train", "valid", "test"):
        if f"{part}/vx" in arrays:
            described |= _described(arrays, f"{part}/u {part}/vx {part}/vy", "ntxy")
        keys = [key for key in arrays if re.fullmatch(rf"{part}/pde_\d+-\d+", key)]
        # Several are one set at several resolutions.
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
    # Its names are common ones, so the file must agree in all else.
    agrees = all(
        arrays[key].axes in (None, each.axes) and len(set(each.shape[-2:])) == 1
        for key, each in described.items()
    )
    named = re.match(r"(NS|CE|Wave|Poisson)-|ACE|[a-z]+_\d+$", path.stem)
    agrees &= bool(named) or all(
        each.shape[-1] == 128 or len(each.shape) == 5 for each in described.values()
    )
    if path.suffix.lower() != ".nc" or not agrees or described.keys() == {"source"}:
        return None
    split = Published(test_rows=240, validation_rows=validation)
    return Collection("Poseidon", _unnumbered(path), split), described


def _rigno(arrays: Arrays, path: Path) -> Known:
    """All have the axes (rows, times, points, channels), with length one where they do not vary."""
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
    """At its first time alone, if rows from all over the file have it the same at every time."""
    rows, times, *rest = array.shape
    if times == 1 or array.fault or not rows:
        return array
    for row in range(0, rows, max(1, rows // 8)):
        values = array.read((slice(row, row + 1),))
        if (values != values[:, :1]).any():
            return array
    return replace(
        array,
        shape=(rows, 1, *rest),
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
