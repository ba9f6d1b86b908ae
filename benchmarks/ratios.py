"""The tables of docs/performance.md: the default path against its peer, in one run.

python -m benchmarks.ratios [--device cuda] [--table NAME] [--places LIST] [MODEL ...]
"""

import argparse
import math
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from statistics import geometric_mean, median
from typing import Any, ClassVar

from . import STOCK

STEPS_IN_AN_EPOCH, EPOCHS = 50, 500
# The two sides take turns, each for so long at a time, so that the machine's drift falls on both.
TURNS, TURN_SECONDS = 5, 0.4

LINES, PLANES, CLOUDS = ("256", "8192"), ("64x64", "32x32 rollout"), ("1024 points",)
TABLES: dict[str, dict[str, tuple[str, ...]]] = {
    "paper": dict.fromkeys(["fno", "mcno", "wno", "mwt", "lno", "gno", "mgno"], LINES),
    "users": {
        **dict.fromkeys(["library-fno", "dilated"], ("256", "4096")),
        **dict.fromkeys(["planar-fourier", "normed-unet"], ("32x32", "128x128")),
        **dict.fromkeys(["slice-attention", "modulated-field"], ("256 points", "4096 points")),
    },
    "planes": {
        **dict.fromkeys(["fno", "mcno", "wno", "mwt", "cno", "tfno", "uno", "unet"], PLANES),
        **dict.fromkeys(["galerkin", "deeponet"], PLANES),
        # At their authors' sizes, a step on a finer grid takes many seconds.
        **dict.fromkeys(["ffno", "transolver", "gino"], ("16x16", "16x16 rollout")),
    },
    "points": dict.fromkeys(["mcno", "gno", "deeponet", "galerkin", "transolver", "gino"], CLOUDS),
}


class Side:
    """A workload in a process of its own, so that the default's allocator never reaches a peer."""

    work: ClassVar[Any]

    def __init__(self, stack: ExitStack) -> None:
        context = multiprocessing.get_context("spawn")
        self._pool = stack.enter_context(ProcessPoolExecutor(1, context))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._pool.submit(function, *arguments).result()


def start(name: str, place: str, plain: bool, device: str) -> bool:
    """Whether it fits in memory."""
    from .workloads import workload

    steps = STEPS_IN_AN_EPOCH * EPOCHS
    Side.work = work = workload(name, place, plain=plain, device=device, steps=steps)
    try:
        work.step(work.batches()[0])
    except RuntimeError as error:
        if "memory" not in str(error):
            raise
        return False
    return True


def turn() -> float:
    """The median seconds of a step."""
    from opbench.training.timer import Timer

    batch, seconds = Side.work.batches()[0], list[float]()
    repeats = 1 if batch.device.type == "cpu" else STEPS_IN_AN_EPOCH
    while sum(seconds) * repeats < TURN_SECONDS:
        timer = Timer(batch.device)
        with timer.running():
            for _ in range(repeats):
                Side.work.step(batch)
        seconds.append(timer.seconds / repeats)
    return median(seconds)


def described() -> tuple[str, int]:
    """The default's pace and, on a CPU, its FLOPs."""
    from .counts import flops

    step = Side.work.step
    if step.device.type != "cpu":
        return step.engine, 0
    step.release()
    return step.pace_phrase, flops(Side.work)


def product_rates() -> tuple[float, float]:
    """FLOPs a second of a large float32 product, as torch takes it and by oneDNN."""
    import torch

    from opbench.training.engine.pace import has_exact_onednn, onednn_products

    def rate(onednn: bool) -> float:
        matrix, seconds = torch.randn(2048, 2048), []
        with onednn_products(onednn):
            for _ in range(10):
                began = time.perf_counter()
                torch.mm(matrix, matrix)
                seconds.append(time.perf_counter() - began)
        return 2 * 2048**3 / min(seconds)

    return rate(False), rate(has_exact_onednn())


def compare(name: str, place: str, device: str, rate: float) -> tuple[list[str], float | None]:
    """A row of the table, and its ratio."""
    with ExitStack() as stack:
        peer, default = Side(stack), Side(stack)
        peer_name = STOCK if name == "fno" and place in LINES else name
        fits = peer.call(start, peer_name, place, True, device)
        default.call(start, name, place, False, device)
        turns: list[tuple[float, float]] = []
        while len(turns) < TURNS and (len(turns) < 2 or sum(map(sum, turns)) < 20):
            turns.append((peer.call(turn) if fits else math.nan, default.call(turn)))
        pace, count = default.call(described)
    theirs, ours = (median(each) for each in zip(*turns, strict=True))
    ratio = median(first / second for first, second in turns) if fits else None
    return [
        f"`{name}`",
        place,
        f"{theirs * STEPS_IN_AN_EPOCH:.3g}" if fits else "out of memory",
        f"{ours * STEPS_IN_AN_EPOCH:.3g}",
        f"{ratio:.2f}" if ratio else "",
        f"{count / ours / rate:.0%}" if count else "",
        pace,
    ], ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--table", choices=TABLES, default="paper")
    parser.add_argument("--places", type=lambda text: text.split(","))
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        rate, onednn = Side(stack).call(product_rates)
    print(f"CPU matrix product: {rate / 1e9:.0f} GFLOP/s, and {onednn / 1e9:.0f} by oneDNN\n")
    print("| Model | On | Peer, s an epoch | Default, s an epoch | Ratio | Share | Pace |")
    print("|---|---|---|---|---|---|---|")
    table, ratios = TABLES[arguments.table], []
    for name in arguments.models or table:
        for place in arguments.places or table.get(name, LINES):
            cells, ratio = compare(name, place, arguments.device, rate)
            ratios += [ratio] if ratio else []
            print(f"| {' | '.join(cells)} |", flush=True)
    if ratios:
        print(
            f"\nRatios: {min(ratios):.2f} at the least, geometric mean {geometric_mean(ratios):.2f}"
        )


if __name__ == "__main__":
    main()
