"""Choosing and setting up a GPU, with stand-ins for it."""

import os
import warnings

import pytest
import torch

from opbench import InputError
from opbench.training import devices
from opbench.training.devices import callers_state_kept, parse_devices, use_standard_settings


@pytest.fixture
def old_driver(monkeypatch):
    def is_available():
        warnings.warn("The NVIDIA driver on your system is too old. Please update", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", is_available)


def test_a_gpu_that_cannot_be_used_is_passed_over_with_the_reason(old_driver, capsys):
    assert list(devices.describe_devices([])[0]) == ["cpu"]
    assert capsys.readouterr().err == (
        "Using the CPU: there is a GPU, but torch cannot use it "
        "(The NVIDIA driver on your system is too old).\n"
    )


def test_an_unusable_gpu_is_refused_if_asked_for_and_not_mentioned_if_the_cpu_was(
    old_driver, capsys
):
    with pytest.raises(InputError, match=r"too old.*--device cpu"):
        parse_devices(["cuda"])
    assert (parse_devices(["cpu"]), capsys.readouterr().err) == ([torch.device("cpu")], "")


def test_the_first_usable_gpu_is_the_default(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert parse_devices([]) == [torch.device("cuda:0")]
    with pytest.raises(InputError, match="no such GPU"):
        parse_devices(["cuda:2"])


@pytest.mark.skipif(not hasattr(torch.backends, "python_native"), reason="it has no such kernels")
def test_a_worker_on_a_gpu_keeps_products_away_from_triton(monkeypatch):
    for name in ("set_device", "init"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: None)
    monkeypatch.setattr(torch, "set_flush_denormal", lambda _: None)
    monkeypatch.setattr(devices, "in_callers_process", lambda: False)
    native = torch.backends.python_native
    assert not native.is_operation_disabled("bmm")
    devices.set_up(torch.device("cuda:0"), tuned=True)
    assert native.is_operation_disabled("bmm")
    native.enable_operations("bmm")


BACKENDS = torch.backends
KERNELS = [
    BACKENDS.cuda.matmul,
    BACKENDS.cudnn.conv,
    BACKENDS.cudnn.rnn,
    BACKENDS.mkldnn.matmul,
    BACKENDS.mkldnn.conv,
    BACKENDS.mkldnn.rnn,
]


@pytest.mark.parametrize("owner", [BACKENDS, BACKENDS.cudnn, *KERNELS])
def test_tf32_is_off_however_it_was_turned_on_and_the_caller_gets_it_back(owner):
    def precisions():
        return [kernel.fp32_precision for kernel in KERNELS]

    with callers_state_kept():
        use_standard_settings()
        owner.fp32_precision = "tf32"
        callers = precisions()
        with callers_state_kept():
            use_standard_settings()
            assert set(precisions()) <= {"none", "ieee"}
            assert not BACKENDS.cudnn.allow_tf32
        assert precisions() == callers
        use_standard_settings()


@pytest.mark.parametrize("wanted", [False, True])
def test_the_two_kinds_of_tf32_switch_are_never_at_odds(wanted):
    with callers_state_kept():
        use_standard_settings()
        with devices.tf32_allowed(wanted):
            # Reading an older switch raises if the newer ones disagree with it.
            assert BACKENDS.cudnn.allow_tf32 == BACKENDS.cuda.matmul.allow_tf32 == wanted
            assert {kernel.fp32_precision == "tf32" for kernel in KERNELS[:3]} == {wanted}
        with BACKENDS.cudnn.flags(enabled=False):
            assert not BACKENDS.cuda.matmul.allow_tf32


def test_tf32_is_set_in_a_torch_without_the_older_switches(monkeypatch):
    with callers_state_kept(), monkeypatch.context() as later:
        BACKENDS.cudnn.conv.fp32_precision = "tf32"
        later.delattr(type(BACKENDS.cudnn), "allow_tf32")
        for verb in ("get", "set"):
            later.delattr(torch, f"{verb}_float32_matmul_precision")
        with callers_state_kept():
            use_standard_settings()
            with devices.tf32_allowed(True):
                assert {kernel.fp32_precision for kernel in KERNELS[:3]} == {"tf32"}
            assert {kernel.fp32_precision for kernel in KERNELS} <= {"none", "ieee"}


def test_a_worker_on_the_cpu_does_not_ask_the_cuda_driver_for_a_gpu(monkeypatch):
    asked = []
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": "0"})
    monkeypatch.setattr(torch.cuda, "_is_compiled", lambda: True)
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", lambda: asked.append(1) or 1, False)
    devices.hide_gpus()
    assert os.environ == {"CUDA_VISIBLE_DEVICES": "0"}, "the caller's own process keeps its GPUs"
    monkeypatch.setattr(devices, "in_callers_process", lambda: False)
    devices.hide_gpus()
    assert (torch.cuda.is_available(), asked) == (False, [])
