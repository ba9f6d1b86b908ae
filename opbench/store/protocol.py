"""What every run in a results folder shares: the data, the split and the recipe."""

from typing import Any

from ..domain import Bounds, Grid, Sharing
from ..errors import InputError
from ..training.recipe import Recipe
from .storage import Frozen


class Geometry(Frozen):
    """Of data that has coordinates. They are the last channels of its inputs, one for each axis."""

    # Of the training rows.
    bounds: Bounds
    sharing: Sharing
    # The points in a training row at each resolution; about so many, if that varies. Empty for a
    # structured mesh, which is a grid that is bent, and is strided like one.
    counts: dict[int, int] = {}


class DataInfo(Frozen):
    """A data set's identity and shape.

    Trajectories have their static fields as inputs, if any. Their targets are all their frames,
    oldest first: (rows, frames * out_channels, *grid).
    """

    # For captions: "Burgers' equation", or a file's name without its folder.
    title: str
    generated: bool
    # Changes whenever the values do.
    fingerprint: str
    # The finest grid. Of scattered points, their largest count alone.
    grid: tuple[int, ...]
    # With the coordinates, if it has a geometry.
    in_channels: int
    out_channels: int
    periodic: bool
    geometry: Geometry | None = None
    # In a training trajectory, or zero for pairs; and the time between two, where that is known.
    frames: int = 0
    time_step: float | None = None
    # Of a user's file: each target channel's root mean square over the training rows.
    target_scales: tuple[float, ...] = ()
    # How it was generated or read, with any checks made on the way.
    recipe: dict[str, Any] = {}
    # Sentences for the table's notes.
    notes: tuple[str, ...] = ()
    # BibTeX entries.
    citations: tuple[str, ...] = ()

    @property
    def domain(self) -> Grid:
        return Grid(self.grid, self.periodic)

    @property
    def counts(self) -> dict[int, int]:
        """Empty unless its points are scattered."""
        return self.geometry.counts if self.geometry else {}

    @property
    def dimension(self) -> int:
        return len(self.geometry.bounds) if self.geometry and self.counts else len(self.grid)

    @property
    def is_unequal(self) -> bool:
        """Whether its rows differ in their number of points."""
        return bool(self.geometry and self.geometry.sharing == "unequal")

    @property
    def stored_channels(self) -> tuple[int, int]:
        """Of the inputs and the targets of a training row."""
        return self.in_channels, self.out_channels * (self.frames or 1)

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

    @property
    def is_read_as_released(self) -> bool:
        """Whether it is a user's file, in a folder that keeps the reading of release 0.1.0."""
        return not self.generated and self.recipe.get("plain_split", True)


class RolloutProtocol(Frozen):
    """A model is given the first `history` frames, and is scored on the `horizon` that follow."""

    history: int
    horizon: int

    def windows(self, frames: int, recipe: Recipe) -> int:
        """Those that training takes from a trajectory of so many frames."""
        return frames - self.history - recipe.reach + 1


class Protocol(Frozen):
    # A suite's name, or the data file's stem where there is no suite.
    suite: str
    data: DataInfo
    # The rows trained on and the rows scored. Under `validation`, both are training rows.
    train_size: int
    test_size: int
    validation: bool = False
    rollout: RolloutProtocol | None = None
    recipe: Recipe = Recipe()
    # Phrases saying how this differs from the suite's full protocol: "20 epochs instead of 500".
    cuts: tuple[str, ...] = ()

    def identity(self) -> dict[str, Any]:
        """All that decides a result. Two protocols are the same exactly when this is."""
        scale = max(self.data.target_scales, default=1)
        # Format 1 took its loss in the data's units, where float32 cannot hold such squares.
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


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """The names whose values differ, or that only one side has."""
    return [name for name in {**old, **new} if old.get(name) != new.get(name)]
