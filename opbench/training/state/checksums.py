"""Checksums of what a model computes, by which it is compared with itself in another process."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ...core.record import Checksum
from ...data.batches import Samples, measured
from ..randomness import random_state, seed_generators
from .members import held_values
from .snapshot import preserved

PROJECTIONS = 4
# The samples on which a model's outputs are checked. Batch norm needs two.
CHECKSUM_SAMPLES = 2
# Prime, so that no layer's width lines up with it.
_WIDTH = 1021


def checksum_of(tensors: Iterable[Tensor], nan: float = math.nan) -> Checksum:
    """The tensors' norm and random projections, which any change moves by about its own norm."""
    squares, projections = 0.0, torch.zeros(PROJECTIONS, dtype=torch.float64, device="cpu")
    for number, tensor in enumerate(tensors):
        values = held_values(tensor).cpu()
        values = torch.view_as_real(values.resolve_conj()) if values.is_complex() else values
        # An attention mask holds infinities on purpose.
        values = values.double().flatten().nan_to_num(nan, 1, -1)
        folded = torch.nn.functional.pad(values, (0, -len(values) % _WIDTH)).view(-1, _WIDTH)
        factors = _normal(number + 1, len(folded))
        projections += ((factors @ folded) * _normal(0, _WIDTH)).sum(1)
        squares += float(values.square().sum())
    numbers = (math.sqrt(squares), *(projections / math.sqrt(PROJECTIONS)).tolist())
    return tuple(float(f"{value:.8g}") for value in numbers) if math.isfinite(squares) else ()


@lru_cache(maxsize=64)
def _normal(seed: int, count: int) -> Tensor:
    # NumPy promises that this generator's stream never changes.
    return torch.from_numpy(np.random.RandomState(seed).standard_normal((PROJECTIONS, count)))


def input_ranges(samples: Samples) -> list[tuple[float, float]]:
    """The least and the greatest input of each channel."""

    def extremes(blocks: Iterator[Tensor]) -> Tensor:
        # As lists, since small tensors that outlive a block would splinter the heap.
        found = (block.transpose(0, 1).flatten(1).aminmax(dim=1) for block in blocks)
        ends = torch.tensor([[end.tolist() for end in pair] for pair in found], dtype=torch.double)
        return torch.stack([ends[:, 0].amin(0), ends[:, 1].amax(0)])

    return list(zip(*measured(samples, "inputs", extremes).tolist(), strict=True))


def made_up_fields(
    ranges: Sequence[tuple[float, float]], grid: Sequence[int], count: int
) -> Tensor:
    """`count` samples of noisy waves within each channel's range, the same on every machine."""
    stream, points = np.random.RandomState(0), math.prod(grid)
    frequencies, phases = stream.uniform(1, 4, (2, count, len(ranges), 1))
    waves = np.sin(2 * np.pi * (frequencies * np.arange(points) / points + phases))
    shares = 0.5 + 0.3 * waves + stream.uniform(-0.05, 0.05, waves.shape)
    low, high = np.array(ranges).T[..., None]
    return torch.from_numpy(low + (high - low) * shares).float().unflatten(2, grid)


@torch.no_grad()
def output_checksum(
    model: torch.nn.Module, inputs: Tensor, *, training: bool
) -> tuple[Checksum, bool]:
    """A checksum of a model's outputs from a fixed seed, and whether it drew random numbers."""
    with preserved(model):
        seed_generators(0)
        before = random_state()
        outputs = model.train(training)(inputs.clone())
        return checksum_of([outputs]), random_state() != before
