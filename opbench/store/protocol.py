"""What every run in a results folder shares: the data, the split and the recipe."""

from typing import Any

from ..domain import Grid
from ..training.recipe import Recipe
from .storage import Frozen


class DataInfo(Frozen):
    """A data set's identity and shape."""

    # For captions: "Burgers' equation", or a file's name without its folder.
    title: str
    generated: bool
    # Changes whenever the values do.
    fingerprint: str
    # The finest grid.
    grid: tuple[int, ...]
    in_channels: int
    out_channels: int
    periodic: bool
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
    def is_read_as_released(self) -> bool:
        """Whether it is a user's file, in a folder that keeps the reading of release 0.1.0."""
        return not self.generated and self.recipe.get("plain_split", True)


class Protocol(Frozen):
    # A suite's name, or the data file's stem where there is no suite.
    suite: str
    data: DataInfo
    # The rows trained on and the rows scored. Under `validation`, both are training rows.
    train_size: int
    test_size: int
    validation: bool = False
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
            **self.recipe.identity(),
        }


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """The names whose values differ, or that only one side has."""
    return [name for name in {**old, **new} if old.get(name) != new.get(name)]
