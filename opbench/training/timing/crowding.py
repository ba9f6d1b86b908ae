"""Makes a worker's threads sleep between operations while other programs take their cores.

OpenMP's threads wait for each other by spinning. That is fastest on a quiet machine. On a busy one,
a thread spins on the very core that its partner needs, and a step takes many times as long.
GOMP_SPINCOUNT is read only once, and a value low enough to cure that slows a quiet machine. But
GNU's OpenMP also cuts its spinning short whenever it has more threads than there are cores. So an
idle team of threads is kept for as long as the crowding lasts. No operation is split
differently, so no result changes.
"""

import ctypes
import os
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

# With any of these, the user has said how threads are to wait.
USERS_SETTINGS = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")
# The cores are crowded if, for these shares of so many seconds, the threads wait for one and other
# programs use one.
WAITING_SHARE, OTHERS_SHARE, WATCH_SECONDS = 0.2, 0.4, 0.1
# While they are not, watching takes at most this share of a core, however many threads there are.
WATCHING_SHARE = 0.002
# A spell of sleeping doubles up to this length. After each, spinning is tried again.
LONGEST_SPELL = 3.2
# Each idle thread reserves a stack, so a small team on a large machine goes without them.
MOST_IDLE_THREADS = 64

# The other ranks of this run on this machine, whose work is the run's own.
fellow_ranks: list[psutil.Process] = []
# The seconds of all the spells so far, and when the last of them ends, by `time.perf_counter`.
_spells = 0.0, 0.0


def waiting_seconds() -> dict[str, float]:
    """How long each of this process's threads has waited for a core. Only Linux tells."""
    waiting = {}
    for task in Path("/proc/self/task").glob("*"):
        with suppress(OSError, IndexError):  # The thread has just ended.
            waiting[task.name] = int((task / "schedstat").read_bytes().split()[1]) / 1e9
    return waiting


def waited_between(before: dict[str, float], after: dict[str, float]) -> float:
    return sum(seconds - before.get(task, 0) for task, seconds in after.items())


def others_seconds() -> float:
    """The time that the processors have given to other programs."""
    system, own = psutil.cpu_times(), time.process_time()
    for rank in fellow_ranks:
        with suppress(psutil.Error):
            own += sum(rank.cpu_times()[:2])
    return system.user + system.nice + system.system - own


def seconds_given_way() -> float:
    """For how long this process's threads have slept where they would have spun."""
    total, end = _spells
    return total - max(end - time.perf_counter(), 0)


def give_way_when_crowded(threads: int) -> None:
    """Watch over this process's team of so many threads, from now until the process ends."""
    if sys.platform != "linux" or threads < 2 or any(map(os.environ.get, USERS_SETTINGS)):
        return
    # The team's first thread is the watcher, which OpenMP does not count.
    idle = len(os.sched_getaffinity(0)) - threads + 2
    if 2 <= idle <= max(MOST_IDLE_THREADS, threads + 2):
        _start_watching(os.getpid(), idle)


@cache
def _start_watching(process: int, idle: int) -> None:
    if hasattr(ctypes.CDLL(None), "GOMP_parallel"):
        threading.Thread(target=_watch, args=[idle], daemon=True).start()


def _watch(idle: int) -> None:
    global _spells
    spell = WATCH_SECONDS
    while True:
        began = time.thread_time()
        if not _is_crowded():
            spell = WATCH_SECONDS
            time.sleep((time.thread_time() - began) / WATCHING_SHARE)
            continue
        spell = min(2 * spell, LONGEST_SPELL)
        _spells = _spells[0] + spell, time.perf_counter() + spell
        # A team lasts as long as the thread that made it.
        keeper = threading.Thread(target=_keep_idle_team, args=[idle, spell], daemon=True)
        keeper.start()
        keeper.join()


def _is_crowded() -> bool:
    began, before, others = time.perf_counter(), waiting_seconds(), others_seconds()
    time.sleep(WATCH_SECONDS)
    after = waiting_seconds()
    # While the team has every core, this thread itself has to wait for one.
    after.pop(str(threading.get_native_id()), None)
    seconds = time.perf_counter() - began
    # Threads that wait only for each other are the model's own cost, which a time must show.
    return (
        waited_between(before, after) > WAITING_SHARE * seconds
        and others_seconds() - others > OTHERS_SHARE * seconds
    )


def _keep_idle_team(size: int, seconds: float) -> None:
    library = ctypes.CDLL(None)
    library.GOMP_parallel(library.getpid, None, size, 0)
    time.sleep(seconds)
