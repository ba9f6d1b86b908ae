"""What all of a folder's figures share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from ...core.record import Metric
from ..naming import METRIC_TITLES, listed
from ..results import Results, Row, blow_up_step
from ..tables.briefs import brief_caption, in_field_words
from ..tables.captions import scored_samples
from .styles import Style, row_styles

# A rollout's errors can be any size. Those above this leave an axis, so the others can be read.
CEILING = 10


@dataclass(frozen=True)
class Scene:
    results: Results
    metric: Metric
    # Whether the folder also has results that are out of date, which are not drawn.
    omits: bool = False

    @classmethod
    def of(cls, results: Results, metric: Metric) -> "Scene | None":
        current = results.up_to_date()
        omits = len(current.records) < len(results.records)
        return cls(current, metric, omits) if current.rows else None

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

        def finished(resolution: int) -> int:
            cells = (row.at(resolution) for row in self.results.rows)
            return sum(bool(cell.scores or cell.rollouts) for cell in cells)

        return max(self.results.resolutions, key=finished)

    @cached_property
    def finished(self) -> list[Row]:
        """The rows that have a mean at that resolution."""
        return [row for row in self.results.rows if row.at(self.resolution).scores]

    @cached_property
    def inner(self) -> list[Row]:
        """The rows between a sweep's two ends, which stand for them where fields are drawn."""
        cells = {row.label: row.at(self.resolution) for row in self.results.rows}
        drawable = {label for label, cell in cells.items() if cell.scores or cell.rollouts}
        sweeps = (
            [row for row in each.rows if row.label in drawable] for each in self.results.sweeps
        )
        return [row for rows in sweeps for row in rows[1:-1]]

    @property
    def plane(self) -> str:
        """Which part of a field in three dimensions is drawn, for a list in a caption."""
        return "middle of the first axis, " * (len(self.results.protocol.data.grid) == 3)

    @property
    def frame(self) -> str:
        """Which frame of a rollout an example holds, for a list in a caption."""
        return "last predicted frame, " * bool(self.results.protocol.rollout)

    @property
    def input_name(self) -> str:
        return "Last given" if self.results.protocol.rollout else "Input"

    def error_title(self, metric: Metric | None = None) -> str:
        whole = "\nof the trajectory" * bool(self.results.protocol.rollout)
        return f"{METRIC_TITLES[metric or self.metric]}{whole} ({scored_samples(self.results)})"

    def caption(self, subject: str, shown: Sequence[Row] | None = None) -> str:
        """Names the rows that are not among those shown, so that none goes missing unremarked."""
        names = {row.operator.name for row in (self.results.rows if shown is None else shown)}
        missing = [row for row in self.results.rows if row.operator.name not in names]
        blown = [row.label for row in missing if any(map(blow_up_step, row.records))]
        others = [row.label for row in missing if row.label not in blown]
        absent = f" Not shown, for want of a result: {listed(others)}." if others else ""
        absent += f" Not shown, having blown up: {listed(blown)}." if blown else ""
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
