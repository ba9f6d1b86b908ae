"""Samples as tensors. Training takes batches from them, and does not know where they are held."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.contract import mask_in
from .dataset import Pairs
from .holding import BLOCK_VALUES, HELD_SHARE, Ragged, Spilled, roomy_array

CPU = torch.device("cpu")
# Batches that are fetched from the disk while an earlier one trains.
PREFETCHED = 4

# Named tensors with samples first. The engine slices and captures it without knowing the names.
Batch = dict[str, Tensor]
# Reduces blocks of (samples, channels, ...) to statistics of shape (statistics, channels).
Measure = Callable[[Iterator[Tensor]], Tensor]


class Lazy(ABC):
    """Samples whose batches are put together when they are taken."""

    device: torch.device

    @property
    @abstractmethod
    def stored(self) -> "Batch | Streamed":
        """Where the values are held."""

    @property
    def names(self) -> tuple[str, ...]:
        """The entries of a batch."""
        return Pairs._fields

    @abstractmethod
    def shape_of(self, name: str) -> tuple[int, ...]: ...

    @abstractmethod
    def take_of(self, name: str, numbers: Tensor | slice) -> Tensor: ...

    @abstractmethod
    def prefetch(self, numbers: list[int]) -> None:
        """Start to read these samples from the disk. It is called only if they are there."""

    def measured(self, name: str, measure: Measure, mask_channel: int | None = None) -> Tensor:
        return measure(_blocks(self, name, mask_channel))

    def for_fitting(self, bundle: int = 1) -> "Samples":
        """The samples of which `fit_training_rows` is given a copy, with targets of one call."""
        return self


@dataclass(frozen=True)
class Streamed(Lazy):
    """Samples on disk, or in the host's memory, which come to the device a batch at a time."""

    pairs: Pairs
    device: torch.device

    @property
    def stored(self) -> "Streamed":
        return self

    def shape_of(self, name: str) -> tuple[int, ...]:
        return tuple(getattr(self.pairs, name).shape)

    def take_of(self, name: str, numbers: Tensor | slice) -> Tensor:
        index = numbers if isinstance(numbers, slice) else numbers.cpu().numpy()
        # A copy in torch's own memory, since a kernel's rounding may depend on its alignment.
        return torch.from_numpy(getattr(self.pairs, name)[index]).to(self.device, copy=True)

    def prefetch(self, numbers: list[int]) -> None:
        for values in self.pairs:
            for number in numbers:
                values.prefetch(number, range(values.shape[1]))


Samples = Batch | Lazy


def samples_on(pairs: Pairs, device: torch.device = CPU) -> Batch | Streamed:
    """The pairs as tensors on the device if they fit there, and otherwise streamed to it."""
    if isinstance(pairs.inputs, Spilled | Ragged):
        return Streamed(pairs, device)
    size = sum(values.nbytes for values in pairs)
    if device.type == "cuda" and size > HELD_SHARE * torch.cuda.mem_get_info(device)[0]:
        return Streamed(pairs, device)
    return {name: torch.from_numpy(side).to(device) for name, side in pairs._asdict().items()}


def _on_host(samples: Samples) -> object:
    """The store that holds the inputs, or None if they are tensors on the device."""
    stored = samples.stored if isinstance(samples, Lazy) else samples
    return stored.pairs.inputs if isinstance(stored, Streamed) else None


def is_resident(samples: Samples) -> bool:
    """Whether all the samples are held as tensors on their device."""
    return _on_host(samples) is None


def is_unequal(samples: Samples) -> bool:
    """Whether the samples differ in their number of points, and so are taken one at a time."""
    return isinstance(_on_host(samples), Ragged)


def is_streamed(samples: Samples) -> bool:
    """Whether the samples come from the disk, or from the host's memory to a GPU."""
    values = _on_host(samples)
    held = isinstance(values, Ragged) and not values.file and device_of(samples) == CPU
    return not (values is None or held)


def shape_of(samples: Samples, name: str) -> tuple[int, ...]:
    return samples.shape_of(name) if isinstance(samples, Lazy) else tuple(samples[name].shape)


def sample_count(samples: Samples) -> int:
    return shape_of(samples, "inputs")[0]


def device_of(samples: Samples) -> torch.device:
    return samples.device if isinstance(samples, Lazy) else next(iter(samples.values())).device


def index_device(samples: Samples) -> torch.device:
    """The device on which to keep indices, so that taking samples never waits for a GPU."""
    return device_of(samples) if is_resident(samples) else CPU


def take(samples: Samples, numbers: Tensor | slice) -> Batch:
    """A copy of some samples, on the device."""
    names = samples.names if isinstance(samples, Lazy) else samples
    return {name: take_of(samples, name, numbers) for name in names}


def take_of(samples: Samples, name: str, numbers: Tensor | slice) -> Tensor:
    """A copy of some samples' inputs or targets. The other of the two is not read."""
    if isinstance(samples, Lazy):
        return samples.take_of(name, numbers)
    if isinstance(numbers, slice):
        return samples[name][numbers].clone()
    return samples[name].index_select(0, numbers)


def taken_in_parts(samples: Samples, numbers: Tensor, most: int | None = None) -> Iterator[Batch]:
    """These samples in batches of at most `most`, or one at a time if they are unequal."""
    size = 1 if is_unequal(samples) else most or len(numbers)
    return (take(samples, part) for part in numbers.split(size))


def first_batches(samples: Samples, size: int) -> list[Batch]:
    """The first samples as one batch or, if they are unequal, as a batch each."""
    numbers = torch.arange(min(size, sample_count(samples)), device=index_device(samples))
    return list(taken_in_parts(samples, numbers))


def sample_batch(samples: Samples, size: int) -> Batch:
    """A batch to try a model on, never to score: unequal samples are cut to the shortest."""
    parts = first_batches(samples, size)
    least = min(part["inputs"].shape[-1] for part in parts)
    return {name: torch.cat([part[name][..., :least] for part in parts]) for name in parts[0]}


def measured(
    samples: Samples, name: str, measure: Measure, mask_channel: int | None = None
) -> Tensor:
    """Statistics of each channel of the inputs or the targets, over all samples.

    Only what lies inside the mask counts, if an input channel is named as that.
    """
    if isinstance(samples, Lazy):
        return samples.measured(name, measure, mask_channel)
    return measure(_blocks(samples, name, mask_channel))


def _blocks(samples: Samples, name: str, mask_channel: int | None) -> Iterator[Tensor]:
    for span in spans(samples):
        yield values_inside(take_of(samples, name, span), samples, span, mask_channel)


def values_inside(
    fields: Tensor, samples: Samples, span: slice, mask_channel: int | None
) -> Tensor:
    """Fields of these samples as (points inside their masks, channels). Without a mask, as is."""
    mask = None if mask_channel is None else mask_in(take_of(samples, "inputs", span), mask_channel)
    return fields if mask is None else fields.movedim(1, -1)[mask[:, 0]]


def roomy_tensor(samples: Samples, shape: tuple[int, ...]) -> Tensor:
    """An empty tensor: on the samples' device if they are resident, else in memory or on disk."""
    if is_resident(samples):
        like = take_of(samples, "inputs", slice(0))
        return like.new_empty(shape)
    return torch.from_numpy(roomy_array(shape))


def spans(samples: Samples, values: int = BLOCK_VALUES) -> Iterator[slice]:
    """Slices that cover all samples in turn, each with about `values` input values."""
    size = max(1, math.prod(shape_of(samples, "inputs")[1:]))
    count = 1 if is_unequal(samples) else max(1, values // size)
    return (slice(start, start + count) for start in range(0, sample_count(samples), count))


def prefetched(
    samples: Samples,
    batches: Sequence[Tensor],
    share_of: Callable[[Tensor], Tensor] = lambda batch: batch,
) -> Iterator[Tensor]:
    """The batches in turn, with this process's share of the next few on its way from the disk."""
    for number, batch in enumerate(batches):
        if isinstance(samples, Lazy) and isinstance(_on_host(samples), Spilled):
            for coming in batches[number + PREFETCHED if number else 0 : number + PREFETCHED + 1]:
                if numbers := share_of(coming).tolist():
                    samples.prefetch(numbers)
        yield batch
