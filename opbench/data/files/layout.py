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
from ..leaks import Form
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
    # The channels that are read, if not all are.
    channels: tuple[int, ...] = ()

    def recorded(self) -> ArrayLayout:
        """The field as a record stores it."""
        frames = (self.frames[0], self.frames[-1], self.frames.step) if self.frames else None
        return ArrayLayout(
            key=self.key,
            shape=self.shape,
            axes=self.axes,
            time=self.time,
            frames=frames,
            channel=self.channels[0] if len(self.channels) == 1 else None,
            channels=self.channels if len(self.channels) > 1 else (),
        )

    def size(self, letter: str) -> int:
        picked = letter == "c" and self.channels
        return len(self.channels) if picked else size_of(letter, self.axes, self.shape)

    def values(self, array: Array, samples: slice) -> np.ndarray:
        """The values as (samples, times, channels, x, y, z), in the stored type."""
        times = self.frames or range(self.time or 0, (self.time or 0) + 1)
        # A tensor's channels have two axes, which no one slice can cut.
        is_cut = self.channels and self.axes.count("c") == 1
        span = slice(min(self.channels), max(self.channels) + 1) if is_cut else slice(0, None)
        values = self._taken(array, n=samples, t=slice(times[0], times[-1] + 1, times.step), c=span)
        return values[:, :, np.subtract(self.channels, span.start)] if self.channels else values

    def _taken(self, array: Array, **slices: slice) -> np.ndarray:
        lengths = zip(self.axes, self.shape, strict=True)
        index = (slices.get(letter) if size > 1 else None for letter, size in lengths)
        values = array.read(tuple(chosen or slice(None) for chosen in index))
        # The other axes have length one, so reshaping drops them wherever they stand.
        order = sorted(range(values.ndim), key=lambda axis: "ntcxyz".find(self.axes[axis]))
        shape = [size_of(letter, self.axes, values.shape) for letter in "ntcxyz"]
        return values.transpose(order).reshape(shape)

    def read(
        self,
        array: Array,
        samples: slice,
        into: np.ndarray,
        *,
        is_input: bool,
        inside: np.ndarray | None = None,
    ) -> None:
        """Fill `into`, (samples, times, channels, *grid). Refuses what float32 would lose.

        It gets zeros wherever `inside`, which is (samples, 1, 1, *grid), is false.
        """
        values = self.values(array, samples)
        values = values.reshape(values.shape[: into.ndim])
        with np.errstate(all="ignore"):  # The survey names a sample that overflows.
            into[...] = values if inside is None else np.where(inside, values, 0)
            if inside is not None and values.dtype.itemsize > 4:
                # The checks must not see what lies outside, so a value from inside stands for it.
                first = np.broadcast_to(inside, into.shape).argmax()
                stand_in = np.broadcast_to(values, into.shape).flat[first] if inside.any() else 0
                values = np.where(inside if "x" in self.axes else True, values, stand_in)
                into = values.astype(np.float32)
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


@dataclass(frozen=True)
class Mask(Field):
    """Where values count: true or 1 inside, and false, 0 or NaN outside."""

    # If given, the array is any field, and the points at which it has this value are outside.
    outside: float | None = None

    def recorded(self) -> ArrayLayout:
        return super().recorded().replaced(outside=self.outside)

    def size(self, letter: str) -> int:
        return 1 if letter == "c" else super().size(letter)

    def values(self, array: Array, samples: slice) -> np.ndarray:
        """Whether each point is inside, as (samples, 1, 1, x, y, z)."""
        values = super().values(array, samples)
        if self.outside is not None:
            return values != self.outside
        inside, name = values == 1, f"{array.path.name}: the mask {self.key!r}"
        if (odd := values[~inside & (values != 0) & ~np.isnan(values)]).size:
            raise InputError(
                f"{name} holds {odd[0]:g}; it must be true or 1 where the values count, "
                "and false or 0 elsewhere"
            )
        if (inside != inside[:, :1, :1]).any():
            raise InputError(
                f"{name} differs between times or channels, and a sample can have only one; "
                "save a mask of the points that count in all of them"
            )
        return inside[:, :1, :1]


def _is_flat(values: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.ptp(values) < FAINTEST * abs(values.flat[0]))


def _channels_in(fields: Sequence[Field]) -> int:
    return sum(field.size("c") for field in fields)


@dataclass(frozen=True)
class Layout:
    """Where a file or folder keeps its samples. The fields become channels in the order given.

    The targets of trajectories are all their frames, each with every field's channels. The inputs
    are stored as all frames of the forcing, the other inputs, the mask and the coordinates.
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
    # Of a folder: whether it is opened with `frames`, which may give it other keys.
    joins_frames: bool = False
    mask: Mask | None = None
    # The inputs that are given at every frame.
    forcing: tuple[Field, ...] = ()
    # The choice of --channels, or of a collection, by which the targets were cut.
    picked: tuple[int, ...] = ()

    @property
    def sides(self) -> tuple[tuple[Field, ...], tuple[Field, ...]]:
        """The fields of a sample's static inputs, with its mask and points; and of its targets."""
        return (*self.inputs, *filter(None, [self.mask]), *self.points), self.targets

    @property
    def components(self) -> int:
        """The number of coordinates that a point has."""
        return sum(field.size("c") for field in self.points)

    @property
    def is_scattered(self) -> bool:
        return bool(self.points) and len(self.grid) == 1

    @property
    def has_only_points(self) -> bool:
        """Whether nothing but their coordinates can tell the samples apart."""
        return not (self.inputs or self.frames or self.mask)

    @property
    def fields(self) -> tuple[Field, ...]:
        return self.sides[0] + self.targets + self.forcing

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
        frames = self.targets[0].frames
        return self.at_frames(frames[:: math.ceil(self.frames / most)]) if frames else self

    def at_frames(self, frames: range) -> "Layout":
        """This layout of trajectories with other frames."""
        targets, forcing = (
            tuple(replace(field, frames=frames) for field in fields)
            for fields in (self.targets, self.forcing)
        )
        return replace(self, targets=targets, forcing=forcing)

    @property
    def channels(self) -> tuple[int, ...]:
        """The channels of the static inputs, and of a frame or a pair's target."""
        return tuple(map(_channels_in, self.sides))

    @property
    def forcing_channels(self) -> int:
        return _channels_in(self.forcing)

    @property
    def stored_inputs(self) -> int:
        """The channels that a sample's inputs have when they are read."""
        return self.frames * self.forcing_channels + self.channels[0]

    @property
    def form(self) -> Form:
        has_mask = self.mask is not None
        return Form(
            self.channels[1], self.components, self.is_scattered, has_mask, self.forcing_channels
        )

    @property
    def sample_values(self) -> int:
        return (self.stored_inputs + self.channels[1] * (self.frames or 1)) * math.prod(self.grid)

    def field_at(self, side: int, channel: int) -> Field:
        """The field behind a channel of the inputs (side 0) or the targets, at its own time."""
        fields, forced = self.sides[side], self.frames * self.forcing_channels
        if not side:
            fields, channel = (
                (self.forcing, channel) if channel < forced else (fields, channel - forced)
            )
        frame, channel = divmod(channel, _channels_in(fields))
        field = [field for field in fields for _ in range(field.size("c"))][channel]
        is_timed = field.frames and field not in self.sides[0]
        return replace(field, time=field.frames[frame]) if field.frames and is_timed else field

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
            if len({size_of("t", field.axes, shape) for shape in shapes}) > 1:
                contents.arrays[field.key].require_real()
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
        samples, count, inside = slice(start, stop), stop - start, None
        if self.mask:
            inside = self.mask.values(arrays[self.mask], samples)
            inside = np.broadcast_to(
                inside.reshape(inside.shape[: 3 + len(grid)]), (count, 1, 1, *grid)
            )

        def read(fields: Sequence[Field], frames: int, *, is_input: bool) -> np.ndarray:
            channels = _channels_in(fields)
            values, done = np.empty((count, frames, channels, *grid), np.float32), 0
            for field in fields:
                into = values[:, :, done : done + field.size("c")]
                done += field.size("c")
                if field is self.mask:
                    into[...] = inside
                elif inside is not None and field in self.points:
                    field.read(arrays[field], samples, into, is_input=is_input)
                    _place_missing_points(into, inside)
                else:
                    field.read(arrays[field], samples, into, is_input=is_input, inside=inside)
            with np.errstate(invalid="ignore"):
                values += 0  # Turns -0.0 into 0.0, which integer types cannot tell apart.
            return values.reshape(count, frames * channels, *grid)

        inputs = read(self.sides[0], 1, is_input=True)
        if self.forcing:
            inputs = np.concatenate([read(self.forcing, self.frames, is_input=True), inputs], 1)
        return Pairs(inputs, read(self.targets, self.frames or 1, is_input=self.frames > 1))


def _place_missing_points(coordinates: np.ndarray, inside: np.ndarray) -> None:
    """Move the points outside a mask that have no finite coordinates onto its first point."""
    for own, mask in zip(coordinates[:, 0], inside[:, 0, 0], strict=True):
        missing = ~mask & ~np.isfinite(own).all(0)
        own[:, missing] = own.reshape(len(own), -1)[:, mask.argmax(), None]
