"""Predicts samples a batch at a time, and leaves the model and the generators as they were.

A prediction is what the model gives for a sample alone, so no other sample can have a part in it.
"""

from collections.abc import Generator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..core.errors import FAULTS
from ..data.batches import Batch, Samples, sample_count, shape_of, spans, take
from ..objectives.objective import Objective
from ..training.model import Model
from ..training.randomness import random_state, seed_generators, set_random_state
from ..training.state.snapshot import Snapshot, preserved

# Points predicted at a time, which bounds the memory that scoring needs.
POINTS_AT_ONCE = 2**14


@dataclass(frozen=True)
class Ensemble:
    """Some models, each of which predicts every sample `draws` times. Most have one member."""

    models: Sequence[Model]
    objective: Objective
    # What a model draws at random follows from this and from the sample's place in its test set.
    seed: int = 0
    draws: int = 1
    # The most samples that a model is given in one call.
    at_once: int | None = None

    @property
    def members(self) -> int:
        return len(self.models) * self.draws

    @torch.no_grad()
    def batches(self, samples: Samples) -> Generator[tuple[Batch, Tensor], None, None]:
        """Each batch in turn, with its predictions as (members, *the targets' shape)."""
        _, channels, *grid = shape_of(samples, "inputs")
        points = POINTS_AT_ONCE // self.members
        if self.at_once:
            points = min(points, self.at_once * int(np.prod(grid)))
        with ExitStack() as stack:
            for model in self.models:
                stack.enter_context(preserved(model))
                model.eval()
            generators = random_state()
            # Tests show that a built-in gives the same in a batch, which is faster.
            starts = [None if model.built_in else Snapshot(model) for model in self.models]
            for span in spans(samples, points * channels):
                batch, members = take(samples, span), []
                for place, start in enumerate(starts):
                    if start is None:
                        members.append(self._drawn(place, batch, span.start))
                        continue
                    draws = self._each_alone(place, batch, span.start)
                    set_random_state(generators)
                    # A model that keeps something from call to call may have passed it on.
                    if start.changed():
                        draws = self._each_alone(place, batch, span.start, start)
                    members.append(draws)
                yield batch, torch.cat(members)

    def _each_alone(
        self, place: int, batch: Batch, first: int, start: Snapshot | None = None
    ) -> Tensor:
        """A model's draws for each sample by itself, and from the model's `start` if given."""
        draws = []
        for number in range(sample_count(batch)):
            if start:
                start.restore(generators=False)
            sample = take(batch, slice(number, number + 1))
            try:
                draws.append(self._drawn(place, sample, first + number))
            except FAULTS:  # A model that squeezes its tensors cannot take a batch of one.
                twice = {name: torch.cat([values] * 2) for name, values in sample.items()}
                draws.append(self._drawn(place, twice, first + number)[:, :1])
        return torch.cat(draws, 1)

    def _drawn(self, place: int, batch: Batch, first: int) -> Tensor:
        """One model's draws for a batch whose first sample has this index."""
        seed_generators(int(np.random.SeedSequence([self.seed, place, first]).generate_state(1)[0]))
        # Both are copied: a model may change its inputs, and write to its last output's memory.
        draws = [
            self.objective.predictions(self.models[place], take(batch, slice(None))).clone()
            for _ in range(self.draws)
        ]
        return torch.stack(draws)
