"""RIGNO, whose arrays are (samples, times, points, channels), with 1 where constant."""

import re
from dataclasses import replace
from pathlib import Path

from ..arrays import Array
from .collection import Arrays, Known, PublishedSplit, Use
from .poseidon import POSEIDON, kind_named

# Its errors are measured as Poseidon's. Its validation samples follow however many are trained on.
_RIGNO = replace(POSEIDON, name="RIGNO", split=PublishedSplit(test_size=256), solution="u")


def recognise(arrays: Arrays, path: Path) -> Known:
    u, x = arrays.get("u"), arrays.get("x")
    if not (u and x and len(u.shape) == len(x.shape) == 4 and x.shape[3] <= 3):
        return None
    if x.shape[:3] not in ((1, 1, u.shape[2]), (u.shape[0], 1, u.shape[2])) or u.shape[2] == 1:
        return None
    known: Arrays = {}
    uses: dict[str, Use] = {"u": "both" if u.shape[1] > 1 else "output", "c": "input", "x": None}
    for key, use in uses.items():
        if (array := arrays.get(key)) and len(array.shape) == 4:
            array = _without_repeats(array) if key == "c" else array
            sizes = zip("ntxc", array.shape, strict=True)
            axes = "".join(letter if size > 1 else "1" for letter, size in sizes)
            known[key] = replace(array, axes=axes, use=use)
    kind = kind_named(path.stem)
    # Of the airfoil's five variables, the loader scores the density alone.
    is_airfoil = re.match(r"(?i)(af|airfoil)(?![a-z])", path.stem)
    return replace(
        _RIGNO,
        data_set=path.stem,
        channels=(0,) if is_airfoil else (),
        groups=kind.groups if kind else (),
    ), known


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
