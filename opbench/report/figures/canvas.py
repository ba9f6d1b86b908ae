"""Figures of one column's width that come out byte for byte the same: layout, axes and saving."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache, cached_property
from io import BytesIO
from pathlib import Path
from typing import Any, Literal, TypeVar

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.ticker import LogLocator, MaxNLocator

from ..render.characters import EMS, code_point, printable
from ..wording.caption import Caption
from ..wording.phrases import scientific

Item = TypeVar("Item")
# A row of panels, in inches: the space above it, its height, and the space below it.
Spaced = tuple[float, float, float]

# In inches.
WIDTH = 3.4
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


class Picture:
    """A finished figure with its file's stem and its caption. Make it inside `house_style`."""

    def __init__(self, name: str, caption: Caption | str, figure: Figure) -> None:
        self.name, self.figure = name, figure
        self.caption = Caption(caption) if isinstance(caption, str) else caption
        if engine := figure.get_layout_engine():
            _wrap_titles(figure)
            engine.execute(figure)
            # Otherwise saving would lay the figure out again for each format.
            figure.set_layout_engine(None)

    @cached_property
    def pdf(self) -> bytes:
        return self._saved("pdf", 300, Creator="opbench", Producer=None, CreationDate=None)

    @cached_property
    def png(self) -> bytes:
        return self._saved("png", _DPI, Software=None)

    def _saved(self, file_format: str, dpi: int, **metadata: str | None) -> bytes:
        content = BytesIO()
        with house_style():
            self.figure.savefig(content, format=file_format, dpi=dpi, metadata=metadata)
        return content.getvalue()


def house_style() -> AbstractContextManager[None]:
    """A context in which opbench's settings replace the user's matplotlibrc."""
    return matplotlib.style.context(["default", _SETTINGS])


def in_parts(name: str, items: list[Item], size: int) -> Iterator[tuple[str, list[Item]]]:
    """Share items among figures that fit a page, which are called "name", "name-2" and so on."""
    for number, start in enumerate(range(0, len(items), size), 1):
        yield name if number == 1 else f"{name}-{number}", items[start : start + size]


@cache
def _glyphs() -> frozenset[int]:
    font = FT2Font(str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")))
    return frozenset(font.get_charmap())


def _inches(text: str, size: float) -> float:
    """Estimate a text's width. The figures' font is about a sixth wider than LaTeX's."""
    return 1.17 * sum(EMS.get(character, 0.9) for character in text) * size / 72


def drawable(text: str, inches: float = 6, size: float = 7) -> str:
    """Text that the font can draw, with its middle cut if it would be wider than `inches`."""
    text = "".join(c if ord(c) in _glyphs() else code_point(c) for c in printable(text))
    shortened, half = text, len(text) // 2
    while half > 1 and _inches(shortened, size) > inches:
        half -= 1
        shortened = f"{text[:half]}…{text[-half:]}"
    return shortened


def _lines(text: str, inches: float, size: float) -> list[str]:
    """A text in as few lines as are at most so wide."""
    wrappings = (textwrap.wrap(text, length) or [""] for length in range(64, 0, -4))
    return next(lines for lines in wrappings if max(_inches(line, size) for line in lines) < inches)


def _wrap_titles(figure: Figure) -> None:
    """Break each axis's title into lines that fit along it, which no layout does by itself."""
    key = sum(legend.get_window_extent().height for legend in figure.legends) / figure.dpi
    height = (figure.get_figheight() - key) / len(figure.axes) - 0.45
    for axes in figure.axes:
        for title, room in ((axes.xaxis.label, WIDTH - 0.9), (axes.yaxis.label, height)):
            lines = (_lines(line, room, 7) for line in title.get_text().split("\n"))
            title.set_text("\n".join(part for parts in lines for part in parts))


def plots(
    count: int, legend: Sequence[tuple[Artist, str]], height: float = 1.75
) -> tuple[Figure, list[Axes]]:
    """A figure of axes one above another, which grows to hold the legend under them."""
    labels = ["\n".join(_lines(drawable(label), 2.85, 6.5)) for _, label in legend]
    widest = max(_inches(line, 6.5) for label in labels for line in label.split("\n"))
    figure = Figure(figsize=(WIDTH, 1), dpi=_DPI, layout="constrained")
    key = figure.legend(
        [handle for handle, _ in legend],
        # Before matplotlib 3.10, a label that starts with an underscore is dropped.
        [f" {label}" if label.startswith("_") else label for label in labels],
        loc="outside lower center",
        borderpad=0.5,
        borderaxespad=0,
        ncols=max(1, min(4, int(WIDTH / (0.4 + widest)))),
    )
    figure.set_figheight(round(count * (height + 0.5) + key.get_window_extent().height / _DPI, 2))
    return figure, list(figure.subplots(count, squeeze=False).flat)


class Panels:
    """A figure that is a grid of small panels, with margins that are given in inches.

    Constrained layout is not used here. With panels of a fixed aspect it cuts off titles and moves
    colour bars away from their fields, and it is slower.
    """

    def __init__(
        self, rows: Sequence[Spaced], columns: int, left: float, gap: float = 0.05
    ) -> None:
        """`left` is the margin beside the first column, and `gap` the space between two."""
        heights = [length for row in rows for length in row]
        width = (WIDTH - left - 0.05 + gap) / columns - gap
        self.columns = columns
        self.figure = Figure(figsize=(WIDTH, round(sum(heights), 2)))
        self._grid = self.figure.add_gridspec(len(heights), columns, height_ratios=heights)
        self._grid.update(
            left=left / WIDTH, right=1 - 0.05 / WIDTH, bottom=0, top=1, wspace=gap / width, hspace=0
        )

    def add(self, row: int, columns: int | slice) -> Axes:
        return self.figure.add_subplot(self._grid[3 * row + 1, columns])

    def add_heading(self, row: int, text: str, clearance: float = 0.18) -> None:
        """Write a model's name so many inches above a row, which leaves room for its titles."""
        top = self._grid[3 * row + 1, :].get_position(self.figure).y1
        baseline = top + clearance / self.figure.get_figheight()
        self.figure.text(0.02, baseline, drawable(text, 3.2, 8), fontsize=8)


def integer_ticks(most: int = 7) -> MaxNLocator:
    return MaxNLocator(most, integer=True, steps=[1, 2, 5, 10])


def log_axis(axes: Axes, which: Literal["x", "y"], values: Iterable[float]) -> None:
    """Make an axis logarithmic over the values, with a place for exact zeros and plain ticks."""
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


def score_axis(axes: Axes, values: Iterable[float], is_error: bool) -> None:
    """Scale the y axis for a metric: logarithmic for errors, and linear for any other figures."""
    values = list(values)
    if is_error and min(values, default=0) >= 0:
        log_axis(axes, "y", values)
    else:
        axes.yaxis.set_major_formatter(lambda value, _: tick_text(value))


def _is_plain(value: float) -> bool:
    return value == 0 or 1e-4 <= abs(value) < 1e5


def tick_text(value: float, powers: bool = False) -> str:
    """A tick's label, as "0.003"; or as "3e-3" if it is far from 1 or `powers` is set."""
    if value in (0, 1) or (_is_plain(value) and not powers):
        return f"{value:.5g}"
    return scientific(value, 3).replace("0e", "e").replace(".0e", "e")


def _log_ticks(low: float, high: float) -> list[float]:
    """The roundest ticks of which three fit. Errors often span less than one power of ten."""
    steps = ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 5, 7))
    locators = [LogLocator(subs=multiples, numticks=8) for multiples in steps]
    for locator in (*locators, MaxNLocator(5, steps=[1, 2, 5, 10])):
        ticks = [float(tick) for tick in locator.tick_values(low, high) if low <= tick <= high]
        if len(ticks) >= 3:
            break
    return ticks
