"""What an operator is given, and what an operator or a suite may declare.

An operator is a callable `build(task, **options) -> torch.nn.Module`. The module maps
(batch, in_channels, *grid) to (batch, out_channels, *grid). `build` raises `Unsupported` for a
task that it cannot handle and `InputError` for options that do not go together; `forward` raises
`Unsupported` on a grid that its weights do not fit.

With `declare(points=True)` it is called as `module(inputs, points)`, on (batch, in_channels, n) and
(batch, dimension, n), and returns (batch, out_channels, n). `in_channels` may then be zero. The
methods below are given `points` too, as their last argument.

In a rollout, the input channels are the last `task.history` frames, oldest first; any forcing at
the same times; any lead time; and the static fields. The output is the next `task.bundle` frames,
or the frame at the lead time. A mask is the last input channel, before any coordinates.

The module may also have:

- `fit_training_rows(inputs, targets)`: called once before training, with a copy of all
  training samples as the module will see them; streamed ones are on the CPU, and mapped from disk.
  Samples that differ in their number of points come as lists of (channels, n).
  A module without trainable parameters is only fitted.
- `forward_subset(inputs) -> (predictions, indices)`: used in place of `forward` while training,
  to train on some points only. `predictions` is (batch, out_channels, count) and `indices` is
  (batch, count), into the flattened grid.
- `training_loss(inputs, targets) -> Tensor`: one loss for each training sample, (batch,), in place
  of the recipe's. Both are as the module sees and predicts them, so standardised if it is. It gets
  the mask too if it names `mask`. Only `forward` is scored.
- `extra_loss() -> Tensor`: a term of its own, added to the loss after each training forward pass:
  one number for the batch, or (batch,).
- `table_notes`: sentences that the table prints about this configuration.
- `fast_form`: a phrase naming the specialised kernel in use, which the option `plain` turns off.
- `cpu_only`: true if it must run on the CPU whatever the device.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from .domain import Grid, Points
from .errors import InputError, Unsupported
from .recipe import declared_recipe

if TYPE_CHECKING:
    from torch import Tensor

Builder = TypeVar("Builder", bound=Callable[..., Any])
Variants = Mapping[str, Sequence[Any]]


def mask_in(inputs: "Tensor", channel: int | None) -> "Tensor | None":
    """The mask in this channel of the inputs, as (batch, 1, *grid) of true or false."""
    return None if channel is None else inputs[:, channel, None] > 0.5


@dataclass(frozen=True)
class Task:
    """The shape of a learning problem. A periodic grid leaves out its right end; others have both.

    `equation` is the suite's equation, for classical solvers, and None for a user's data. The
    channels are those of one call, so `out_channels` counts all the frames of a bundle.
    """

    grid: tuple[int, ...]
    in_channels: int = 1
    out_channels: int = 1
    periodic: bool = True
    equation: object | None = None
    # The frames that a rollout feeds in, or zero.
    history: int = field(default=0, kw_only=True)
    # The points' bounds and count if coordinates come with the inputs, and otherwise None.
    points: Points | None = field(default=None, kw_only=True)
    # The frames that one call predicts.
    bundle: int = field(default=1, kw_only=True)
    # The channels of one frame of the forcing.
    forcing_channels: int = field(default=0, kw_only=True)
    # The most frames that a call is trained to jump, or zero if it is given no lead time. The lead
    # time is given as a share of this, or of the `lead_unit` that a pretrained model has learnt.
    longest_lead: int = field(default=0, kw_only=True)
    lead_unit: int | None = field(default=None, kw_only=True)
    # Whether an input channel is 1 where values count and 0 elsewhere, and which one that is.
    has_mask: bool = field(default=False, kw_only=True)
    mask_channel: int | None = field(default=None, kw_only=True)
    # The grid's length along each axis, for the H1 norm. Empty for the unit cube.
    lengths: tuple[float, ...] = field(default=(), kw_only=True)
    # The distance between points along each axis of a uniform grid, and the time between frames.
    spacing: tuple[float, ...] = field(default=(), kw_only=True, compare=False)
    time_step: float | None = field(default=None, kw_only=True)
    # The coefficients of a built-in suite's equation, or the options of a user's suite.
    parameters: Mapping[str, Any] = field(default_factory=dict, kw_only=True, compare=False)

    def __post_init__(self) -> None:
        if self.has_mask and self.mask_channel is None:
            coordinates = self.points.dimension if self.points else 0
            object.__setattr__(self, "mask_channel", self.in_channels - coordinates - 1)
        if self.has_grid and not (self.spacing or self.points):
            object.__setattr__(self, "spacing", self.domain.spacing)

    @property
    def domain(self) -> Grid:
        return Grid(self.grid, self.periodic, self.lengths)

    @property
    def frame_channels(self) -> int:
        """The channels of one frame, or of the target of a pair."""
        return self.out_channels // self.bundle

    @property
    def lead_channel(self) -> int | None:
        """The input channel that holds the lead time, if there is one."""
        given = self.history * (self.frame_channels + self.forcing_channels)
        return given if self.longest_lead else None

    def at(self, shape: Sequence[int]) -> "Task":
        """The same task on another grid of the same box. Scattered points have none to change."""
        if not self.has_grid or tuple(shape) == self.grid:
            return self
        cells = self.domain.cells, Grid(tuple(shape), self.periodic).cells
        axes = zip(self.spacing, *cells, strict=False)
        spacing = tuple(step * old / max(new, 1) for step, old, new in axes)
        return replace(self, grid=tuple(shape), spacing=spacing)

    def mask_of(self, inputs: "Tensor") -> "Tensor | None":
        """Where values count, as (batch, 1, *grid) of true or false. None if all do."""
        return mask_in(inputs, self.mask_channel)

    def newest(self, inputs: "Tensor") -> "Tensor":
        """A copy of the newest given frame for each one that a call predicts: (batch, out, ...)."""
        end = (self.history or 1) * self.frame_channels
        frame = inputs[:, end - self.frame_channels : end]
        return frame.repeat(1, self.bundle, *[1] * (inputs.ndim - 2))

    @property
    def dimension(self) -> int:
        return self.points.dimension if self.points else len(self.grid)

    @property
    def has_grid(self) -> bool:
        """Whether `grid` may be asked for. Scattered points have none."""
        return "grid" in vars(self)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one channel of a training sample: the grid, or the number of points."""
        return (self.points.count,) if self.points and not self.has_grid else self.grid


@dataclass(frozen=True, kw_only=True)
class ScatteredTask(Task):
    """A task on points that form no grid. Asking for its `grid` raises `Unsupported`."""

    grid: tuple[int, ...] = field(init=False, repr=False, compare=False)
    periodic: bool = False

    def __getattr__(self, name: str) -> Any:
        if name == "grid":
            raise Unsupported("needs a grid, and these points form none")
        raise AttributeError(name)


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """What an operator says about itself. All of it is optional."""

    label: str | None = None
    # Results of another version are not reused. A built-in is known by this number alone.
    version: int = 1
    # Replaces `version` on a kind of problem, where only those results changed. From the weakest:
    # "2-D" or the like, "bounded", "mesh", "points" and "rollout".
    version_for: Mapping[str, int] = field(default_factory=dict)
    # Whether it is called with points: always, or only where the data has no grid.
    points: bool | Literal["off-grid"] = False
    # One BibTeX entry.
    citation: str | None = None
    # Its own fields of the recipe. Those of an installed operator yield to any that the user
    # states, but for `normalise=False`. `learning_rate` and `normalise` are short for entries.
    recipe: Mapping[str, Any] = field(default_factory=dict)
    learning_rate: float | None = None
    normalise: bool | None = None
    # Options and recipe fields that replace those above and the signature's. From the weakest key:
    # "2-D" or the like; "points", for scattered ones; a suite's name; "quick" or "published", for
    # --sizes; "quick 2-D", "quick points" and so on.
    defaults_for: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # The values of each option that --tune tries, and the option that --match-parameters turns.
    search: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    size_option: str | None = None
    # Entries that replace those of `search`, under "2-D" or the like.
    search_for: Mapping[str, Variants] = field(default_factory=dict)
    # For an operator that is not trained: values of an option that trade accuracy for time.
    # Or a function from the task to those.
    variants: Variants | Callable[[Task], Variants] = field(default_factory=dict)

    def version_on(self, kinds: Sequence[str]) -> int:
        """Its version on a domain of these kinds, the weakest first."""
        versions = [self.version_for[kind] for kind in kinds if kind in self.version_for]
        return versions[-1] if versions else self.version

    def __post_init__(self) -> None:
        short = {"learning_rate": self.learning_rate, "normalise": self.normalise}
        short = {name: value for name, value in short.items() if value is not None}
        recipe = declared_recipe(self.recipe)
        if both := [name for name, value in short.items() if recipe.get(name, value) != value]:
            raise InputError(f"declare gives {both[0]} both by itself and in recipe")
        object.__setattr__(self, "recipe", recipe | short)


def declare(**fields: Any) -> Callable[[Builder], Builder]:
    """Decorate an operator with the fields of a `Declaration`."""
    declaration = Declaration(**fields)

    def attach(build: Builder) -> Builder:
        build.opbench_declaration = declaration  # type: ignore[attr-defined]
        return build

    return attach


def declaration_of(build: Callable[..., Any]) -> Declaration:
    """What an operator has declared. A `functools.partial` has its function's declaration."""
    declared = build if hasattr(build, "opbench_declaration") else getattr(build, "func", None)
    return getattr(declared, "opbench_declaration", Declaration())


Maker = TypeVar("Maker", bound=Callable[..., Any])


@dataclass(frozen=True, kw_only=True)
class SuiteDeclaration:
    """What a user's function says about the problem that it makes."""

    # The largest is the `points` that the function is called with.
    resolutions: Sequence[int]
    periodic: bool
    # For captions. By default, the function's name.
    title: str | None = None
    train_size: int = 1000
    test_size: int = 100
    normalise: bool = True
    # Giving either makes a suite of trajectories.
    # By default 1 frame is given, and the rest scored.
    history: int | None = None
    horizon: int | None = None
    # The domain's length along each axis. By default it is the unit cube.
    lengths: Sequence[float] = ()
    # By default mcno, fno and linear, and for trajectories persistence too.
    models: Sequence[str] | None = None
    # One BibTeX entry.
    citation: str | None = None
    # Raise it when its samples change in a way that neither its code nor its first samples show.
    version: int = 1

    @property
    def rolls_out(self) -> bool:
        return self.history is not None or self.horizon is not None


def suite(**fields: Any) -> Callable[[Maker], Maker]:
    """Decorate `make(rng, points, **options) -> (input, output)` with a `SuiteDeclaration`.

    It makes one sample on the finest grid: two arrays, each (*grid) or (channels, *grid).
    With `history` or `horizon` it returns a stack of such frames, or `(static, frames)`.
    The input, or `static`, may be a tuple of fields and numbers. To give a mask or a forcing, it
    returns a dictionary with the keys "input", "output", "mask" and "forcing".
    """
    declaration = SuiteDeclaration(**fields)

    def attach(make: Maker) -> Maker:
        make.opbench_suite = declaration  # type: ignore[attr-defined]
        return make

    return attach
