"""Scores a trained model on a further test set: right after training, or from its weights."""

import math
import sys

import torch

from ..core.errors import FAULTS, Failure, InputError, failure_of, traceback_of
from ..core.host import in_callers_process, limit_memory
from ..core.scores import Scores, TestSet
from ..data.dataset import PARTS, Dataset
from ..scoring.evaluate import mean_error, scores_of
from ..scoring.fft_check import fft_difference
from ..store.weights import read_weights
from ..training.devices import device_name, set_up
from ..training.fit import fit_without_gradients
from ..training.model import Model
from ..training.randomness import seed_generators
from .build import Builder, builder_of, device_for
from .calls import Score, Verify, read_samples

# The share of the free memory that scoring may take. The rest is for other runs and the machine.
MEMORY_SHARE = 0.75


def score_resolution(
    builder: Builder, model: Model, dataset: Dataset, resolution: int, device: torch.device
) -> tuple[TestSet, Scores]:
    """A model's scores at another resolution, or why it has none. A fault in the data is raised."""
    if device.type == "cpu":
        limit_memory(MEMORY_SHARE)
    try:
        samples = builder.scored_samples(read_samples(dataset, "test", resolution), device)
        scores = scores_of(model, builder.objective, samples)
        return TestSet(resolution=resolution, fft_difference=fft_difference(model, samples)), scores
    except FAULTS as error:
        failure = failure_of(error)
        if failure.kind == "error" and not isinstance(error, InputError):
            # Most models that are tied to a grid just fail on another.
            failure = Failure(kind="other_grid", message=type(error).__name__)
            if in_callers_process():
                print(traceback_of(f"At s={resolution}, the model", error), end="", file=sys.stderr)
        return TestSet(resolution=resolution, failure=failure), {}


def score_weights(job: Score) -> tuple[TestSet, Scores] | Failure:
    """Rebuild a finished run's model from its weights, and score it at the job's resolution."""
    set_up(device := torch.device(job.device), tuned=False)
    try:
        with builder_of(job.run) as builder:
            model = builder.model()
            device = device_for(model, device)
            if read_weights(job.weights, model, job.record, device):
                return score_resolution(builder, model, job.dataset, job.resolution, device)
    except FAULTS as error:
        print(traceback_of(job.run, error), end="", file=sys.stderr)
        return failure_of(error)
    trained_on = job.record.environment.get("device")
    # The model may run on CUDA alone, so that another device can still score it.
    if trained_on not in (None, device_name(device)):
        message = (
            f"its saved weights do not give it back on this device; it trained on {trained_on}"
        )
        return Failure(kind="error", message=message)
    return TestSet(resolution=job.resolution, failure=Failure(kind="weights")), {}


def gives_its_error(job: Verify) -> bool | None:
    """Whether a run's weights give its recorded error, or None if that cannot be told."""
    set_up(device := torch.device(job.device), tuned=False)
    try:
        with builder_of(job.run) as builder:
            model = builder.model()
            device = device_for(model, device)
            training, test = (read_samples(job.dataset, part, job.run.resolution) for part in PARTS)
            # The weights may lack what fitting sets outside the `state_dict`.
            fit_without_gradients(
                model, builder.objective, builder.training_samples(training, device)
            )
            try:
                read_weights(job.weights, model, job.record, device)
            except InputError:
                return False  # They are damaged, or the model's shapes have changed.
            scored, errors = builder.scored_samples(test, device), []
            for seed in (0, 1):
                seed_generators(seed)
                errors.append(mean_error(model, builder.objective, scored))
    except FAULTS as error:
        failure_of(error)
        return None
    # A model that draws random numbers as it predicts cannot be judged by its error.
    if errors[0] is None or errors[0] != errors[1]:
        return None
    return math.isclose(errors[0], job.record.mean(), rel_tol=1e-3, abs_tol=1e-5)
