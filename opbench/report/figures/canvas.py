"""Column-sized figures that come out byte for byte the same: layout, axes and saving."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.ticker import MaxNLocator

from ..render.characters import code_point, printable
from ..render.widths import EMS
from ..tables.numerals import scientific, significant

# In inches. Margins are fixed, since a layout engine would draw every figure twice more.
WIDTH = 3.4
_LEFT, _RIGHT, _ABOVE, _BELOW = 0.62, 0.14, 0.08, 0.4
_DPI = 250

_SETTINGS = {
    "font.size": 7,
    "axes.titlesize": 7.5,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titley": 1.0,
    "axes.titlepad": 4,
    "grid.color": "0.9",
    "grid.linewidth": 0.5,
    "legend.fontsize": 6.5,
    "legend.frameon": False,
    "legend.handlelength": 2.6,
    "legend.columnspacing": 1.0,
    "legend.labelspacing": 0.3,
    "lines.linewidth": 1.0,
    "lines.markersize": 4,
    "lines.markeredgewidth": 0.7,
    # Dollar signs in users' text are not mathematics.
    "text.parse_math": False,
    # TrueType, because publishers refuse Type 3 fonts.
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    pdf: bytes
    png: bytes


def house_style() -> AbstractContextManager[None]:
    """Sets the user's matplotlibrc aside. Figures are both made and saved inside it."""
    return matplotlib.style.context(["default", _SETTINGS])


def picture(name: str, caption: str, figure: Figure) -> Picture:
    pdf, png = BytesIO(), BytesIO()
    undated = {"Creator": "opbench", "Producer": None, "CreationDate": None}
    figure.savefig(pdf, format="pdf", dpi=300, metadata=undated)
    figure.savefig(png, format="png", dpi=_DPI, metadata={"Software": None})
    return Picture(name, caption, pdf.getvalue(), png.getvalue())


@cache
def _glyphs() -> frozenset[int]:
    font = FT2Font(str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")))
    return frozenset(font.get_charmap())


def _inches(text: str, size: float) -> float:
    """An estimate: the figures' font is about a sixth wider than LaTeX's."""
    return 1.17 * sum(EMS.get(character, 0.9) for character in text) * size / 72


def drawable(text: str, inches: float = 6, size: float = 7) -> str:
    """Text that the font can draw, with its middle cut if it would be wider than `inches`."""
    text = "".join(c if ord(c) in _glyphs() else code_point(c) for c in printable(text))
    shortened, half = text, len(text) // 2
    while half > 1 and _inches(shortened, size) > inches:
        half -= 1
        shortened = f"{text[:half]}…{text[-half:]}"
    return shortened


def _legend_lines(label: str) -> list[str]:
    text = drawable(label)
    wrappings = (textwrap.wrap(text, length) or [""] for length in range(64, 0, -4))
    return next(lines for lines in wrappings if max(_inches(line, 6.5) for line in lines) < 2.85)


def plots(
    count: int, legend: Sequence[tuple[Artist, str]], height: float = 1.75
) -> tuple[Figure, list[Axes]]:
    """Axes one above another, and under them a legend, for which the figure grows."""
    labels = ["\n".join(_legend_lines(label)) for _, label in legend]
    widest = max(_inches(line, 6.5) for label in labels for line in label.split("\n"))
    figure = Figure(figsize=(WIDTH, 1), dpi=_DPI)
    key = figure.legend(
        [handle for handle, _ in legend],
        # Before matplotlib 3.10, a label that starts with an underscore is dropped.
        [f" {label}" if label.startswith("_") else label for label in labels],
        loc="lower center",
        borderpad=0,
        ncols=max(1, min(4, int(WIDTH / (0.4 + widest)))),
    )
    step = _ABOVE + height + _BELOW
    figure.set_figheight(round(count * step + key.get_window_extent().height / _DPI + 0.08, 2))
    return figure, [
        place(figure, _LEFT, number * step + _ABOVE, WIDTH - _LEFT - _RIGHT, height)
        for number in range(count)
    ]


def place(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Axes at a position in inches from the top left corner."""
    across, down = figure.get_size_inches()
    return figure.add_axes(
        (left / across, 1 - (top + height) / down, width / across, height / down)
    )


def write(figure: Figure, left: float, top: float, text: str, **style: Any) -> None:
    """At a position in inches from the top left corner."""
    across, down = figure.get_size_inches()
    figure.text(left / across, 1 - top / down, text, **style)


def colour_bar(
    figure: Figure, image: ScalarMappable, left: float, top: float, width: float
) -> None:
    """A level one, with its ends and its middle marked."""
    low, high = image.get_clim()
    axes = place(figure, left, top, width, 0.05)
    figure.colorbar(image, cax=axes, orientation="horizontal")
    middle = 0 if abs(low + high) < 0.02 * (high - low) else (low + high) / 2
    ticks = [low, middle, high] if width > 1 else [low, high]
    axes.set_xticks(ticks, [significant(tick, 2) for tick in ticks])
    axes.tick_params(labelsize=5.5, length=1.5, pad=1)
    # Inward, so that the figures of neighbouring bars do not meet.
    labels = axes.get_xticklabels()
    labels[0].set_horizontalalignment("left")
    labels[-1].set_horizontalalignment("right")


def log_axis(axes: Axes, which: Literal["x", "y"], values: Iterable[float]) -> None:
    """A logarithmic axis over the values, with a place for exact zeros and readable ticks."""
    values = list(values)
    positive = [min(max(value, 1e-30), 1e30) for value in values if value > 0] or [1.0]
    low, high = min(positive), max(positive)
    margin = max((high / low) ** 0.06, 1.1)
    low, high = low / margin, high * margin
    ticks = _log_ticks(low, high)
    scale: Any = getattr(axes, f"set_{which}scale")
    if values and min(values) <= 0:
        scale("symlog", linthresh=low, linscale=max(0.1 * math.log10(high / low), 0.03))
        low, ticks = -0.3 * low, [0, *ticks]
    else:
        scale("log")
    axis = getattr(axes, f"{which}axis")
    powers = not all(map(_is_plain, ticks))
    axis.set_ticks(ticks, [tick_text(tick, powers) for tick in ticks])
    axis.set_ticks([], minor=True)
    axes.set(**{f"{which}lim": (low, high)})


def _is_plain(value: float) -> bool:
    return value == 0 or 1e-4 <= abs(value) < 1e5


def tick_text(value: float, powers: bool = False) -> str:
    if value in (0, 1) or (_is_plain(value) and not powers):
        return f"{value:.5g}"
    return scientific(value, 3).replace("0e", "e").replace(".0e", "e")


def _log_ticks(low: float, high: float) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 5, 7)):
        ticks = [step * 10.0**power for power in powers for step in steps]
        ticks = [tick for tick in ticks if low <= tick <= high]
        if len(ticks) >= 3:
            return ticks[:: math.ceil(len(ticks) / 7)]
    even = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
    return [float(tick) for tick in even if low <= tick <= high]
