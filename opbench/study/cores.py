"""Decides which runs share the CPU's cores, and with how many threads each.

A small step gains little from a second thread, so small runs do better side by side. Their times
must then be taken in passes of their own, which is counted against that.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

from ..core.host import free_memory
from ..core.io import can_store_choices, store_choice
from ..core.recipe import PASS_EPOCHS, PASS_SECONDS
from .local import Machine
from .plan import Planned

# What threads do not speed up: of a run, of a step, and as a share of the rest of a step.
RUN_SECONDS, STEP_SECONDS, SERIAL_SHARE = 0.3, 0.006, 0.05
# The steps' worth of work in a timing pass, beside those that are timed.
PASS_STEPS = 10
# Guesses at memory are rough, so runs side by side are given this share of what is free.
MEMORY_SHARE = 0.5


@dataclass(frozen=True)
class Lot:
    """Runs that train `jobs` at a time. With no number of `threads`, a run has them all."""

    runs: list[Planned]
    jobs: int
    threads: int | None


def lots_of(queue: Sequence[Planned], machine: Machine, jobs: int | None) -> list[Lot]:
    """The queue in lots, in the order in which to run them. `jobs` is the user's own number."""
    cores = machine.threads
    if jobs or machine.devices != ["cpu"] or machine.debug or cores == 1 or machine.ranks > 1:
        return [_even_lot(queue, machine, jobs)]
    if not can_store_choices():
        return [Lot(list(queue), 1, None)]
    count, threads, _ = _best_split(queue, cores)
    groups, memory = defaultdict(list), free_memory()
    for index, planned in enumerate(queue):
        # Rounding varies with the threads, so a run keeps the number that it was first given.
        name = ["threads", planned.job.key, machine.names["cpu"]]
        groups[store_choice(name, threads if index < count else cores)].append(planned)
    return [
        Lot(
            runs,
            min(cores // threads, _fitting(runs, memory)),
            threads if threads < cores else None,
        )
        for threads, runs in sorted(groups.items())
    ]


def expected_seconds(queue: Sequence[Planned], machine: Machine, jobs: int | None) -> float:
    """Roughly how long the queue takes on a CPU."""
    queue = sorted(queue, key=lambda planned: planned.cost)
    if not jobs:
        return _best_split(queue, machine.threads)[2]
    threads = max(1, machine.threads // jobs)
    return sum(_seconds(planned, threads) for planned in queue[:: -min(jobs, machine.threads)])


def _even_lot(queue: Sequence[Planned], machine: Machine, jobs: int | None) -> Lot:
    """The whole queue as one lot, whose jobs share the threads equally."""
    jobs = jobs or len(machine.places)
    # The threads go by `jobs` and not by the runs left, so a resumed run rounds as it did before.
    return Lot(list(queue), jobs, max(1, machine.threads // jobs) if jobs > 1 else None)


def _best_split(queue: Sequence[Planned], cores: int) -> tuple[int, int, float]:
    """How many of the cheapest go side by side, their threads, and the seconds of all."""

    @cache
    def seconds(threads: int) -> list[float]:
        return [_seconds(planned, threads) for planned in queue]

    before = [0.0, *accumulate(seconds(cores))]
    best, passes, room = (0, cores, before[-1]), dict[object, float](), cores
    memory = free_memory()
    for count, planned in enumerate(queue, start=1):
        run = planned.run
        # A trial is never timed, and one pass serves all the seeds of a cell.
        if planned.job.timed and not planned.job.is_trial:
            passes[planned.job.folder, run.model.name, run.resolution] = _pass_seconds(
                planned, cores
            )
        room = min(room, _fitting([planned], memory))
        if (jobs := min(count, room)) > 1:
            # Runs start in order of cost, so they fall to the workers in turn.
            longest = sum(seconds(cores // jobs)[count - 1 :: -jobs])
            total = longest + sum(passes.values()) + before[-1] - before[count]
            best = min(best, (count, cores // jobs, total), key=lambda split: split[2])
    return best


def _seconds(planned: Planned, threads: int) -> float:
    """A guess at a run's seconds with so many threads."""
    serial = min(planned.cost, STEP_SECONDS * planned.run.steps + SERIAL_SHARE * planned.cost)
    return RUN_SECONDS + serial + (planned.cost - serial) / threads


def _pass_seconds(planned: Planned, threads: int) -> float:
    """A guess at the seconds of a run's timing pass."""
    epoch = (_seconds(planned, threads) - RUN_SECONDS) / max(planned.run.epochs, 1)
    steps = PASS_STEPS * epoch * planned.run.epochs / max(planned.run.steps, 1)
    return RUN_SECONDS + min(PASS_EPOCHS * epoch, PASS_SECONDS) + steps


def _fitting(runs: Sequence[Planned], memory: int) -> int:
    """How many such runs the memory holds at once."""
    return max(1, int(MEMORY_SHARE * memory / max(planned.memory for planned in runs)))
