"""What every run in a results folder shares: the data, the split and the recipe."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    """Stored data. A misplaced key is an error, and so is a number that JSON cannot hold."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Recipe(Frozen):
    """Adam on the relative L2 error summed over the batch, with decay added to the gradient."""

    epochs: int = 500
    batch_size: int = 20
    learning_rate: float = 1e-3
    weight_decay: float = 1e-4
    # The epochs fall into this many equal stages, and the rate halves from each to the next.
    stages: int = 5
    # Standardise each channel of the inputs and targets by its mean and deviation in training.
    normalise: bool = False

    def rate_at(self, epoch: int) -> float:
        """The learning rate of a zero-based epoch."""
        return self.learning_rate * 0.5 ** (epoch * self.stages // self.epochs)


class DataInfo(Frozen):
    """A data set's identity and shape."""

    # For captions: "Burgers' equation", or a file's name without its folder.
    title: str
    generated: bool
    # Changes whenever the values do.
    fingerprint: str
    # The finest grid. A resolution is a size of the first axis; the others take the same stride.
    grid: tuple[int, ...]
    in_channels: int
    out_channels: int
    periodic: bool
    # How it was generated or read, with any checks made on the way.
    recipe: dict[str, Any] = {}
    # Sentences for the table's notes.
    notes: tuple[str, ...] = ()
    # BibTeX entries.
    citations: tuple[str, ...] = ()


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
        return {
            "suite": self.suite,
            "data": self.data.fingerprint,
            "periodic": self.data.periodic,
            "train_size": self.train_size,
            "test_size": self.test_size,
            "validation": self.validation,
            **self.recipe.model_dump(),
        }
