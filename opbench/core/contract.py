"""What an operator is given, and what an operator or a suite may declare.

An operator is a callable `build(task, **options) -> torch.nn.Module`. The module maps
(batch, in_channels, *grid) to (batch, out_channels, *grid). `build` raises `Unsupported` for a
task that it cannot handle and `InputError` for options that do not go together; `forward` raises
`Unsupported` on a grid that its weights do not fit.

With `declare(points=True)` it is called as `module(inputs, points)`, on (batch, in_channels, n) and
(batch, dimension, n), and returns (batch, out_channels, n). `in_channels` may then be zero. The
methods below are given `points` too, as their last argument.

In a rollout, the input channels are the last `task.history` frames, oldest first, and then the
static fields. The output is the next frame.

The module may also have:

- `fit_training_rows(inputs, targets)`: called once before training, with a copy of all
  training samples as the module will see them; streamed ones are on the CPU, and mapped from disk.
  Samples that differ in their number of points come as lists of (channels, n).
  A module without trainable parameters is only fitted.
- `forward_subset(inputs) -> (predictions, indices)`: used in place of `forward` while training,
  to train on some points only. `predictions` is (batch, out_channels, count) and `indices` is
  (batch, count), into the flattened grid.
- `extra_loss() -> Tensor`: a term of its own, added to the loss after each training forward pass:
  one number for the batch, or (batch,).
- `table_notes`: sentences that the table prints about this configuration.
- `fast_form`: a phrase naming the specialised kernel in use, which the option `plain` turns off.
- `cpu_only`: true if it must run on the CPU whatever the device.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from .domain import Grid, Points
from .errors import InputError, Unsupported
from .recipe import declared_recipe

Builder = TypeVar("Builder", bound=Callable[..., Any])
Variants = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Task:
    """The shape of a learning problem. A periodic grid leaves out its right end; others have both.

    `equation` is the suite's equation, for classical solvers, and None for a user's data.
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

    @property
    def domain(self) -> Grid:
        return Grid(self.grid, self.periodic)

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
    """
    declaration = SuiteDeclaration(**fields)

    def attach(make: Maker) -> Maker:
        make.opbench_suite = declaration  # type: ignore[attr-defined]
        return make

    return attach
