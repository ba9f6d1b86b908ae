"""One colour, marker and dash for each operator. The marker alone tells them apart in grey."""

from dataclasses import dataclass
from itertools import count
from typing import Any

from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D

from ..results import Results


@dataclass(frozen=True)
class Style:
    colour: str
    marker: str
    dash: str = "-"

    def line(self, **changes: Any) -> dict[str, Any]:
        """Keywords for `Axes.plot`."""
        return {"color": self.colour, "marker": self.marker, "linestyle": self.dash} | changes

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
    "linear": Style("#777777", "x", ":"),
    "solver": Style("#000000", "+", ":"),
}
_COLOURS = ("#117733", "#AA4499", "#332288", "#999933", "#CC6677", "#44AA99", "#882255")
_MARKERS = "h^DvP*<>Xdpso"
_DASHES = ("--", "-.", "-")


def numbered_style(number: int) -> Style:
    """The three cycles have coprime lengths, so that styles do not repeat."""
    return Style(*(cycle[number % len(cycle)] for cycle in (_COLOURS, _MARKERS, _DASHES)))


def operator_style(name: str) -> Style:
    return _BUILT_IN.get(name, numbered_style(0))


def row_styles(results: Results) -> dict[str, Style]:
    """By the rows' names. A sweep's values run from dark to light."""
    names = [row.operator.name for row in results.rows]
    styles = {name: _BUILT_IN[name] for name in names if name in _BUILT_IN}
    taken = {style.marker for style in styles.values()}
    candidates = map(numbered_style, count())
    spare = (style for style in candidates if style.marker not in taken)
    styles |= {name: next(spare) for name in names if name not in styles}
    for rows in (sweep.rows for sweep in results.sweeps):
        for number, row in enumerate(rows):
            colour = to_hex(colormaps["viridis"](0.85 * number / max(len(rows) - 1, 1)))
            styles[row.operator.name] = Style(colour, styles[row.operator.name].marker)
    return styles
