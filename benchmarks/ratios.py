"""The table of docs/performance.md: the default path against its peer, in one run.

python -m benchmarks.ratios [--device cuda] [OPERATOR ...]
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import Any

from . import STOCK

STEPS_IN_AN_EPOCH = 50
SECONDS, FEWEST_STEPS = 4.0, 2


def measure(name: str, resolution: int, plain: bool, device: str) -> tuple[float, int] | None:
    """Median seconds of a step, and its FLOPs. None if it does not fit in memory."""
    from opbench.training.timer import Timer

    from .counts import flops
    from .workloads import workload

    work = workload(name, resolution, plain=plain, device=device)
    (batch,), seconds = work.batches(), list[float]()
    repeats = 1 if device == "cpu" else STEPS_IN_AN_EPOCH
    try:
        work.step(batch)
    except RuntimeError as error:
        if "memory" not in str(error):
            raise
        return None
    while len(seconds) < FEWEST_STEPS or sum(seconds) * repeats < SECONDS:
        timer = Timer(batch.device)
        with timer.running():
            for _ in range(repeats):
                work.step(batch)
        seconds.append(timer.seconds / repeats)
    return median(seconds), 0 if plain or device != "cpu" else flops(work)


def product_rate() -> float:
    """FLOPs a second of a large float32 matrix product: the best of ten."""
    import torch

    matrix, seconds = torch.randn(2048, 2048), []
    for _ in range(10):
        began = time.perf_counter()
        torch.mm(matrix, matrix)
        seconds.append(time.perf_counter() - began)
    return 2 * 2048**3 / min(seconds)


def in_fresh_process(function: Any, *arguments: Any) -> Any:
    """So that the allocator's settings for the default path never reach a peer."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    every = ["fno", "mcno", "wno", "mwt", "lno", "gno", "mgno"]
    parser.add_argument("operators", nargs="*", default=every)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    rate = in_fresh_process(product_rate)
    print(f"CPU matrix product: {rate / 1e9:.0f} GFLOP/s\n")
    print("| Operator | s | Peer, s an epoch | Default, s an epoch | Ratio | Share of that rate |")
    print("|---|---|---|---|---|---|")
    for name in arguments.operators:
        for size in (256, 8192):
            peer_name = STOCK if name == "fno" else name
            peer = in_fresh_process(measure, peer_name, size, True, arguments.device)
            seconds, count = in_fresh_process(measure, name, size, False, arguments.device)
            cells = [
                f"`{name}`",
                str(size),
                f"{peer[0] * STEPS_IN_AN_EPOCH:.3g}" if peer else "out of memory",
                f"{seconds * STEPS_IN_AN_EPOCH:.3g}",
                f"{peer[0] / seconds:.1f}" if peer else "",
                f"{count / seconds / rate:.0%}" if count else "",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
