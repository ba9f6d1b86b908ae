"""The tables and the figure of `opbench convergence`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ...core.io import write_file
from ...report.figures.canvas import Picture, house_style, log_axis, picture, plots
from ...report.figures.styles import Style
from ...report.render.latex import latex
from ...report.render.plain import terminal
from ...report.tables.numerals import error_text
from ...report.tables.table import Column, Entry, Table

_STYLES = (Style("#D55E00", "o"), Style("#0072B2", "s"), Style("#009E73", "^"))


@dataclass(frozen=True)
class Series:
    """Errors in one dimension against a number of points, and the paper's bounds on them."""

    dimension: int
    sizes: list[int]
    errors: list[float]
    bounds: list[float]

    def slope(self, of_bound: bool = False) -> float:
        values = self.bounds if of_bound else self.errors
        return float(np.polyfit(np.log(self.sizes), np.log(values), 1)[0])


def write_convergence(out: Path, bias: list[Series], sampling: list[Series], method: str) -> str:
    tables = [
        _table(
            "convergence-bias",
            "Bias of the grid's mean against the exact integral, beside bound (5) of the MCNO "
            "paper. A grid with n points on each of d axes has N_grid = n^d, and slopes are fitted "
            "against N_grid.",
            "n",
            bias,
            [
                "The bound holds but is not tight: this kernel is smooth except where x and y "
                "share a coordinate, so the midpoint rule converges at twice the guaranteed rate."
            ],
        ),
        _table(
            "convergence-sampling",
            "Monte Carlo error against the number of samples N in d dimensions, beside bound (7) "
            "of the MCNO paper.",
            "N",
            sampling,
            [method],
        ),
    ]
    frame = pd.DataFrame(
        [
            (quantity, series.dimension, *point, series.slope(), series.slope(of_bound=True))
            for quantity, group in (("grid_bias", bias), ("monte_carlo", sampling))
            for series in group
            for point in zip(series.sizes, series.errors, series.bounds, strict=True)
        ],
        columns=["quantity", "dimension", "points", "error", "bound", "slope", "bound_slope"],
    )
    with house_style():
        figure = _figure(bias, sampling)
    csv = frame.to_csv(index=False, float_format="%.6g", lineterminator="\n")
    write_file(out / "convergence.csv", csv)
    write_file(out / "convergence.tex", "\n".join(map(latex, tables)))
    write_file(out / "convergence.pdf", figure.pdf)
    write_file(out / "convergence.png", figure.png)
    return "\n\n".join(map(terminal, tables))


def _slope_text(series: Series, of_bound: bool = False) -> str:
    return f"{series.slope(of_bound):.2f}".replace("-", "−")


def _table(label: str, caption: str, size: str, group: list[Series], remarks: list[str]) -> Table:
    # The first series is in one dimension, where a grid's size is its points per axis.
    rows = [
        [str(points)] + [error_text(v[number]) for s in group for v in (s.errors, s.bounds)]
        for number, points in enumerate(group[0].sizes)
    ]
    rows.append(["Slope", *(_slope_text(s, bound) for s in group for bound in (False, True))])
    return Table(
        title=label,
        label=label,
        caption=caption,
        brief=caption,
        columns=[Column(size)]
        + [Column(title, f"d={s.dimension}") for s in group for title in ("Measured", "Bound")],
        rows=[[Entry(text) for text in row] for row in rows],
        # There is no setup.tex to hold these.
        key=remarks,
        remarks=remarks,
        rules=frozenset({len(rows) - 1}),
    )


def _figure(bias: list[Series], sampling: list[Series]) -> Picture:
    key = [
        (
            style.handle(),
            f"d={upper.dimension}: slopes {_slope_text(upper)}, {_slope_text(lower)}",
        )
        for style, upper, lower in zip(_STYLES, bias, sampling, strict=True)
    ]
    key.append((Style("#444444", "", "--").handle(), "Bounds (5) and (7)"))
    figure, all_axes = plots(2, key, height=1.6)
    titles = (("Grid points", "Grid bias"), ("Samples N", "Monte Carlo error"))
    for axes, group, (across, up) in zip(all_axes, (bias, sampling), titles, strict=True):
        for series, style in zip(group, _STYLES, strict=True):
            axes.plot(series.sizes, series.errors, **style.line())
            colour = style.colour if group is bias else "#444444"
            axes.plot(series.sizes, series.bounds, color=colour, linestyle="--")
        log_axis(axes, "y", (value for s in group for value in s.errors + s.bounds))
        log_axis(axes, "x", (size for series in group for size in series.sizes))
        axes.set(xlabel=across, ylabel=up)
    return picture("convergence", "", figure)
