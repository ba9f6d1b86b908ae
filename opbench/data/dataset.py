"""The one form in which the harness sees data, whether generated or read from a file."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from ..store.protocol import DataInfo

Part = Literal["train", "test"]
# Called with the rows done and the rows in all.
OnProgress = Callable[[int, int], None]


class Pairs(NamedTuple):
    """Contiguous, writable float32 arrays of shape (rows, channels, *grid)."""

    inputs: np.ndarray
    targets: np.ndarray

    def first(self, count: int | None) -> "Pairs":
        return Pairs(self.inputs[:count], self.targets[:count])


class Dataset(ABC):
    """Data that any process can read. Subclasses are small, frozen and picklable."""

    train_size: int
    test_size: int

    @property
    @abstractmethod
    def info(self) -> DataInfo:
        """Known without generating anything, though `prepare` may add checks to its recipe."""

    def resolutions(self) -> list[int]:
        """All that it can be read at, ascending."""
        return list(self.info.domain.strides())

    def check_resolution(self, resolution: int) -> None:
        self.info.domain.stride_for(resolution)

    @abstractmethod
    def prepare(self, parts: tuple[Part, ...], on_progress: OnProgress) -> None:
        """Do the slow work, once, before training: generate these parts, or check their values."""

    @abstractmethod
    def read(self, part: Part, resolution: int, count: int | None = None) -> Pairs:
        """The rows of a part, or its first `count`, strided to a resolution."""
