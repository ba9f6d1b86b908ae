"""The recipe: the settings with which a model is trained."""

import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from .errors import InputError, complaint
from .flags import Flag, Split
from .io import Frozen

# Raise it with any change to the harness that alters a result. tests/pins.json holds it to that.
TRAINING_VERSION = 1

Engine = Literal["tuned", "eager"]
# A timing pass takes this many epochs, or fewer once they have taken this long.
PASS_EPOCHS, PASS_SECONDS = 5, 5.0

# The fields that may name a user's code, with opbench's own choices.
CODE_FIELDS = {
    "optimiser": ("adam", "adamw", "soap", "soap-512", "muon"),
    "loss": ("rel_l2", "rel_h1", "mse"),
}
# A recipe has one of these budgets. Giving either replaces the other.
BUDGETS = {"epochs", "steps"}
# The fields that only a rollout has a use for.
ROLLOUT_FIELDS = ("unroll", "pushforward", "noise", "bundle", "lead_time")
# Starts the name of an object that was passed from Python.
CALLABLE = "(callable)"
# Default folders and LaTeX labels are named by a digest of these, even at their defaults.
_ALWAYS_NAMED = {"epochs", "batch_size", "learning_rate", "weight_decay", "stages", "normalise"}


def _own_or_users(field: str) -> AfterValidator:
    """A validator that takes one of opbench's own choices for the field, or a user's code."""

    def check(text: str) -> str:
        if is_users(text):
            return text
        if text.lower() in CODE_FIELDS[field]:
            return text.lower()
        raise ValueError(f"should be {', '.join(CODE_FIELDS[field])} or file.py:name, not {text!r}")

    return AfterValidator(check)


def is_users(text: str) -> bool:
    """Whether a loss, an optimiser or a suite of this name is the user's own code."""
    return ":" in text or text.startswith(CALLABLE)


class Recipe(Frozen):
    """Training settings. By default, Adam on the relative L2 error summed over the batch."""

    epochs: Annotated[NonNegativeInt, Flag("N", "The schedule shrinks in proportion.")] = 500
    steps: Annotated[PositiveInt | None, Flag("N", "Updates, in place of --epochs.")] = None
    batch_size: Annotated[PositiveInt, Flag("N", "[default: 20]")] = 20
    micro_batch: Annotated[
        PositiveInt | None, Flag("N", "Add up a batch's gradients from N samples at a time.")
    ] = None
    learning_rate: Annotated[PositiveFloat, Flag("X", "At its peak. [default: 0.001]")] = 1e-3
    weight_decay: Annotated[NonNegativeFloat, Flag("X", "[default: 0.0001]")] = 1e-4
    stages: Annotated[
        PositiveInt, Flag("N", "Of the step schedule; the rate halves between them. [default: 5]")
    ] = 5
    optimiser: Annotated[
        str,
        _own_or_users("optimiser"),
        Flag("adam|adamw|soap|soap-512|muon|FILE.py:NAME", "[default: adam]"),
    ] = "adam"
    schedule: Annotated[
        Literal["step", "cosine", "one-cycle", "constant"],
        Flag("step|cosine|one-cycle|constant", "[default: step]"),
    ] = "step"
    warmup: Annotated[
        float, Field(ge=0, lt=1), Flag("FRACTION", "Of the steps, over which the rate rises.")
    ] = 0.0
    clip: Annotated[PositiveFloat | None, Flag("NORM", "The gradient's largest norm.")] = None
    loss: Annotated[
        str, _own_or_users("loss"), Flag("rel_l2|rel_h1|mse|FILE.py:NAME", "[default: rel_l2]")
    ] = "rel_l2"
    precision: Annotated[
        Literal["float32", "tf32", "bfloat16"],
        Flag("float32|tf32|bfloat16", "Of training; scoring is in float32. [default: float32]"),
    ] = "float32"
    select: Annotated[
        Literal["last", "best"],
        Flag("last|best", "The weights to score; best on validation samples. [default: last]"),
    ] = "last"
    patience: Annotated[
        PositiveInt | None, Flag("EPOCHS", "Stop once validation has not improved for so long.")
    ] = None
    ema: Annotated[
        Annotated[float, Field(gt=0, lt=1)] | None,
        Flag("DECAY", "Score a moving average of the weights, such as 0.995."),
    ] = None
    start_from: Annotated[
        str | None, Flag("FOLDER|FILE", "Fine-tune: a results folder, or a file of weights.")
    ] = None
    rescale: Annotated[
        bool, Flag("", "With --start-from, fit the scaling to this data, and not keep the old.")
    ] = False
    freeze: Annotated[
        tuple[str, ...], Split, Flag("PATTERN", "Weights to leave as they are: layers.0.*", True)
    ] = ()
    unroll: Annotated[
        PositiveInt, Flag("T", "In a rollout, backpropagate through T predictions. [default: 1]")
    ] = 1
    pushforward: Annotated[
        NonNegativeInt, Flag("M", "Start from up to M of its own predictions, without gradients.")
    ] = 0
    noise: Annotated[
        NonNegativeFloat, Flag("X", "Add noise of X times their deviation to the given frames.")
    ] = 0.0
    bundle: Annotated[PositiveInt, Flag("FRAMES", "Predicted by each call. [default: 1]")] = 1
    lead_time: Annotated[
        bool, Flag("", "Train on all pairs of frames, with their gap as an input.")
    ] = False
    # By each channel's mean and deviation over the training samples.
    normalise: Annotated[bool, Flag("", "Standardise channels. [default: for files]")] = False
    # The loss and the errors divide each output channel by its scale in the training samples.
    weigh_channels: Annotated[
        bool, Flag("", "Let each output channel count alike. [default: for files]")
    ] = False

    @property
    def reach(self) -> int:
        """How many frames a rollout's training window holds after those that are given."""
        return (self.pushforward + self.unroll) * self.bundle

    @property
    def validates(self) -> bool:
        """Whether validation samples decide which weights are kept, or when training stops."""
        return self.epochs > 0 and (self.select == "best" or self.patience is not None)

    @property
    def samples_at_once(self) -> int:
        """The most samples that a model is given in one call."""
        return min(self.micro_batch or self.batch_size, self.batch_size)

    def updates(self, epoch_samples: int) -> int:
        """The most updates in a run whose epochs have so many samples."""
        if not self.epochs:
            return 0
        return self.steps or self.epochs * math.ceil(epoch_samples / self.batch_size)

    def epochs_begun(self, epoch_samples: int) -> int:
        """The most epochs in such a run. Under `steps`, the last may be cut short."""
        return math.ceil(self.updates(epoch_samples) / math.ceil(epoch_samples / self.batch_size))

    def identity(self) -> dict[str, Any]:
        """The fields that enter keys and names. Most stay out while they are at their defaults."""
        fields = self.model_dump(include=_ALWAYS_NAMED) | self.model_dump(exclude_defaults=True)
        # Starting weights are known by their digest, wherever they lie.
        return fields | ({"start_from": True} if self.start_from else {})

    def users_code(self) -> dict[str, str]:
        """The fields that name a user's own loss or optimiser."""
        return {field: text for field in CODE_FIELDS if is_users(text := getattr(self, field))}

    def without_folders(self) -> "Recipe":
        """A copy that has a user's file by its name alone, so that a project can move."""
        paths = self.users_code() | ({"start_from": self.start_from} if self.start_from else {})
        names = {field: PurePath(text).name or text for field, text in paths.items()}
        return self.model_copy(update=names)


# A single model may set any field but the one that decides how errors are measured.
MODEL_FIELDS = tuple(name for name in Recipe.model_fields if name != "weigh_channels")
# No operator may raise its own budget, give itself a head start, or pick among its own epochs.
_STUDY_FIELDS = ("epochs", "steps", "start_from", "rescale", "select", "patience")
DECLARABLE_FIELDS = tuple(name for name in MODEL_FIELDS if name not in _STUDY_FIELDS)


def declared_recipe(fields: Mapping[str, Any]) -> dict[str, Any]:
    """An operator's own fields of the recipe, validated."""
    if not isinstance(fields, Mapping):
        raise InputError(f'a declared recipe should be such as {{"clip": 0.1}}, not {fields!r}')
    if barred := [name for name in fields if name not in DECLARABLE_FIELDS]:
        raise InputError(
            f"a declared recipe cannot set {barred[0]!r}; "
            f"choose from {', '.join(DECLARABLE_FIELDS)}"
        )
    try:
        recipe = Recipe.model_validate(dict(fields))
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        raise InputError(
            f"the declared {name}={fields[name]!r} is not valid: it {complaint(first['msg'])}"
        ) from error
    if users_code := recipe.users_code():
        name, text = users_code.popitem()
        raise InputError(
            f"a declared {name} is one of {', '.join(CODE_FIELDS[name])}; "
            f"give your own as --set MODEL.{name}={text}"
        )
    return recipe.model_dump(include=set(fields))
