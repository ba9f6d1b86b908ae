"""One colour, marker and dash for each operator. The marker alone tells them apart in grey."""

import colorsys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgb
from matplotlib.lines import Line2D

from ..choosing import Heading
from ..results import Sweep


@dataclass(frozen=True)
class Style:
    colour: str
    marker: str
    dash: str = "-"
    # Above 1 for a highlighted row, and below for the others beside it.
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
        return Line2D([], [], **self.line(**changes))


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
# For users' rows: dark enough to show on white.
_SPARE = np.array(
    [colorsys.hls_to_rgb(hue / 36, level, 0.7) for level in (0.42, 0.3, 0.55) for hue in range(36)]
)


def spare_styles(taken: Sequence[Style]) -> Iterator[Style]:
    """Each has the colour farthest from all before it, and an unused marker while any is left."""
    colours = [to_rgb(style.colour) for style in taken]
    markers = [marker for marker in _MARKERS if all(marker != each.marker for each in taken)]
    for marker, dash in zip(cycle(markers or _MARKERS), cycle(DASHES[:3])):
        # White counts as taken, and the eye is most alive to green.
        gaps = (_SPARE[:, None] - np.array([*colours, (1, 1, 1)])) ** 2 @ (3, 4, 2)
        colours.append(tuple(_SPARE[gaps.min(axis=1).argmax()]))
        yield Style(to_hex(colours[-1]), marker, dash)


def model_styles(rows: Sequence[Heading]) -> dict[str, Style]:
    """By the rows' names, and by those that were swept."""
    names = {name for row in rows for name in (row.operator.name, row.operator.swept_from) if name}
    styles = {name: _BUILT_IN[name] for name in sorted(names) if name in _BUILT_IN}
    # The models come before their sweeps' rows, so that they get the most distinct colours.
    swept = {row.operator.name for row in rows if row.operator.swept_from}
    others = sorted(names - styles.keys(), key=lambda name: (name in swept, name))
    styles |= zip(others, spare_styles(list(styles.values())), strict=False)
    if any(row.highlighted for row in rows):
        chosen = [row.operator for row in rows if row.highlighted]
        bold = {name for each in chosen for name in (each.name, each.swept_from)}
        return {n: replace(s, weight=1.9 if n in bold else 0.8) for n, s in styles.items()}
    return styles


def row_styles(rows: Sequence[Heading], sweeps: Sequence[Sweep]) -> dict[str, Style]:
    """A lone sweep's values run from dark to light."""
    styles = model_styles(rows)
    if len(sweeps) == 1:
        names = [row.operator.name for row in sweeps[0].rows]
        for number, name in enumerate(names):
            colour = to_hex(colormaps["viridis"](0.85 * number / max(len(names) - 1, 1)))
            styles[name] = replace(styles[name], colour=colour, dash="-")
    return styles
