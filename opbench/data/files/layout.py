"""The layout of a file: which arrays are read, along which axes, and at which times.

Axes are named by one letter each: n (samples), t (time), c (channels), x, y and z, and 1 for an
axis of length one. A `Layout` reads any file as (samples, channels, *grid).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.protocol import ArrayLayout
from ..dataset import Block, Pairs
from ..holding import BLOCK_VALUES, fits_in_memory
from .arrays import Array, chained, is_ragged, ragged
from .contents import Contents

# Unwanted samples between two wanted ones are read too, if they hold fewer values than this.
SKIPPED_VALUES = 2**16
# An input that varies by less than this share of its offset keeps only two digits in float32.
FAINTEST = 1e-5


def size_of(letter: str, axes: str, shape: Sequence[int]) -> int:
    """The length of the axis with this letter, or 1 if there is none."""
    return math.prod(size for axis, size in zip(axes, shape, strict=True) if axis == letter)


def grid_of(axes: str, shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size_of(letter, axes, shape) for letter in "xyz" if letter in axes)


def spread(pattern: str, shape: Sequence[int]) -> str | None:
    """The pattern's letters for the axes longer than one, and 1 for the rest, if they fit."""
    if len(pattern) != sum(size > 1 for size in shape):
        return None
    letters = iter(pattern)
    return "".join(next(letters) if size > 1 else "1" for size in shape)


@dataclass(frozen=True)
class Field:
    """An array at one time or several. It is repeated over any samples or grid that it lacks."""

    key: str
    shape: tuple[int, ...]
    axes: str
    # Counted from zero. Both are None where the array has no time axis.
    time: int | None = None
    frames: range | None = None
    # The one channel that is read, if not all are.
    channel: int | None = None

    def recorded(self) -> ArrayLayout:
        """The field as a record stores it."""
        frames = (self.frames[0], self.frames[-1], self.frames.step) if self.frames else None
        return ArrayLayout(
            key=self.key,
            shape=self.shape,
            axes=self.axes,
            time=self.time,
            frames=frames,
            channel=self.channel,
        )

    def size(self, letter: str) -> int:
        picked = letter == "c" and self.channel is not None
        return 1 if picked else size_of(letter, self.axes, self.shape)

    def values(self, array: Array, samples: slice) -> np.ndarray:
        """The values as (samples, times, channels, x, y, z), in the stored type."""
        times = self.frames or range(self.time or 0, (self.time or 0) + 1)
        channels = slice(None) if self.channel is None else slice(self.channel, self.channel + 1)
        return self._taken(
            array, n=samples, t=slice(times[0], times[-1] + 1, times.step), c=channels
        )

    def _taken(self, array: Array, **slices: slice) -> np.ndarray:
        lengths = zip(self.axes, self.shape, strict=True)
        index = (slices.get(letter) if size > 1 else None for letter, size in lengths)
        values = array.read(tuple(chosen or slice(None) for chosen in index))
        # The other axes have length one, so reshaping drops them wherever they stand.
        order = sorted(range(values.ndim), key=lambda axis: "ntcxyz".find(self.axes[axis]))
        shape = [size_of(letter, self.axes, values.shape) for letter in "ntcxyz"]
        return values.transpose(order).reshape(shape)

    def read(self, array: Array, samples: slice, into: np.ndarray, *, is_input: bool) -> None:
        """Fill `into`, (samples, times, channels, *grid). Refuses what float32 would lose."""
        values = self.values(array, samples)
        with np.errstate(all="ignore"):  # The survey names a sample that overflows.
            into[...] = values.reshape(values.shape[: into.ndim])
        if values.dtype.itemsize > 4 and not into[0].any() and not into.any() and values.any():
            raise InputError(
                f"{array.path.name}: {self.key!r} is too small for float32; rescale it"
            )
        if (
            is_input
            and values.dtype.itemsize > 4
            and values.size > len(into) * into.shape[1] > 1
            and _is_flat(into[:2, :2])
            and _is_flat(into)
            and np.ptp(values) > 1e-12 * abs(values.flat[0])
        ):
            raise InputError(
                f"{array.path.name}: {self.key!r} varies too little about {into.flat[0]:.3g} for "
                "float32 to hold the variation; subtract that offset"
            )


@dataclass(frozen=True)
class TimeStep(Field):
    """Each sample's time between its frames, as an input that is made from an array of times."""

    def recorded(self) -> ArrayLayout:
        return ArrayLayout(key=self.key, shape=self.shape, axes=self.axes, is_time_step=True)

    def times(self, array: Array, samples: slice) -> np.ndarray:
        """The times of the frames that are read, as (samples, frames)."""
        assert self.frames
        times, first = slice(self.frames[0], self.frames[-1] + 1, self.frames.step), slice(1)
        values = self._taken(
            array.by_sample or array, n=samples, t=times, x=first, y=first, z=first
        )
        return values[:, :, 0, 0, 0, 0].astype(float)

    def values(self, array: Array, samples: slice) -> np.ndarray:
        return np.diff(self.times(array, samples)).mean(1).reshape(-1, 1, 1, 1, 1, 1)


def _is_flat(values: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.ptp(values) < FAINTEST * abs(values.flat[0]))


@dataclass(frozen=True)
class Layout:
    """Where a file or folder keeps its samples. The fields become channels in the order given.

    The targets of trajectories are all their frames, each with every field's channels.
    """

    path: Path
    inputs: tuple[Field, ...]
    targets: tuple[Field, ...]
    # Whether each member of a stack holds several samples.
    is_chained: bool = False
    # The coordinates, which follow the inputs as channels.
    points: tuple[Field, ...] = ()
    # Of a folder: the files to open, if not all.
    only: tuple[str, ...] = ()

    @property
    def sides(self) -> tuple[tuple[Field, ...], tuple[Field, ...]]:
        """The fields of the two sides of a sample: its inputs with its points, and its targets."""
        return self.inputs + self.points, self.targets

    @property
    def components(self) -> int:
        """The number of coordinates that a point has."""
        return sum(field.size("c") for field in self.points)

    @property
    def is_scattered(self) -> bool:
        return bool(self.points) and len(self.grid) == 1

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.inputs + self.points + self.targets

    @property
    def samples(self) -> int:
        return max(field.size("n") for field in self.fields)

    @property
    def grid(self) -> tuple[int, ...]:
        fields = [field for field in self.fields if not isinstance(field, TimeStep)]
        dimensions = max(len(grid_of(field.axes, field.shape)) for field in fields)
        return tuple(max(field.size(axis) for field in fields) for axis in "xyz"[:dimensions])

    @property
    def frames(self) -> int:
        """The number of frames that are read, or zero if the samples are not trajectories."""
        return len(self.targets[0].frames or ())

    def thinned(self, most: int) -> "Layout":
        """This layout with at most `most` frames, evenly spread over the trajectory."""
        kept = slice(None, None, math.ceil(self.frames / most))
        targets = (
            replace(field, frames=field.frames and field.frames[kept]) for field in self.targets
        )
        return replace(self, targets=tuple(targets))

    @property
    def channels(self) -> tuple[int, ...]:
        return tuple(sum(field.size("c") for field in side) for side in self.sides)

    @property
    def sample_values(self) -> int:
        inputs, targets = self.channels
        return (inputs + targets * (self.frames or 1)) * math.prod(self.grid)

    def field_at(self, side: int, channel: int) -> Field:
        """The field behind a channel of the inputs (side 0) or the targets, at its own time."""
        frame, channel = divmod(channel, self.channels[side])
        fields = self.sides[side]
        field = [field for field in fields for _ in range(field.size("c"))][channel]
        return replace(field, time=field.frames[frame]) if side and field.frames else field

    def arranged(self, contents: Contents) -> Contents:
        """The contents with their stacks joined or made ragged, as the fields expect them."""
        arrays = chained(contents.arrays) if self.is_chained else contents.arrays
        return replace(contents, arrays=ragged(arrays) if self.points else arrays)

    def counts(self, contents: Contents) -> np.ndarray | None:
        """Each sample's number of points, if that varies. Refuses arrays that disagree in it."""
        arrays = self._arrays(contents)
        if not any(map(is_ragged, arrays.values())):
            return None
        counts = {}
        for field, array in arrays.items():
            shapes = [(1, *member.shape) for member in array.members.values()] or [array.shape]
            own = [size_of("x", field.axes, shape) for shape in shapes]
            if is_ragged(array) and (len(self.grid) > 1 or len(set(own)) == 1 or min(own) < 2):
                raise InputError(
                    f"{self.path.name}: the samples of {field.key!r} differ in shape. They may "
                    "only differ in their number of scattered points, which must be two or more"
                )
            if "x" in field.axes and not isinstance(field, TimeStep):
                counts[field.key] = np.broadcast_to(own, self.samples)
        usual = counts[self.points[0].key]
        for key, own_counts in counts.items():
            for sample in np.flatnonzero(own_counts != usual):
                raise InputError(
                    f"{self.path.name}: in sample {sample} (counting from 0), the "
                    f"{usual[sample]} points of {self.points[0].key!r} do not match the "
                    f"{own_counts[sample]} values of {key!r}"
                )
        return usual

    def changed(self) -> InputError:
        """The error for a file that no longer holds what it held when it was opened."""
        name = self.path.name
        return InputError(f"{name} has changed since it was opened; run the command again")

    def blocks(self, contents: Contents, numbers: np.ndarray) -> Iterator[Block]:
        """The samples with these indices, in the file's order, each with its place among them."""
        arrays = self._arrays(contents)
        places = np.argsort(numbers)
        counts = self.counts(contents) if self.points else None
        ordered, length = numbers[places], self._block_samples(arrays) if counts is None else 1
        gap = max(1, SKIPPED_VALUES // self.sample_values, self._chunk_samples(arrays))
        ends = np.flatnonzero((np.diff(ordered) > gap) | (np.diff(ordered // length) > 0)) + 1
        for wanted, where in zip(np.split(ordered, ends), np.split(places, ends), strict=True):
            grid = self.grid if counts is None else (int(counts[wanted[0]]),)
            pairs = self._read(arrays, int(wanted[0]), int(wanted[-1]) + 1, grid)
            if len(pairs.inputs) > len(wanted):
                pairs = Pairs(*(values[wanted - wanted[0]] for values in pairs))
            yield Block(where, pairs)

    def _arrays(self, contents: Contents) -> dict[Field, Array]:
        contents, arrays = self.arranged(contents), {}
        for field in self.fields:
            array = contents.exactly(field.key)
            if not array or field.shape not in (array.shape, (array.by_sample or array).shape):
                raise self.changed()
            arrays[field] = array
        return arrays

    def _chunk_samples(self, arrays: dict[Field, Array]) -> int:
        chunks = [(field.axes, array.chunk) for field, array in arrays.items() if array.chunk]
        return max((size_of("n", axes, chunk) for axes, chunk in chunks), default=1)

    def _block_samples(self, arrays: dict[Field, Array]) -> int:
        """How many samples to read at a time: whole chunks if they fit, to unpack each once."""
        usual, chunk = max(1, BLOCK_VALUES // self.sample_values), self._chunk_samples(arrays)
        # 20 bytes a value: a block is held as stored, as float32, and as the wanted samples.
        while chunk > usual and not fits_in_memory(20 * chunk * self.sample_values):
            chunk = math.ceil(chunk / 2)
        return chunk * max(1, usual // chunk)

    def _read(
        self, arrays: dict[Field, Array], start: int, stop: int, grid: tuple[int, ...]
    ) -> Pairs:
        sides: list[np.ndarray] = []
        for fields, channels in zip(self.sides, self.channels, strict=True):
            frames = self.frames if sides and self.frames else 1
            values, done = np.empty((stop - start, frames, channels, *grid), np.float32), 0
            for field in fields:
                field.read(
                    arrays[field],
                    slice(start, stop),
                    values[:, :, done : done + field.size("c")],
                    is_input=not sides or frames > 1,
                )
                done += field.size("c")
            with np.errstate(invalid="ignore"):
                values += 0  # Turns -0.0 into 0.0, which integer types cannot tell apart.
            sides.append(values.reshape(stop - start, frames * channels, *grid))
        return Pairs(*sides)
