"""What is known of a public collection's data set, beyond the axes of its arrays."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from ..arrays import Array

Arrays = dict[str, Array]
Use = Literal["input", "output", "both"] | None


@dataclass(frozen=True)
class PublishedSplit:
    """The samples that a collection's own loader tests and validates on. The others train."""

    # None stands for a tenth of the file.
    test_size: int | None = None
    # The validation samples lie just before the test samples.
    validation_size: int = 0
    tests_on_first: bool = False
    # The index after the last test sample, if the file goes on beyond it.
    end: int | None = None

    def test(self, total: int) -> range | None:
        """The test samples in a file of `total`, or None if it is too small to hold them."""
        size = self.test_size or total // 10
        stop = size if self.tests_on_first else self.end or total
        return range(stop - size, stop) if 0 < size <= stop <= total else None

    def parts(self, total: int) -> tuple[range, range, range] | None:
        """The training, validation and test samples, or None if too few would train."""
        if not (test := self.test(total)):
            return None
        validation = range(test.start - self.validation_size, test.start)
        train = range(test.stop, total) if self.tests_on_first else range(validation.start)
        return (train, validation, test) if len(train) >= len(test) else None


@dataclass(frozen=True)
class Collection:
    """A data set of a public collection, such as PDEBench."""

    name: str
    # Files of one folder that agree in this are joined, as the chunks of one set.
    data_set: str = ""
    # None if its test samples have their own group or folder, or if it sets none aside.
    split: PublishedSplit | None = None
    # The metrics of its published errors. A rollout's come with the steps that each one needs.
    metrics: tuple[str, ...] = ()
    rollout_metrics: tuple[tuple[str, int], ...] = ()
    # Whether those are taken on fields with mean 0 and deviation 1, or on fields from 0 to 1.
    scaling: Literal["standard", "range"] | None = None
    # The key of the array that has several channels; those that the loader takes, if not all; and
    # those that make up each physical quantity.
    solution: str = ""
    channels: tuple[int, ...] = ()
    groups: tuple[tuple[int, ...], ...] = ()
    # The value that marks a solid body in the first input. No error counts inside the body.
    body: float | None = None
    # None if the files do not say.
    periodic: bool | None = None
    # The loader takes every so many frames for a rollout; and whether it ignores their times.
    frame_stride: int = 1
    ignores_times: bool = False
    # Where a folder's trajectories differ in length: each one's frames, by its array's key.
    frame_counts: Mapping[str, tuple[int, ...]] = field(default_factory=dict, compare=False)


# A collection, and those of a file's arrays that it describes. None if the file is not from it.
Known = tuple[Collection, Arrays] | None


def described(arrays: Arrays, keys: str, axes: str, use: Use = "both") -> Arrays:
    """Those of the space-separated keys that the file has, with these axes and this use."""
    return {key: replace(arrays[key], axes=axes, use=use) for key in keys.split() if key in arrays}


def numbers_for_samples(arrays: Arrays, key: str) -> Arrays:
    """The array of this key as an input, if it holds one number for each sample."""
    if key not in arrays or any(size > 1 for size in arrays[key].shape[1:]):
        return {}
    return described(arrays, key, "n".ljust(len(arrays[key].shape), "1"), "input")


def unnumbered(path: Path) -> str:
    return re.sub(r"\d+$", "", path.stem)
