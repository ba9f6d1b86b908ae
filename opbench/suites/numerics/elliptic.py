"""Second-order finite differences for −∇·(a∇u) = f on the unit square, with u = 0 around it."""

import numpy as np
from scipy import fft, sparse
from scipy.sparse.linalg import LinearOperator, cg


def diffusion_matrix(coefficient: np.ndarray) -> sparse.dia_array:
    """The five-point operator on the flattened interior. A face takes the mean of its two nodes."""
    cells_down, cells_across = (size - 1 for size in coefficient.shape)
    down = (coefficient[1:, 1:-1] + coefficient[:-1, 1:-1]) * (cells_down**2 / 2)
    across = (coefficient[1:-1, 1:] + coefficient[1:-1, :-1]) * (cells_across**2 / 2)
    centre = (down[1:] + down[:-1] + across[:, 1:] + across[:, :-1]).ravel()
    below = -down[1:-1].ravel()
    # The last node of a line is no neighbour of the next line's first.
    beside = -np.pad(across[:, 1:-1], ((0, 0), (0, 1))).ravel()[:-1]
    line = cells_across - 1
    return sparse.diags_array(
        [below, beside, centre, beside, below], offsets=[-line, -1, 0, 1, line]
    )


def inverse_laplacian(interior: tuple[int, ...]) -> LinearOperator:
    """The inverse of `diffusion_matrix` for a = 1, which the sine transform makes diagonal."""
    down, across = (
        (2 * (size + 1) * np.sin(np.pi / 2 * np.arange(1, size + 1) / (size + 1))) ** 2
        for size in interior
    )
    eigenvalues = down[:, None] + across

    def apply(values: np.ndarray) -> np.ndarray:
        return fft.idstn(fft.dstn(values.reshape(interior), type=1) / eigenvalues, type=1).ravel()

    return LinearOperator((eigenvalues.size, eigenvalues.size), matvec=apply, dtype=float)


def solve_diffusion(
    coefficient: np.ndarray, forcing: float | np.ndarray, *, tolerance: float = 1e-10
) -> np.ndarray:
    """u on the grid of `coefficient`, which includes the boundary and has 4 points a side or more.

    Conjugate gradients run until the relative residual is below `tolerance`. With the Laplacian as
    preconditioner their number depends on the contrast in a, and not on the grid.
    """
    if not (np.isfinite(coefficient) & (coefficient > 0)).all():
        raise ValueError("the diffusion coefficient must be positive and finite")
    load = np.broadcast_to(forcing, coefficient.shape)[1:-1, 1:-1]
    matrix = diffusion_matrix(coefficient.astype(float))
    values, failed = cg(matrix, load.ravel(), rtol=tolerance, M=inverse_laplacian(load.shape))
    if failed:
        raise FloatingPointError("conjugate gradients did not converge")
    return np.pad(values.reshape(load.shape), 1)
