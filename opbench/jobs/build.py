"""From a model's description to the model, in whichever process runs the operator's code."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import cycle
from operator import truediv
from typing import Any

import torch

from ..core.contract import declaration_of
from ..core.record import Record, SourceFile
from ..data.batches import Samples, samples_on
from ..data.dataset import Pairs
from ..objectives.direct import Direct
from ..objectives.objective import Objective
from ..objectives.rollout import Rollout
from ..plugins.registry import Code, Operator
from ..plugins.signatures import arguments_for
from ..plugins.sources import bytes_digest
from ..store.migrations.format1 import changed_since_release
from ..store.reuse import edited_sources, needed_sources, sources_of
from ..store.run import ModelSpec
from ..training.devices import use_standard_settings
from ..training.fit import fit_without_gradients
from ..training.model import Model, build_model
from ..training.optimisers import Maker
from ..training.randomness import seed_generators
from ..training.state.snapshot import preserved


@contextmanager
def imported(operator: Operator, seed: int = 0, *, keep: bool = False) -> Iterator[Code]:
    """What its module draws as it is imported follows from the seed, like the rest of the model.

    An object of the caller's is put back as it was, unless its model is theirs to `keep`.
    """
    # Another stream than the model's own, or a layer made on import could equal one made later.
    seed_generators((seed + 2**31) % 2**32)
    use_standard_settings()
    with ExitStack() as stack:
        if operator.live and not keep:
            stack.enter_context(preserved(operator.live))
        yield stack.enter_context(operator.imported())


@dataclass(frozen=True)
class Builder:
    spec: ModelSpec
    code: Code
    recipe_code: dict[str, Code] = field(default_factory=dict)

    @cached_property
    def objective(self) -> Objective:
        own = self.recipe_code.get("loss")
        data, scales, recipe = (
            self.spec.protocol.data,
            self.spec.error_scales,
            self.spec.info.recipe,
        )
        direct = Direct(scales, own.build if own else recipe.loss)
        if not (rollout := self.spec.protocol.rollout):
            return direct
        sizes = map(truediv, data.target_scales, cycle(scales or [1]))
        return Rollout(direct, rollout, recipe, data.out_channels, max(sizes, default=0))

    def training_samples(self, pairs: Pairs, device: torch.device) -> Samples:
        return self.objective.training_samples(samples_on(pairs, device))

    def scored_samples(self, pairs: Pairs, device: torch.device) -> Samples:
        return self.objective.scored_samples(samples_on(pairs, device))

    @property
    def make_optimiser(self) -> Maker | None:
        return own.build if (own := self.recipe_code.get("optimiser")) else None

    def model(self, **overrides: Any) -> Model:
        spec, normalise = self.spec, self.spec.info.recipe.normalise
        arguments = arguments_for(self.code.parameters, {**spec.info.options, **overrides})
        # Before and after, as importing or building may have switched TF32 on.
        use_standard_settings()
        model = build_model(
            self.code.build, spec.task, arguments, seed=spec.seed, normalise=normalise
        )
        use_standard_settings()
        if normalise and spec.protocol.data.is_read_as_released:
            model.input_scale.sizes_constants = model.target_scale.sizes_constants = False
        return model

    def variants(self, model: Model, rows: Samples) -> dict[str, Model]:
        """An untrained operator, fitted, at each declared setting, under names like "steps=10"."""
        declared = {} if model.trainable else declaration_of(self.code.build).variants
        declared = declared(self.spec.task) if callable(declared) else declared
        variants = {
            f"{option}={value}": self.model(**{option: value})
            for option, values in declared.items()
            for value in values
        }
        for variant in variants.values():
            fit_without_gradients(variant, self.objective, rows)
        return variants

    def plain_form(self, model: Model, rows: Samples) -> Model:
        """The model itself, or a fitted one without its specialised kernel."""
        if not (model.declared("fast_form") and "plain" in self.spec.info.options):
            return model
        fit_without_gradients(plain := self.model(plain=True), self.objective, rows)
        return plain

    def sources(self) -> dict[str, SourceFile]:
        return sources_of(self.spec.operator, self.code) | {
            f"{field}: {name}": source
            for field, code in self.recipe_code.items()
            for name, source in needed_sources(self.spec.recipe_code[field], code).items()
        }

    def file_digests(self) -> dict[str, str]:
        return {f"{name}.py": bytes_digest(each.content) for name, each in self.code.loaded.items()}

    def edits_since(self, record: Record) -> str:
        """Which of the user's files are no longer those that a record was trained with."""
        if fingerprint := record.fingerprint:
            sources = fingerprint.sources if self.recipe_code else fingerprint.operator_sources
            return edited_sources(sources, self.sources(), self.code.home)
        return changed_since_release(record.operator.code, self.file_digests(), self.code.home)


@contextmanager
def builder_of(spec: ModelSpec, *, keep: bool = False) -> Iterator[Builder]:
    with ExitStack() as stack:
        own = {
            field: stack.enter_context(imported(each, spec.seed))
            for field, each in spec.recipe_code.items()
        }
        yield Builder(spec, stack.enter_context(imported(spec.operator, spec.seed, keep=keep)), own)


def device_for(model: Model, device: torch.device) -> torch.device:
    return torch.device("cpu") if model.declared("cpu_only") else device
