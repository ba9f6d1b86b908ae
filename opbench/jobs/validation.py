"""The validation samples by which a run stops early or selects its weights."""

import torch

from ..core.errors import DataError, InputError
from ..data.batches import Samples
from ..data.dataset import Block, Dataset, Pairs, gathered, gathered_unequal
from ..store.run import Run
from .build import Builder
from .calls import read_samples


def validation_pairs(dataset: Dataset, run: Run, jobs: int = 1) -> Pairs | None:
    """The data's own validation samples, or those held out of training. None if none are used."""
    if not run.model.recipe.validates:
        return None
    if not run.protocol.held_out(run.model.recipe):
        return read_samples(dataset, "validation", run.resolution, jobs=jobs)
    try:
        return _held_out(dataset, run, jobs)
    except (InputError, OSError) as error:
        raise DataError(str(error)) from error


def validation_samples(builder: Builder, pairs: Pairs, device: torch.device) -> Samples:
    """What `validation_pairs` gave, as it is scored."""
    is_held_out = builder.run.protocol.held_out(builder.run.model.recipe)
    return (builder.held_out_samples if is_held_out else builder.scored_samples)(pairs, device)


def _held_out(dataset: Dataset, run: Run, jobs: int) -> Pairs:
    """The training samples that follow those which the run is trained on."""
    first, count = run.train_size, run.protocol.train_size - run.train_size
    blocks = (
        Block(places[is_held] - first, Pairs(pairs.inputs[is_held], pairs.targets[is_held]))
        for places, pairs in dataset.blocks("train", run.resolution)
        if (is_held := places >= first).any()
    )
    if dataset.info.is_unequal:
        return gathered_unequal(blocks, count)
    return gathered(blocks, count, jobs)
