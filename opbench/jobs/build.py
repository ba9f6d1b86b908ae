"""From a run to its model, in whichever process runs the operator's code."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import cycle
from operator import truediv
from typing import Any

import torch

from ..core.contract import declaration_of
from ..core.recipe import Engine
from ..core.record import Change, Record, SourceFile
from ..data.batches import Samples, samples_on
from ..data.dataset import Pairs
from ..data.windows import Windows
from ..objectives.direct import Direct
from ..objectives.losses import made_for
from ..objectives.objective import Objective
from ..objectives.rollout import Rollout
from ..plugins.fingerprint import file_changes, needed_sources, sources_of
from ..plugins.registry import Code, Plugin
from ..plugins.signatures import arguments_for
from ..store.pretrained import Start
from ..store.run import Run
from ..training.devices import use_standard_settings
from ..training.engine.step import Step
from ..training.fit import first_step, fit_without_gradients
from ..training.model import Model, build_model
from ..training.optimisers import Maker
from ..training.randomness import seed_generators
from ..training.ranks import Ranks
from ..training.state.snapshot import preserved
from ..training.traits import Traits


@contextmanager
def imported(plugin: Plugin, seed: int = 0, *, keep: bool = False) -> Iterator[Code]:
    """Import a plugin so that whatever its module draws at random follows from the seed.

    An object of the caller's is put back as it was, unless its model is theirs to `keep`.
    """
    # This stream is not the model's own, or a layer made on import could equal one made later.
    seed_generators((seed + 2**31) % 2**32)
    use_standard_settings()
    with ExitStack() as stack:
        if plugin.live and not keep:
            stack.enter_context(preserved(plugin.live))
        yield stack.enter_context(plugin.imported())


def objective_of(run: Run, loss: Any = None) -> Objective:
    """A run's objective. `loss` is the user's own, if the recipe names one."""
    data, recipe, task = run.protocol.data, run.model.recipe, run.task
    direct = Direct(run.error_scales, recipe.loss if loss is None else loss, task.mask_channel)
    if not (rollout := run.protocol.rollout):
        return direct
    sizes = map(truediv, data.target_scales, cycle(run.error_scales or [1]))
    return Rollout(
        direct,
        rollout,
        recipe,
        data.out_channels,
        usual_size=max(sizes, default=0),
        forcing_channels=task.forcing_channels,
        longest_lead=task.longest_lead,
        frame_counts=data.frame_counts,
    )


@dataclass(frozen=True)
class Builder:
    """A run whose code is imported. It makes the run's model, objective and training step."""

    run: Run
    code: Code
    # A user's loss or optimiser, by its field of the recipe.
    recipe_code: dict[str, Code] = field(default_factory=dict)

    @cached_property
    def loss(self) -> Any:
        """The user's loss, made once if it is a class. None if the loss is a built-in."""
        own = self.recipe_code.get("loss")
        return own and made_for(self.run.task, own.build)

    @cached_property
    def objective(self) -> Objective:
        return objective_of(self.run, self.loss)

    @cached_property
    def start(self) -> Start:
        """The weights that the run starts from, if any."""
        return Start(self.run)

    @property
    def make_optimiser(self) -> Maker | None:
        return own.build if (own := self.recipe_code.get("optimiser")) else None

    def training_samples(self, pairs: Pairs, device: torch.device) -> Samples:
        return self.objective.training_samples(samples_on(pairs, device))

    def scored_samples(self, pairs: Pairs, device: torch.device) -> Samples:
        return self.objective.scored_samples(samples_on(pairs, device))

    def held_out_samples(self, pairs: Pairs, device: torch.device) -> Samples:
        """The last training samples, cut for validation so that no padded frame is scored."""
        run, samples = self.run, self.scored_samples(pairs, device)
        counts = run.protocol.data.frame_counts[run.train_size : run.protocol.train_size]
        if counts and isinstance(samples, Windows):
            return replace(
                samples, length=max(1, min(samples.length, min(counts) - samples.history))
            )
        return samples

    def model(self, **overrides: Any) -> Model:
        """A new model from the run's seed, with these options in place of its own."""
        run = self.run
        arguments = arguments_for(self.code.parameters, run.model.options | overrides)
        # Importing or building may have switched TF32 on.
        use_standard_settings()
        normalise = run.model.recipe.normalise
        model = build_model(
            self.code.build,
            run.task,
            arguments,
            seed=run.seed,
            normalise=normalise,
            built_in=run.operator.built_in,
        )
        if self.loss is not None:
            model.hold_loss(self.loss)
        use_standard_settings()
        return model

    def first_step(
        self,
        model: Model,
        samples: Samples,
        engine: Engine,
        traits: Traits,
        ranks: Ranks | None = None,
    ) -> Step | None:
        """Bring a new model to where training starts. None if it is only fitted."""
        recipe = self.run.model.recipe
        self.start.keep_scaling(model)
        return first_step(
            model,
            self.objective,
            samples,
            recipe,
            engine,
            traits,
            self.make_optimiser,
            after_fitting=self.start.apply,
            ranks=ranks,
        )

    def variants(self, model: Model, samples: Samples) -> dict[str, Model]:
        """An untrained operator, fitted, at each declared setting, under names like "steps=10"."""
        declared = {} if model.trainable else declaration_of(self.code.build).variants
        declared = declared(self.run.task) if callable(declared) else declared
        variants = {
            f"{option}={value}": self.model(**{option: value})
            for option, values in declared.items()
            for value in values
        }
        for variant in variants.values():
            fit_without_gradients(variant, self.objective, samples)
        return variants

    def plain_form(self, model: Model, samples: Samples) -> Model:
        """The model itself or, if it has a specialised kernel, a fitted one without that."""
        if not (model.declared("fast_form") and "plain" in self.run.model.options):
            return model
        fit_without_gradients(plain := self.model(plain=True), self.objective, samples)
        return plain

    def sources(self) -> dict[str, SourceFile]:
        """The user's files that the operator, the loss and the optimiser have imported so far."""
        return sources_of(self.run.operator, self.code) | {
            f"{role}: {name}": file.replaced(role=role)
            for role, code in self.recipe_code.items()
            for name, file in needed_sources(self.run.recipe_plugins[role], code).items()
        }

    def edits_since(self, record: Record) -> tuple[Change, ...]:
        """The user's files that are no longer those that a record was trained with."""
        if not (fingerprint := record.fingerprint):
            return ()
        sources = fingerprint.sources if self.recipe_code else fingerprint.operator_sources
        return file_changes(sources, self.sources(), self.code.home)


@contextmanager
def builder_of(run: Run, *, keep: bool = False) -> Iterator[Builder]:
    """Import a run's code. The operator comes last, so what its model imports later is its own."""
    with ExitStack() as stack:
        recipe_code = {
            role: stack.enter_context(imported(plugin, run.seed))
            for role, plugin in run.recipe_plugins.items()
        }
        code = stack.enter_context(imported(run.operator, run.seed, keep=keep))
        yield Builder(run, code, recipe_code)


def device_for(model: Model, device: torch.device) -> torch.device:
    return torch.device("cpu") if model.declared("cpu_only") else device
