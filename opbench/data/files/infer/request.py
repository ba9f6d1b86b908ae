"""What the user and the results folder say about how to read a file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ....config.options import FileOptions
from ....core.errors import InputError
from ....core.protocol import FilePart
from ..arrays import Array
from ..layout import size_of

# The value of --points-key that takes any grid as uniform.
NO_POINTS = ("none",)
LETTERS = "n samples, t time, c channels, x, y and z the grid"


@dataclass(frozen=True)
class Request:
    """The options, with what a results folder has stored and whether trajectories are wanted."""

    options: FileOptions
    # The axes with which a results folder read arrays, by their keys and shapes.
    earlier: Mapping[tuple[str, tuple[int, ...]], str]
    trajectories: bool
    # The arrays that the folder read.
    stored: FilePart | None = None
    # How many frames the rollout needs. No shorter reading is offered.
    fewest_frames: int = 2

    def with_options(self, **options: Any) -> "Request":
        return replace(self, options=self.options.model_copy(update=options))

    @property
    def is_timed(self) -> bool:
        return self.trajectories or bool(self.options.times)

    @property
    def is_chained(self) -> bool:
        """Whether the first two axes both count samples, and are to be joined."""
        texts = self.options.axes + self.options.output_axes
        return any(text.lower().startswith("nn") for text in texts)

    @cached_property
    def axes(self) -> tuple[list[str], list[str]]:
        """The letters of --axes and --output-axes, for arrays whose samples are on one axis."""
        return _checked("--axes", self.options.axes), _checked(
            "--output-axes", self.options.output_axes
        )

    def given_axes(self, array: Array, is_output: bool) -> list[str]:
        """The user's letters that can describe this array."""
        of_any, of_outputs = (
            [
                text
                for text in texts
                if len(text) == len(array.shape) and size_of("1", text, array.shape) == 1
            ]
            for texts in self.axes
        )
        return of_outputs if is_output and of_outputs else of_any

    def known_axes(self, array: Array) -> str | None:
        """The axes that the results folder has stored, or else that the file itself names."""
        return self.earlier.get((array.key, array.shape)) or array.axes

    def tells(self, array: Array, axes: str) -> bool:
        """Whether these axes of an array are the user's, the folder's or the file's: no guess."""
        return axes == self.known_axes(array) or any(axes in texts for texts in self.axes)


def _checked(option: str, texts: tuple[str, ...]) -> list[str]:
    found = [text.lower().replace("nn", "n", text.lower().startswith("nn")) for text in texts]
    for text, axes in zip(texts, found, strict=True):
        if not re.fullmatch("n?t?(x|xy|xyz)?", "".join(sorted(re.sub("[1c]", "", axes)))):
            raise InputError(f"{option} {text}: use n, x and each other letter once ({LETTERS})")
    return found
