"""The comparison with the CPU's FFT, on a stand-in for cuFFT's fault."""

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from opbench import Task
from opbench.scoring import fft_check
from opbench.scoring.fft_check import fft_difference
from opbench.training.model import build_model
from tests.studies import built_in


class Sawtooth(TorchDispatchMode):
    """An inverse FFT in single precision that does not ignore an imaginary mean."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func is torch.ops.aten._fft_c2r.default and result.dtype == torch.float32:
            result += args[0][..., :1].imag * (-1) ** torch.arange(result.shape[-1])
        return result


class Spectral(nn.Module):
    def __init__(self, task):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, dtype=torch.cfloat))

    def forward(self, inputs):
        spectrum = torch.fft.rfft(inputs + 0.1 * torch.rand_like(inputs))[..., :4]
        return torch.fft.irfft(spectrum * self.weight, inputs.shape[-1])


def test_a_sawtooth_is_found_and_rounding_is_not(monkeypatch):
    monkeypatch.setattr(fft_check, "TRUSTED_DEVICES", set())
    samples = {"inputs": torch.rand(2, 1, 64)}
    usual, mended = (
        build_model(build, Task((64,)), {}, seed=0, normalise=False)
        for build in (Spectral, built_in("fno-modern"))
    )
    assert fft_difference(usual, samples) is None
    with Sawtooth():
        assert fft_difference(usual, samples) > 0.1
        assert fft_difference(mended, samples) is None
