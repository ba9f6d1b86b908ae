"""A user's files as a dataset: the split, the shared grid, and what was understood."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ...config import FileOptions
from ...domain import Grid
from ...errors import InputError
from ...store.protocol import DataInfo
from ...store.storage import digest
from ..dataset import Dataset, OnProgress, Pairs, Part
from .axes import choose_axes, size_of, starts_with
from .fields import Field, forget_loaded
from .keys import choose_arrays
from .readers import Array, open_arrays, require_memory
from .survey import Survey, changed, name_row, survey

DEFAULT_TEST_SIZE = 100
# The fewest points along an axis at a default resolution, by the number of dimensions.
COARSEST_DEFAULT = {1: 32, 2: 16}


class Layout(NamedTuple):
    """Where one file keeps its pairs."""

    inputs: Field
    targets: Field


@dataclass(frozen=True)
class FileDataset(Dataset):
    """Holds no values: any process reads them from the files, and checks them against digests."""

    train_size: int
    test_size: int
    description: DataInfo
    lines: tuple[str, ...]
    # The inputs and the targets of each part that may be read.
    surveys: dict[Part, tuple[Survey, Survey]]
    stamps: dict[Path, tuple[int, int] | None]

    @property
    def info(self) -> DataInfo:
        return self.description

    def understood(self) -> list[str]:
        """How the files were read, with the option that changes each choice."""
        return list(self.lines)

    def resolutions(self) -> list[int]:
        """Without those at which a target vanishes."""
        return [
            resolution
            for resolution, stride in self.info.domain.strides().items()
            if not any(stride in targets.zero_rows for _, targets in self.surveys.values())
        ]

    def default_resolutions(self) -> tuple[int, ...]:
        """The data's own resolution and some coarser ones, ascending."""
        grid, possible = self.info.grid, self.info.domain.strides()
        coarsest = min(grid) / COARSEST_DEFAULT[len(grid)]
        wanted = [1]
        while 2 * wanted[-1] in possible.values():
            wanted.append(2 * wanted[-1])
        # Where halving stops early, as from 421 points, thirds and fifths fill in.
        if 2 * wanted[-1] <= coarsest:
            wanted += [3, 5]
        return tuple(
            resolution
            for resolution, stride in possible.items()
            if stride in wanted
            and resolution in self.resolutions()
            and (
                stride == 1
                or min(self.info.domain.strided(stride).shape) >= COARSEST_DEFAULT[len(grid)]
            )
        )

    def check_resolution(self, resolution: int) -> None:
        """Refuse a resolution that striding cannot give, or at which a target vanishes."""
        stride = self.info.domain.stride_for(resolution)
        for _, targets in self.surveys.values():
            if stride in targets.zero_rows:
                raise InputError(
                    f"{name_row(targets.field, targets.zero_rows[stride])} has zero norm at "
                    f"resolution {resolution} in float32, so its relative error is undefined"
                )

    def prepare(self, parts: tuple[Part, ...], on_progress: OnProgress) -> None:
        """Opening the files has checked their values already."""
        for part in parts:
            self._unchanged(part)

    def read(self, part: Part, resolution: int, count: int | None = None) -> Pairs:
        self.check_resolution(resolution)
        stride = self.info.domain.stride_for(resolution)
        inputs, targets = self._unchanged(part)
        return Pairs(inputs.read(stride), targets.read(stride)).first(count)

    def _unchanged(self, part: Part) -> tuple[Survey, Survey]:
        if part not in self.surveys:
            raise RuntimeError("the files were opened without their test rows")
        field = self.surveys[part][0].field
        if _stamp(field.path) != self.stamps[field.path]:
            raise changed(field)
        return self.surveys[part]


def open_files(
    options: FileOptions,
    *,
    train_size: int | None,
    test_size: int | None,
    read_test: bool = True,
    resolutions: Sequence[int] | None = None,
) -> FileDataset:
    """Work out the files' layout, then read and check the chosen rows.

    Without `read_test`, the fingerprint and the checks cover the training rows alone.
    `resolutions` are those that will be read, the data's own by default: the rows must fit in
    memory at each, and no target may vanish there.
    """
    forget_loaded()
    # Absolute, since a worker may start in another folder.
    paths = [
        Path(path).expanduser().absolute() for path in (options.data, options.test_data) if path
    ]
    stamps = {path: _stamp(path) for path in paths}
    train = _layout(paths[0], options)
    test = _test_layout(paths[1], options, train) if options.test_data else None
    train_rows, test_rows = _split(train, test, train_size, test_size)
    periodic = len(train.inputs.grid) == 1 if options.periodic is None else options.periodic

    notes: tuple[str, ...] = ()
    if test and test.inputs.grid != train.inputs.grid:
        grids = f"{_spell(train.inputs.grid)} and {_spell(test.inputs.grid)}"
        train, test = _on_shared_grid(train, test, periodic)
        notes = (
            f"The training and test files have {grids} points; both are read at "
            f"{_spell(train.inputs.grid)}, the finest grid that striding gives from both.",
        )
    info = DataInfo(
        title=paths[0].name,
        generated=False,
        fingerprint="",
        grid=train.inputs.grid,
        in_channels=train.inputs.size("c"),
        out_channels=train.targets.size("c"),
        periodic=periodic,
        recipe={"train": _recipe(train, train_rows), "test": _recipe(test or train, test_rows)},
        notes=notes,
    )

    parts: dict[Part, tuple[Layout, range]] = {"train": (train, train_rows)}
    if read_test:
        parts["test"] = (test or train, test_rows)
    resolutions = resolutions or info.grid[:1]
    _require_room(info, max(resolutions), sum(len(rows) for _, rows in parts.values()))
    surveys: dict[Part, tuple[Survey, Survey]] = {}
    every_stride = list(info.domain.strides().values())
    for part, (layout, rows) in parts.items():
        spans = tuple(span for other, span in parts.values() if other is layout)
        inputs, targets = (
            survey(replace(field, spans=spans), rows, every_stride) for field in layout
        )
        surveys[part] = inputs, targets
    digests = [[found.digests[1] for found in pair] for pair in surveys.values()]
    if test and read_test and digests[0] == digests[1]:
        raise InputError(f"the test rows in {paths[1].name} are the training rows over again")

    fingerprint = digest([info.grid, info.in_channels, info.out_channels, digests])
    dataset = FileDataset(
        train_size=len(train_rows),
        test_size=len(test_rows),
        description=info.model_copy(update={"fingerprint": fingerprint}),
        lines=_describe(info, train, test, train_rows, test_rows),
        surveys=surveys,
        stamps=stamps,
    )
    for resolution in resolutions:
        dataset.check_resolution(resolution)
    dataset.prepare(tuple(parts), lambda done, total: None)
    return dataset


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _layout(path: Path, options: FileOptions) -> Layout:
    with open_arrays(path) as arrays:
        inputs, outputs = choose_arrays(arrays, options.input_key, options.output_key)
        input_axes, output_axes = choose_axes(
            inputs,
            outputs,
            arrays.values(),
            axes=options.axes,
            output_axes=options.output_axes,
            timed=options.times is not None,
        )
        if options.times and "t" not in input_axes + output_axes:
            raise InputError(
                f"--times needs a time axis, and {inputs} and {outputs} in {path.name} were read "
                f"as {input_axes} and {output_axes}; name one with --axes or --output-axes"
            )
        first, last = options.times or (0, -1)
        if options.times and "t" not in input_axes:
            if starts_with(outputs, output_axes, inputs, input_axes):
                inputs, input_axes = outputs, output_axes
            elif first != 0:
                raise InputError(
                    f"{path.name}: {inputs} has no time {first}; to take both times "
                    f"from {outputs}, add --input-key {outputs.key}"
                )
        if "t" not in output_axes and last != -1:
            raise InputError(f"{path.name}: {outputs} has no time axis; use --times {first},-1")
        layout = Layout(_field(inputs, input_axes, first), _field(outputs, output_axes, last))
    if inputs is outputs and layout.inputs.time == layout.targets.time:
        raise InputError(
            f"{path.name}: the input and the output are both {inputs} at the same time; choose "
            "two times with --axes and --times, or two arrays with --input-key and --output-key"
        )
    return layout


def _field(array: Array, axes: str, time: int) -> Field:
    count = size_of("t", axes, array.shape)
    if "t" in axes and not -count <= time < count:
        raise InputError(
            f"--times: {array} in {array.path.name} has times 0 to {count - 1}, and no time {time}"
        )
    index = time % count if "t" in axes else None
    return Field(array.path, array.key, array.shape, axes, index, whole=array.whole_bytes > 0)


def _test_layout(path: Path, options: FileOptions, train: Layout) -> Layout:
    """The training file's layout where the arrays are alike, as a test file may lack its signs."""
    with open_arrays(path) as arrays:
        alike = [
            _field(array, field.axes, field.time or 0)
            for field in train
            if (array := arrays.get(field.key)) and _is_alike(array, field)
        ]
    paired = len(alike) == 2 and len({(field.size("n"), field.grid) for field in alike}) == 1
    test = Layout(*alike) if paired else _layout(path, options)
    for ours, theirs in zip(train, test, strict=True):
        for what, one, other in (
            ("number of dimensions", len(ours.grid), len(theirs.grid)),
            ("number of channels", ours.size("c"), theirs.size("c")),
            ("time chosen (--times)", ours.time, theirs.time),
        ):
            if one != other:
                raise InputError(
                    f"the {what} is {one} for {ours.key!r} in {ours.path.name}, "
                    f"but {other} for {theirs.key!r} in {path.name}"
                )
    return test


def _is_alike(array: Array, field: Field) -> bool:
    """Whether the shapes differ in rows and grid alone."""
    return len(array.shape) == len(field.shape) and all(
        size > 0 if letter in "nxy" else size == expected
        for letter, size, expected in zip(field.axes, array.shape, field.shape, strict=True)
    )


def _split(
    train: Layout, test: Layout | None, train_size: int | None, test_size: int | None
) -> tuple[range, range]:
    """The first rows for training, and the last for testing."""
    for option, size in (("--train-size", train_size), ("--test-size", test_size)):
        if size is not None and size < 1:
            raise InputError(f"{option} must be at least 1, not {size}")
    path, rows = train.inputs.path, train.inputs.size("n")
    test_path, test_rows = (test or train).inputs.path, (test or train).inputs.size("n")
    test_size = test_size or (test_rows if test else max(1, min(DEFAULT_TEST_SIZE, rows // 5)))
    if path.samefile(test_path):
        train_size = train_size or max(1, rows - test_size)
        if train_size + test_size > rows:
            raise InputError(
                f"{path.name} has {rows} rows, too few for {train_size} training and {test_size} "
                "test rows without overlap; lower --train-size or --test-size"
            )
    train_size = train_size or rows
    for option, size, file, count in (
        ("--train-size", train_size, path, rows),
        ("--test-size", test_size, test_path, test_rows),
    ):
        if size > count:
            raise InputError(f"{file.name} has {count} rows, too few for {size}; lower {option}")
    return range(train_size), range(test_rows - test_size, test_rows)


def _shared_strides(train: Layout, test: Layout, periodic: bool) -> tuple[int, int] | None:
    return Grid(train.inputs.grid, periodic).shared_strides(Grid(test.inputs.grid, periodic))


def _on_shared_grid(train: Layout, test: Layout, periodic: bool) -> tuple[Layout, Layout]:
    shared = _shared_strides(train, test, periodic)
    if shared is None:
        other = "--no-periodic if they hold both ends" if periodic else "--periodic if they wrap"
        raise InputError(
            f"{train.inputs.path.name} has {_spell(train.inputs.grid)} points and "
            f"{test.inputs.path.name} has {_spell(test.inputs.grid)}, and striding gives no grid "
            "from both; use files on one grid"
            + (f", or {other}" if _shared_strides(train, test, not periodic) else "")
        )
    return (
        Layout(*(replace(field, stride=shared[0]) for field in train)),
        Layout(*(replace(field, stride=shared[1]) for field in test)),
    )


def _require_room(info: DataInfo, resolution: int, rows: int) -> None:
    """From shapes alone: even listing the strides of a vast grid would be slow."""
    row_bytes = 4 * (info.in_channels + info.out_channels) * math.prod(info.grid)
    require_memory(row_bytes, f"{info.title}: a single row", "save the data on a coarser grid")
    share = min(1, resolution / info.grid[0]) ** len(info.grid)
    require_memory(
        math.ceil(rows * row_bytes * share),
        f"{info.title}: {rows:,} rows at resolution {resolution}",
        "lower --train-size, --test-size or --resolutions",
    )


def _recipe(layout: Layout, rows: range) -> dict[str, object]:
    return {
        "file": layout.inputs.path.name,
        "rows": [rows[0], rows[-1]],
        "input": _spell_field(layout.inputs),
        "output": _spell_field(layout.targets),
    }


def _describe(
    info: DataInfo, train: Layout, test: Layout | None, train_rows: range, test_rows: range
) -> tuple[str, ...]:
    def rows(span: range, layout: Layout) -> str:
        total, name = layout.inputs.size("n"), layout.inputs.path.name
        return f"{len(span)}, rows {span[0]} to {span[-1]} of the {total} in {name}"

    lines = [
        f"Input: {_spell_field(train.inputs)} (--input-key, --axes)",
        f"Output: {_spell_field(train.targets)} (--output-key, --output-axes)",
        f"Training rows: {rows(train_rows, train)} (--train-size)",
        f"Test rows: {rows(test_rows, test or train)} (--test-size, --test-data)",
        f"Grid: {len(info.grid)}-D, {_spell(info.grid)} points (--axes, --resolutions)",
        f"Channels: {info.in_channels} in, {info.out_channels} out (--axes, --output-axes)",
    ]
    if any(field.time is not None for field in train):
        first, last = (
            repr(field.key) if field.time is None else f"index {field.time}" for field in train
        )
        lines.append(f"Times: from {first} to {last} (--times FIRST,LAST)")
    lines.append(
        "Periodic: yes, with the right end left out (--no-periodic)"
        if info.periodic
        else "Periodic: no, the grid holds both ends (--periodic)"
    )
    return (*lines, *info.notes)


def _spell_field(field: Field) -> str:
    time = "" if field.time is None else f", time {field.time} of 0 to {field.size('t') - 1}"
    return f"{field.key!r} {field.shape}, axes {field.axes}{time}"


def _spell(grid: tuple[int, ...]) -> str:
    return " x ".join(map(str, grid))
