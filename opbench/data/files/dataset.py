"""The samples of a user's files, as a dataset."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...core.errors import InputError
from ...core.protocol import DataInfo, RolloutProtocol
from ..dataset import Block, Dataset, OnProgress, Part
from ..holding import BLOCK_VALUES
from ..leaks import Marks
from . import index
from .accounts import Unused
from .contents import Contents, open_contents
from .layout import Layout
from .parts import Reader
from .survey import checksums_of, name_sample

# The fewest points along an axis at a default resolution, by the number of dimensions.
COARSEST_DEFAULT = {1: 32, 2: 16, 3: 16}
# Samples with this many values in all are kept once read, because probes and other grids ask for
# them again, and some formats can only be loaded whole.
KEPT_VALUES = 32 * BLOCK_VALUES


@dataclass(frozen=True, eq=False)
class Selection:
    """Some samples of a file, in the order of their use, as they were when it was opened."""

    layout: Layout
    numbers: np.ndarray
    checksums: np.ndarray
    # From the file's grid to the one that the training and the test samples share.
    stride: int
    # By stride: (samples, frames), true where a target is zero at every point.
    zeros: dict[int, np.ndarray]
    # Each sample's own number of frames. A pair has none.
    frames: np.ndarray
    has_cells: bool

    def only(self, places: np.ndarray | slice) -> "Selection":
        return replace(
            self,
            numbers=self.numbers[places],
            checksums=self.checksums[places],
            zeros={stride: flags[places] for stride, flags in self.zeros.items()},
            frames=self.frames[places],
        )

    def zero_targets(self, frames: slice, stride: int = 1) -> np.ndarray:
        """For each sample, whether it has some of these frames, and all are zero everywhere."""
        has_some = np.maximum(self.frames, 1) > frames.start
        return np.logical_and(self.zeros[stride][:, frames].all(1), has_some)

    def name_zero_target(self, frames: slice, stride: int) -> str:
        """The first sample of `zero_targets`, for an error message."""
        number = self.numbers[self.zero_targets(frames, stride)].min()
        with contents_of(self.layout) as contents:
            channel = frames.start * self.layout.channels[1]
            name = name_sample(self.layout, 1, channel, number, contents)
        is_several = len(range(self.layout.frames)[frames]) > 1
        return f"{name}, with all its later scored times," if is_several else name

    def blocks(self, count: int | None) -> Iterator[Block]:
        """The first `count` samples on the file's own grid. Refuses values that have changed."""
        with contents_of(self.layout) as contents:
            for block in self.layout.blocks(contents, self.numbers[:count]):
                if not np.array_equal(checksums_of(block.pairs), self.checksums[block.places]):
                    index.forget(self.layout.path)
                    raise self.layout.changed()
                yield block


def contents_of(layout: Layout) -> AbstractContextManager[Contents]:
    """Open a layout's file or folder again."""
    return open_contents(layout.path, layout.only, frames=layout.joins_frames)


@lru_cache(maxsize=1)
def _kept(selection: Selection, count: int | None) -> list[Block]:
    return list(selection.blocks(count))


class PartSummary(NamedTuple):
    """Which of a file's samples were chosen for training, or for testing."""

    size: int
    # The number of samples that they were chosen from.
    total: int
    # The first and the last index of each run of consecutive samples. Empty if they were shuffled.
    runs: tuple[tuple[int, int], ...]
    # The number of frames in each, or zero for pairs.
    frames: int


class ReadingSummary(NamedTuple):
    """Facts about a reading that the plan prints. Records store only the `FileReading`."""

    train: PartSummary
    test: PartSummary
    # The data's own validation samples, or why those that it has cannot be used.
    validation: PartSummary | None = None
    validation_fault: str | None = None
    # Whether the test samples have arrays of their own in the training file.
    has_test_arrays: bool = False
    # How many samples neither train nor test, where both parts come from the same arrays.
    left_over: int = 0
    # The key and the shape of each array that has values for every sample, and is not read.
    unused: tuple[tuple[str, tuple[int, ...]], ...] = ()
    # The same for arrays of true and false on the grid, which may be meant as a mask.
    unused_masks: tuple[tuple[str, tuple[int, ...]], ...] = ()
    unused_files: tuple[Unused, ...] = ()
    # Whether the values decided if the grid is periodic; and what the file says, if anything.
    is_periodicity_judged: bool = False
    declared_periodic: bool | None = None


@dataclass(frozen=True)
class FileDataset(Dataset):
    """A user's files. Any process reads the values anew, and checks them against checksums."""

    train_size: int
    test_size: int
    held_out: int
    description: DataInfo
    summary: ReadingSummary
    selections: dict[Part, Selection]
    reader: Reader
    # The test file's own resolution, if that is finer than the training file's.
    finer: tuple[int, ...] = ()
    # Of trajectories: which frames will be scored, once that is known.
    rollout: RolloutProtocol | None = None
    # Of the training samples, on the finest grid. They stay in the process that opened the files.
    marks: Marks | None = field(default=None, compare=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "marks": None}

    @cached_property
    def zero_samples(self) -> dict[int, tuple[Selection, slice]]:
        """By stride, samples of which some have zero targets there, and the frames that count."""
        # The first frame is always given, and a system may well start from rest.
        trained = scored = slice(1 if self.info.frames else 0, None)
        if self.rollout:
            trained = slice(self.rollout.history, None)
            scored = slice(trained.start, trained.start + self.rollout.horizon)
        spans: dict[Part, slice] = {"test": scored, "train": trained}
        return {
            stride: (selection, frames)
            for part, frames in spans.items()
            if (selection := self.selections.get(part))
            for stride in selection.zeros
            if selection.zero_targets(frames, stride).any()
        }

    @property
    def info(self) -> DataInfo:
        return self.description

    @property
    def scored_frames(self) -> int:
        return self.selections["test"].layout.frames

    @property
    def validation_frames(self) -> int:
        return self.selections.get("validation", self.selections["test"]).layout.frames

    def resolutions(self) -> list[int]:
        """The resolutions that striding gives, without those at which a target is zero."""
        return [
            size for size in self.info.resolutions() if self._stride(size) not in self.zero_samples
        ]

    def _stride(self, resolution: int) -> int:
        self.info.shape_at(resolution)
        return 1 if self.info.counts else self.info.domain.stride_for(resolution)

    def default_resolutions(self) -> tuple[int, ...]:
        """The data's own resolution and some coarser ones, ascending."""
        domain, coarsest = self.info.domain, COARSEST_DEFAULT[len(self.info.grid)]
        wanted = [1]
        while 2 * wanted[-1] in domain.strides().values():
            wanted.append(2 * wanted[-1])
        # Where halving stops early, as from 421 points, thirds and fifths fill in.
        if 2 * wanted[-1] <= min(domain.shape) / coarsest:
            wanted += [3, 5]
        strides = ((size, domain.stride_for(size)) for size in self.resolutions())
        return tuple(
            size
            for size, stride in strides
            if stride == 1 or (stride in wanted and min(domain.at(size).shape) >= coarsest)
        )

    def check_resolution(self, resolution: int) -> None:
        """Refuse a resolution that striding cannot give, or at which a target vanishes."""
        if (stride := self._stride(resolution)) not in self.zero_samples:
            return
        selection, frames = self.zero_samples[stride]
        where = " inside its mask" if selection.layout.mask else ""
        remedy = "give --skip-zero-targets to leave out such samples"
        if 1 not in self.zero_samples:
            remedy = "choose other --resolutions"
        raise InputError(
            f"{selection.name_zero_target(frames, stride)} has zero norm at resolution "
            f"{resolution}{where}, so its relative error is undefined; {remedy}"
        )

    def training_marks(self, resolution: int) -> Marks:
        if self.marks and resolution == self.info.grid[0]:
            return self.marks
        return super().training_marks(resolution)

    def triangles(self, part: Part, place: int) -> np.ndarray | None:
        selection = self.selections[part]
        if not (selection.has_cells and selection.layout.is_scattered):
            return None
        with contents_of(selection.layout) as contents:
            return contents.triangles(selection.layout.points[0].key, selection.numbers[place])

    def shape_at(self, resolution: int) -> tuple[int, ...]:
        if resolution in self.finer:
            return self.selections["test"].layout.grid
        return super().shape_at(resolution)

    def prepare(self, parts: tuple[Part, ...], on_progress: OnProgress) -> None:
        """Opening the files has checked their values already."""

    def blocks(self, part: Part, resolution: int, count: int | None = None) -> Iterator[Block]:
        selection, stride = self.selections[part], 1
        if resolution not in self.finer:
            self.check_resolution(resolution)
            stride = selection.stride * self._stride(resolution)
        small = len(selection.numbers[:count]) * selection.layout.sample_values <= KEPT_VALUES
        keep = small and (part == "test" or count is not None)
        for places, pairs in _kept(selection, count) if keep else selection.blocks(count):
            yield Block(places, pairs.strided(stride))
