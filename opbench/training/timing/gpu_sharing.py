"""Asks NVIDIA's driver whether another program is working on a GPU.

In a container the driver gives the host's process numbers, which match none that can be seen here.
So processes are counted, and this one is taken to be among them.
"""

import os
import time
from contextlib import suppress
from typing import Any

import psutil
import pynvml

# The driver samples each process's work about once a second.
SAMPLING_SECONDS = 1.0


def shares_gpu(identifier: str, seconds: float = 0) -> bool | None:
    """Whether another process has worked on a GPU in the last seconds. None if nothing tells."""
    try:
        pynvml.nvmlInit()
        handle = _handle(identifier)
        # The driver books the work of MPS's clients to their server, so each counts as working.
        clients = _clients(handle)
        users = clients or {one.pid for one in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)}
    except pynvml.NVMLError:
        return None
    if len(users) < 2:
        # A list that lacks even this process, as under WSL, shows nothing.
        return False if users else None
    if not clients and (working := _working(handle, seconds)) is not None:
        others = (users & working) - {os.getpid()}
        return len(others) > (0 if os.getpid() in users else 1)
    # A notebook that has called opbench is only waiting for it.
    callers = [one for one in psutil.Process().parents() if one.pid in users or _holds_gpu(one)]
    if os.getpid() in users:
        callers = [one for one in callers if one.pid in users]
    return len(users) - len(callers) > 1


def _handle(identifier: str) -> Any:
    """A whole GPU's handle, or else a MIG instance's, which needs no privileges."""
    try:
        return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{identifier}")
    except pynvml.NVMLError:
        return pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{identifier}")


def _clients(handle: Any) -> set[int]:
    """The processes that use the GPU through MPS."""
    with suppress(pynvml.NVMLError):
        return {one.pid for one in pynvml.nvmlDeviceGetMPSComputeRunningProcesses(handle)}
    return set()


def _working(handle: Any, seconds: float) -> set[int] | None:
    """The processes that ran kernels in the last seconds. None if the driver does not tell."""
    since = int(1e6 * (time.time() - seconds - SAMPLING_SECONDS))
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(handle, since)
    except pynvml.NVMLError as error:
        return set() if error.value == pynvml.NVML_ERROR_NOT_FOUND else None
    return {sample.pid for sample in samples if sample.smUtil}


def _holds_gpu(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return any(area.path == "/dev/nvidia-uvm" for area in process.memory_maps())
    return False
