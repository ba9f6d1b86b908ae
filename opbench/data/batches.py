"""Rows as tensors. The loop takes batches from them, and does not know where they are held."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .dataset import Pairs
from .holding import BLOCK_VALUES, HELD_SHARE, Ragged, Spilled, roomy_array

CPU = torch.device("cpu")
# Batches that are fetched from the disk while an earlier one trains.
PREFETCHED = 4

# Named tensors with rows first. The engine slices and captures it without knowing the names.
Batch = dict[str, Tensor]
# From blocks of (rows, channels, ...) to (figures, channels).
Measure = Callable[[Iterator[Tensor]], Tensor]


class Lazy(ABC):
    """Rows whose batches are put together when they are taken."""

    device: torch.device

    @property
    @abstractmethod
    def stored(self) -> "Batch | Streamed":
        """Where the values are held."""

    @abstractmethod
    def shape_of(self, name: str) -> tuple[int, ...]: ...

    @abstractmethod
    def take_of(self, name: str, numbers: Tensor | slice) -> Tensor: ...

    @abstractmethod
    def prefetch(self, numbers: list[int]) -> None:
        """Called only if the values are spilled."""

    def measured(self, name: str, measure: Measure) -> Tensor:
        return measure(self.take_of(name, span) for span in spans(self))

    def for_fitting(self) -> "Samples":
        """Those of which an operator's `fit_training_rows` is given a copy."""
        return self


@dataclass(frozen=True)
class Streamed(Lazy):
    """Rows on disk, or in the host's memory, which come to the device a batch at a time."""

    pairs: Pairs
    device: torch.device

    @property
    def stored(self) -> "Streamed":
        return self

    def shape_of(self, name: str) -> tuple[int, ...]:
        return tuple(getattr(self.pairs, name).shape)

    def take_of(self, name: str, numbers: Tensor | slice) -> Tensor:
        index = numbers if isinstance(numbers, slice) else numbers.cpu().numpy()
        # Into torch's own memory, since a kernel's rounding may depend on its alignment.
        return torch.from_numpy(getattr(self.pairs, name)[index]).to(self.device, copy=True)

    def prefetch(self, numbers: list[int]) -> None:
        for values in self.pairs:
            for number in numbers:
                values.prefetch(number, range(values.shape[1]))


Samples = Batch | Lazy


def samples_on(pairs: Pairs, device: torch.device = CPU) -> Batch | Streamed:
    if isinstance(pairs.inputs, Spilled | Ragged):
        return Streamed(pairs, device)
    size = sum(each.nbytes for each in pairs)
    if device.type == "cuda" and size > HELD_SHARE * torch.cuda.mem_get_info(device)[0]:
        return Streamed(pairs, device)
    return {name: torch.from_numpy(each).to(device) for name, each in pairs._asdict().items()}


def _on_host(rows: Samples) -> object:
    """The inputs, unless they are tensors on the device."""
    stored = rows.stored if isinstance(rows, Lazy) else rows
    return stored.pairs.inputs if isinstance(stored, Streamed) else None


def is_resident(rows: Samples) -> bool:
    return _on_host(rows) is None


def is_unequal(rows: Samples) -> bool:
    """Whether they differ in their number of points, so that only one can be taken at a time."""
    return isinstance(_on_host(rows), Ragged)


def is_streamed(rows: Samples) -> bool:
    """Whether they come from the disk, or from the host's memory to a GPU."""
    values = _on_host(rows)
    held = isinstance(values, Ragged) and not values.file and device_of(rows) == CPU
    return not (values is None or held)


def shape_of(rows: Samples, name: str) -> tuple[int, ...]:
    return rows.shape_of(name) if isinstance(rows, Lazy) else tuple(rows[name].shape)


def sample_count(rows: Samples) -> int:
    return shape_of(rows, "inputs")[0]


def device_of(rows: Samples) -> torch.device:
    return rows.device if isinstance(rows, Lazy) else next(iter(rows.values())).device


def index_device(rows: Samples) -> torch.device:
    """Where row numbers belong, so that taking rows waits for no device."""
    return device_of(rows) if is_resident(rows) else CPU


def take(rows: Samples, numbers: Tensor | slice) -> Batch:
    """A copy of some rows, on the device."""
    names = Pairs._fields if isinstance(rows, Lazy) else rows
    return {name: take_of(rows, name, numbers) for name in names}


def take_of(rows: Samples, name: str, numbers: Tensor | slice) -> Tensor:
    """The same for one name, which reads nothing of the others."""
    if isinstance(rows, Lazy):
        return rows.take_of(name, numbers)
    if isinstance(numbers, slice):
        return rows[name][numbers].clone()
    return rows[name].index_select(0, numbers)


def taken_in_parts(rows: Samples, numbers: Tensor, most: int | None = None) -> Iterator[Batch]:
    """These rows in turn, as many at a time as can be."""
    size = 1 if is_unequal(rows) else most or len(numbers)
    return (take(rows, part) for part in numbers.split(size))


def first_batches(rows: Samples, size: int) -> list[Batch]:
    """The first rows as one batch or, if they are unequal, as a batch each."""
    numbers = torch.arange(min(size, sample_count(rows)), device=index_device(rows))
    return list(taken_in_parts(rows, numbers))


def sample_batch(rows: Samples, size: int) -> Batch:
    """One batch to try a model on. Unequal rows are cut to the shortest, so it is never scored."""
    parts = first_batches(rows, size)
    least = min(each["inputs"].shape[-1] for each in parts)
    return {name: torch.cat([each[name][..., :least] for each in parts]) for name in parts[0]}


def measured(rows: Samples, name: str, measure: Measure) -> Tensor:
    """Figures for each channel, over all rows."""
    if isinstance(rows, Lazy):
        return rows.measured(name, measure)
    return measure(take_of(rows, name, span) for span in spans(rows))


def roomy_tensor(rows: Samples, shape: tuple[int, ...]) -> Tensor:
    """Empty. If the rows are not resident, it is on the host, and maybe on disk."""
    if is_resident(rows):
        like = take_of(rows, "inputs", slice(0))
        return like.new_empty(shape)
    return torch.from_numpy(roomy_array(shape))


def spans(rows: Samples, values: int = BLOCK_VALUES) -> Iterator[slice]:
    """All rows in turn, with about so many input values in each span."""
    size = max(1, math.prod(shape_of(rows, "inputs")[1:]))
    count = 1 if is_unequal(rows) else max(1, values // size)
    return (slice(start, start + count) for start in range(0, sample_count(rows), count))


def prefetched(rows: Samples, batches: Sequence[Tensor]) -> Iterator[Tensor]:
    """The batches in turn, with the next few on their way from the disk."""
    for number, batch in enumerate(batches):
        if isinstance(rows, Lazy) and isinstance(_on_host(rows), Spilled):
            for coming in batches[number + PREFETCHED if number else 0 : number + PREFETCHED + 1]:
                rows.prefetch(coming.tolist())
        yield batch
