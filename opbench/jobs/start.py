"""The plan's jobs for fine-tuning. Each imports torch only when it is called."""

from dataclasses import dataclass
from pathlib import Path

from ..core.errors import FAULTS, InputError
from ..core.record import Pretraining
from ..data.dataset import made_up_pairs
from ..processes.job import Job
from ..store.run import Run


@dataclass(frozen=True)
class HasScaling(Job[bool]):
    """Whether a file of weights has opbench's scaling in it. A bad file raises `InputError`."""

    path: Path

    def __call__(self) -> bool:
        from ..store.pretrained import has_scaling, tensors_in

        return has_scaling(tensors_in(self.path))


@dataclass(frozen=True)
class TryStart(Job[tuple[Pretraining | None, int] | None]):
    """Load and freeze a spare model's weights, and give what came of it and the numbers frozen.

    Weights or patterns that do not fit raise `InputError`. None means that it could not be tried.
    """

    run: Run

    def __call__(self) -> tuple[Pretraining | None, int] | None:
        from ..data.batches import CPU
        from ..training.fit import fit_without_gradients
        from .build import builder_of

        run = self.run
        with builder_of(run) as builder:
            builder.start.keep_scaling(model := builder.model())
            # What a model fits to its samples may have a shape that depends on their number.
            is_fitted = model.declared("fit_training_rows")
            count = run.protocol.train_size if is_fitted else run.probed_samples
            pairs = made_up_pairs(run.protocol.data, run.resolution, count, run.error_scales)
            try:
                samples = builder.training_samples(pairs, CPU)
                fit_without_gradients(model, builder.objective, samples, shown=2)
            except FAULTS:
                return None  # It refuses made-up samples or the CPU, so the run itself will tell.
            try:
                builder.start.apply(model)
            except InputError as error:
                raise InputError(f"{run.model.name}: {error}") from error
            return builder.start.pretraining, builder.start.frozen
