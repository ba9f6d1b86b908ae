"""VTK, VTU and XDMF files, through meshio: `points`, and each field of the point data."""

import io
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ....core.errors import InputError, require_extra
from ...holding import require_memory
from ..arrays import Array, Index, OnMesh, in_memory, type_fault

POINTS, TIME = "points", "time"
MOVING = "moves from frame to frame, and a sample's points must stay where they are"
_ON_CELLS = (
    "has a value for each cell, and only point data is read; convert it, "
    "as with ParaView's filter Cell Data to Point Data"
)
# What solvers call the time of a frame.
_TIMES = {"time", "timevalue", "t"}
# A solver in a plane leaves rounding errors across it, of less than this share of its values.
ROUNDING = 1e-10


class PolygonalData(InputError):
    """A .vtk file holds POLYDATA, which meshio does not read."""


def list_vtk(path: Path, stack: ExitStack) -> Iterator[Array]:
    require_extra("meshes", path.name)
    import meshio

    size = path.stat().st_size
    require_memory(size, f"{path.name}, which can only be loaded whole,", "save a coarser mesh")
    # meshio.read would end the process on a bad file.
    with _meshio_reading(path):
        mesh = getattr(meshio, path.suffix.lower()[1:]).read(str(path))
    yield from _whole_mesh(path, mesh)
    for name, values in mesh.field_data.items():
        numbers = np.squeeze(values)
        key = TIME if name.lower() in _TIMES and not numbers.ndim else name
        if key not in (POINTS, *mesh.point_data):
            yield _on_mesh(path, key, numbers, "")


@contextmanager
def _meshio_reading(path: Path) -> Iterator[None]:
    """Refuse what meshio cannot read, also where it only warns that it passes over an array."""
    import meshio

    try:
        with redirect_stderr(io.StringIO()) as printed:
            yield
    except meshio.ReadError as error:
        kind = PolygonalData if "POLYDATA" in str(error) else InputError
        raise kind(
            f"cannot read {path.name}: it is damaged, or has a form that meshio lacks"
            f"{f' ({error})' if str(error) else ''}; save it as an unstructured grid in a .vtu file"
        ) from error
    if "Skipping" in printed.getvalue():
        raise InputError(f"{path.name} is damaged: {' '.join(printed.getvalue().split()[1:-1])}")


def list_xdmf(path: Path, stack: ExitStack) -> Iterator[Array]:
    require_extra("meshes", path.name)
    import meshio

    root = ElementTree.parse(path).getroot()
    items = (item.text or "" for item in root.iter("DataItem") if item.get("Format") == "HDF")
    home = path.resolve().parent if path.is_symlink() else path.parent
    sources = tuple(sorted({home / text.strip().partition(":")[0] for text in items}))
    for source in (source for source in sources if not source.is_file()):
        raise InputError(f"{path.name} keeps its values in {source}, and there is no such file")
    with _meshio_reading(path):
        if root.find(".//Grid[@CollectionType='Temporal']") is None:
            arrays = list(_whole_mesh(path, meshio.xdmf.read(str(path))))
        else:
            arrays = list(_series(path, stack.enter_context(meshio.xdmf.TimeSeriesReader(path))))
    return (replace(array, sources=sources) for array in arrays)


def _whole_mesh(path: Path, mesh: Any) -> Iterator[Array]:
    points, plane = _points(path, mesh.points, mesh.cells)
    for name, values in mesh.point_data.items():
        yield _on_mesh(path, name, _field(values), "x", plane)
    yield from _on_cells(path, mesh.cell_data)
    yield points


def _series(path: Path, reader: Any) -> Iterator[Array]:
    """The arrays of a series in time, which are read a frame at a time."""
    positions, cells = reader.read_points_cells()
    points, plane = _points(path, positions, cells)

    def frame(steps: list[Any], number: int) -> tuple[float, dict[str, Any], dict[str, Any]]:
        reader.collection = steps
        return reader.read_data(number)

    def fetch(frames: list[tuple[list[Any], int]], name: str, index: Index) -> np.ndarray:
        return np.stack([_field(frame(*at)[1][name])[index[1:]] for at in frames[index[0]]])

    # By field and time: where the frame is, and its facts. FEniCS writes a series for each field.
    fields: dict[str, dict[float, tuple[tuple[list[Any], int], Array]]] = {}
    on_cells: dict[str, Any] = {}
    for steps in map(list, reader.domain.iterfind("Grid[@CollectionType='Temporal']")):
        for number, step in enumerate(steps):
            time, point_data, cell_data = frame(steps, number)
            on_cells |= cell_data
            for name, values in point_data.items():
                facts = replace(_on_mesh(path, name, _field(values), "x", plane), fetch=np.asarray)
                fields.setdefault(name, {})[time] = (steps, number), facts
            if step.find("Geometry") is not None:
                reader.mesh_grid = step
                if not np.array_equal(reader.read_points_cells()[0], positions):
                    raise InputError(f"{path.name}: the mesh {MOVING}")
    times = sorted({time for frames in fields.values() for time in frames})
    for name, frames in fields.items():
        places, arrays = zip(*(frames[time] for time in sorted(frames)), strict=True)
        array = replace(
            arrays[0],
            shape=(len(arrays), *arrays[0].shape),
            fetch=partial(fetch, list(places), name),
            axes=f"t{arrays[0].axes}",
            mesh=OnMesh.common(arrays),
        )
        if len(arrays) == 1:
            array = replace(arrays[0], fetch=_field(frame(*places[0])[1][name]).__getitem__)
        elif len(arrays) < len(times):
            array = replace(array, fault=f"has only {len(arrays)} of the {len(times)} frames")
        yield array
    if len(times) > 1:
        yield replace(in_memory(path, TIME, np.array(times)), axes="t")
    yield from _on_cells(path, on_cells)
    yield points


def _points(path: Path, positions: np.ndarray, cells: Sequence[Any]) -> tuple[Array, list[int]]:
    """The points without the coordinates that they all share, and the axes of their plane."""
    extents = np.ptp(positions, axis=0)
    plane = np.flatnonzero(~(extents <= ROUNDING * extents.max())).tolist() or [0]
    points = _on_mesh(path, POINTS, positions[:, plane], "x")
    if len(plane) == 3:
        # OpenFOAM solves a problem in a plane on a mesh that is one cell thick.
        is_at_ends = (positions == positions.min(0)) | (positions == positions.max(0))
        plane = np.flatnonzero(~is_at_ends.all(0)).tolist()
    return replace(points, attributes=lambda: {"triangles": _triangles(cells)}), plane


def _field(values: np.ndarray) -> np.ndarray:
    """Point data as (points,) or (points, components)."""
    flat = values.reshape(len(values), -1)
    return flat[:, 0] if flat.shape[1] == 1 else flat


def _on_mesh(
    path: Path, key: str, values: np.ndarray, axes: str, plane: Sequence[int] = ()
) -> Array:
    array = replace(in_memory(path, key, values), axes=axes.ljust(values.ndim, "c"))
    if type_fault(values.dtype):
        return array
    # VTK's vectors have three components even in a plane.
    is_flat = 0 < len(plane) < 3 and values.shape[1:] == (3,)
    if is_flat:
        sizes = np.abs(values.astype(float)).max(0)
        is_flat = np.delete(sizes, plane).max() <= ROUNDING * sizes.max()
    checksum = zlib.crc32(np.ascontiguousarray(values).reshape(-1).data)
    return replace(array, mesh=OnMesh(checksum, tuple(plane) if is_flat else ()))


def _on_cells(path: Path, cell_data: dict[str, list[np.ndarray]]) -> Iterator[Array]:
    for name, blocks in cell_data.items():
        yield Array(path, f"cell_data/{name}", (sum(map(len, blocks)),), np.asarray, _ON_CELLS)


def _triangles(cells: Sequence[Any]) -> np.ndarray | None:
    """(triangles, 3): the corners of a surface's cells, each cut into a fan. None for a volume."""
    if max((block.dim for block in cells), default=0) != 2:
        return None
    fans = []
    for block in (block for block in cells if block.dim == 2):
        # Cells of higher order list their corners first.
        kind = block.type.lower()
        corners = 3 if "triangle" in kind else 4 if "quad" in kind else block.data.shape[1]
        data = block.data[:, [0, 1, 3, 2]] if kind == "pixel" else block.data
        fans += [data[:, [0, corner - 1, corner]] for corner in range(2, corners)]
    return np.concatenate(fans).astype(int)
