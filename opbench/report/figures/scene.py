"""What all of a folder's figures share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from ...store.records import Metric
from ..naming import METRIC_TITLES, listed
from ..results import Results, Row
from ..tables.briefs import brief_caption, in_field_words
from ..tables.captions import scored_rows
from .styles import Style, row_styles


@dataclass(frozen=True)
class Scene:
    results: Results
    metric: Metric
    # Whether the folder also has results that are out of date, which are not drawn.
    omits: bool = False

    @cached_property
    def styles(self) -> dict[str, Style]:
        return row_styles(self.results.rows, self.results.sweeps)

    def style(self, row: Row) -> Style:
        return self.styles[row.operator.name]

    def legend(self, rows: Iterable[Row]) -> list[tuple[Artist, str]]:
        return [(self.style(row).handle(), row.label) for row in rows]

    @cached_property
    def resolution(self) -> int:
        """For figures that show one: the coarsest at which the most operators finished."""
        return max(
            self.results.resolutions,
            key=lambda s: sum(bool(row.at(s).scores) for row in self.results.rows),
        )

    @cached_property
    def finished(self) -> list[Row]:
        """The rows that have a mean at that resolution."""
        return [row for row in self.results.rows if row.at(self.resolution).scores]

    def error_title(self, metric: Metric | None = None) -> str:
        return f"{METRIC_TITLES[metric or self.metric]} ({scored_rows(self.results)})"

    def caption(self, subject: str, shown: Sequence[Row] | None = None) -> str:
        """Names the rows that are not among those shown, so that none goes missing unremarked."""
        names = {row.operator.name for row in (self.results.rows if shown is None else shown)}
        missing = [row.label for row in self.results.rows if row.operator.name not in names]
        absent = f" Not shown, for want of a result: {listed(missing)}." if missing else ""
        absent += " Results that are out of date are left out." * self.omits
        opening = f"{self.results.title}: {in_field_words(subject).strip()}{absent}"
        return brief_caption(opening.removesuffix("."), {"": self.results})


def draw_band(
    axes: Axes, places: Sequence[float], by_seed: Sequence[Sequence[float]], style: Style
) -> None:
    """The mean over seeds, in a band from the least to the most. No values leave a gap."""
    low, mean, high = (
        np.array([statistic(values) if values else np.nan for values in by_seed])
        for statistic in (min, fmean, max)
    )
    axes.plot(places, mean, **style.line())
    if np.any(high > low):
        axes.fill_between(
            places, low, high, color=style.colour, alpha=0.18 * min(style.weight, 1), linewidth=0
        )
        # A point without neighbours has no band.
        axes.vlines(places, low, high, color=style.colour, alpha=0.6, linewidth=0.6)
