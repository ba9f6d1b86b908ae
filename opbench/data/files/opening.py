"""Opens a user's files: their layout, the split, one grid for both parts, and the checks."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ...config.options import FileOptions
from ...core.domain import Grid
from ...core.errors import InputError
from ...core.io import digest
from ...core.protocol import DataInfo
from ..dataset import Pairs, Part, held_out_of
from ..holding import BLOCK_VALUES, require_room
from ..standards import Standard
from .clocks import clocked
from .contents import Contents, open_contents
from .counterparts import test_layout_of
from .dataset import FileDataset, Selection
from .fields import Layout
from .geometry import geometry_of
from .layouts import Asked
from .locating import NO_POINTS, layout_of
from .positions import uneven
from .prescribed import (
    has_published_arrays,
    is_published_split,
    is_standard,
    located,
    prescribed_layout,
)
from .printout import Remarks, drift, printout, recipe_of, spelled
from .signs import is_periodic
from .split import Pool, split_rows
from .survey import Survey, scales_of, survey

# Training rows that show whether the grid is periodic.
JUDGED_ROWS = 256
JUDGED_FRAMES = 8


@dataclass(frozen=True)
class Usual:
    """What stands where the user gives no option, and the file would otherwise decide."""

    periodic: bool | None = None
    # Whether a collection's own test rows are used.
    published_split: bool = True
    # The last rows test, whatever else the file holds, and even if they repeat training rows.
    plain_split: bool = False
    # By an array's key and shape.
    axes: dict[str, str] = field(default_factory=dict)
    title: str | None = None
    # The keys of the coordinates. Empty if they are to be looked for.
    points: tuple[str, ...] = ()
    # The benchmark whose published files these may be, and what a table says of them.
    standard: Standard | None = None
    notes: tuple[str, ...] = ()
    citations: tuple[str, ...] = ()

    @classmethod
    def of(cls, data: DataInfo, published_split: bool) -> "Usual":
        """As a results folder has it. Release 0.1.0 knew only the plain split."""
        read = data.recipe["train"]
        fields = (read.get(side, "") for side in ("input", "points", "output"))
        axes = re.findall(r"(['\"].*?['\"] \([\d, ]*\)), axes (\w+)", "; ".join(fields))
        plain = data.is_read_as_released
        title = data.title if data.title != read["file"] else None
        points = tuple(read.get("points_key", NO_POINTS))
        return cls(data.periodic, published_split and not plain, plain, dict(axes), title, points)


def open_files(
    options: FileOptions,
    usual: Usual,
    *,
    train_size: int | None,
    test_size: int | None,
    validation: bool = False,
    resolutions: Sequence[int] | None = None,
    trajectories: bool = False,
) -> FileDataset:
    """Under `validation`, the fingerprint and the checks cover the training rows alone.

    `resolutions` are those that will be trained, the data's own by default: there must be room for
    the rows at each, and no target may vanish there.
    """
    options, only = located(usual.standard, options) if usual.standard else (options, ())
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
            train = layout_of(contents, Asked(options, usual.axes, trajectories))
            test = test_layout_of(test_contents, options, train, by_name=not usual.plain_split)
        if test and test.path.samefile(train.path) and test.fields == train.fields:
            # One set of rows, which the two parts must share out.
            test, test_size = None, test_size or train.rows
        train, test, time_step = clocked((contents, test_contents), train, test)
        if usual.standard and not is_standard(usual.standard, train, test):
            usual = replace(usual, standard=None)
        numbers = split_rows(
            Pool(train.path.name, train.rows),
            Pool(test.path.name, test.rows) if test else None,
            contents.collection.split if contents.collection and usual.published_split else None,
            train_size,
            test_size,
            options.shuffle,
            usual.standard.test_start if usual.standard else None,
        )
        share = min(1, max(resolutions or train.grid[:1]) / train.grid[0]) ** len(train.grid)
        require_room(train.path.name, sum(map(len, numbers)), int(4 * train.row_values * share))

        opened = _Opened(
            options, usual, (contents, test_contents), train, test, numbers, validation
        )
        dataset = opened.dataset(time_step)
    for resolution in resolutions or dataset.info.grid[:1]:
        dataset.check_resolution(resolution)
    return dataset


def _absolute(path: Path) -> Path:
    """A worker may start in another folder."""
    path = Path(path).expanduser()
    return path.resolve() if path.name in ("", "..") else path.absolute()


class _Opened:
    """Files whose layout and split are known, and whose chosen rows have been surveyed."""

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
        self.train, self.test, self.numbers = train, test, numbers
        # As the folder or the benchmark always has.
        self.scores_repeats = usual.plain_split or bool(usual.standard)
        self.held_out = held_out_of(len(numbers[0]), validation)
        self.trained = len(numbers[0]) - self.held_out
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
        self.strides = _shared_strides(train, test or train, periodic)
        self.domain = Grid(train.grid, periodic).strided(self.strides[0])
        coarser = [1] if train.is_scattered else self.domain.strides().values()
        marked = min(train.frames, (train if validation else test or train).frames)
        parts = zip((train, test or train), contents, numbers, self.strides, strict=True)
        self.selections: list[Selection] = []
        self.surveys: list[Survey] = []
        # Of the points in each part's rows, where they differ.
        self.counts: list[np.ndarray | None] = []
        for layout, source, rows, stride in list(parts)[: 1 if validation else 2]:
            counts = layout.counts(source)
            self.counts.append(None if counts is None else counts[rows])
            self.surveys.append(found := survey(layout, source, rows, stride, coarser, marked))
            self.selections.append(Selection(layout, rows, found.checksums, stride, found.zeros))

    def _judge_periodic(self) -> bool:
        layout = self.train.thinned(JUDGED_FRAMES)
        count = min(self.trained, JUDGED_ROWS, max(2, 8 * BLOCK_VALUES // layout.row_values))
        blocks = [each.pairs for each in layout.blocks(self.contents, self.numbers[0][:count])]
        inputs, targets = map(np.concatenate, zip(*blocks, strict=True))
        # Each frame counts as a row.
        frames = targets.reshape(-1, layout.channels[1], *layout.grid)
        with np.errstate(all="ignore"):  # The survey names a row that is not finite.
            return is_periodic(Pairs(inputs, frames))

    def dataset(self, time_step: float | None) -> FileDataset:
        scored, repeats = self._scored()
        finer = self.strides[1] > 1 and not (self.held_out or self.usual.plain_split)
        geometry = geometry_of(self.train, self.surveys, self.counts, self.trained)
        irregular = None if geometry else uneven(self.contents.main, self.train.grid)
        remarks = Remarks(
            geometry=geometry,
            train=self.train,
            test=self.test,
            domain=self.domain,
            time_step=time_step,
            finer=finer,
            scored="validation" if self.held_out else "test",
            repeats=repeats,
            repeats_scored=self.scores_repeats,
            is_standard=bool(self.usual.standard),
            is_unlike_standard=not self._has_published_arrays(),
            shuffle=self.options.shuffle,
            drift=self._drift(),
            uneven=irregular.key if irregular else None,
        )
        info = DataInfo(
            title=self.options.title or self.usual.title or self.train.path.name,
            generated=False,
            fingerprint=digest(list(self._fingerprint(finer))),
            grid=self.domain.shape,
            in_channels=self.train.channels[0],
            out_channels=self.train.channels[1],
            periodic=self.domain.periodic,
            geometry=geometry,
            frames=self.train.frames,
            time_step=time_step,
            target_scales=scales_of(self.train, self.surveys[0], self.trained),
            recipe={
                "train": recipe_of(self.train, self.numbers[0]),
                "test": recipe_of(self.test or self.train, self.numbers[1]),
                "shuffle": self.options.shuffle,
                "plain_split": self.usual.plain_split,
                "repeats_left_out": 0 if self.scores_repeats else repeats,
                **self._standing(),
            },
            notes=(*self.usual.notes, *remarks.notes()),
            citations=self.usual.citations,
        )
        selections: dict[Part, Selection] = {
            "train": self.selections[0].only(slice(self.trained)),
            "test": scored,
        }
        return FileDataset(
            train_size=self.trained,
            test_size=len(scored.numbers),
            held_out=self.held_out,
            description=info,
            printout=tuple(printout(self.contents, remarks, self.numbers, self.judged)),
            selections=selections,
            finer=scored.layout.grid[:1] if finer else (),
        )

    def _has_published_arrays(self) -> bool:
        standard, layouts = self.usual.standard, (self.train, self.test or self.train)
        return bool(standard and all(has_published_arrays(standard, each) for each in layouts))

    def _standing(self) -> dict[str, bool]:
        """For the recipe. A report quotes published errors beside those on the published data."""
        if not (standard := self.usual.standard):
            return {}
        alike = self._has_published_arrays() and is_published_split(standard, self.numbers)
        return {"standard_split": True} | (
            {"published": True} if alike and not self.held_out else {}
        )

    def _scored(self) -> tuple[Selection, int]:
        """The rows to score, and how many of those set aside for it repeat training rows."""
        aside = slice(self.trained if self.held_out else 0, None)
        selection = self.selections[-1].only(aside)
        repeated = np.isin(self.surveys[-1].marks[aside], self.surveys[0].marks[: self.trained])
        if self.scores_repeats:
            return selection, int(repeated.sum())
        if repeated.all():
            raise InputError(
                f"the {'validation' if self.held_out else 'test'} rows in "
                f"{selection.layout.path.name} are the training rows over again, "
                "so none is left to score"
            )
        return selection.only(~repeated), int(repeated.sum())

    def _fingerprint(self, finer: bool) -> Iterator[object]:
        yield from (self.domain.shape, *self.train.channels)
        yield [each.digests for each in self.surveys]
        if self.train.frames:
            yield {"frames": [each.layout.frames for each in self.selections]}
        if self.train.points:
            counts = [each if each is None else each.tolist() for each in self.counts]
            yield {"components": self.train.components, "counts": counts}
        if self.options.shuffle is not None:
            yield [digest(np.argsort(each.numbers).tolist()) for each in self.selections]
        if finer:
            yield digest(self.surveys[1].checksums.tolist())

    def _drift(self) -> str | None:
        """How the rows are ordered, where that makes the scored ones unlike the training rows."""
        if self.options.shuffle is not None or (self.test and not self.held_out):
            return None
        numbers = np.concatenate([each.numbers for each in self.selections])
        features = np.concatenate([each.features for each in self.surveys])
        return drift(self.contents, self.train, numbers, features)


def _shared_strides(train: Layout, test: Layout, periodic: bool) -> tuple[int, int]:
    """From each part's grid to the finest that striding gives from both."""

    def strides(periodic: bool) -> tuple[int, int] | None:
        return Grid(train.grid, periodic).shared_strides(Grid(test.grid, periodic))

    if shared := (1, 1) if train.grid == test.grid or train.is_scattered else strides(periodic):
        return shared
    other = "--no-periodic if they hold both ends" if periodic else "--periodic if they wrap"
    raise InputError(
        f"{train.path.name} has {spelled(train.grid)} points and {test.path.name} has "
        f"{spelled(test.grid)}, and striding gives no grid from both; use files on one grid"
        + (f", or {other}" if strides(not periodic) and not train.points else "")
    )
