"""Jobs that look at an operator before it trains: its options, its fingerprint and its traits."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch

from ..config.models import Row
from ..core.contract import declaration_of
from ..core.errors import FAULTS, InputError, blame
from ..core.io import digest
from ..core.protocol import Protocol
from ..core.recipe import ROLLOUT_FIELDS
from ..core.record import Fingerprint, ModelInfo, Probe
from ..data.batches import CPU, Batch, sample_batch
from ..data.dataset import Pairs
from ..objectives.objective import Objective
from ..plugins.registry import Code
from ..plugins.signatures import defaults_of, parse_options
from ..processes.workers import isolated
from ..store.reuse import Present
from ..store.run import Fault, Inspection, ModelSpec
from ..study.horizons import require_usable
from ..study.made_up import made_up_pairs
from ..study.sizing import nearest_size
from ..training.devices import set_up
from ..training.engine.counter import quick_counter
from ..training.engine.step import Step
from ..training.fit import fit_without_gradients
from ..training.model import Model
from ..training.probe import probe, probe_optimiser, shapes_of
from ..training.state.snapshot import preserved
from ..training.timing.timer import own_seconds
from ..training.traits import Traits, find_traits
from .build import Builder, builder_of, imported
from .describe import infos_of, search_of

# Rows in a probe's batch.
SMALL_BATCH = 4

Result = TypeVar("Result")
# Reads the first so many training rows, or all of them.
Reader = Callable[[int | None], Pairs]


def describe(row: Row, source: str, protocol: Protocol, suite: str) -> list[Present] | Fault:
    """The row as its code defines it now, or each row of its sweep."""
    try:
        with imported(row.operator) as code:
            dimensions, scattered = protocol.data.dimension, bool(protocol.data.counts)
            infos = infos_of(
                row,
                code,
                source,
                protocol.recipe,
                suite=suite,
                dimensions=dimensions,
                scattered=scattered,
            )
            return [
                Present(
                    _sized(row, _suited(info, protocol), code, protocol),
                    defaults_of(code.parameters),
                    search=search_of(row, code, dimensions),
                )
                for info in infos
            ]
    except InputError:
        raise
    except FAULTS as error:
        return Fault.of(row.name, error)


def _suited(info: ModelInfo, protocol: Protocol) -> ModelInfo:
    """What an operator declares for rollouts lapses elsewhere. What the user set does not."""
    given = {*info.changed_options} - {*info.options}
    lapsed = set() if protocol.rollout else {*ROLLOUT_FIELDS} - given
    recipe = info.recipe.model_copy(update=protocol.recipe.model_dump(include=lapsed))
    require_usable(recipe, protocol, info.swept_from or info.name)
    return info.model_copy(update={"recipe": recipe})


def _sized(row: Row, info: ModelInfo, code: Code, protocol: Protocol) -> ModelInfo:
    """What the user has set stays as it is. A run that misses the count says so."""
    if not (wanted := row.match_parameters):
        return info
    info, option = (
        info.model_copy(update={"matched_parameters": wanted}),
        declaration_of(code.build).size_option,
    )
    if not option or option in row.settings or option in info.swept:
        return info

    def count_at(resolution: int, size: int) -> int:
        builder = Builder(ModelSpec(protocol, info, row.operator, resolution, seed=0), code)
        # The sizes on the way may be too small to make sense.
        with preserved(code.build), warnings.catch_warnings(action="ignore"):
            return builder.model(
                **parse_options(code.parameters, {option: size}, row.name)
            ).real_parameter_count()

    if option not in code.parameters:
        raise InputError(f"{row.name} declares size_option={option!r}, and has no such option")
    sizes = (nearest_size(partial(count_at, each), wanted) for each in row.sized_at)
    if (size := next(filter(None, sizes), None)) is None:
        return info
    changed = info.changed_options | ({option: size} if size != info.options.get(option) else {})
    return info.model_copy(
        update={
            "options": info.options | {option: size},
            "changed_options": changed,
            "sized_option": option,
        }
    )


def inspect(spec: ModelSpec, read: Reader | None, device_name: str, *, timed: bool) -> Inspection:
    """Build it from seed 0, and probe it if given rows. `timed` adds a guess at its cost."""
    device = torch.device(device_name)
    if device.type == "cpu":
        set_up(device, tuned=False)
    found = Inspection(Present(spec.info))
    try:
        with builder_of(replace(spec, seed=0)) as builder:
            found = Inspection(_present(builder))
            with preserved(builder.code.build):
                model = builder.model()
                shapes, count = shapes_of(model), model.real_parameter_count()
                trained = bool(model.trainable)
                del model
            probed = _probe(builder, read, device, shapes) if read else None
            found = Inspection(
                _present(builder, probed, shapes=shapes), parameters=count if trained else None
            )
            return replace(found, **_cost(builder)) if timed else found
    except InputError as error:
        raise type(error)(f"{spec.info.name}: {error}") from error
    except FAULTS as error:
        return replace(found, fault=Fault.of(spec, error))


def inspect_each(specs: dict[int, ModelSpec], device_name: str) -> dict[int, Inspection]:
    """Without probes, and with a guess at the cost of the first that gives one."""
    found: dict[int, Inspection] = {}
    for resolution, spec in specs.items():
        timed = not any(each.seconds_per_row for each in found.values())
        found[resolution] = inspect(spec, None, device_name, timed=timed)
    return found


def _present(builder: Builder, probed: Probe | None = None, **fields: Any) -> Present:
    spec, code = builder.spec, builder.code
    fingerprint = Fingerprint(sources=builder.sources(), probe=probed)
    return Present(
        spec.info.model_copy(update={"version": declaration_of(code.build).version}),
        defaults_of(code.parameters),
        None if spec.is_built_in else fingerprint,
        code.home,
        target=f"{spec.operator.module}:{spec.operator.attribute}",
        code=builder.file_digests(),
        **fields,
    )


def rehearsed(
    spec: ModelSpec, read: Reader, device: torch.device, *, probed: bool
) -> tuple[Traits, Present | None]:
    """Its traits and, if `probed`, what it is known by now. Call it before any model has run."""

    def traits_of(model: Model, objective: Objective, rows: Batch) -> Traits:
        return find_traits(model, objective, rows, spec.info.recipe, spec.epoch_rows)

    def job() -> tuple[Traits, Present | None]:
        present, traits = None, None
        # Whatever is wrong with it is met again by the model that trains, which reports it.
        with one_thread(), suppress(*FAULTS), builder_of(replace(spec, seed=0)) as builder:
            if probed:
                with preserved(builder.code.build):
                    shapes = shapes_of(builder.model())
                present = _present(builder, _probe(builder, read, device, shapes))
            traits = _on_a_spare(builder, read, device, traits_of)
        return traits or Traits(), present

    # A built-in keeps nothing outside its model.
    return job() if spec.is_built_in else isolated(job)


@contextmanager
def one_thread() -> Iterator[None]:
    """So that rounding does not vary with the cores, and so that the process can still fork."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _probe(builder: Builder, read: Reader, device: torch.device, shapes: list[list[int]]) -> Probe:
    def probed(model: Model, objective: Objective, rows: Batch) -> Probe:
        numbers = {}
        if builder.make_optimiser and model.trainable:
            with preserved(model):
                step = Step(
                    model,
                    objective,
                    rows,
                    builder.spec.info.recipe,
                    "eager",
                    make_optimiser=builder.make_optimiser,
                )
                numbers["optimiser's step"] = probe_optimiser(step)
            model.zero_grad()
        found = probe(model, objective, rows)
        return found.model_copy(update={"numbers": found.numbers | numbers})

    with one_thread():
        found = _on_a_spare(builder, read, device, probed)
    return found or Probe(shapes=digest(shapes), settings={}, numbers={}, repeatable=False)


def _on_a_spare(
    builder: Builder,
    read: Reader,
    device: torch.device,
    action: Callable[[Model, Objective, Batch], Result],
) -> Result | None:
    """On a fitted model and a batch, as cheaply as the model allows. None if it always raises.

    It may need the run's device, a whole batch, or more rows to be fitted to.
    """
    whole, few, fits = builder.spec.info.recipe.batch_size, builder.spec.probed_rows, False
    attempts = (CPU, SMALL_BATCH, few), (device, whole, few), (device, whole, None)
    for place, size, count in attempts:
        if count is None and not fits:
            break
        pairs = read(count)
        if place.type == "cuda":
            set_up(place, tuned=False)
        try:
            with preserved(builder.code.build):
                model, rows = builder.model(), builder.training_samples(pairs, place)
                fits = bool(model.declared("fit_training_rows"))
                fit_without_gradients(model, builder.objective, rows)
                return action(model, builder.objective, sample_batch(rows, size))
        except FAULTS as error:
            blame(error)
    return None


def _cost(builder: Builder) -> dict[str, Any]:
    """From one small forward and backward pass. A fault here is left for the run to report."""
    model, seconds = builder.model(), 0.0
    spec = builder.spec
    count = max(2, min(20, 2**12 // math.prod(spec.task.shape)))
    pairs = made_up_pairs(spec, math.ceil(count / spec.windows))
    rows = sample_batch(builder.training_samples(pairs, CPU), count)
    counter = quick_counter()

    def step() -> None:
        builder.objective.losses(model, rows).sum().backward()

    if model.trainable:
        with suppress(Exception), one_thread():
            with counter:
                step()
            seconds = own_seconds(step)
    return {
        "seconds_per_row": seconds / count,
        "bytes_per_row": counter.peak_bytes / count,
        "on_whole_grid": not model.declared("forward_subset"),
    }
