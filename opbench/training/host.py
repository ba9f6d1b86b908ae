"""This machine and this process: the processor's name, and the memory that a run may take."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import cpuinfo
import psutil

_is_worker = False


def become_worker() -> None:
    """From here on the process is the harness's own, to set up as it likes."""
    global _is_worker
    _is_worker = True


def in_callers_process() -> bool:
    return not _is_worker


@cache
def processor() -> str:
    return cpuinfo.get_cpu_info().get("brand_raw", platform.machine())


def free_memory() -> int:
    """In bytes, without swap, and within a container's, a scheduler's and `ulimit`'s cap."""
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


def _allotted_room() -> Iterator[int]:
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):
                top = Path("/sys/fs/cgroup", controllers)
                parts = Path(group).parts[1:]
                folders = (top.joinpath(*parts[:depth]) for depth in range(len(parts) + 1))
                yield from (room for folder in folders if (room := _room_in(folder)) is not None)
    # Where SLURM has no control groups, it watches a job's memory and kills it.
    node, core, cores = (
        int(os.environ.get(f"SLURM_{name}") or 0)
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if megabytes := node or core * cores:
        yield max(megabytes * 2**20 - psutil.Process().memory_info().rss, 0)


def _room_in(group: Path) -> int | None:
    """Cached files count as used in a control group, though they give way. So they are left out."""
    for limit, used in (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")):
        with suppress(OSError, ValueError, KeyError):
            counts = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
            return max(int((group / limit).read_text()) - int(counts[used]), 0)
    return None


def limit_memory(share: float = 1) -> None:
    """Make a worker that outgrows the memory raise, where Linux would kill it or another."""
    if sys.platform == "linux" and _is_worker:
        import resource

        limits = resource.getrlimit(resource.RLIMIT_DATA)
        room = min(
            [psutil.virtual_memory().available + psutil.swap_memory().free, *_allotted_room()]
        )
        wanted = psutil.Process().memory_info().data + int(share * room)
        set_limits = [each for each in limits if each != resource.RLIM_INFINITY]
        resource.setrlimit(resource.RLIMIT_DATA, (min([wanted, *set_limits]), limits[1]))


def keep_freed_memory() -> None:
    """Stop glibc handing each step's activations back, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**30)
        mallopt(mmap_threshold, 2**25)
