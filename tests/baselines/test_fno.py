import pytest
import torch
from neuralop.models import FNO
from torch.nn import functional

from opbench import Task
from opbench.training.state.saving import weights_of
from opbench_baselines import fno, fno_modern
from opbench_baselines.layers.spectra import inverse_real_fft
from tests.baselines.helpers import assert_same_outputs_and_gradients, wave


def strengthened(model):
    """The spectral weights start too small for a fault in them to show."""
    with torch.no_grad():
        for conv in model.fno_blocks.convs:
            conv.weight.tensor.normal_(0, 0.3)
    return model


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("plain", [False, True])
def test_weights_load_into_the_stock_class_and_give_its_results(plain):
    ours = strengthened(fno.build(Task((64,)), plain=plain))
    stock = FNO(
        n_modes=(30,),
        in_channels=1,
        out_channels=1,
        hidden_channels=64,
        lifting_channel_ratio=0,
        projection_channel_ratio=2,
        use_channel_mlp=False,
        non_linearity=functional.relu,
    )
    stock.load_state_dict(weights_of(ours))
    assert isinstance(ours, FNO)
    assert sum(weight.numel() for weight in ours.parameters()) == 287_425
    assert_same_outputs_and_gradients(ours, stock, torch.randn(3, 1, 64))


@pytest.mark.parametrize("grid", [(32,), (16, 16), (6, 6), (12, 6, 10)])
def test_modern_is_the_librarys_default_model(grid):
    ours = fno_modern.build(Task(grid), width=8, modes=5)
    stock = FNO(
        n_modes=(10,) * (len(grid) - 1) + (8,), in_channels=1, out_channels=1, hidden_channels=8
    )
    stock.load_state_dict(weights_of(ours))
    assert_same_outputs_and_gradients(ours, stock, torch.randn(2, 1, *grid))


@pytest.mark.parametrize(
    "grid", [(33,), (8,), (7,), (12, 12), (11, 9), (5, 6), (12, 11, 9), (4, 5, 6)]
)
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_fast_form_equals_plain(grid, activation):
    task = Task(grid, 2, 3)
    fast = strengthened(fno.build(task, width=6, modes=5, activation=activation))
    plain = fno.build(task, width=6, modes=5, activation=activation, plain=True)
    plain.load_state_dict(weights_of(fast))
    assert_same_outputs_and_gradients(fast, plain, torch.randn(3, 2, *grid))


def test_starts_as_the_original_does():
    conv = fno.build(Task((64,))).fno_blocks.convs[0]
    parts = torch.view_as_real(conv.weight.tensor.detach())
    assert 0 <= parts.min() < parts.max() < 1 / 4096
    assert float(parts.mean()) == pytest.approx(0.5 / 4096, rel=0.02)
    assert conv.bias.abs().max() <= 1 / 8


def test_keeps_exactly_sixteen_frequencies():
    conv = strengthened(fno.build(Task((64,)), width=2)).fno_blocks.convs[0]
    kept, dropped = (conv(wave([k], (64,)).expand(1, 2, -1)) - conv.bias for k in (15, 16))
    assert kept.abs().max() > 0.05
    assert dropped.abs().max() < 1e-5


def test_kernel_commutes_with_shifts_and_agrees_across_resolutions():
    conv = strengthened(fno.build(Task((64,)), width=2)).fno_blocks.convs[0]
    fine = torch.stack([wave([3], (128,)), wave([11], (128,))])[None]
    torch.testing.assert_close(conv(fine.roll(5, -1)), conv(fine).roll(5, -1))
    torch.testing.assert_close(conv(fine[..., ::2]), conv(fine)[..., ::2])


@pytest.mark.parametrize("size", [43, 44, 85])
@pytest.mark.parametrize("build", [fno.build, fno_modern.build])
def test_a_single_mode_keeps_its_frequency_on_any_planar_grid(build, size):
    conv = build(Task((size, size)), width=1, modes=4).fno_blocks.convs[0]
    with torch.no_grad():
        conv.weight.tensor.fill_(1)
    field = wave([2, 1], (size, size))[None, None]
    torch.testing.assert_close(conv(field) - conv.bias, field)


@pytest.mark.parametrize("size", [8, 9])
def test_the_inverse_fft_never_sees_an_imaginary_mean_or_nyquist(monkeypatch, size):
    spectrum, seen, irfft = torch.randn(2, 5, dtype=torch.cfloat), [], torch.fft.irfft
    monkeypatch.setattr(torch.fft, "irfft", lambda x, **rest: seen.append(x) or irfft(x, **rest))
    expected = irfft(spectrum, n=size, norm="forward")
    torch.testing.assert_close(inverse_real_fft(spectrum, (size,)), expected)
    assert (seen[0].imag == 0).all(0).tolist() == [True, False, False, False, size == 8]
