"""How the files were read, in words: for the plan, for the tables' notes and for the record."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.domain import Grid
from ...core.protocol import Geometry
from .arrays import Array
from .contents import Contents
from .coordinates import has_row_values
from .fields import Field, Layout
from .signs import has_trend
from .split import MOST_ROWS


@dataclass(frozen=True, kw_only=True)
class Remarks:
    """What a reader of the results must know about the data."""

    train: Layout
    test: Layout | None
    domain: Grid
    time_step: float | None
    geometry: Geometry | None
    # Whether the test rows are also scored on their own, finer grid.
    finer: bool
    # "test" or "validation".
    scored: str
    repeats: int
    repeats_scored: bool
    # Whether a standard benchmark's split applies, and whether the arrays differ from its own.
    is_standard: bool
    is_unlike_standard: bool
    shuffle: int | None
    drift: str | None
    # The key of coordinates that are not evenly spaced.
    uneven: str | None

    def notes(self) -> Iterator[str]:
        if self.test and self.test.grid != self.train.grid and self.train.is_scattered:
            most = "up to " * bool(self.geometry and self.geometry.sharing == "unequal")
            yield (
                f"The training rows have {most}{self.train.grid[0]} points, "
                f"and the test rows {most}{self.test.grid[0]}."
            )
        elif self.test and self.test.grid != self.train.grid:
            yield (
                f"The training and test rows have {spelled(self.train.grid)} and "
                f"{spelled(self.test.grid)} points; both are read at {spelled(self.domain.shape)}, "
                "the finest grid that striding gives from both."
                + " The test rows' own grid is scored as a transfer."
                * self.finer
            )
        if self.is_standard and self.is_unlike_standard:
            yield "The arrays that were read are not those of the published benchmark in shape."
        if self.repeats and self.is_standard:
            yield f"{self.repeats} of the {self.scored} rows repeat training rows, and are scored."
        elif self.repeats and self.repeats_scored:
            yield (
                f"{self.repeats} of the {self.scored} rows repeat training rows. This folder's "
                "protocol scores them, which flatters every model; a new folder would not."
            )
        if self.train.step:
            yield f"Each row's own time step is an input, from {self.train.step.key!r}."
        if self.uneven:
            yield f"The points of {self.uneven!r} are not evenly spaced, but are treated so."
        if self.shuffle is not None:
            yield f"The rows were shuffled, with seed {self.shuffle}, before they were split."
        if self.drift:
            yield f"{self.drift}, so the {self.scored} rows measure extrapolation."


def _per_row(contents: Contents, layout: Layout) -> list[Array]:
    sizes = {*layout.grid, *(field.size("t") for field in layout.fields)}
    return [array for array in contents.main if has_row_values(array, layout.rows, sizes)]


def drift(
    contents: Contents, layout: Layout, numbers: np.ndarray, features: np.ndarray
) -> str | None:
    """By a number that the file holds for each row, or else by the rows' own features."""
    for array in _per_row(contents, layout) if layout.rows <= MOST_ROWS else ():
        if array.long_shape == (layout.rows,) and not array.fault:
            values = array.read().astype(float).reshape(-1, 1)
            counts = (np.diff(values, axis=0) == 1).all()
            if not counts and np.isfinite(values).all() and has_trend(numbers, values[numbers]):
                return f"The rows are sorted by {array.key!r}"
    return "The rows seem sorted by some parameter" if has_trend(numbers, features) else None


def printout(
    contents: Contents, remarks: Remarks, numbers: Sequence[np.ndarray], judged: bool
) -> Iterator[str]:
    train, test, domain = remarks.train, remarks.test, remarks.domain

    def rows(numbers: np.ndarray, layout: Layout) -> str:
        runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1)[:1] + 1)
        span = "rows " + " and ".join(f"{each[0]} to {each[-1]}" for each in runs)
        span = span if remarks.shuffle is None else "drawn out"
        own = f" under {layout.targets[0].key!r}" * (layout is test and test.path == train.path)
        return f"{len(numbers)}, {span} of the {layout.rows} in {layout.path.name}{own}"

    if collection := contents.collection:
        unused_rows = train.rows - sum(map(len, numbers))
        yield f"Layout: that of {collection.name}" + f"; {unused_rows} rows are in neither part" * (
            unused_rows > 0 and not test
        )
    sides = ("Static input", "Trajectory") if train.frames else ("Input", "Output")
    yield f"{sides[0]}: {_listed(train.inputs) or 'none'} (--input-key, --axes)"
    yield f"{sides[1]}: {_listed(train.targets)} (--output-key, --output-axes)"
    used = {field.key for layout in (train, test or train) for field in layout.fields}
    unused = [str(array) for array in _per_row(contents, train) if array.key not in used]
    if unused:
        yield f"Not used, though with a row for each sample: {', '.join(unused)} (--input-key A,B)"
    yield f"Training rows: {rows(numbers[0], train)} (--train-size)"
    yield f"Test rows: {rows(numbers[1], test or train)} (--test-size, --test-data)"
    if remarks.repeats and not remarks.repeats_scored:
        yield f"Not scored: {remarks.repeats} {remarks.scored} rows that repeat training rows"
    if geometry := remarks.geometry:
        yield f"Coordinates: {_listed(train.points)} (--points-key)"
        kind = "scattered points" if train.is_scattered else "nodes of a structured mesh"
        most = "up to " * (geometry.sharing == "unequal")
        sharing = "the same in every row" if geometry.sharing == "shared" else "each row's own"
        yield f"Points: {train.components}-D, {most}{spelled(domain.shape)} {kind}, {sharing}"
    else:
        yield f"Grid: {len(domain.shape)}-D, {spelled(domain.shape)} points (--axes, --resolutions)"
    channels = "{} static, {} in a frame" if train.frames else "{} in, {} out"
    yield f"Channels: {channels.format(*train.channels)} (--axes, --output-axes)"
    if train.frames:
        others = f" ({test.frames} in a test row)" if test and test.frames != train.frames else ""
        apart = f", {remarks.time_step:g} apart" if remarks.time_step else ""
        yield f"Frames: {train.frames}{others}{apart} (--times FIRST,LAST,STRIDE)"
    if any(field.time is not None for field in train.fields):
        first, last = (
            next(
                (f"index {each.time}" for each in side if each.time is not None), repr(side[0].key)
            )
            for side in train.sides
        )
        yield f"Times: from {first} to {last} (--times FIRST,LAST)"
    basis = ", judged from the training rows" * judged
    if domain.periodic:
        yield f"Periodic: yes, with the right end left out{basis} (--no-periodic)"
    elif not geometry:
        yield f"Periodic: no, the grid holds both ends{basis} (--periodic)"
    for note in remarks.notes():
        yield note + " To mix them, give --shuffle 0." * note.startswith(remarks.drift or "\0")


def recipe_of(layout: Layout, numbers: np.ndarray) -> dict[str, object]:
    points = {"points": _listed(layout.points), "points_key": [each.key for each in layout.points]}
    return {
        "file": layout.path.name,
        "rows": [int(numbers.min()), int(numbers.max())],
        "input": _listed(layout.inputs),
        "output": _listed(layout.targets),
        **(points if layout.points else {}),
    }


def _listed(fields: Sequence[Field]) -> str:
    return "; ".join(map(str, fields))


def spelled(grid: Sequence[int]) -> str:
    return " x ".join(map(str, grid))
