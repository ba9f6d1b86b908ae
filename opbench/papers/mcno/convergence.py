"""Section 3 of the MCNO paper, measured: the grid's bias and the Monte Carlo error.

On the unit cube, the kernel is exp(-|x - y|₁) and the function is v(y) = exp(-Σ yᵢ / 2). Their
product is a product over the axes, so its integral is known exactly. It is at most C = 1, and is
Lipschitz in y with L = 3 √d / 2.
"""

import math
from functools import reduce
from pathlib import Path

import numpy as np

from .convergence_report import Series, write_convergence

DIMENSIONS = (1, 2, 3)
DECAY = 0.5
POINTS_PER_AXIS = (4, 8, 16, 32, 64)
SAMPLES = (16, 32, 64, 128, 256, 512, 1024)
# 729 = 27² = 9³, so that bound (7) is the same in every dimension.
GRID_SIZE = 729
TRIALS = 400
FAILURE_PROBABILITY = 0.05


def measure(out: Path) -> str:
    """Write the table and the figure to `out`, and return the table as text."""
    return write_convergence(
        Path(out),
        bias=[grid_bias(dimension) for dimension in DIMENSIONS],
        sampling=[sampling_error(dimension) for dimension in DIMENSIONS],
        method=f"The kernel is exp(-|x - y|₁) on the unit cube, applied to exp(-Σy/2). The bias is "
        f"the largest over x. The Monte Carlo error is the largest over a grid of {GRID_SIZE} "
        f"points, at its {1 - FAILURE_PROBABILITY:.0%} quantile over {TRIALS} draws, which is what "
        f"(7) bounds with δ = {FAILURE_PROBABILITY}.",
    )


def integrand(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """One axis's factor of κ(x, y) v(y), as a matrix over x and y."""
    return np.exp(-np.abs(x[:, None] - y) - DECAY * y)


def exact_integral(x: np.ndarray) -> np.ndarray:
    """That factor's integral over y in [0, 1]."""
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
