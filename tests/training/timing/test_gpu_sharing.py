"""Other programs on a GPU are noticed, and idle ones are not blamed. The driver is a mock."""

import os
from types import SimpleNamespace

import pynvml
import pytest

from opbench.training.timing import gpu_sharing
from opbench.training.timing.gpu_sharing import shares_gpu

OWN, CALLER = os.getpid(), os.getppid()
# Numbers that no process here can have, as a container sees the host's.
HOST_OWN, HOST_CALLER, OTHER, SERVER = range(2**23, 2**23 + 4)
UNSUPPORTED = pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
NO_SAMPLES = pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
NOT_ALLOWED = pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)


@pytest.fixture
def driver(monkeypatch):
    def install(contexts, working, clients=(), name="GPU-a"):
        def answer(given):
            def call(*_):
                if isinstance(given, Exception):
                    raise given
                return [SimpleNamespace(pid=pid, smUtil=50) for pid in given]

            return call

        def handle(asked):
            if asked != name:
                raise NO_SAMPLES

        monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
        monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", handle)
        monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", answer(contexts))
        monkeypatch.setattr(pynvml, "nvmlDeviceGetProcessUtilization", answer(working))
        monkeypatch.setattr(pynvml, "nvmlDeviceGetMPSComputeRunningProcesses", answer(clients))

    return install


CASES = {
    "alone": ([OWN], [OWN], [], False),
    "an idle context": ([OWN, OTHER], [OWN], [], False),
    "a working one": ([OWN, OTHER], [OTHER], [], True),
    "one that has ended": ([OWN, CALLER], [OWN, OTHER], [], False),
    "no samples yet": ([OWN, OTHER], NO_SAMPLES, [], False),
    "a notebook in a container": ([HOST_OWN, HOST_CALLER], [HOST_OWN], [], False),
    "another container": ([HOST_OWN, OTHER], [HOST_OWN, OTHER], [], True),
    "a caller, without samples": ([OWN, CALLER], UNSUPPORTED, [], False),
    "a stranger, without samples": ([OWN, OTHER], UNSUPPORTED, [], True),
    "alone under MPS": ([SERVER, OWN], [SERVER], [OWN], False),
    "two under MPS": ([SERVER], [SERVER], [OWN, OTHER], True),
    "no word of MPS": ([OWN], [OWN], UNSUPPORTED, False),
    "no privileges": (NOT_ALLOWED, [], [], None),
    "an empty list": ([], [], [], None),
}


@pytest.mark.parametrize(("contexts", "working", "clients", "shared"), CASES.values(), ids=CASES)
def test_only_another_programs_work_counts(driver, contexts, working, clients, shared):
    driver(contexts, working, clients)
    assert shares_gpu("a") is shared


@pytest.mark.parametrize(("others", "shared"), [([], False), ([OTHER], True)])
def test_a_mig_instance_in_a_container_allows_for_its_caller(driver, monkeypatch, others, shared):
    driver([HOST_OWN, HOST_CALLER, *others], UNSUPPORTED, name="MIG-a")
    monkeypatch.setattr(gpu_sharing, "_holds_gpu", lambda process: process.pid == CALLER)
    assert shares_gpu("a") is shared


def test_a_gpu_that_the_driver_does_not_know_is_not_called_free():
    assert shares_gpu("absent") is None
