"""A run: a model at one resolution with one seed. This is what a stored result must match."""

import math
from bisect import bisect_left
from dataclasses import asdict, dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from ..core.contract import ScatteredTask, Task
from ..core.domain import Grid, Points
from ..core.protocol import Protocol
from ..core.record import Fingerprint, ModelInfo, Pretraining, Record
from ..plugins.registry import Plugin, recorded_plugin
from ..suites import SUITES

PROBE_SAMPLES = 32
# Targets within this power of two of 1 have squares that float32 can hold.
PLAIN_EXPONENTS = 20


@dataclass(frozen=True)
class Run:
    """All that is needed to build a run's model. A record and the user's code are enough for it."""

    protocol: Protocol
    model: ModelInfo
    operator: Plugin
    resolution: int
    seed: int
    # A user's loss or optimiser, by its field of the recipe.
    recipe_plugins: dict[str, Plugin] = field(default_factory=dict)
    # What the user's code is known by, once a worker has inspected it. A built-in has none.
    fingerprint: Fingerprint | None = None
    # The folder from which the fingerprint's paths lead, if that is known.
    home: Path | None = None
    # The weights that it starts from. Their file is set only where the run is to be trained.
    pretraining: Pretraining | None = None
    start: Path | None = None

    @classmethod
    def of(
        cls, record: Record, folder: Path, operator: Plugin | None = None, *, trains: bool = True
    ) -> "Run":
        """The run that made a record. Unless it `trains`, it needs no loss or optimiser."""
        model = record.model
        operator = operator or recorded_plugin(model.source, folder)
        sources = model.recipe_sources.items() if trains else ()
        plugins = {name: recorded_plugin(source, folder) for name, source in sources}
        run = cls(record.protocol, model, operator, record.resolution, record.seed, plugins)
        return replace(run, pretraining=record.pretraining)

    def __str__(self) -> str:
        return f"{self.model.name} s={self.resolution} seed {self.seed}"

    @property
    def is_built_in(self) -> bool:
        """Whether no code of a user's has a part in its result."""
        return self.operator.built_in and not self.recipe_plugins

    @property
    def task(self) -> Task:
        data = self.protocol.data
        # Nothing shows that a user's file obeys the suite's equation, so no solver is told so.
        suite = SUITES.get(self.protocol.suite) if data.generated else None
        usual: Any = suite.equation if suite else None
        equation = usual and replace(usual, **data.generator.get("equation", {}))
        shape, geometry, recipe = data.shape_at(self.resolution), data.geometry, self.model.recipe
        history = self.protocol.rollout.history if self.protocol.rollout else 0
        given = history * (data.out_channels + data.forcing_channels)
        shared: dict[str, Any] = {
            "in_channels": given + recipe.lead_time + data.in_channels,
            "out_channels": recipe.bundle * data.out_channels,
            "equation": equation,
            "history": history,
            "points": geometry and Points(geometry.bounds, math.prod(shape), geometry.sharing),
            "bundle": recipe.bundle,
            "forcing_channels": data.forcing_channels,
            "longest_lead": data.frames - history if recipe.lead_time else 0,
            "lead_unit": self.model.lead_unit if recipe.lead_time else None,
            "has_mask": data.has_mask,
            "time_step": data.time_step,
            "parameters": asdict(equation) if equation else dict(data.generator.get("options", {})),
        }
        if data.counts:
            return ScatteredTask(**shared)
        if not geometry:
            # A built-in suite's H1 norm is that of the unit cube, as its stored results have it.
            sides = data.lengths or (getattr(equation, "domain_extent", 1.0),) * len(shape)
            box = Grid(data.grid, data.periodic, sides).at(self.resolution)
            shared |= {"lengths": box.lengths if data.lengths else (), "spacing": box.spacing}
        return Task(shape, periodic=data.periodic, **shared)

    @property
    def kinds(self) -> list[str]:
        """The keys of `declare(version_for=)` that apply to its problem, the weakest first."""
        data = self.protocol.data
        holds = {
            f"{data.dimension}-D": True,
            "bounded": not data.periodic,
            "mesh": data.geometry and not data.counts,
            "points": data.counts,
            "rollout": self.protocol.rollout,
        }
        return [kind for kind, applies in holds.items() if applies]

    @property
    def windows(self) -> int:
        """How many samples an epoch makes of each stored one: a trajectory's windows, or 1."""
        rollout = self.protocol.rollout
        return rollout.windows(self.protocol.data.frames, self.model.recipe) if rollout else 1

    @property
    def train_size(self) -> int:
        """The stored samples that it is trained on: the protocol's, less any that validate it."""
        return self.protocol.train_size - self.protocol.held_out(self.model.recipe)

    @property
    def epoch_samples(self) -> int:
        return self.protocol.training_windows(self.model.recipe)

    @property
    def steps(self) -> int:
        return self.model.recipe.updates(self.epoch_samples)

    @property
    def epochs(self) -> int:
        """The most epochs that it begins, be its budget in epochs or in steps."""
        return self.model.recipe.epochs_begun(self.epoch_samples)

    @property
    def probed_samples(self) -> int:
        """How many stored samples a probe is fitted to. A trajectory stands for many."""
        return max(2, self.stored_for(PROBE_SAMPLES))

    def stored_for(self, count: int) -> int:
        """How many of the first stored samples give an epoch so many samples, or all they can."""
        rollout, counts = self.protocol.rollout, self.protocol.data.frame_counts
        if not (rollout and counts):
            return math.ceil(count / self.windows)
        totals = list(accumulate(rollout.windows(one, self.model.recipe) for one in counts))
        return bisect_left(totals, min(count, totals[-1])) + 1

    @property
    def error_scales(self) -> tuple[float, ...]:
        """What the output channels are divided by before an error is taken, if anything."""
        scales = self.protocol.data.target_scales
        if self.model.recipe.weigh_channels:
            return tuple(scale or 1.0 for scale in scales)
        # A common power of two changes no digit, and keeps the squares within float32.
        exponent = math.frexp(max(scales, default=1))[1]
        return (2.0**exponent,) if abs(exponent) > PLAIN_EXPONENTS else ()
