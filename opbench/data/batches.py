"""Rows as tensors. The loop takes batches from them, and does not know where they are held."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .dataset import Pairs
from .holding import BLOCK_VALUES, HELD_SHARE, Spilled, roomy_array

CPU = torch.device("cpu")
# Batches that are fetched from the disk while an earlier one trains.
PREFETCHED = 4

# Named tensors with rows first. The engine slices and captures it without knowing the names.
Batch = dict[str, Tensor]


@dataclass(frozen=True)
class Streamed:
    """Rows on disk, or in the host's memory, which come to the device a batch at a time."""

    pairs: Pairs
    device: torch.device


Rows = Batch | Streamed


def rows_on(pairs: Pairs, device: torch.device = CPU) -> Rows:
    if isinstance(pairs.inputs, Spilled):
        return Streamed(pairs, device)
    size = sum(each.nbytes for each in pairs)
    if device.type == "cuda" and size > HELD_SHARE * torch.cuda.mem_get_info(device)[0]:
        return Streamed(pairs, device)
    return {name: torch.from_numpy(each).to(device) for name, each in pairs._asdict().items()}


def shape_of(rows: Rows, name: str) -> tuple[int, ...]:
    return tuple((getattr(rows.pairs, name) if isinstance(rows, Streamed) else rows[name]).shape)


def row_count(rows: Rows) -> int:
    return len(rows.pairs.inputs if isinstance(rows, Streamed) else next(iter(rows.values())))


def device_of(rows: Rows) -> torch.device:
    return rows.device if isinstance(rows, Streamed) else next(iter(rows.values())).device


def index_device(rows: Rows) -> torch.device:
    """Where row numbers belong, so that taking rows waits for no device."""
    return CPU if isinstance(rows, Streamed) else device_of(rows)


def take(rows: Rows, numbers: Tensor | slice) -> Batch:
    """A copy of some rows, on the device."""
    names = rows.pairs._fields if isinstance(rows, Streamed) else rows
    return {name: take_of(rows, name, numbers) for name in names}


def take_of(rows: Rows, name: str, numbers: Tensor | slice) -> Tensor:
    """The same for one name, which reads nothing of the others."""
    if isinstance(rows, Streamed):
        index = numbers if isinstance(numbers, slice) else numbers.cpu().numpy()
        # Into torch's own memory, since a kernel's rounding may depend on its alignment.
        return torch.from_numpy(getattr(rows.pairs, name)[index]).to(rows.device, copy=True)
    if isinstance(numbers, slice):
        return rows[name][numbers].clone()
    return rows[name].index_select(0, numbers)


def empty_like(rows: Rows, name: str) -> Tensor:
    """For all rows of one name. If they are streamed, it is on the host, and maybe on disk."""
    if isinstance(rows, Streamed):
        return torch.from_numpy(roomy_array(shape_of(rows, name)))
    return torch.empty_like(rows[name], memory_format=torch.contiguous_format)


def spans(rows: Rows, values: int = BLOCK_VALUES) -> Iterator[slice]:
    """All rows in turn, with about so many input values in each span."""
    count = max(1, values // math.prod(shape_of(rows, "inputs")[1:]))
    return (slice(start, start + count) for start in range(0, row_count(rows), count))


def prefetched(rows: Rows, batches: Sequence[Tensor]) -> Iterator[Tensor]:
    """The batches in turn, with the next few on their way from the disk."""
    spilled = isinstance(rows, Streamed) and isinstance(rows.pairs.inputs, Spilled)
    for number, batch in enumerate(batches):
        if spilled and isinstance(rows, Streamed):
            for coming in batches[number + PREFETCHED if number else 0 : number + PREFETCHED + 1]:
                for values in rows.pairs:
                    values.prefetch(coming.numpy())
        yield batch
