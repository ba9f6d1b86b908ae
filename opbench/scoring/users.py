"""A user's metric: the plan's check of it, and its calls while a test set is scored.

It is given copies on the CPU, so that it cannot harm another metric, and what the plan has tried
also works after training on a GPU.
"""

import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ..core.contract import Task
from ..core.errors import FAULTS, Failed, Failure, InputError, Unsupported, summary_of, traceback_of
from ..core.io import digest
from ..core.metric import AGREEMENTS, PAIR_REDUCTIONS, metric_declaration_of
from ..data.batches import Batch, Samples, sample_batch, take
from ..objectives.losses import UsersLoss
from ..objectives.objective import Objective
from ..plugins.fingerprint import changed_files, file_changes, needed_sources
from ..plugins.reads import Watcher, environment_digests, read_changes
from ..plugins.registry import Plugin
from ..plugins.sources import Loaded, importing
from ..training.randomness import random_state, seed_generators, set_random_state
from ..training.state.description import description_of
from .fields import Fields
from .formulae import ratio
from .metrics import Metric, UsersCode


class _Misuse(InputError):
    """A metric has returned something that is no score."""


class Imported:
    """A user's metric, ready to be called. What it reads is noted here, and not for any model."""

    def __init__(self, plugin: Plugin, *, single: bool = False) -> None:
        self.plugin, self.single = plugin, single
        self.watcher = Watcher(environment_digests())
        with _apart(), self.watcher.watching(), plugin.imported() as code:
            self.code, self.declaration = code, metric_declaration_of(code.build)
            self.function: Any = code.build() if inspect.isclass(code.build) else code.build
        # It is given its further arguments as a loss is.
        self._signature = UsersLoss(cast(Any, self.function))

    def table(self, fields: Fields) -> Tensor:
        """One value for each sample, or a pair where the figure is an agreement of the two."""
        count, reduce = len(fields.targets), self.declaration.reduce
        try:
            values = self.values(fields)
        except FAULTS:
            if count > 1:
                raise
            # A metric that squeezes its tensors cannot take a batch of one.
            values = self.values(fields, copies=2)[:1]
        if not values.isfinite().all():
            raise Failed(Failure(kind="metric_not_finite"))
        if values.ndim == 1 or reduce in AGREEMENTS:
            return values
        predicted, true = values.T
        return ratio((predicted - true).abs(), true.abs())

    def values(self, fields: Fields, copies: int = 1) -> Tensor:
        """What it returns for so many copies of the fields, as (samples,) or (samples, 2)."""
        dtype = torch.float32 if self.single else torch.float64

        def copy(values: Tensor) -> Tensor:
            return torch.cat([values.to("cpu", dtype)] * copies)

        sides = [copy(side) for side in (fields.predictions, fields.targets)]
        further: dict[str, Any] = self._signature.fields_for(fields.task, copy(fields.inputs))
        if self._signature.asks_for("task"):
            further["task"] = deepcopy(fields.task)
        if not fields.task.history:
            sides = [side[:, 0] for side in sides]
        elif "mask" in further:
            further["mask"] = further["mask"][:, None]
        with _apart(), self.watcher.watching(), self._importing():
            returned = self.function(*sides, **further)
        return _table_of(returned, len(sides[0]), self.declaration.reduce in PAIR_REDUCTIONS)

    @contextmanager
    def _importing(self) -> Iterator[None]:
        """Let it import the modules beside it as it runs, and note those."""
        loaded: dict[str, Loaded] = {}
        try:
            with importing(self.plugin.roots, "", afresh=False) as loaded:
                yield
        finally:
            self.code.loaded.update(loaded)

    def files_beyond(self, planned: UsersCode) -> dict[str, str | None]:
        """Digests of the files that it has imported or read, and that the plan did not see."""
        home = self.code.home
        modules = {
            Path(os.path.relpath(path, home)).as_posix(): digest(content)
            for name, (path, content) in self.code.loaded.items()
            if name not in planned.sources
        }
        files = self.watcher.reads(home).files | modules
        return {path: content for path, content in files.items() if path not in planned.reads.files}


@contextmanager
def _apart() -> Iterator[None]:
    """Give a metric the same random numbers every time, and undo what it sets for the process."""
    generators, dtype = random_state(), torch.get_default_dtype()
    seed_generators(0)
    try:
        with torch.enable_grad():
            yield
    finally:
        set_random_state(generators)
        torch.set_default_dtype(dtype)


def _table_of(returned: Any, count: int, must_be_pair: bool) -> Tensor:
    def column(values: Any) -> Tensor:
        try:
            tensor = values if isinstance(values, Tensor) else torch.tensor(np.array(values))
        except (TypeError, ValueError, RuntimeError):
            raise _Misuse(f"it returned {type(values).__name__}, and no numbers") from None
        if tensor.is_complex():
            raise _Misuse("it returned complex numbers; take their abs()")
        if tensor.shape != (count,):
            found = f"shape {tuple(tensor.shape)}" if tensor.ndim else "one number"
            raise _Misuse(
                f"it returned {found} for a batch of {count}, and must return one number for "
                f"each sample, of shape ({count},)"
            )
        return tensor.detach().to("cpu", torch.float64)

    # A list of two numbers may be the values of two samples.
    is_pair = isinstance(returned, tuple) or (
        isinstance(returned, list) and any(getattr(one, "ndim", 0) for one in returned)
    )
    if is_pair and len(returned) == 2:
        return torch.stack([column(one) for one in returned], 1)
    if must_be_pair:
        raise _Misuse("its reduce= takes a pair, so it must return (predicted, true)")
    return column(returned)


@lru_cache(maxsize=32)
def imported_metric(metric: Metric) -> Imported:
    """A checked metric, imported once in a process. Raises `Failed` if it was edited since."""
    assert metric.plugin and metric.code, "the plan checks a user's metric first"
    planned, imported = metric.code, Imported(metric.plugin, single=metric.code.single)
    sources, home = needed_sources(metric.plugin, imported.code), imported.code.home
    known = {name: file for name, file in sources.items() if name in planned.sources}
    edits = file_changes(planned.sources, known, home)
    if edits := edits or read_changes(planned.reads.replaced(variables={}), home, {}):
        raise Failed(Failure(kind="edited", message=changed_files(edits)))
    return imported


def check_metric(metric: Metric, objective: Objective, task: Task, samples: Samples) -> Metric:
    """Try a user's metric on made-up predictions, and give it its label, direction and version.

    Raises `InputError` if it could not score a model.
    """
    if not metric.plugin:
        return metric
    plugin = metric.plugin
    try:
        imported = Imported(plugin)
        # An object from Python has no file, and may hold arrays or settings that decide its values.
        held = description_of(imported.function) if plugin.packed else {}
        # Afresh, so that a module that it imports as it runs is seen even if a model has it too.
        with importing(plugin.roots, "", afresh=plugin.live is None):
            _try_out(imported, objective, task, samples)
    except FAULTS as error:
        print(traceback_of(f"The metric {plugin.name}", error), end="", file=sys.stderr)
        hint = ""
        if isinstance(error, TypeError) and "argument" in str(error):
            hint = "; it takes predictions and targets, and may name inputs, points, mask and task"
        raise InputError(f"the metric {plugin.name} fails: {summary_of(error)}{hint}") from error
    declared, home = imported.declaration, imported.code.home
    code = UsersCode(
        home, needed_sources(plugin, imported.code), imported.watcher.reads(home), imported.single
    )
    identity = [
        plugin.attribute,
        {name: file.syntax for name, file in code.sources.items()},
        code.reads.model_dump(),
        asdict(declared),
        {name: value.model_dump() for name, value in held.items()},
    ]
    higher = declared.higher_is_better
    return replace(
        metric,
        label=declared.label or metric.name,
        reduce="mean" if declared.reduce == "relative" else declared.reduce,
        higher_is_better=declared.reduce in AGREEMENTS if higher is None else bool(higher),
        by_channel=declared.by_channel,
        version=digest(identity),
        facts=("lengths",),
        code=code,
    )


def _try_out(imported: Imported, objective: Objective, task: Task, samples: Samples) -> None:
    stored = sample_batch(samples, 3)
    # No axis has as many entries as the batch has samples, so a sum along a wrong one shows.
    sizes = {task.frame_channels, stored["targets"].shape[1] // task.frame_channels, task.dimension}
    sizes |= {size for values in stored.values() for size in values.shape[1:]}
    count = min(set(range(2, len(sizes) + 3)) - sizes)
    numbers = torch.arange(count) % len(stored["targets"])
    first = _made_up(take(stored, numbers), objective, task, 0.1)
    # The same first sample among others, whose predictions are worse.
    second = _made_up(take(stored, numbers.where(numbers == 0, numbers.max())), objective, task, 1)
    try:
        try:
            values = imported.values(first)
        except RuntimeError:
            imported.single = True
            values = imported.values(first)
        others = imported.values(second)
    except Unsupported:
        return  # Its cells will give its reason.
    noise = 1e-6 * float(values.abs().nan_to_num(0, 0).max())

    def agrees(found: Tensor) -> bool:
        return torch.allclose(values[0], found[0], rtol=1e-4, atol=noise, equal_nan=True)

    # One that has random numbers of its own differs even on the same batch.
    if not agrees(others) and agrees(imported.values(first)):
        raise _Misuse(
            "its value for one sample depends on the others in the batch, so the batch's size "
            "would decide the score; take sums and means within each sample"
        )


def _made_up(batch: Batch, objective: Objective, task: Task, miss: float) -> Fields:
    """Fields whose predictions miss the targets by this share, but the first by a tenth."""
    targets = batch["targets"]
    noise = torch.randn(targets.shape, generator=torch.Generator().manual_seed(0)).to(targets)
    noise[0] *= 0.1
    noise[1:] *= miss
    # A factor keeps positive fields positive, and leaves zeros outside a mask.
    return Fields.of(batch, (targets * noise.exp())[None], objective, task)
