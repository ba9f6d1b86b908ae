"""One colour, marker and dash for each model. The marker alone tells them apart in grey."""

import colorsys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgb
from matplotlib.lines import Line2D

from ..naming import Heading
from ..results import Sweep


@dataclass(frozen=True)
class Style:
    """How one model's lines and points are drawn."""

    colour: str
    marker: str
    dash: str = "-"
    # Above 1 for a highlighted model, and below for the others beside it.
    weight: float = 1

    def line(self, **changes: Any) -> dict[str, Any]:
        """Keywords for `Axes.plot`."""
        line: dict[str, Any] = {
            "color": self.colour,
            "marker": self.marker,
            "linestyle": self.dash,
        } | changes
        if self.weight == 1:
            return line
        return line | {
            "linewidth": line.get("linewidth", 1) * self.weight,
            "markersize": line.get("markersize", 4) * self.weight**0.5,
            "alpha": 1 if self.weight > 1 else 0.55,
            "zorder": 2 + self.weight,
        }

    def handle(self, **changes: Any) -> Line2D:
        """The style's entry in a legend."""
        return Line2D([], [], **self.line(**changes))


# The true values, as a broad grey line under the predictions.
TRUTH = Style("#BBBBBB", "").line(linewidth=2.5)
# Okabe and Ito's colours and Tol's muted ones, both chosen for colour-blind readers.
_BUILT_IN = {
    "mcno": Style("#D55E00", "o"),
    "fno": Style("#0072B2", "s"),
    "wno": Style("#009E73", "^"),
    "mwt": Style("#CC79A7", "D"),
    "gno": Style("#E69F00", "v", "--"),
    "lno": Style("#56B4E9", "P", "--"),
    "mgno": Style("#332288", "X", "--"),
    "mcno-plus": Style("#882255", "*", "-."),
    "fno-modern": Style("#44AA99", "p", "-."),
    "deeponet": Style("#999933", "<", "-."),
    "unet": Style("#AA4499", ">", "-."),
    "galerkin": Style("#117733", "d", "-."),
    "transolver": Style("#661100", "h", "--"),
    "ffno": Style("#6699CC", "H", "-."),
    "cno": Style("#CC6677", "8", "--"),
    "tfno": Style("#004488", "1", "-."),
    "uno": Style("#997700", "2", "--"),
    "gino": Style("#225555", "3", "-."),
    "persistence": Style("#A08C78", "|", ":"),
    "linear": Style("#777777", "x", ":"),
    "solver": Style("#000000", "+", ":"),
}
_MARKERS = "h^DvP*<>Xdpso"
DASHES = ("-", "--", "-.", ":")
# For users' models: dark enough to show on white.
_SPARE = np.array(
    [colorsys.hls_to_rgb(hue / 36, level, 0.7) for level in (0.42, 0.3, 0.55) for hue in range(36)]
)


def spare_styles(taken: Sequence[Style]) -> Iterator[Style]:
    """Yield styles, each with the colour farthest from all before it and, if any, a new marker."""
    colours = [to_rgb(style.colour) for style in taken]
    markers = [marker for marker in _MARKERS if marker not in {style.marker for style in taken}]
    for marker, dash in zip(cycle(markers or _MARKERS), cycle(DASHES[:3])):
        # White is the background. The weights follow the eye, which is most sensitive to green.
        gaps = (_SPARE[:, None] - np.array([*colours, (1, 1, 1)])) ** 2 @ (3, 4, 2)
        colours.append(tuple(_SPARE[gaps.min(axis=1).argmax()]))
        yield Style(to_hex(colours[-1]), marker, dash)


def model_styles(models: Sequence[Heading]) -> dict[str, Style]:
    """A style under each model's name, and under the name of each model that was swept."""
    names = _names(models)
    styles = {name: _BUILT_IN[name] for name in sorted(names) if name in _BUILT_IN}
    # A sweep's points come last, so that the other models get the most distinct colours.
    swept = {model.info.name for model in models if model.info.swept_from}
    others = sorted(names - styles.keys(), key=lambda name: (name in swept, name))
    styles |= zip(others, spare_styles(list(styles.values())), strict=False)
    if bold := _names([model for model in models if model.highlighted]):
        return {n: replace(s, weight=1.9 if n in bold else 0.8) for n, s in styles.items()}
    return styles


def _names(models: Sequence[Heading]) -> set[str]:
    return {name for model in models for name in (model.info.name, model.info.swept_from) if name}


def styles_with_sweeps(models: Sequence[Heading], sweeps: Sequence[Sweep]) -> dict[str, Style]:
    """The models' styles, in which the points of a folder's only sweep run from dark to light."""
    styles = model_styles(models)
    if len(sweeps) == 1:
        names = [model.info.name for model in sweeps[0].models]
        for number, name in enumerate(names):
            colour = to_hex(colormaps["viridis"](0.85 * number / max(len(names) - 1, 1)))
            styles[name] = replace(styles[name], colour=colour, dash="-")
    return styles
