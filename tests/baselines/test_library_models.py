"""TFNO and U-NO, against `neuraloperator`'s own classes."""

import pytest
import torch
from neuralop.models import TFNO, UNO

from opbench import Task, Unsupported
from opbench.training.model import build_model
from opbench.training.state.saving import weights_of
from opbench_baselines import tfno, uno
from tests.baselines.helpers import (
    assert_forms_agree,
    assert_same_outputs_and_gradients,
    noise,
    wave,
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("module", "grid", "count"),
    [
        (tfno, (64,), 20_825),
        (tfno, (64, 64), 140_521),
        (uno, (64,), 435_137),
        (uno, (64, 64), 5_688_513),
    ],
)
def test_default_sizes(module, grid, count):
    model = build_model(module.build, Task(grid), {}, seed=0, normalise=False)
    assert model.real_parameter_count() == count


@pytest.mark.parametrize("grid", [(33,), (4,), (16, 11), (4, 6), (8, 6, 7)])
@pytest.mark.parametrize("plain", [False, True])
def test_tfno_is_the_librarys(grid, plain):
    ours = tfno.build(Task(grid, 2, 3), width=8, n_modes=6, rank=0.4, plain=plain)
    stock = TFNO((6,) * len(grid), 2, 3, 8, rank=0.4)
    stock.load_state_dict(weights_of(ours))
    assert_same_outputs_and_gradients(ours, stock, torch.randn(2, 2, *grid))


@pytest.mark.parametrize("grid", [(32,), (21,), (16, 16), (8, 11), (8, 12, 7)])
def test_uno_is_the_librarys(grid, capsys):
    ours, axes = uno.build(Task(grid, 2, 3), width=8, n_modes=6, keep_signs=False), len(grid)
    assert not capsys.readouterr().out
    stock = UNO(
        2,
        3,
        8,
        n_layers=5,
        uno_out_channels=[4, 8, 8, 8, 4],
        uno_n_modes=[[6] * axes] * 5,
        uno_scalings=[[scaling] * axes for scaling in (1, 0.5, 1, 2, 1)],
        channel_mlp_skip="linear",
    )
    stock.load_state_dict(weights_of(ours))
    assert_same_outputs_and_gradients(ours, stock, torch.randn(2, 2, *grid))


GRIDS = [(4,), (21,), (1030,), (4, 5), (9, 14), (16, 16), (1030, 4), (6, 5, 7)]


@pytest.mark.parametrize("grid", [(1,), (1, 2), *GRIDS])
def test_tfnos_forms_agree(grid):
    options = {"width": 6, "n_modes": 6, "layers": 2, "rank": 0.5}
    assert_forms_agree(tfno.build, Task(grid, 2, 3), noise(2, 2, *grid), **options)


@pytest.mark.parametrize("options", [{"n_modes": 6}, {"n_modes": 7, "keep_signs": False}], ids=str)
@pytest.mark.parametrize("grid", GRIDS)
def test_unos_forms_agree(grid, options):
    task, inputs = Task(grid, 2, 3), noise(2, 2, *grid)
    assert_forms_agree(uno.build, task, inputs, width=6, head_width=5, **options)


@pytest.mark.parametrize(("layer", "size", "new_size"), [(1, 16, 8), (3, 9, 18), (2, 9, 9)])
def test_uno_carries_a_negative_frequency_to_the_new_grid(layer, size, new_size):
    model = uno.build(Task((16, 16)), width=4, n_modes=6)
    conv = model.fno_blocks[layer].convs[0]
    with torch.no_grad():
        conv.weight.tensor.fill_(1 / conv.in_channels)
    found = conv(wave([-2, 1], (size, size)).expand(1, conv.in_channels, -1, -1)) - conv.bias
    torch.testing.assert_close(found[0, 0], wave([-2, 1], (new_size, new_size)))


def test_uno_refuses_a_grid_that_it_cannot_halve():
    with pytest.raises(Unsupported, match="4 points"):
        uno.build(Task((16, 3)))
    with pytest.raises(Unsupported, match="4 points"):
        uno.build(Task((16,)), width=4)(torch.zeros(1, 1, 2))
