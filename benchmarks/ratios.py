"""The tables of docs/timings.md: the default path against its peer, in one run.

python -m benchmarks.ratios [--device cuda] [--table NAME] [--places LIST] [MODEL ...]
"""

import argparse
import math
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from statistics import geometric_mean, median
from typing import Any, ClassVar

from . import STOCK

STEPS_IN_AN_EPOCH, EPOCHS = 50, 500
# The two sides take short turns, so that any drift in the machine's speed falls on both.
TURNS, TURN_SECONDS, GPU_TURN_SECONDS = 5, 0.4, 0.04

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


class Host:
    """A process that holds workloads."""

    # The peer's workload is under True, and the default engine's under False.
    works: ClassVar[dict[bool, Any]] = {}

    def __init__(self, stack: ExitStack) -> None:
        context = multiprocessing.get_context("spawn")
        self._pool = stack.enter_context(ProcessPoolExecutor(1, context))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._pool.submit(function, *arguments).result()


def start(name: str, place: str, plain: bool, device: str) -> bool:
    """Set up a workload in this process, and say whether its step fits in memory."""
    from .workloads import workload

    steps = STEPS_IN_AN_EPOCH * EPOCHS
    Host.works[plain] = work = workload(name, place, plain=plain, device=device, steps=steps)
    try:
        work.step(work.batches()[0])
    except RuntimeError as error:
        if "memory" not in str(error):
            raise
        return False
    return True


def turn(plain: bool) -> float:
    """Time a workload for one turn, and give the seconds of a step."""
    from opbench.training.timing.timer import Timer

    work = Host.works[plain]
    batch = work.batches()[0]

    def timed(steps: int) -> float:
        with (timer := Timer(batch.device)).running():
            for _ in range(steps):
                work.step(batch)
        return timer.seconds / steps

    seconds = [timed(1)]
    if not batch.is_cpu:
        # Without a wait between them, as in an epoch.
        return timed(max(math.ceil(GPU_TURN_SECONDS / seconds[0]), 3))
    while sum(seconds) < TURN_SECONDS:
        seconds.append(timed(1))
    return median(seconds)


def described() -> tuple[str, int]:
    """How the default engine takes its step, and that step's FLOPs."""
    from opbench.report.wording.facts import step_plan_text

    from .counts import flops

    work = Host.works[False]
    Host.works.clear()
    work.step.release()
    tuned = work.step.engine == "tuned"
    return step_plan_text(work.step.step_plan) if tuned else work.step.engine, flops(work)


def product_rates(device: str) -> tuple[float, float]:
    """FLOPs a second of a large float32 product, as torch takes it and by oneDNN."""
    import torch

    from opbench.training.engine.step_plan import has_exact_onednn, onednn_products
    from opbench.training.timing.timer import Timer

    size = 2048 if device == "cpu" else 8192
    matrix = torch.randn(size, size, device=device)

    def rate(onednn: bool) -> float:
        timers = [Timer(matrix.device) for _ in range(10)]
        with onednn_products(onednn):
            for timer in timers:
                with timer.running():
                    torch.mm(matrix, matrix)
        return 2 * size**3 / min(timer.seconds for timer in timers)

    return rate(False), rate(has_exact_onednn())


def compare(
    name: str, place: str, device: str, rate: float, shared: Host
) -> tuple[list[str], float | None]:
    """Time one model against its peer. Gives the table's cells, and the ratio."""
    with ExitStack() as stack:
        # On a CPU the default's allocator must never reach a peer.
        peer, default = (Host(stack), Host(stack)) if device == "cpu" else (shared, shared)
        peer_name = STOCK if name == "fno" and place in LINES else name
        fits = peer.call(start, peer_name, place, True, device)
        default.call(start, name, place, False, device)
        turns: list[tuple[float, float]] = []
        while len(turns) < TURNS and (len(turns) < 2 or sum(map(sum, turns)) < 20):
            turns.append((peer.call(turn, True) if fits else math.nan, default.call(turn, False)))
        step_plan, count = default.call(described)
    theirs, ours = (median(side) for side in zip(*turns, strict=True))
    ratio = median(first / second for first, second in turns) if fits else None
    return [
        f"`{name}`",
        place,
        f"{theirs * STEPS_IN_AN_EPOCH:.3g}" if fits else "out of memory",
        f"{ours * STEPS_IN_AN_EPOCH:.3g}",
        f"{ratio:.2f}" if ratio else "",
        f"{count / ours / rate:.0%}",
        step_plan,
    ], ratio


def print_table(arguments: argparse.Namespace, shared: Host) -> None:
    rate, onednn = shared.call(product_rates, arguments.device)
    other = f", and {onednn / 1e9:.0f} by oneDNN" if arguments.device == "cpu" else ""
    print(f"Matrix product: {rate / 1e9:.0f} GFLOP/s{other}\n")
    print("| Model | On | Peer, s an epoch | Default, s an epoch | Ratio | Share | Step plan |")
    print("|---|---|---|---|---|---|---|")
    table, ratios = TABLES[arguments.table], []
    for name in arguments.models or table:
        for place in arguments.places or table.get(name, LINES):
            cells, ratio = compare(name, place, arguments.device, rate, shared)
            ratios += [ratio] if ratio else []
            print(f"| {' | '.join(cells)} |", flush=True)
    if ratios:
        print(
            f"\nRatios: {min(ratios):.2f} at the least, geometric mean {geometric_mean(ratios):.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--table", choices=TABLES, default="paper")
    parser.add_argument("--places", type=lambda text: text.split(","))
    parser.add_argument("--device", default="cpu")
    with ExitStack() as stack:
        print_table(parser.parse_args(), Host(stack))


if __name__ == "__main__":
    main()
