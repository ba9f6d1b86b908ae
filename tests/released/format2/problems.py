import numpy as np

import opbench


@opbench.suite(resolutions=(16, 32), periodic=True, train_size=20, test_size=4)
def heat(rng, points, *, diffusivity: float = 0.1):
    x, k = 2 * np.pi * np.arange(points) / points, np.arange(1, 4)[:, None]
    modes = rng.normal(size=(3, 1)) * np.sin(k * x + rng.uniform(0, 2 * np.pi, (3, 1)))
    return modes.sum(0), np.tanh((np.exp(-diffusivity * k**2) * modes).sum(0))


@opbench.suite(resolutions=(16,), periodic=True, history=2, train_size=20, test_size=4)
def wave(rng, points, *, time_step: float = 0.1):
    x = 2 * np.pi * np.arange(points) / points
    speed, times = rng.uniform(0.5, 1.5), time_step * np.arange(7)
    return np.sin(x + rng.uniform(0, 2 * np.pi) - speed * times[:, None])
