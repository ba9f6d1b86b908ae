"""The protocol: the data, the split and the recipe that all runs in a results folder share."""

from typing import Any

from .domain import Bounds, Grid, Sharing
from .errors import InputError
from .io import Frozen
from .recipe import ROLLOUT_FIELDS, Recipe
from .scores import MAIN_METRIC


class Geometry(Frozen):
    """Where the points lie, in data that has coordinates. Those are its inputs' last channels."""

    # Of the training samples.
    bounds: Bounds
    sharing: Sharing
    # The points in a training sample at each resolution; about so many, if that varies. It is
    # empty for a structured mesh, which is a bent grid and is strided like one.
    counts: dict[int, int] = {}


class ArrayLayout(Frozen):
    """How one array of a user's file was read."""

    key: str
    shape: tuple[int, ...]
    # A letter for each axis: n samples, t time, c channel, and x, y, z.
    axes: str
    # The index of the one time that was read, or the first, last and stride of several.
    time: int | None = None
    frames: tuple[int, int, int] | None = None
    # The one channel that was read, or the several, if not all were.
    channel: int | None = None
    channels: tuple[int, ...] = ()
    # Whether it holds times, from which each sample's time step is taken as an input.
    is_time_step: bool = False
    # Of a mask that is made from an input: the value at which a point does not count.
    outside: float | None = None

    @property
    def picked(self) -> tuple[int, ...]:
        """The channels that were read, or nothing if all were."""
        return self.channels if self.channel is None else (self.channel,)


class FilePart(Frozen):
    """Where in a user's files the training samples, or the test samples, were found."""

    # Without its folder, unless a test file has the training file's name.
    file: str
    # The least and the greatest index of the samples that were taken.
    span: tuple[int, int]
    inputs: tuple[ArrayLayout, ...]
    targets: tuple[ArrayLayout, ...]
    points: tuple[ArrayLayout, ...] = ()
    mask: ArrayLayout | None = None
    forcing: tuple[ArrayLayout, ...] = ()

    @property
    def arrays(self) -> tuple[ArrayLayout, ...]:
        masks = (self.mask,) if self.mask else ()
        return (*self.inputs, *self.points, *self.targets, *self.forcing, *masks)


class FileReading(Frozen):
    """How a user's files were read. A folder reads them in the same way ever after."""

    train: FilePart
    test: FilePart
    # The public collection whose layout the files have. Release 0.2.0 did not store it.
    collection: str | None = None
    # The seed with which the samples were shuffled before they were split.
    shuffle: int | None = None
    # Scored samples that repeat training samples. Only a standard benchmark's split scores them.
    repeats_left_out: int = 0
    repeats_scored: int = 0
    # The training and the scored samples that were left out because their targets are zero.
    zeros_left_out: tuple[int, int] = (0, 0)
    # Whether a standard benchmark's split applies; whether the arrays then differ in shape from
    # the published ones; and whether arrays and split are both exactly as published.
    standard_split: bool = False
    unlike_standard: bool = False
    published: bool = False
    # The training and the test samples' own grids, where those differ; and whether the test
    # samples are also scored on theirs, because it is finer.
    grids: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    finer_test_grid: bool = False
    # The key of coordinates that are not evenly spaced, and are treated as if they were.
    uneven_key: str | None = None
    # Whether the frames lie at uneven times, and are taken as they come.
    has_uneven_times: bool = False
    # Whether the samples are in the order of some parameter, and its key if the file holds it.
    is_sorted: bool = False
    sorted_by: str | None = None
    # The families of files, such as "van_*", that have test samples alone, each with their number.
    lone_families: tuple[tuple[str, int], ...] = ()
    # Whether the files were read by rules that opbench no longer has. Such a folder is reported
    # and loaded, and takes no new runs.
    is_retired: bool = False


class DataInfo(Frozen):
    """A data set's identity and shape.

    Trajectories have their static fields as inputs, if any. Their targets are all their frames,
    oldest first: (samples, frames * out_channels, *grid).
    """

    # For captions: "Burgers' equation", or a file's name without its folder.
    title: str
    # Changes whenever the values do. A user's suite also needs its `checksums` to show that.
    fingerprint: str
    # The finest grid. Of scattered points, their largest count alone.
    grid: tuple[int, ...]
    # With the coordinates, if it has a geometry.
    in_channels: int
    out_channels: int
    periodic: bool
    geometry: Geometry | None = None
    # The frames in a training trajectory, or zero for pairs; and the time between two, if known.
    frames: int = 0
    time_step: float | None = None
    # Each training trajectory's own number of frames, if they differ. The shorter ones are stored
    # with zeros after their end. Scored trajectories never are.
    frame_counts: tuple[int, ...] = ()
    # Whether the last input channel, before any coordinates, is 1 where values count and 0 where
    # they do not. All other channels of the inputs and targets, but the coordinates, are 0 there.
    has_mask: bool = False
    # The channels of an input that is given at every frame. Its frames, oldest first, are stored
    # before the `in_channels`.
    forcing_channels: int = 0
    # The domain's length along each axis of a grid. Empty if it is the unit cube.
    lengths: tuple[float, ...] = ()
    # The metrics in which results on such data are published. They lead the tables.
    published_metrics: tuple[str, ...] = ()
    # For each output channel, the shift and the scale of the fields on which those are taken.
    published_scaling: tuple[tuple[float, float], ...] = ()
    # The number of the data's own validation samples, and a digest of them, if it has any.
    validation_size: int = 0
    validation_fingerprint: str = ""
    # The output channels that make up each physical quantity, such as ((0,), (1, 2)), if known.
    channel_groups: tuple[tuple[int, ...], ...] = ()
    # Of a user's data: each target channel's root mean square over the training samples.
    target_scales: tuple[float, ...] = ()
    # Of generated data: the generator's settings, and the checks of its accuracy.
    generator: dict[str, Any] = {}
    # Of a user's suite: checksums of samples from fixed seeds, which `data.values` compares; and
    # how many scored samples were left out because they were trained on.
    checksums: tuple[tuple[float, ...], ...] = ()
    generated_repeats: int = 0
    # Of a user's files.
    reading: FileReading | None = None
    # The suite's own description of its data. It is shown as it is.
    notes: tuple[str, ...] = ()
    # BibTeX entries.
    citations: tuple[str, ...] = ()

    @property
    def generated(self) -> bool:
        return self.reading is None

    @property
    def default_metrics(self) -> tuple[str, ...]:
        """The metrics that are shown unless --metric names others. The first leads."""
        return (*self.published_metrics, MAIN_METRIC)

    @property
    def is_users_suite(self) -> bool:
        return "code" in self.generator

    @property
    def repeats_left_out(self) -> int:
        """How many test or validation samples are not scored, because they were trained on."""
        return self.reading.repeats_left_out if self.reading else self.generated_repeats

    @property
    def domain(self) -> Grid:
        return Grid(self.grid, self.periodic, self.lengths)

    @property
    def counts(self) -> dict[int, int]:
        """The number of points at each resolution. It is empty unless the points are scattered."""
        return self.geometry.counts if self.geometry else {}

    @property
    def dimension(self) -> int:
        return len(self.geometry.bounds) if self.geometry and self.counts else len(self.grid)

    @property
    def is_unequal(self) -> bool:
        """Whether its samples differ in their number of points."""
        return bool(self.geometry and self.geometry.sharing == "unequal")

    @property
    def stored_channels(self) -> tuple[int, int]:
        """The channels in the inputs and in the targets of a training sample."""
        forcing = self.forcing_channels * self.frames
        return forcing + self.in_channels, self.out_channels * (self.frames or 1)

    def resolutions(self) -> list[int]:
        return sorted(self.counts or self.domain.strides())

    def shape_at(self, resolution: int) -> tuple[int, ...]:
        """The grid, or the number of points. Raises `InputError` if it has no such resolution."""
        if not self.counts:
            return self.domain.at(resolution).shape
        if resolution not in self.counts:
            raise InputError(
                f"the data cannot give resolution {resolution}; "
                f"choose from {', '.join(map(str, self.resolutions()))}"
            )
        return (self.counts[resolution],)


class RolloutProtocol(Frozen):
    """A model is given the first `history` frames, and is scored on the `horizon` that follow."""

    history: int
    horizon: int

    def windows(self, frames: int, recipe: Recipe) -> int:
        """How many windows training takes from a trajectory of so many frames."""
        if recipe.lead_time:
            later = max(frames - self.history, 0)
            return later * (later + 1) // 2
        return max(frames - self.history - recipe.reach + 1, 0)


class Cut(Frozen):
    """One way in which a protocol differs from its suite's full one."""

    # A field of the recipe; "train_size", "test_size", "history" or "horizon"; a suite's option,
    # as "suite.viscosity"; or "quick_data", for data that was solved on a small grid.
    field: str
    value: Any
    # What the full protocol has. A suite's option without a default has no such value.
    usual: Any = None
    has_usual: bool = True


class Protocol(Frozen):
    """All that the runs of one folder share."""

    # A suite's name, or the data file's stem where there is no suite.
    suite: str
    data: DataInfo
    # The samples trained on and the samples scored. Under `validation`, both are training samples.
    train_size: int
    test_size: int
    validation: bool = False
    rollout: RolloutProtocol | None = None
    recipe: Recipe = Recipe()
    cuts: tuple[Cut, ...] = ()

    def identity(self) -> dict[str, Any]:
        """All that decides a result, but for the checksums of a user's suite."""
        scale = max(self.data.target_scales, default=1)
        # Default folders and LaTeX labels are named by a digest of this, so no entry may go.
        rescaled = {} if 1e-15 < scale < 1e15 else {"loss": "rescaled for float32"}
        return {
            **rescaled,
            "suite": self.suite,
            "data": self.data.fingerprint,
            "periodic": self.data.periodic,
            "train_size": self.train_size,
            "test_size": self.test_size,
            "validation": self.validation,
            **(self.rollout.model_dump() if self.rollout else {}),
            **self.recipe.identity(),
        }

    def facts_for(self, recipe: Recipe) -> dict[str, Any]:
        """What else decides a result under this recipe, though it is no part of `identity`."""
        facts = {
            "lengths": recipe.loss == "rel_h1" and self.data.lengths,
            "validation_samples": recipe.validates and self.data.validation_fingerprint,
        }
        return {name: fact for name, fact in facts.items() if fact}

    def held_out(self, recipe: Recipe) -> int:
        """How many training samples, the last, a recipe keeps from training to validate on."""
        if not recipe.validates or self.data.validation_size:
            return 0
        return max(1, self.train_size // 10)

    def training_windows(self, recipe: Recipe) -> int:
        """How many windows, or else pairs, a recipe trains on."""
        trained = self.train_size - self.held_out(recipe)
        if not self.rollout:
            return trained
        if counts := self.data.frame_counts[:trained]:
            return sum(self.rollout.windows(count, recipe) for count in counts)
        return trained * self.rollout.windows(self.data.frames, recipe)

    def require_usable(self, recipe: Recipe, model: str = "") -> None:
        """Refuse a recipe that cannot train this problem: the shared one, or that of `model`."""

        def option(name: str) -> str:
            return f"{model}.{name}" if model else f"--{name.replace('_', '-')}"

        data, rollout = self.data, self.rollout
        if recipe.loss == "rel_h1" and data.geometry:
            raise InputError(
                f"{option('loss')} rel_h1 needs a uniform grid, and {data.title} has none"
            )
        if self.held_out(recipe) >= self.train_size:
            raise InputError(
                f"{option('select' if recipe.select == 'best' else 'patience')} validates on a "
                "tenth of the training samples, so it needs 2 or more"
            )
        unrolling = recipe.model_dump(include={*ROLLOUT_FIELDS}, exclude_defaults=True)
        if unrolling and not rollout:
            raise InputError(
                f"{option(min(unrolling))} is for rollouts, and {data.title} is not one; "
                "give --history or --horizon with a file of trajectories"
            )
        if recipe.lead_time and (chained := unrolling.keys() - {"lead_time", "noise"}):
            raise InputError(
                f"{option('lead_time')} trains one call to reach any later frame, so it cannot "
                f"be combined with {option(min(chained))}; leave out one of the two"
            )
        if recipe.lead_time and data.forcing_channels:
            raise InputError(
                f"{option('lead_time')} jumps over frames, and would miss their forcing in "
                f"{data.title}; leave it out"
            )
        if rollout and not self.training_windows(recipe):
            raise InputError(
                f"{data.title}: {frames_given(rollout.history)} and {recipe.reach} trained on need "
                f"{rollout.history + recipe.reach}, and the training trajectories have "
                f"{data.frames}; lower --history, {option('bundle')}, {option('unroll')} or "
                f"{option('pushforward')}"
            )


def frames_given(history: int) -> str:
    """The start of a message about a rollout's history."""
    return "1 frame given" if history == 1 else f"{history} frames given"


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """The names whose values differ, or that only one side has."""
    return [name for name in {**old, **new} if old.get(name) != new.get(name)]
