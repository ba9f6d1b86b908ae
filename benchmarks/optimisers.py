"""What a training step costs under each optimiser. `python -m benchmarks.optimisers` prints it."""

import time
from statistics import median

OPTIMISERS = ("adam", "soap", "muon")
# SOAP refreshes its bases once in so many steps, so a round has one refresh.
STEPS, ROUNDS = 10, 15


def step_seconds(name: str, resolution: int) -> dict[str, float]:
    """The processor time of a whole step on Burgers, on one thread. The optimisers take turns."""
    import torch

    from .workloads import BATCH, workload

    torch.set_num_threads(1)
    steps = {
        optimiser: workload(name, resolution, steps=25_000, optimiser=optimiser).step
        for optimiser in OPTIMISERS
    }
    rounds: dict[str, list[float]] = {optimiser: [] for optimiser in OPTIMISERS}
    for _ in range(ROUNDS):
        for optimiser, step in steps.items():
            began = time.process_time()
            for _ in range(STEPS):
                step(torch.arange(BATCH))
            rounds[optimiser].append((time.process_time() - began) / STEPS)
    return {optimiser: median(seconds) for optimiser, seconds in rounds.items()}


if __name__ == "__main__":
    found = step_seconds("fno", 256)
    for optimiser, seconds in found.items():
        print(f"{optimiser}: {1000 * seconds:.1f} ms, {seconds / found['adam']:.2f} times Adam's")
