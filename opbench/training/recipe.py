"""How every operator is trained. Importing this needs no torch."""

from typing import Annotated, Any, Literal

from pydantic import PositiveFloat, PositiveInt

from ..flags import Flag
from ..store.storage import Frozen

# Raise it with any change to the harness that alters a result. tests/pins.json holds it to that.
TRAINING_VERSION = 1

Engine = Literal["tuned", "eager"]

# The fields that one row may set for itself.
ROW_FIELDS = ("learning_rate", "normalise")
# These stand in every folder's name and LaTeX label, even at their defaults.
_ALWAYS_NAMED = {"epochs", "batch_size", "learning_rate", "weight_decay", "stages", "normalise"}


class Recipe(Frozen):
    """Adam on the relative L2 error summed over the batch, with decay added to the gradient."""

    epochs: Annotated[PositiveInt, Flag("N", "The schedule shrinks in proportion.")] = 500
    batch_size: PositiveInt = 20
    learning_rate: PositiveFloat = 1e-3
    weight_decay: float = 1e-4
    # The epochs fall into this many equal stages, and the rate halves from each to the next.
    stages: PositiveInt = 5
    # "adam", "adamw", or a user's as "file.py:name".
    optimiser: str = "adam"
    schedule: Literal["step", "cosine", "one-cycle", "constant"] = "step"
    # The share of the steps over which the rate rises linearly.
    warmup: float = 0
    # The most that the gradient's norm may be.
    clip: float | None = None
    # "rel_l2", "rel_h1", "mse", or a user's as "file.py:name".
    loss: str = "rel_l2"
    precision: Literal["float32", "tf32", "bfloat16"] = "float32"
    # By each channel's mean and deviation over the training rows.
    normalise: Annotated[bool, Flag("", "Standardise channels. [default: for files]")] = False
    # The loss and the errors divide each output channel by its scale in the training rows.
    weigh_channels: Annotated[
        bool, Flag("", "Let each output channel count alike. [default: for files]")
    ] = False

    def identity(self) -> dict[str, Any]:
        """A new field stays out while it is at its default, so it moves no key, name or label."""
        return self.model_dump(include=_ALWAYS_NAMED) | self.model_dump(exclude_defaults=True)
