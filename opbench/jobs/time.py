"""Times a finished run again, in a short pass with the device to itself."""

import sys
from dataclasses import replace

import torch

from ..core.errors import FAULTS, Failure, InputError, failure_of, traceback_of
from ..core.record import Timing
from ..data.dataset import made_up_pairs
from ..plugins.fingerprint import changed_files
from ..training.devices import set_up
from ..training.engine.step_search import choose_step_plan
from ..training.timing.measure import time_epochs, timing_of
from .build import builder_of, device_for
from .calls import Time
from .inspect import traits_of


def time_alone(job: Time) -> Timing | Failure:
    """A run's times from one short pass, or why it has none."""
    try:
        return _timing(job)
    except FAULTS as error:
        print(traceback_of(f"Timing {job.run}", error), end="", file=sys.stderr)
        return failure_of(error)


def _timing(job: Time) -> Timing:
    run, record, device = job.run, job.record, torch.device(job.device)
    protocol, options = run.protocol, run.model.options
    if job.plain and "plain" in options:
        run = replace(run, model=run.model.replaced(options=options | {"plain": True}))
    pairs = made_up_pairs(protocol.data, run.resolution, run.train_size, run.error_scales)
    traits, _ = traits_of(run, pairs.first, device, probed=False)
    set_up(device, tuned=job.engine == "tuned")
    with builder_of(run) as builder:
        if edits := builder.edits_since(record):
            raise InputError(f"{changed_files(edits)} changed since it was trained")
        model = builder.model()
        samples = builder.training_samples(pairs, device_for(model, device))
        step = builder.first_step(model, samples, job.engine, traits)
        if step and not job.plain and model.real_parameter_count() != record.parameters:
            raise InputError("its number of parameters has changed since it was trained")
        if step:
            # The run's own step plan may have been chosen on a busy machine, so it is not reused.
            choose_step_plan(step, traits, run.steps, None, hurried=True)
        seconds, sampled_steps = time_epochs(step) if step else ([], None)
        return timing_of(
            model,
            builder.objective,
            samples,
            run.model.recipe.samples_at_once,
            step,
            seconds,
            engine=job.engine,
            variants=builder.variants(model, samples) if record.variants else {},
            plain_form=builder.plain_form,
            sampled_steps=sampled_steps,
        )
