"""Choosing a device, naming it, and setting it up in the same way for every operator."""

import ctypes
import platform
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.metadata import version

import cpuinfo
import psutil
import torch

from ..errors import InputError


def parse_devices(names: Sequence[str]) -> list[torch.device]:
    """With no name: the first GPU if there is one, and else the CPU."""
    valid = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    chosen = ["cuda:0" if name == "cuda" else name for name in names] or valid[:2][-1:]
    for name, given in zip(chosen, names, strict=False):
        if name not in valid:
            problem = "no such GPU" if re.fullmatch(r"cuda:\d+", name) else "unknown device"
            raise InputError(f"{problem}: {given!r}; choose from {', '.join(valid)}")
    return [torch.device(name) for name in dict.fromkeys(chosen)]


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"{_processor()}, {threads} thread{'s' * (threads > 1)}"


@cache
def _processor() -> str:
    return cpuinfo.get_cpu_info().get("brand_raw", platform.machine())


def environment(device: torch.device) -> dict[str, str]:
    return {
        "device": device_name(device),
        "precision": "float32, TF32 off",
        "platform": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        **{name: version(name) for name in ("opbench", "torch", "neuraloperator", "numpy")},
    }


def use_full_precision() -> None:
    """cuDNN's convolutions default to TF32, which would favour models built on Conv1d."""
    torch.backends.fp32_precision = "none"  # type: ignore[attr-defined]
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = False


@contextmanager
def configured(device: torch.device, *, tuned: bool) -> Iterator[None]:
    """Float32 with TF32 off, whatever a caller or an imported library has set."""
    with ExitStack() as stack:
        cudnn = torch.backends.cudnn
        stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        # Reading these raises once anything has used torch's newer switches.
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        use_full_precision()
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.enter_context(torch.enable_grad())
        # Weight decay drives unused weights to subnormal numbers, on which a CPU crawls.
        stack.callback(torch.set_flush_denormal, False)
        torch.set_flush_denormal(True)
        if device.type == "cuda":
            stack.callback(torch.cuda.empty_cache)
            stack.enter_context(torch.cuda.device(device))
        elif sys.platform == "linux":
            stack.enter_context(_memory_limited())
            if tuned and platform.libc_ver()[0] == "glibc":
                _keep_freed_memory()
        yield


@contextmanager
def _memory_limited() -> Iterator[None]:
    """Make a run that outgrows the memory raise, where Linux would kill the whole command."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_DATA)
    room = psutil.virtual_memory().available + psutil.swap_memory().free
    wanted = psutil.Process().memory_info().data + room
    set_limits = [each for each in limits if each != resource.RLIM_INFINITY]
    resource.setrlimit(resource.RLIMIT_DATA, (min([wanted, *set_limits]), limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def _keep_freed_memory() -> None:
    """Stop glibc handing each step's activations back, only to fault them in again."""
    trim_threshold, mmap_threshold = -1, -3
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(trim_threshold, 2**30)
    mallopt(mmap_threshold, 2**25)
