"""Makes a dataset of files whose layout and split are known: one grid, the checks, the facts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...config.options import FileOptions
from ...core.domain import Grid
from ...core.errors import InputError
from ...core.io import digest
from ...core.protocol import DataInfo, FileReading, Geometry
from ..dataset import Pairs, Part, held_out_of
from ..holding import BLOCK_VALUES
from ..leaks import leaked, leaked_or_refused
from .accounts import lone_families
from .benchmarks import (
    has_published_arrays,
    is_published_split,
)
from .contents import Contents
from .dataset import FileDataset, ReadingSummary, Selection
from .extras import channel_groups
from .infer.coordinates import lengths_of, per_sample_arrays, uneven_axis
from .infer.keys import is_boolean
from .infer.signs import has_trend, is_periodic, sorting_key
from .infer.split import MOST_SAMPLES, Split
from .layout import Layout
from .parts import Reader, cut_to, frame_counts
from .survey import geometry_of
from .surveyed import Surveyed, file_part, part_summary, published_scaling, scored_layout, unused_in
from .usual import Usual

# How many training samples, and frames of each, decide whether the grid is periodic.
JUDGED_SAMPLES = 256
JUDGED_FRAMES = 8


@dataclass(frozen=True)
class Opened:
    """Files whose layout and split are known. Their samples are surveyed on first use."""

    reader: Reader
    usual: Usual
    # Of the training samples, and of the test samples.
    contents: tuple[Contents, Contents]
    # The test samples' layout, if they have their own file or arrays.
    apart: Layout | None
    split: Split
    validation: bool
    history: int
    horizon: int | None
    zeros_left_out: tuple[int, int] = (0, 0)

    @property
    def options(self) -> FileOptions:
        return self.reader.request.options

    @cached_property
    def train(self) -> Layout:
        counts = frame_counts(self.contents[0], self.reader.train, self.split.train)
        return cut_to(self.reader.train, int(counts.max()))

    @cached_property
    def test(self) -> Layout:
        return scored_layout(self.contents[1], self.apart or self.reader.train, self.split.test)

    @cached_property
    def held_out(self) -> int:
        return held_out_of(len(self.split.train), self.validation)

    @property
    def trained(self) -> int:
        return len(self.split.train) - self.held_out

    @property
    def scores_repeats(self) -> bool:
        """Published errors are over all of a benchmark's own test samples, so none is left out."""
        return bool(self.usual.standard) and not self.validation and self.options.shuffle is None

    @cached_property
    def told_periodic(self) -> bool | None:
        """Whether the grid is periodic, unless the values must show that."""
        if self.train.points and self.options.periodic:
            raise InputError(
                f"--periodic needs a uniform grid, and {self.train.points[0].key!r} places the "
                f"points of {self.train.path.name}; to take them as one, give --points-key none"
            )
        told = self.options.periodic, self.usual.periodic, self.declared_periodic
        return False if self.train.points else next((one for one in told if one is not None), None)

    @property
    def declared_periodic(self) -> bool | None:
        return self.contents[0].collection.periodic if self.contents[0].collection else None

    @cached_property
    def periodic(self) -> bool:
        if self.told_periodic is not None:
            return self.told_periodic
        layout = self.train.thinned(JUDGED_FRAMES)
        count = min(self.trained, JUDGED_SAMPLES, max(2, 8 * BLOCK_VALUES // layout.sample_values))
        blocks = [
            block.pairs for block in layout.blocks(self.contents[0], self.split.train[:count])
        ]
        inputs, targets = map(np.concatenate, zip(*blocks, strict=True))
        # Each frame counts as a sample.
        frames = targets.reshape(-1, layout.channels[1], *layout.grid)
        with np.errstate(all="ignore"):  # The survey names a sample that is not finite.
            return is_periodic(Pairs(inputs, frames), inputs[:, -1:] > 0 if layout.mask else None)

    @cached_property
    def strides(self) -> tuple[int, int]:
        return shared_strides(self.train.path.name, self.train.grid, self.test, self.periodic)

    @cached_property
    def domain(self) -> Grid:
        lengths = lengths_of(self.contents[0], self.train, self.periodic)
        return Grid(self.train.grid, self.periodic, lengths).strided(self.strides[0])

    @property
    def is_finer(self) -> bool:
        """Whether the test samples are also scored on their own, finer grid."""
        return self.strides[1] > 1 and not self.held_out

    @cached_property
    def parts(self) -> list[Surveyed]:
        """The training samples and, unless some of those are scored, the test samples."""
        counts = frame_counts(self.contents[0], self.train, self.split.train)
        marked = min(counts.min(), (self.train if self.validation else self.test).frames)
        parts = zip(self.contents, (self.train, self.test), self.split, self.strides, strict=False)
        return [
            self._surveyed(*part, marked=max(int(marked), 1))
            for part in list(parts)[: 1 if self.validation else 2]
        ]

    def _surveyed(
        self, contents: Contents, layout: Layout, numbers: np.ndarray, stride: int, marked: int = 1
    ) -> Surveyed:
        coarser = [1] if self.train.is_scattered else self.domain.strides().values()
        return Surveyed.of(contents, layout, numbers, stride, coarser, marked)

    @property
    def scored_span(self) -> slice:
        """The frames of a sample that are scored."""
        if not self.train.frames:
            return slice(0, None)
        return slice(self.history, self.horizon and self.history + self.horizon)

    def without_zeros(self) -> "Opened":
        """The same files without the samples whose targets are zero. No other changes its part."""
        trained = self.scored_span if self.validation else slice(self.scored_span.start, None)
        kept = [self.split.train, self.split.test]
        for place, (part, span) in enumerate(
            zip(self.parts, (trained, self.scored_span), strict=False)
        ):
            kept[place] = kept[place][~part.selection.zero_targets(span)]
            if not len(kept[place]):
                raise InputError(
                    f"{part.selection.layout.path.name}: all the {('training', 'test')[place]} "
                    "samples have targets of zero; look at --output-key and any --mask-key"
                )
        left_out = len(self.split.train) - len(kept[0]), len(self.split.test) - len(kept[1])
        split = self.split._replace(train=kept[0], test=kept[1])
        return replace(self, split=split, zeros_left_out=left_out) if any(left_out) else self

    def dataset(self) -> FileDataset:
        train, trained = self.parts[0], slice(self.trained)
        scored, repeats = self._scored()
        selections: dict[Part, Selection] = {"train": train.selection.only(trained), "test": scored}
        try:
            own, fault = self._own_validation(), None
        except InputError as error:
            # Few recipes need them, so the data is not refused. The plan gives the reason.
            own, fault = None, str(error)
        if own:
            selections["validation"] = own
        collection, counts = self.contents[0].collection, train.frames[trained]
        groups = channel_groups(self.train, collection)
        info = DataInfo(
            title=self.options.title or self.usual.title or self.train.path.name,
            fingerprint=digest(list(self._fingerprint())),
            grid=self.domain.shape,
            in_channels=self.train.channels[0],
            out_channels=self.train.channels[1],
            periodic=self.domain.periodic,
            geometry=self._geometry(self.parts),
            frames=self.train.frames,
            time_step=self.reader.time_step,
            frame_counts=tuple(counts.tolist()) if (counts < self.train.frames).any() else (),
            has_mask=bool(self.train.mask),
            forcing_channels=self.train.forcing_channels,
            lengths=self.domain.lengths,
            published_metrics=self._published_metrics(scored.layout.frames),
            published_scaling=published_scaling(
                self.contents[0], self.train, self.split.train[trained], groups
            ),
            validation_size=len(own.numbers) if own else 0,
            validation_fingerprint=digest(own.checksums.tolist()) if own else "",
            channel_groups=groups,
            target_scales=train.scales(self.trained),
            reading=self._reading(repeats),
            notes=self.usual.notes,
            citations=self.usual.citations,
        )
        return FileDataset(
            train_size=self.trained,
            test_size=len(scored.numbers),
            held_out=self.held_out,
            description=info,
            summary=self._summary(own, fault),
            selections=selections,
            reader=self.reader,
            finer=scored.layout.grid[:1] if self.is_finer else (),
            marks=train.survey.marks.only(trained),
        )

    def _geometry(self, parts: list[Surveyed]) -> Geometry | None:
        surveys, points = [part.survey for part in parts], [part.points for part in parts]
        geometry = geometry_of(self.train, surveys, points, self.trained)
        if geometry and geometry.sharing == "shared" and self.train.has_only_points:
            raise InputError(
                "the points would be the only input, and all samples have the same ones; name "
                f"what tells the samples apart with --input-key: {self.contents[0]}"
            )
        return geometry

    def _scored(self) -> tuple[Selection, int]:
        """The samples to score, and how many of those set aside for it repeat training samples."""
        found, aside = self.parts[-1], slice(self.trained if self.held_out else 0, None)
        if (found.frames[aside] < found.selection.layout.frames).any():
            # Held-out trajectories are scored as far as the shortest goes, and never on padding.
            numbers, aside = self.split.train[aside], slice(None)
            layout = scored_layout(self.contents[0], self.train, numbers)
            found = self._surveyed(self.contents[0], layout, numbers, self.strides[0])
        selection, test = found.selection.only(aside), found.survey.marks.only(aside)
        train = self.parts[0].survey.marks.only(slice(self.trained))
        if self.scores_repeats:
            return selection, int(leaked(train, test, self.history, self.horizon).sum())
        source, validation = selection.layout.path.name, bool(self.held_out)
        repeated = leaked_or_refused(
            train, test, self.history, self.horizon, source=source, validation=validation
        )
        return selection.only(~repeated), int(repeated.sum())

    def _own_validation(self) -> Selection | None:
        """The data's own validation samples, without any that are also trained or tested on."""
        contents, layout, numbers = self.contents[0], self.reader.train, self.split.validation
        if not len(numbers):
            is_fixed = self.usual.standard and self.usual.standard.is_fixed
            found = None if is_fixed else self.reader.validation(contents)
            if not found or (found.path, found.targets) == (self.test.path, self.test.targets):
                return None
            layout, numbers = found, np.arange(found.samples)
        layout = scored_layout(contents, layout, numbers)
        strides = {self.test.grid: self.strides[1], self.train.grid: self.strides[0]}
        stride = 1 if layout.is_scattered else strides.get(layout.grid)
        if not stride:
            raise InputError(f"{layout.targets[0].key!r} is not on the training samples' grid")
        if 0 < layout.frames <= self.history:
            raise InputError(f"{layout.targets[0].key!r} has no frames beyond those given")
        part = self._surveyed(contents, layout, numbers, stride)
        if self._geometry([*self.parts, part]) != self._geometry(self.parts):
            raise InputError(f"{layout.points[0].key!r} has other points than all other samples")
        unfit = part.selection.zero_targets(self.scored_span)
        for other in self.parts:
            unfit |= leaked(other.survey.marks, part.survey.marks, self.history, self.horizon)
        if unfit.all():
            raise InputError("each of them repeats a training or a test sample, or is zero")
        return part.selection.only(~unfit)

    def _published_metrics(self, frames: int) -> tuple[str, ...]:
        if not (collection := self.contents[0].collection):
            return ()
        steps = len(range(frames)[self.scored_span])
        reached = tuple(name for name, least in collection.rollout_metrics if steps >= least)
        return reached or collection.metrics

    def _fingerprint(self) -> Iterator[object]:
        """All that identifies the data. Any change here keeps stored results from being reused."""
        selections = [part.selection for part in self.parts]
        yield from (self.domain.shape, *self.train.channels)
        yield [part.survey.digests for part in self.parts]
        if self.train.frames:
            yield {"frames": [selection.layout.frames for selection in selections]}
        if self.train.points:
            counts = [None if part.points is None else part.points.tolist() for part in self.parts]
            yield {"components": self.train.components, "counts": counts}
        if self.options.shuffle is not None:
            yield [digest(np.argsort(selection.numbers).tolist()) for selection in selections]
        if self.is_finer:
            yield digest(selections[1].checksums.tolist())
        if self.train.mask or self.train.forcing:
            yield {"mask": bool(self.train.mask), "forcing": self.train.forcing_channels}
        if np.ptp(self.parts[0].frames):
            yield {"frame_counts": self.parts[0].frames.tolist()}

    def _reading(self, repeats: int) -> FileReading:
        train, test, standard, contents = (
            self.train,
            self.test,
            self.usual.standard,
            self.contents[0],
        )
        alike = published = False
        if standard:
            alike = has_published_arrays(standard, train) and has_published_arrays(standard, test)
            published = alike and is_published_split(standard, self.split[:2]) and not self.held_out
        uneven = None if train.points else uneven_axis(contents.main, train.grid)
        is_sorted, sorted_by = self._order()
        tested = file_part(test, self.split.test)
        if test.path.name == train.path.name and not test.path.samefile(train.path):
            tested = tested.replaced(file=f"{test.path.resolve().parent.name}/{test.path.name}")
        return FileReading(
            train=file_part(train, self.split.train),
            test=tested,
            collection=contents.collection.name if contents.collection else None,
            shuffle=self.options.shuffle,
            repeats_left_out=0 if self.scores_repeats else repeats,
            repeats_scored=repeats if self.scores_repeats else 0,
            zeros_left_out=self.zeros_left_out,
            standard_split=bool(standard),
            unlike_standard=bool(standard) and not alike,
            published=published,
            grids=(train.grid, test.grid) if train.grid != test.grid else None,
            finer_test_grid=self.is_finer,
            uneven_key=uneven.key if uneven else None,
            has_uneven_times=self.reader.has_uneven_times,
            is_sorted=is_sorted,
            sorted_by=sorted_by,
            lone_families=self._lone_families(),
        )

    def _lone_families(self) -> tuple[tuple[str, int], ...]:
        if self.apart and not self.held_out:
            return ()
        scored = self.split.train[self.trained :] if self.held_out else self.split.test
        key, trained = self.train.targets[0].key, self.split.train[: self.trained]
        return lone_families(self.contents[0], key, self.train.is_chained, trained, scored)

    def _order(self) -> tuple[bool, str | None]:
        """Whether the samples are sorted, and by which array, if that makes the split unfair."""
        if self.options.shuffle is not None or (self.apart and not self.held_out):
            return False, None
        numbers = np.concatenate([part.selection.numbers for part in self.parts])
        if self.train.samples <= MOST_SAMPLES:
            arrays = per_sample_arrays(self.contents[0].main, self.train)
            if (key := sorting_key(arrays, self.train.samples, numbers)) is not None:
                return True, key
        features = np.concatenate([part.survey.features for part in self.parts])
        return has_trend(numbers, features), None

    def _summary(self, own: Selection | None, fault: str | None) -> ReadingSummary:
        is_shuffled, (contents, test_contents) = self.options.shuffle is not None, self.contents
        layouts = [self.train, self.test, *([own.layout] if own else [])]
        used = {field.key for layout in layouts for field in layout.fields}
        # A solver that writes a file for each field repeats the points in each.
        used |= {array.key for array in contents.main if contents.points_of(array) is array}
        idle = [array for array in contents.main if array.key not in used]
        on_grid = (array for array in idle if set(self.train.grid) <= set(array.shape))
        # A collection's own arrays of that kind, such as The Well's, mark its boundaries.
        has_choice = not (self.train.mask or contents.collection)
        masks = [array for array in on_grid if has_choice and is_boolean(array)]
        arrays = [array for array in per_sample_arrays(idle, self.train) if array not in masks]
        files = unused_in(contents, [one for one in layouts if one.path == self.train.path])
        if self.test.path != self.train.path:
            files += unused_in(test_contents, [self.test])
        taken = len(self.split.train) + len(self.split.test) + sum(self.zeros_left_out)
        return ReadingSummary(
            train=part_summary(self.train, self.split.train, is_shuffled),
            test=part_summary(self.test, self.split.test, is_shuffled),
            validation=part_summary(own.layout, own.numbers, is_shuffled) if own else None,
            validation_fault=fault,
            has_test_arrays=bool(self.apart) and self.test.path == self.train.path,
            left_over=0 if self.apart else self.train.samples - taken,
            unused=tuple((array.key, array.shape) for array in arrays),
            unused_masks=tuple((array.key, array.shape) for array in masks),
            unused_files=files,
            is_periodicity_judged=self.told_periodic is None,
            declared_periodic=self.declared_periodic,
        )


def shared_strides(
    name: str, grid: tuple[int, ...], test: Layout, periodic: bool
) -> tuple[int, int]:
    """The strides to the finest grid that both the training data `name` and `test` can give."""

    def strides(periodic: bool) -> tuple[int, int] | None:
        return Grid(grid, periodic).shared_strides(Grid(test.grid, periodic))

    if shared := (1, 1) if grid == test.grid or test.is_scattered else strides(periodic):
        return shared
    grids = [" x ".join(map(str, shape)) for shape in (grid, test.grid)]
    other = "--no-periodic if they hold both ends" if periodic else "--periodic if they wrap"
    raise InputError(
        f"{name} has {grids[0]} points and {test.path.name} has {grids[1]}, "
        "and striding gives no grid from both; use files on one grid"
        + (f", or {other}" if strides(not periodic) and not test.points else "")
    )
