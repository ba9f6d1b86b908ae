"""Section 3 of the MCNO paper, measured: the grid's bias and the Monte Carlo error.

On the unit cube, the kernel is exp(-|x - y|₁) and the function is v(y) = exp(-Σ yᵢ / 2). Their
product is a product over the axes, so its integral is known exactly. It is at most C = 1, and is
Lipschitz in y with L = 3 √d / 2.
"""

import math
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd

from ...core.io import write_file
from ...report.figures.canvas import Picture, house_style, log_axis, plots
from ...report.figures.styles import Style
from ...report.render.latex import latex
from ...report.render.plain import terminal
from ...report.tables.table import Column, Entry, Table
from ...report.wording.phrases import error_text

DIMENSIONS = (1, 2, 3)
DECAY = 0.5
POINTS_PER_AXIS = (4, 8, 16, 32, 64)
SAMPLES = (16, 32, 64, 128, 256, 512, 1024)
# 729 = 27² = 9³, so that bound (7) is the same in every dimension.
GRID_SIZE = 729
TRIALS = 400
FAILURE_PROBABILITY = 0.05
_STYLES = (Style("#D55E00", "o"), Style("#0072B2", "s"), Style("#009E73", "^"))


@dataclass(frozen=True)
class Series:
    """Errors in one dimension against a number of points, and the paper's bounds on them."""

    dimension: int
    sizes: list[int]
    errors: list[float]
    bounds: list[float]

    def slope(self, of_bound: bool = False) -> float:
        """The exponent of the power law that fits the errors, or the bounds."""
        values = self.bounds if of_bound else self.errors
        return float(np.polyfit(np.log(self.sizes), np.log(values), 1)[0])


def measure(out: Path) -> str:
    """Write the tables and the figure of `opbench convergence`, and return the tables as text."""
    bias = [grid_bias(dimension) for dimension in DIMENSIONS]
    sampling = [sampling_error(dimension) for dimension in DIMENSIONS]
    method = (
        "The kernel is exp(-|x - y|₁) on the unit cube, applied to exp(-Σy/2). The bias is "
        f"the largest over x. The Monte Carlo error is the largest over a grid of {GRID_SIZE} "
        f"points, at its {1 - FAILURE_PROBABILITY:.0%} quantile over {TRIALS} draws, which is what "
        f"(7) bounds with δ = {FAILURE_PROBABILITY}."
    )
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
    write_file(Path(out, "convergence.csv"), csv)
    write_file(Path(out, "convergence.tex"), "\n".join(map(latex, tables)))
    write_file(Path(out, "convergence.pdf"), figure.pdf)
    write_file(Path(out, "convergence.png"), figure.png)
    return "\n\n".join(map(terminal, tables))


def integrand(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """One axis's factor of κ(x, y) v(y), as a matrix over x and y."""
    return np.exp(-np.abs(x[:, None] - y) - DECAY * y)


def exact_integral(x: np.ndarray) -> np.ndarray:
    """The integral of `integrand` over y in [0, 1]."""
    below = (np.exp(-DECAY * x) - np.exp(-x)) / (1 - DECAY)
    above = (np.exp(-DECAY * x) - np.exp(x - 1 - DECAY)) / (1 + DECAY)
    return below + above


def cell_centres(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


def grid_bias(dimension: int) -> Series:
    """The largest error of the mean over cell centres, beside bound (5): L √d h / 2."""
    # Every cell's centre and edges, where the error peaks.
    x = np.linspace(0, 1, 2 * max(POINTS_PER_AXIS) + 1)
    exact = reduce(np.kron, [exact_integral(x)] * dimension)
    lipschitz = (1 + DECAY) * math.sqrt(dimension)
    errors = []
    for count in POINTS_PER_AXIS:
        on_grid = reduce(np.kron, [integrand(x, cell_centres(count)).mean(axis=1)] * dimension)
        errors.append(float(np.abs(on_grid - exact).max()))
    return Series(
        dimension,
        sizes=[count**dimension for count in POINTS_PER_AXIS],
        errors=errors,
        bounds=[lipschitz * math.sqrt(dimension) / (2 * count) for count in POINTS_PER_AXIS],
    )


def sampling_error(dimension: int, seed: int = 0) -> Series:
    """The error of a mean over N grid points drawn with replacement, beside bound (7).

    Hoeffding's inequality (6) and a union bound over the grid give its constant as C √2.
    """
    centres = cell_centres(round(GRID_SIZE ** (1 / dimension)))
    terms = reduce(np.kron, [integrand(centres, centres)] * dimension)
    generator = np.random.default_rng([seed, dimension])
    errors = []
    for samples in SAMPLES:
        draws = generator.multinomial(samples, np.full(GRID_SIZE, 1 / GRID_SIZE), size=TRIALS)
        largest = np.abs((draws / samples - 1 / GRID_SIZE) @ terms.T).max(axis=1)
        errors.append(float(np.quantile(largest, 1 - FAILURE_PROBABILITY)))
    logarithm = math.log(2 * GRID_SIZE / FAILURE_PROBABILITY)
    return Series(
        dimension,
        sizes=list(SAMPLES),
        errors=errors,
        bounds=[math.sqrt(2 * logarithm / samples) for samples in SAMPLES],
    )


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
        columns=[Column(size)]
        + [Column(title, f"d={s.dimension}") for s in group for title in ("Measured", "Bound")],
        rows=[[Entry(text) for text in row] for row in rows],
        # The remarks are also set under the LaTeX table, since this command writes no setup.tex.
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
    for axes, group, (x_title, y_title) in zip(all_axes, (bias, sampling), titles, strict=True):
        for series, style in zip(group, _STYLES, strict=True):
            axes.plot(series.sizes, series.errors, **style.line())
            colour = style.colour if group is bias else "#444444"
            axes.plot(series.sizes, series.bounds, color=colour, linestyle="--")
        log_axis(axes, "y", (value for s in group for value in s.errors + s.bounds))
        log_axis(axes, "x", (size for series in group for size in series.sizes))
        axes.set(xlabel=x_title, ylabel=y_title)
    return Picture("convergence", "", figure)
