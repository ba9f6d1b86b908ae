"""The one form in which the harness sees data, whether generated or read from a file."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from ..core.errors import InputError
from ..core.protocol import DataInfo
from .holding import BLOCK_VALUES, Ragged, Spilled, fits_in_memory

if TYPE_CHECKING:
    from .leaks import Marks

# Under --validate, "test" is the held-out training samples. Only some files have "validation".
Part = Literal["train", "validation", "test"]
PARTS: tuple[Part, ...] = ("train", "test")
# Called with the number of samples that are done, and the number in all.
OnProgress = Callable[[int, int], None]


class Pairs(NamedTuple):
    """Inputs and targets in float32, each of shape (samples, channels, *grid).

    Each is a NumPy array, or a `Spilled` or `Ragged` store that is indexed like one. `DataInfo`
    says where frames and coordinates stand among the channels.
    """

    inputs: Any
    targets: Any

    def first(self, count: int | None) -> "Pairs":
        """The first `count` samples, or all of them for None."""
        if count is None:
            return self
        if isinstance(self.inputs, Ragged):
            return Pairs(self.inputs.first(count), self.targets.first(count))
        return Pairs(self.inputs[:count], self.targets[:count])

    def strided(self, stride: int) -> "Pairs":
        """Views of the same samples on a coarser grid."""
        points = [slice(None, None, stride)] * (self.inputs.ndim - 2)
        return Pairs(self.inputs[:, :, *points], self.targets[:, :, *points])


class Block(NamedTuple):
    """A few samples that were read together."""

    # The index of each sample within the training or the test samples.
    places: np.ndarray
    pairs: Pairs


class Dataset(ABC):
    """Data that any process can read. Subclasses hold no values, and are frozen and picklable."""

    # How many samples are trained on, scored, and held out of training for validation.
    train_size: int
    test_size: int
    held_out: int

    @property
    @abstractmethod
    def info(self) -> DataInfo:
        """The data's identity and shape. `prepare` may add a generator's checks of accuracy."""

    @property
    def scored_frames(self) -> int:
        """The number of frames in a scored trajectory, which may exceed that in a training one."""
        return self.info.frames

    @property
    def validation_size(self) -> int:
        """The number of the data's own validation samples, which are none of the other parts'."""
        return self.info.validation_size

    @property
    def validation_frames(self) -> int:
        """The number of frames in one of those, which may be fewer than a rollout scores."""
        return self.info.frames

    def size_of(self, part: Part) -> int:
        if part == "validation":
            return self.validation_size
        return self.train_size if part == "train" else self.test_size

    def triangles(self, part: Part, place: int) -> np.ndarray | None:
        """A sample's cells, as (cells, 3) indices into its points, if its file is a 2-D mesh."""
        return None

    def training_marks(self, resolution: int) -> "Marks":
        """What `leaks.leaked` needs to know of the training samples, on this grid."""
        from .leaks import Form, marks_of  # That module imports this one.

        return marks_of(self.blocks("train", resolution), Form.of(self.info))

    def resolutions(self) -> list[int]:
        """The resolutions at which a model can be trained, ascending."""
        return self.info.resolutions()

    def check_resolution(self, resolution: int) -> None:
        self.info.shape_at(resolution)

    def shape_at(self, resolution: int) -> tuple[int, ...]:
        return self.info.shape_at(resolution)

    def sample_bytes(self, resolution: int) -> int:
        return 4 * sum(self.info.stored_channels) * math.prod(self.shape_at(resolution))

    def needed_at(self, trained: Sequence[int], scored: Sequence[int]) -> "Dataset":
        """The same data, for which `prepare` need make no other resolutions than these."""
        return self

    def bytes_to_generate(self) -> int:
        return 0

    @abstractmethod
    def prepare(self, parts: tuple[Part, ...], on_progress: OnProgress) -> None:
        """Generate these parts, so that the slow work is done once and before training."""

    @abstractmethod
    def blocks(self, part: Part, resolution: int, count: int | None = None) -> Iterator[Block]:
        """The samples of a part, or its first `count`, a few at a time. They must not be changed.

        Samples that differ in their number of points come one at a time.
        """

    def read(self, part: Part, resolution: int, count: int | None = None, jobs: int = 1) -> Pairs:
        """A copy of a part's samples: in memory if `jobs` such copies fit there, else on disk."""
        total = len(range(self.size_of(part))[:count])
        blocks = self.blocks(part, resolution, count)
        if self.info.is_unequal:
            held = fits_in_memory(jobs * total * self.sample_bytes(resolution))
            return gathered_unequal(blocks, total, held)
        return gathered(blocks, total, jobs)


def gathered(blocks: Iterable[Block], count: int, jobs: int = 1) -> Pairs:
    """Join blocks into `count` samples: in memory if `jobs` such copies fit there, else on disk."""
    whole = None
    for places, pairs in blocks:
        if whole is None:
            shapes = [(count, *values.shape[1:]) for values in pairs]
            held = fits_in_memory(4 * jobs * sum(map(math.prod, shapes)))
            whole = Pairs(
                *(np.empty(shape, np.float32) if held else Spilled(shape) for shape in shapes)
            )
        whole.inputs[places], whole.targets[places] = pairs
    assert whole
    return whole


def gathered_unequal(blocks: Iterable[Block], count: int, held: bool = True) -> Pairs:
    """Join samples that differ in their number of points: in memory if `held`, else on disk."""
    whole = Pairs(Ragged(count, held), Ragged(count, held))
    for places, pairs in blocks:
        whole.inputs[places], whole.targets[places] = pairs
    return whole


def made_up_pairs(
    data: DataInfo, resolution: int, count: int, scales: Sequence[float] | None
) -> Pairs:
    """Random samples of the data's shape, so that a model can be timed without the data.

    The values are positive, as the coefficient of an elliptic problem has to be. Each target
    channel is multiplied by its entry in `scales`.
    """
    shape, random = data.shape_at(resolution), np.random.default_rng(0)
    by_channel = (-1, *[1] * len(shape))
    factors = np.resize(np.array(scales or 1, np.float32), data.stored_channels[1])
    size = max(1, BLOCK_VALUES // (math.prod(shape) * (data.frames or 1)))

    def block(places: np.ndarray) -> Block:
        inputs, targets = (
            random.random((len(places), channels, *shape), np.float32) + 0.5
            for channels in data.stored_channels
        )
        if data.has_mask:
            inputs[:, -1 - len(data.geometry.bounds if data.geometry else ())] = 1
        if data.geometry:
            low, high = (ends.reshape(by_channel) for ends in np.array(data.geometry.bounds).T)
            points = inputs[: 1 if data.geometry.sharing == "shared" else None, -len(low) :]
            inputs[:, -len(low) :] = low + (high - low) * (points - 0.5)
        return Block(places, Pairs(inputs, targets * factors.reshape(by_channel)))

    blocks = map(block, np.split(np.arange(count), range(size, count, size)))
    return gathered_unequal(blocks, count) if data.is_unequal else gathered(blocks, count)


def held_out_of(train_size: int, validation: bool) -> int:
    """How many of the training samples are held out for validation."""
    if validation and train_size < 10:
        raise InputError(
            "--validate holds out a tenth of the training samples, so it needs 10 or more"
        )
    return train_size // 10 if validation else 0
