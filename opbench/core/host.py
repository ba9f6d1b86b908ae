"""This machine and this process: the processor's name, and the memory and cores to be had."""

import ctypes
import math
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pathlib import Path

import psutil

# A control group's files of limits, each with the counts of its private and its shared memory.
_MEMORY_LIMITS = {
    "memory.max": ("anon", "shmem"),
    "memory.high": ("anon", "shmem"),
    "memory.limit_in_bytes": ("total_rss", "total_shmem"),
}

_is_worker = False


def become_worker() -> None:
    """Note that this process is the harness's own, which may change its limits and settings."""
    global _is_worker
    _is_worker = True


def in_callers_process() -> bool:
    """Whether this is the user's own process, and no worker."""
    return not _is_worker


@cache
def processor() -> str:
    """The processor's name."""
    # py-cpuinfo gives the same name from this file, after a second spent measuring the clock.
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if named := re.match(r"model name\s*:\s*(.*\S)", line):
                return named[1]
    import cpuinfo

    return cpuinfo.get_cpu_info().get("brand_raw", platform.machine())


def free_memory() -> int:
    """The free bytes, without swap, within a container's, a scheduler's and `ulimit`'s caps."""
    free = [psutil.virtual_memory().available, *_allotted_room()]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        caps = {
            psutil.RLIMIT_AS: used.vms,
            psutil.RLIMIT_DATA: used.data,
            psutil.RLIMIT_RSS: used.rss,
        }
        limits = ((process.rlimit(kind)[0], size) for kind, size in caps.items())
        free += [limit - size for limit, size in limits if limit != psutil.RLIM_INFINITY]
    return max(min(free), 0)


def usable_cores() -> int:
    """The number of cores within the affinity, a container's quota and OMP_NUM_THREADS."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    counts = [len(allowed) or os.cpu_count() or 1]
    with suppress(ValueError):
        counts.append(int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0]))
    return min(count for count in (*counts, cpu_quota()) if count > 0)


def cpu_quota() -> int:
    """The cores' worth of time that a container allows, rounded up; or 0 if there is no limit."""
    counts = []
    for group in _control_groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = " ".join((group / name).read_text() for name in names).split()
                counts.append(math.ceil(int(quota) / int(period)))
    return min((count for count in counts if count > 0), default=0)


def one_thread() -> AbstractContextManager[object]:
    """Keep NumPy's and SciPy's linear algebra to one thread within a block."""
    if os.environ.get("OMP_NUM_THREADS") == "1":
        return nullcontext()
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group, and of the groups above it."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                top = Path("/sys/fs/cgroup", controllers)
                parts = Path(group).parts[1:]
                yield from (top.joinpath(*parts[:depth]) for depth in range(len(parts) + 1))


def _allotted_room() -> Iterator[int]:
    """The bytes left under each cap that a container or SLURM has set."""
    yield from (
        room for group in _control_groups("memory") if (room := _room_in(group)) is not None
    )
    # Where SLURM has no control groups, it watches a job's memory and kills it.
    node, core, cores = (
        int(os.environ.get(f"SLURM_{name}") or 0)
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if megabytes := node or core * cores:
        yield max(megabytes * 2**20 - psutil.Process().memory_info().rss, 0)


def _room_in(group: Path) -> int | None:
    """The bytes left in a control group. Cached files give way, so they do not count as used."""
    rooms = []
    for limit, used in _MEMORY_LIMITS.items():
        with suppress(OSError, ValueError, KeyError):
            counts = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
            own, shared = int(counts[used[0]]), int(counts.get(used[1], 0))
            rooms.append(max(int((group / limit).read_text()) - own - shared, 0))
    return min(rooms, default=None)


def limit_memory(share: float = 1) -> None:
    """Make a worker that outgrows the memory raise, where Linux would kill it or another."""
    if sys.platform == "linux" and _is_worker:
        import resource

        limits = resource.getrlimit(resource.RLIMIT_DATA)
        room = min(
            [psutil.virtual_memory().available + psutil.swap_memory().free, *_allotted_room()]
        )
        wanted = psutil.Process().memory_info().data + int(share * room)
        set_limits = [limit for limit in limits if limit != resource.RLIM_INFINITY]
        resource.setrlimit(resource.RLIMIT_DATA, (min([wanted, *set_limits]), limits[1]))


def keep_freed_memory() -> None:
    """Stop glibc handing each step's activations back, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings, never = -1, -4, -1
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, never)
        mallopt(most_mappings, 0)
