"""Choosing a device, naming it, and setting it up in the same way for every operator."""

import os
import platform
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import torch

from ..core.errors import InputError
from ..core.host import in_callers_process, keep_freed_memory, limit_memory, processor
from .randomness import random_state, set_random_state
from .timing.crowding import give_way_when_crowded

# torch's objects with a `fp32_precision`. One set to "none" inherits from an earlier one.
_GPU_KERNELS: list[Any] = [
    torch.backends.cuda.matmul,
    *(getattr(torch.backends.cudnn, name) for name in ("conv", "rnn")),
]
_PRECISION_OWNERS: list[Any] = [
    torch.backends,
    torch.backends.cudnn,
    *_GPU_KERNELS,
    *(getattr(torch.backends.mkldnn, name) for name in ("matmul", "conv", "rnn")),
]


def parse_devices(names: Sequence[str]) -> list[torch.device]:
    """The devices of these names. The default is the first usable GPU, or else the CPU."""
    # Counting GPUs starts their driver, after which a process cannot fork.
    count, trouble = (0, "") if set(names) == {"cpu"} else _usable_gpus()
    if trouble and any(name.startswith("cuda") for name in names):
        raise InputError(f"{trouble}; mend that, or choose --device cpu")
    if trouble and not names:
        print(f"Using the CPU: {trouble}.", file=sys.stderr)
    valid = ["cpu", *(f"cuda:{index}" for index in range(count))]
    chosen = ["cuda:0" if name == "cuda" else name for name in names] or valid[:2][-1:]
    for name, given in zip(chosen, names, strict=False):
        if name not in valid:
            problem = "no such GPU" if re.fullmatch(r"cuda:\d+", name) else "unknown device"
            raise InputError(f"{problem}: {given!r}; choose from {', '.join(valid)}")
    return [torch.device(name) for name in dict.fromkeys(chosen)]


def _usable_gpus() -> tuple[int, str]:
    """The number of usable GPUs, and the reason if torch sees some but cannot use them."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        count = torch.cuda.device_count()
        if not count or torch.cuda.is_available():
            return count, ""
    reasons = (str(warning.message).partition(". ")[0] for warning in caught or ())
    reason = next(reasons, "its driver may be too old for this build of torch")
    return 0, f"there is a GPU, but torch cannot use it ({reason})"


def is_usable(device: torch.device) -> bool:
    """Whether the device still takes work. A GPU refuses all after a fault such as a bad index."""
    try:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    except RuntimeError:
        return False
    return True


def describe_devices(names: Sequence[str]) -> tuple[dict[str, str], int]:
    """Each chosen device with its full name, and the threads that torch would use."""
    devices = {str(device): device_name(device) for device in parse_devices(names)}
    return devices, torch.get_num_threads()


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = torch.get_num_threads()
    return f"{processor()}, {threads} thread{'s' if threads > 1 else ''}"


def environment(device: torch.device, precision: str) -> dict[str, str]:
    """The device, platform and library versions that a record notes."""
    return {
        "device": device_name(device),
        "precision": "float32, TF32 off" if precision == "float32" else precision,
        "platform": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        **{name: version(name) for name in ("opbench", "torch", "neuraloperator", "numpy")},
    }


def use_standard_settings() -> None:
    """Set torch to float32 with TF32 off, whatever a caller or an imported library has set."""
    # cuDNN's convolutions default to TF32, which would favour models built on Conv1d.
    _allow_tf32(False)
    torch.backends.cudnn.benchmark = False
    torch.set_default_dtype(torch.float32)
    torch.set_grad_enabled(True)


@contextmanager
def tf32_allowed(wanted: bool) -> Iterator[None]:
    """Let a GPU's products and convolutions round to TF32 within a block, if `wanted`."""
    if not wanted:
        yield
        return
    _allow_tf32(True)
    try:
        yield
    finally:
        _allow_tf32(False)


def _allow_tf32(allowed: bool) -> None:
    """Set TF32 by one of torch's two kinds of switch, and never leave the two at odds.

    The older kind is used for as long as torch has it, because it sets the newer kind too. The
    reverse is not so, and a model's `torch.backends.cudnn.flags()` would then raise. A newer switch
    is written only if it is still wrong: other code has set it, or the older kind is gone.
    """
    with warnings.catch_warnings(action="ignore"):  # The older kind is to be deprecated.
        if hasattr(torch, "set_float32_matmul_precision"):
            torch.set_float32_matmul_precision("high" if allowed else "highest")
        if "allow_tf32" in dir(type(torch.backends.cudnn)):
            torch.backends.cudnn.allow_tf32 = allowed
    right = ("tf32",) if allowed else ("none", "ieee")
    for owner in _GPU_KERNELS if allowed else _PRECISION_OWNERS:
        if owner.fp32_precision not in right:
            owner.fp32_precision = right[0]


def hide_gpus() -> None:
    """Keep a worker that runs on the CPU off the GPUs. Every optimiser's step looks for one."""
    if not in_callers_process():
        # With the second, torch reads the first and does not ask CUDA's driver.
        os.environ.update(CUDA_VISIBLE_DEVICES="", PYTORCH_NVML_BASED_CUDA_CHECK="1")


def set_up(device: torch.device, *, tuned: bool) -> None:
    """Set a worker up for this device. Under --debug, the caller's settings are left alone."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.cuda.init()
    if in_callers_process():
        return
    # Weight decay drives unused weights to subnormal numbers, on which a CPU crawls.
    torch.set_flush_denormal(True)
    if device.type == "cpu":
        hide_gpus()
        limit_memory()
        give_way_when_crowded(torch.get_num_threads())
        if tuned:
            keep_freed_memory()
    elif native := getattr(torch.backends, "python_native", None):
        # From 2.13 torch gives a `bmm` of inner size 1 to Triton, which fails without a C compiler.
        # A last batch of one sample makes such products in many models.
        native.disable_operations("bmm")


@contextmanager
def callers_state_kept() -> Iterator[None]:
    """Put back the generators and switches that a user's code, or the harness, may change."""
    cudnn = torch.backends.cudnn

    def attribute(owner: Any, name: str) -> tuple[Any, Any]:
        return partial(setattr, owner, name), partial(getattr, owner, name)

    # Put back from the last to the first, since the older precision switches set the newer ones.
    switches: list[tuple[Any, Any]] = [
        *(attribute(owner, "fp32_precision") for owner in reversed(_PRECISION_OWNERS)),
        (set_random_state, random_state),
        (torch.set_default_dtype, torch.get_default_dtype),
        (torch.set_grad_enabled, torch.is_grad_enabled),
        (torch.set_anomaly_enabled, torch.is_anomaly_enabled),
        (torch.set_num_threads, torch.get_num_threads),
        (torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode),
        (
            lambda value: torch.set_float32_matmul_precision(value),
            lambda: torch.get_float32_matmul_precision(),
        ),
        *(attribute(cudnn, name) for name in ("allow_tf32", "benchmark", "deterministic")),
    ]
    with ExitStack() as stack:
        for write, read in switches:
            # Reading the older precision switches raises once anything has used the newer ones,
            # and a later torch may lack them.
            with suppress(RuntimeError, AttributeError):
                stack.callback(_put_back, write, read, read())
        yield


def _put_back(write: Any, read: Any, value: Any) -> None:
    """Restore a switch only if it has changed, since writing one can disturb another."""
    with suppress(RuntimeError):
        if read() == value:
            return
    write(value)
