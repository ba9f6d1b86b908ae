"""The one form in which the harness sees data, whether generated or read from a file."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from ..errors import InputError
from ..store.protocol import DataInfo

Part = Literal["train", "test"]
# Called with the rows done and the rows in all.
OnProgress = Callable[[int, int], None]

SMALLEST_RESOLUTION = 4


class Pairs(NamedTuple):
    """Contiguous, writable float32 arrays of shape (rows, channels, *grid)."""

    inputs: np.ndarray
    targets: np.ndarray


class Dataset(ABC):
    """Data that any process can read. Subclasses are small, frozen and picklable."""

    train_size: int
    test_size: int

    @property
    @abstractmethod
    def info(self) -> DataInfo:
        """Known without generating anything, though `prepare` may add checks to its recipe."""

    @abstractmethod
    def prepare(self, parts: tuple[Part, ...], on_progress: OnProgress) -> None:
        """Do the slow work, once, before training: generate these parts, or check their values."""

    @abstractmethod
    def read(self, part: Part, resolution: int) -> Pairs:
        """All rows of a part, strided to a resolution."""


def strides(info: DataInfo) -> dict[int, int]:
    """Each resolution that striding can give, from the coarsest, with its stride."""
    end = 0 if info.periodic else 1
    cells = [size - end for size in info.grid]
    return {
        cells[0] // stride + end: stride
        for stride in range(max(min(cells), 1), 0, -1)
        if all(count % stride == 0 for count in cells)
        and (stride == 1 or min(cells) // stride + end >= SMALLEST_RESOLUTION)
    }


def stride_for(info: DataInfo, resolution: int) -> int:
    possible = strides(info)
    if resolution not in possible:
        raise InputError(
            f"the data cannot give resolution {resolution}; "
            f"choose from {', '.join(map(str, possible))}"
        )
    return possible[resolution]


def grid_at(info: DataInfo, resolution: int) -> tuple[int, ...]:
    stride = stride_for(info, resolution)
    return tuple(len(range(0, size, stride)) for size in info.grid)
