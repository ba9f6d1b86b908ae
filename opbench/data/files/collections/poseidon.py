"""Poseidon's twenty data sets, whole or in the chunks in which they are downloaded."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from .collection import (
    Arrays,
    Collection,
    Known,
    PublishedSplit,
    described,
    numbers_for_samples,
    unnumbered,
)

POSEIDON = Collection("Poseidon", metrics=("poseidon_l1",), scaling="standard")


@dataclass(frozen=True)
class Kind:
    """The data sets that one loader reads."""

    names: str
    # The solution's key and axes, and the key of a static input.
    key: str
    axes: str
    static: str = ""
    # The length of the solution's second axis, or of its channels, in the published files.
    times: int | None = None
    stored_channels: tuple[int, ...] = ()
    # The rest are as in `Collection` and `PublishedSplit`.
    channels: tuple[int, ...] = ()
    groups: tuple[tuple[int, ...], ...] = ()
    body: float | None = None
    validation_size: int = 120
    test_size: int = 240
    # Whether the file may well be a user's own, which only resembles the set.
    is_doubtful: bool = False

    def fits(self, arrays: Arrays) -> bool:
        shape = arrays[self.key].shape if self.key in arrays else ()
        return len(shape) == len(self.axes) and shape[-2] == shape[-1]

    def has_published_lengths(self, arrays: Arrays) -> bool:
        shape = arrays[self.key].shape
        has_channels = not self.stored_channels or shape[2] in self.stored_channels
        return has_channels and self.times in (None, shape[1])


# Two velocities, and a tracer.
_FLOW = Kind(
    "", "velocity", "ntcxy", stored_channels=(2, 3), channels=(0, 1), groups=((0, 1), (2,))
)
# Density, two velocities, pressure, and then energy or a tracer, and gravity's potential.
_GAS = replace(
    _FLOW,
    key="data",
    stored_channels=(5,),
    channels=(0, 1, 2, 3),
    groups=((0,), (1, 2), (3,), (4,), (5,)),
)
_INSTABILITY = replace(_GAS, key="solution", validation_size=100, test_size=130)

# A file without one of these names is of the first kind that it fits.
KINDS = (
    replace(_FLOW, names="NS-Sines NS-Gauss NS-PwC NS-BB NS-SL NS-SVS"),
    replace(_FLOW, names="FNS-KF", key="solution"),
    replace(_GAS, names="CE-RP CE-CRP CE-KH CE-Gauss CE-RPUI"),
    replace(_INSTABILITY, names="CE-RM"),
    replace(_INSTABILITY, names="GCE-RT", stored_channels=(6,), channels=(0, 1, 2, 3, 5)),
    Kind("SE-AF", "solution", "ntxy", times=2, body=1),
    Kind("Wave-Gauss Wave-Layer ACE", "solution", "ntxy", static="c", validation_size=60),
    Kind("Poisson-Gauss", "solution", "nxy", static="source"),
)
_BY_NAME = {name.lower(): kind for kind in KINDS for name in kind.names.split()}
# The grid of every published file.
_POINTS = 128


def kind_named(name: str) -> Kind | None:
    """The kind of the set that a file or folder is named after, as NS-SL or NS-SL_2 is."""
    return _BY_NAME.get(re.split(r"[_.]", name.lower())[0])


def recognise(arrays: Arrays, path: Path) -> Known:
    if path.suffix.lower() != ".nc":
        return None
    # A chunk, such as `velocity_0.nc`, goes by its folder's name.
    folder = path.absolute().parent.name
    folder = folder if kind_named(folder) and re.fullmatch(r"[a-z]+_\d+", path.stem) else ""
    kind = kind_named(folder or path.stem)
    if not (kind and kind.fits(arrays)):
        kind = _unnamed_kind(arrays, path)
    if not kind:
        return None
    known = described(arrays, kind.static, "nxy", "input")
    solution = described(arrays, kind.key, kind.axes, "both" if "t" in kind.axes else "output")
    return replace(
        Collection(POSEIDON.name) if kind.is_doubtful else POSEIDON,
        data_set=f"{folder}/{unnumbered(path)}",
        split=PublishedSplit(kind.test_size, kind.validation_size),
        solution=kind.key,
        channels=kind.channels,
        groups=kind.groups,
        body=kind.body,
    ), (solution | known if "t" in kind.axes else known | solution)


def _unnamed_kind(arrays: Arrays, path: Path) -> Kind | None:
    """The kind of a file that has been renamed or moved, if the signs suffice.

    Poseidon's keys are common ones, so the file must agree in its dimensions and in its shape or
    the form of its name.
    """
    kinds = [
        kind
        for kind in KINDS
        if kind.fits(arrays)
        and arrays[kind.key].axes in (None, kind.axes)
        and ("t" in kind.axes or kind.static in arrays)
    ]
    if not kinds:
        return None
    key, prefixed = kinds[0].key, re.match(r"(NS|CE|Wave|Poisson)-|ACE", path.stem)
    shape = arrays[key].shape
    if prefixed or unnumbered(path) == f"{key}_" or shape[-1] == _POINTS:
        published = (kind for kind in kinds if kind.has_published_lengths(arrays))
        if kind := next((kind for kind in published if not kind.body or _has_body(arrays)), None):
            return kind
    # On weaker signs the file gets the axes and the split, and keeps its channels and metric.
    is_alike = key != "solution" if len(shape) == 5 else re.fullmatch(r"[a-z]+_\d+", path.stem)
    return replace(kinds[-1], channels=(), groups=(), is_doubtful=True) if is_alike else None


def _has_body(arrays: Arrays) -> bool:
    """Whether the first sample starts with a shape: ones on a ground of zeros."""
    shape = arrays["solution"].read((slice(1), slice(1)))
    return shape.size > 0 and (shape.min(), shape.max()) == (0, 1) and "c" not in arrays


def static_chunk(collection: Collection, arrays: Arrays) -> Arrays:
    """The static input in a chunk of its own, as `c_0.nc` is beside `solution_0.nc`."""
    if collection.name != POSEIDON.name:
        return {}
    found = described(arrays, "c source", "nxy", "input")
    return {key: array for key, array in found.items() if len(array.shape) == 3}


def helmholtz(arrays: Arrays, path: Path) -> Known:
    """Helmholtz.h5, which has a group for each sample. `bc` is the value on the boundary."""
    boundary = numbers_for_samples(arrays, "Sample_*/bc")
    if not (boundary and arrays.keys() >= {"Sample_*/a", "Sample_*/u"}):
        return None
    known = described(arrays, "Sample_*/a", "nxy", "input") | boundary
    collection = replace(POSEIDON, data_set=path.stem, split=PublishedSplit(512, 128))
    return collection, known | described(arrays, "Sample_*/u", "nxy", "output")
