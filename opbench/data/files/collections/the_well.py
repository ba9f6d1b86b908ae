"""The Well, whose attributes give the fields' order, their axes and the boundaries."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import Array, Index, with_samples
from .collection import Arrays, Collection, Known

_WELL = Collection(
    "The Well",
    metrics=("well_vrmse",),
    rollout_metrics=(
        ("well_vrmse", 1),
        ("well_vrmse_one_step", 1),
        ("well_vrmse_6_12", 12),
        ("well_vrmse_13_30", 30),
    ),
    ignores_times=True,
)


def recognise(arrays: Arrays, path: Path) -> Known:
    fields = _fields(arrays)
    if not (counts := [array.shape[0] for array in fields if "n" in (array.axes or "")]):
        return None
    grid: dict[str, int] = {}
    for array in fields:
        for letter, size in zip(array.axes or "", array.shape, strict=False):
            if letter in "xyz":
                grid[letter] = max(size, grid.get(letter, 1))
    # Only the coordinates know the length of an axis along which no field varies.
    for letter, name in zip("xyz", _spatial_names(arrays), strict=False):
        if grid.get(letter, 1) == 1 and (places := arrays.get(f"dimensions/{name}")):
            grid[letter] = max(places.shape[-1:], default=1)
    known = [_tiled(array, dict(sorted(grid.items()))) for array in fields] + _scalars(arrays)
    collection = replace(
        _WELL, data_set=str(path.parents[1:2]), periodic=_is_periodic(arrays, len(grid))
    )
    return collection, {
        array.key: array if "n" in (array.axes or "") else with_samples(array, counts[0])
        for array in known
    }


def _leading_axes(attributes: Mapping[str, Any], usual: bool) -> str:
    varying = (attributes.get(name, usual) for name in ("sample_varying", "time_varying"))
    return "".join(letter for letter, varies in zip("nt", varying, strict=True) if varies)


def _texts(attribute: Any) -> list[str]:
    return np.atleast_1d(attribute).astype(str).tolist()


def _fields(arrays: Arrays) -> list[Array]:
    """The scalar, vector and tensor fields with their axes, in the order of the loader."""
    fields = []
    for key, array in arrays.items():
        if order := re.match(r"t([012])_fields/", key):
            attributes, components = array.attributes(), "c" * int(order[1])
            leading = _leading_axes(attributes, True)
            space = "xyz"[: len(array.shape) - len(leading + components)]
            # An axis along which the field is constant has length one, or is left out.
            if len(varying := np.ravel(attributes.get("dim_varying", []))) > len(space):
                space = "".join(
                    axis for axis, varies in zip("xyz", varying, strict=False) if varies
                )
            names = _texts(attributes.get("field_names", []))
            place = [*names, name := key.partition("/")[2]].index(name)
            axes = leading + space + components
            field = replace(array, axes=axes, use="both" if "t" in axes else "input")
            fields.append((order[1], place, field))
    return [array for *_, array in sorted(fields, key=lambda entry: entry[:2])]


def _scalars(arrays: Arrays) -> list[Array]:
    """The parameters with their axes. They are inputs only if a key names them."""
    scalars = []
    for array in (array for key, array in arrays.items() if key.startswith("scalars/")):
        axes = _leading_axes(array.attributes(), False)
        if len(axes) in (len(array.long_shape), len(array.shape)):
            scalars.append(replace(array, axes=axes.ljust(len(array.shape), "1")))
    return scalars


def _spatial_names(arrays: Arrays) -> list[str]:
    places = next((array for key, array in arrays.items() if key.startswith("dimensions/")), None)
    return _texts(places.attributes().get("spatial_dims", [])) if places else []


def _tiled(array: Array, grid: dict[str, int]) -> Array:
    """The field on the whole grid, repeated along the axes on which it does not vary."""
    own = array.axes or ""
    axes = own.rstrip("xyzc") + "".join(grid) + "c" * own.count("c")
    if len(own) != len(array.shape):
        return array
    sizes = iter(array.shape)
    stored = [next(sizes) if letter in own else 1 for letter in axes]
    shape = tuple(
        grid.get(letter, 1) if size == 1 else size
        for letter, size in zip(axes, stored, strict=True)
    )
    if shape == array.shape:
        return array

    def fetch(index: Index) -> np.ndarray:
        parts = zip(axes, stored, index, strict=True)
        values = array.read(
            tuple(
                part if size > 1 else slice(None) for letter, size, part in parts if letter in own
            )
        )
        added = [axis for axis, letter in enumerate(axes) if letter not in own]
        wanted = [len(range(size)[part]) for size, part in zip(shape, index, strict=True)]
        return np.broadcast_to(np.expand_dims(values, added), wanted)

    return replace(array, shape=shape, fetch=fetch, axes=axes, chunk=())


def _is_periodic(arrays: Arrays, dimension: int) -> bool | None:
    """Whether every axis has periodic boundaries, or None if the file declares no boundary."""
    boundaries = {
        key.split("/")[1]: attributes
        for key, array in arrays.items()
        if key.startswith("boundary_conditions/")
        and "bc_type" in (attributes := array.attributes())
    }
    # A boundary's group is named after its axis, as `x_periodic` is.
    wrapped = {
        axis
        for name, boundary in boundaries.items()
        if _texts(boundary["bc_type"])[0].lower() == "periodic"
        for axis in _texts(boundary.get("associated_dims", name.partition("_")[0]))
    }
    return len(wrapped) >= dimension if boundaries else None
