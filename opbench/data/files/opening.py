"""Opens a user's files: their layout, the split, one grid for both parts, and the checks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ...config.options import FileOptions
from ...core.domain import Grid
from ...core.errors import InputError
from ...core.io import digest
from ...core.protocol import DataInfo, FilePart, FileReading
from ..dataset import Pairs, held_out_of
from ..holding import BLOCK_VALUES, require_room
from ..leaks import leaked, leaked_or_refused
from ..standards import Standard
from .benchmarks import (
    has_published_arrays,
    is_published_split,
    is_standard,
    locate_files,
    prescribed_layout,
)
from .contents import Contents, open_contents
from .dataset import FileDataset, PartSummary, ReadingSummary, Selection
from .infer.coordinates import per_sample_arrays, uneven_axis
from .infer.grids import Request
from .infer.points import NO_POINTS, layout_of
from .infer.signs import has_trend, is_periodic, sorting_key
from .infer.split import MOST_SAMPLES, Pool, layout_of_test_arrays, split_samples
from .infer.trajectories import with_time_step
from .layout import Layout
from .survey import Survey, geometry_of, scales_of, survey

# How many training samples, and frames of each, decide whether the grid is periodic.
JUDGED_SAMPLES = 256
JUDGED_FRAMES = 8


@dataclass(frozen=True)
class Usual:
    """Defaults from a suite or a results folder. They rank below options, and above guesses."""

    periodic: bool | None = None
    # Whether a public collection's own test samples are used.
    published_split: bool = True
    # By an array's key and shape.
    axes: dict[tuple[str, tuple[int, ...]], str] = field(default_factory=dict)
    title: str | None = None
    # The keys of the coordinates. Empty if they are to be looked for.
    points: tuple[str, ...] = ()
    # The benchmark whose published files these may be, and what a table says of them.
    standard: Standard | None = None
    notes: tuple[str, ...] = ()
    citations: tuple[str, ...] = ()

    @classmethod
    def of(cls, data: DataInfo, published_split: bool) -> "Usual":
        """The defaults with which files are read as a results folder read them before."""
        assert data.reading
        part = data.reading.train
        arrays = (*part.inputs, *part.points, *part.targets)
        return cls(
            periodic=data.periodic,
            published_split=published_split,
            axes={(array.key, array.shape): array.axes for array in arrays},
            title=data.title if data.title != part.file else None,
            points=tuple(array.key for array in part.points) or NO_POINTS,
        )


def open_files(
    options: FileOptions,
    usual: Usual,
    *,
    train_size: int | None,
    test_size: int | None,
    validation: bool = False,
    resolutions: Sequence[int] | None = None,
    trajectories: bool = False,
    history: int = 1,
    horizon: int | None = None,
) -> FileDataset:
    """Find how to read a user's files, choose their samples, and check those samples' values.

    Under `validation`, the fingerprint and the checks cover the training samples alone.
    `resolutions` are those that will be trained, the data's own by default: there must be room for
    the samples at each, and no target may vanish there. `history` and `horizon` say which frames of
    `trajectories` are given and scored, and so must not have been trained on.
    """
    options, only = locate_files(usual.standard, options) if usual.standard else (options, ())
    assert options.data
    with ExitStack() as stack:
        contents = stack.enter_context(open_contents(_absolute(options.data), only))
        test_contents = contents
        if options.test_data:
            test_contents = stack.enter_context(open_contents(_absolute(options.test_data)))
        options = options.model_copy(update={"points_key": options.points_key or usual.points})
        if usual.standard and usual.standard.is_fixed:
            train, test = prescribed_layout(usual.standard, contents), None
        else:
            train = layout_of(contents, Request(options, usual.axes, trajectories))
            test = layout_of_test_arrays(test_contents, options, train)
        if test and test.path.samefile(train.path) and test.fields == train.fields:
            # The test file is the training file, so the two parts must share its samples out.
            test, test_size = None, test_size or train.samples
        train, test, time_step = with_time_step((contents, test_contents), train, test)
        if usual.standard and not is_standard(usual.standard, train, test):
            usual = replace(usual, standard=None)
        numbers = split_samples(
            Pool(train.path.name, train.samples),
            Pool(test.path.name, test.samples) if test else None,
            contents.collection.split if contents.collection and usual.published_split else None,
            train_size,
            test_size,
            options.shuffle,
            usual.standard.test_start if usual.standard else None,
        )
        share = min(1, max(resolutions or train.grid[:1]) / train.grid[0]) ** len(train.grid)
        require_room(train.path.name, sum(map(len, numbers)), int(4 * train.sample_values * share))

        opened = _Opened(
            options, usual, (contents, test_contents), train, test, numbers, validation
        )
        dataset = opened.dataset(time_step, history, horizon)
    for resolution in resolutions or dataset.info.grid[:1]:
        dataset.check_resolution(resolution)
    return dataset


def _absolute(path: Path) -> Path:
    """The path from the root, since a worker may start in another folder."""
    path = Path(path).expanduser()
    return path.resolve() if path.name in ("", "..") else path.absolute()


class _Opened:
    """Files whose layout and split are known, and whose chosen samples have been surveyed."""

    def __init__(
        self,
        options: FileOptions,
        usual: Usual,
        contents: tuple[Contents, Contents],
        train: Layout,
        test: Layout | None,
        numbers: tuple[np.ndarray, np.ndarray],
        validation: bool,
    ) -> None:
        self.options, self.usual, self.contents = options, usual, contents[0]
        self.train, self.test, self.numbers = train, test or train, numbers
        # Whether the test samples have their own file or arrays.
        self.is_test_apart = bool(test)
        self.held_out = held_out_of(len(numbers[0]), validation)
        self.trained = len(numbers[0]) - self.held_out
        # Published errors are over all of a benchmark's own test samples, so none is left out.
        self.scores_repeats = bool(usual.standard) and not validation and options.shuffle is None
        given = usual.periodic if options.periodic is None else options.periodic
        if train.points:
            if options.periodic:
                raise InputError(
                    f"--periodic needs a uniform grid, and {train.points[0].key!r} places the "
                    f"points of {train.path.name}; to take them as one, give --points-key none"
                )
            given = False
        self.judged = given is None
        periodic = self._judge_periodic() if given is None else given
        self.strides = _shared_strides(train, self.test, periodic)
        self.domain = Grid(train.grid, periodic).strided(self.strides[0])
        # Whether the test samples are also scored on their own, finer grid.
        self.is_finer = self.strides[1] > 1 and not self.held_out
        coarser = [1] if train.is_scattered else self.domain.strides().values()
        marked = min(train.frames, (train if validation else self.test).frames)
        parts = zip((train, self.test), contents, numbers, self.strides, strict=True)
        self.selections: list[Selection] = []
        self.surveys: list[Survey] = []
        # For each part, its samples' numbers of points, where those differ.
        self.counts: list[np.ndarray | None] = []
        for layout, source, chosen, stride in list(parts)[: 1 if validation else 2]:
            counts = layout.counts(source)
            self.counts.append(None if counts is None else counts[chosen])
            self.surveys.append(found := survey(layout, source, chosen, stride, coarser, marked))
            self.selections.append(Selection(layout, chosen, found.checksums, stride, found.zeros))

    def _judge_periodic(self) -> bool:
        layout = self.train.thinned(JUDGED_FRAMES)
        count = min(self.trained, JUDGED_SAMPLES, max(2, 8 * BLOCK_VALUES // layout.sample_values))
        blocks = [block.pairs for block in layout.blocks(self.contents, self.numbers[0][:count])]
        inputs, targets = map(np.concatenate, zip(*blocks, strict=True))
        # Each frame counts as a sample.
        frames = targets.reshape(-1, layout.channels[1], *layout.grid)
        with np.errstate(all="ignore"):  # The survey names a sample that is not finite.
            return is_periodic(Pairs(inputs, frames))

    def dataset(self, time_step: float | None, history: int, horizon: int | None) -> FileDataset:
        scored, repeats = self._scored(history, horizon)
        info = DataInfo(
            title=self.options.title or self.usual.title or self.train.path.name,
            fingerprint=digest(list(self._fingerprint())),
            grid=self.domain.shape,
            in_channels=self.train.channels[0],
            out_channels=self.train.channels[1],
            periodic=self.domain.periodic,
            geometry=geometry_of(self.train, self.surveys, self.counts, self.trained),
            frames=self.train.frames,
            time_step=time_step,
            target_scales=scales_of(self.train, self.surveys[0], self.trained),
            reading=self._reading(repeats),
            notes=self.usual.notes,
            citations=self.usual.citations,
        )
        return FileDataset(
            train_size=self.trained,
            test_size=len(scored.numbers),
            held_out=self.held_out,
            description=info,
            summary=self._summary(),
            selections={"train": self.selections[0].only(slice(self.trained)), "test": scored},
            finer=scored.layout.grid[:1] if self.is_finer else (),
        )

    def _scored(self, history: int, horizon: int | None) -> tuple[Selection, int]:
        """The samples to score, and how many of those set aside for it repeat training samples."""
        aside = slice(self.trained if self.held_out else 0, None)
        selection = self.selections[-1].only(aside)
        train = self.surveys[0].marks.only(slice(self.trained))
        test = self.surveys[-1].marks.only(aside)
        if self.scores_repeats:
            return selection, int(leaked(train, test, history, horizon).sum())
        source, validation = selection.layout.path.name, bool(self.held_out)
        repeated = leaked_or_refused(
            train, test, history, horizon, source=source, validation=validation
        )
        return selection.only(~repeated), int(repeated.sum())

    def _fingerprint(self) -> Iterator[object]:
        """All that identifies the data. Any change here keeps stored results from being reused."""
        yield from (self.domain.shape, *self.train.channels)
        yield [found.digests for found in self.surveys]
        if self.train.frames:
            yield {"frames": [selection.layout.frames for selection in self.selections]}
        if self.train.points:
            counts = [None if part is None else part.tolist() for part in self.counts]
            yield {"components": self.train.components, "counts": counts}
        if self.options.shuffle is not None:
            yield [digest(np.argsort(selection.numbers).tolist()) for selection in self.selections]
        if self.is_finer:
            yield digest(self.surveys[1].checksums.tolist())

    def _reading(self, repeats: int) -> FileReading:
        train, test, standard = self.train, self.test, self.usual.standard
        alike = published = False
        if standard:
            alike = has_published_arrays(standard, train) and has_published_arrays(standard, test)
            published = alike and is_published_split(standard, self.numbers) and not self.held_out
        uneven = None if train.points else uneven_axis(self.contents.main, train.grid)
        is_sorted, sorted_by = self._order()
        tested = _file_part(test, self.numbers[1])
        if test.path.name == train.path.name and not test.path.samefile(train.path):
            tested = tested.replaced(file=f"{test.path.resolve().parent.name}/{test.path.name}")
        return FileReading(
            train=_file_part(train, self.numbers[0]),
            test=tested,
            shuffle=self.options.shuffle,
            repeats_left_out=0 if self.scores_repeats else repeats,
            repeats_scored=repeats if self.scores_repeats else 0,
            standard_split=bool(standard),
            unlike_standard=bool(standard) and not alike,
            published=published,
            grids=(train.grid, test.grid) if train.grid != test.grid else None,
            finer_test_grid=self.is_finer,
            uneven_key=uneven.key if uneven else None,
            is_sorted=is_sorted,
            sorted_by=sorted_by,
        )

    def _order(self) -> tuple[bool, str | None]:
        """Whether the samples are sorted, and by which array, if that makes the split unfair."""
        if self.options.shuffle is not None or (self.is_test_apart and not self.held_out):
            return False, None
        numbers = np.concatenate([selection.numbers for selection in self.selections])
        if self.train.samples <= MOST_SAMPLES:
            arrays = per_sample_arrays(self.contents.main, self.train)
            if (key := sorting_key(arrays, self.train.samples, numbers)) is not None:
                return True, key
        return has_trend(numbers, np.concatenate([found.features for found in self.surveys])), None

    def _summary(self) -> ReadingSummary:
        def part(layout: Layout, numbers: np.ndarray) -> PartSummary:
            runs = []
            if self.options.shuffle is None:
                runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
            ends = tuple((int(run[0]), int(run[-1])) for run in runs)
            return PartSummary(len(numbers), layout.samples, ends, layout.frames)

        used = {field.key for field in (*self.train.fields, *self.test.fields)}
        arrays = per_sample_arrays(self.contents.main, self.train)
        return ReadingSummary(
            train=part(self.train, self.numbers[0]),
            test=part(self.test, self.numbers[1]),
            has_test_arrays=self.is_test_apart and self.test.path == self.train.path,
            collection=self.contents.collection.name if self.contents.collection else None,
            left_over=0 if self.is_test_apart else self.train.samples - sum(map(len, self.numbers)),
            unused=tuple((array.key, array.shape) for array in arrays if array.key not in used),
            is_periodicity_judged=self.judged,
        )


def _file_part(layout: Layout, numbers: np.ndarray) -> FilePart:
    return FilePart(
        file=layout.path.name,
        span=(int(numbers.min()), int(numbers.max())),
        inputs=tuple(field.recorded() for field in layout.inputs),
        targets=tuple(field.recorded() for field in layout.targets),
        points=tuple(field.recorded() for field in layout.points),
    )


def _shared_strides(train: Layout, test: Layout, periodic: bool) -> tuple[int, int]:
    """The strides that lead from each part's grid to the finest grid that both can give."""

    def strides(periodic: bool) -> tuple[int, int] | None:
        return Grid(train.grid, periodic).shared_strides(Grid(test.grid, periodic))

    if shared := (1, 1) if train.grid == test.grid or train.is_scattered else strides(periodic):
        return shared
    grids = [" x ".join(map(str, layout.grid)) for layout in (train, test)]
    other = "--no-periodic if they hold both ends" if periodic else "--periodic if they wrap"
    raise InputError(
        f"{train.path.name} has {grids[0]} points and {test.path.name} has {grids[1]}, "
        "and striding gives no grid from both; use files on one grid"
        + (f", or {other}" if strides(not periodic) and not train.points else "")
    )
