"""A suite of your own: u_t = ν u_xx + u − u³ on the periodic unit interval, up to time 1."""

import numpy as np

import opbench

STEPS = 50


@opbench.suite(resolutions=(64,), periodic=True, title="the Allen-Cahn equation")
def allen_cahn(
    rng: np.random.Generator, points: int, *, viscosity: float = 1e-3
) -> tuple[np.ndarray, np.ndarray]:
    """One sample: the state at time 0 and at time 1, each (points,)."""
    modes = np.arange(points // 2 + 1)
    draws = rng.standard_normal(len(modes)) + 1j * rng.standard_normal(len(modes))
    initial = np.fft.irfft(draws * (modes <= 6) / (2 + modes), norm="forward")
    # Strang splitting, with both parts solved exactly.
    half_diffusion = np.exp(-viscosity * (2 * np.pi * modes) ** 2 / (2 * STEPS))
    state, decay = initial, np.exp(-2 / STEPS)
    for _ in range(STEPS):
        state = np.fft.irfft(np.fft.rfft(state) * half_diffusion)
        state = state / np.sqrt(decay + (1 - decay) * state**2)
        state = np.fft.irfft(np.fft.rfft(state) * half_diffusion)
    return initial, state
