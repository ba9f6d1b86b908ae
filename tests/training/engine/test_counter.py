"""Counts of FLOPs and bytes against closed forms, and the plain form's figures in a record."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import opbench
from opbench.training.engine.counter import FlopCounter, OperationCounter, unfused_layers
from tests.studies import NEVER_DISTURBED, TINY, only_record

ones = torch.ones


def counted(action):
    with torch.no_grad(), unfused_layers(), FlopCounter() as counter:
        action()
    return counter


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (lambda: functional.linear(ones(7, 3), ones(5, 3)).tanh(), 2 * 7 * 3 * 5 + 7 * 5),
        (lambda: torch.einsum("bij,bjk->bik", ones(2, 3, 4), ones(2, 4, 5)), 2 * 2 * 3 * 4 * 5),
        (lambda: ones(3, 5).addmm_(ones(3, 4), ones(4, 5)), 2 * 3 * 4 * 5),
        (lambda: ones(3, 4) @ ones(4), 2 * 3 * 4),
        (lambda: ones(3, 4).cfloat() @ ones(4, 5).cfloat(), 8 * 3 * 4 * 5),
        (lambda: (ones(3, 4, 1) * ones(4, 5)).sum(1), 2 * 3 * 4 * 5),
        (lambda: functional.conv1d(ones(1, 2, 10), ones(6, 2, 3)), 2 * 8 * 6 * 2 * 3),
        (lambda: torch.fft.irfft(torch.fft.rfft(ones(3, 16))), 2 * 3 * 2.5 * 16 * 4),
        (lambda: torch.fft.fft2(ones(4, 8).cfloat()), 5 * 32 * 5),
        (lambda: functional.scaled_dot_product_attention(*ones(3, 1, 2, 9, 8)), 4 * 2 * 81 * 8),
        (lambda: ones(3, 4).softmax(1), 5 * 12),
        (lambda: functional.layer_norm(ones(3, 4), (4,)), 5 * 12),
        (lambda: functional.group_norm(ones(3, 4, 2), 2), 5 * 24),
        (lambda: functional.instance_norm(ones(3, 4, 2)), 5 * 24),
        (lambda: functional.batch_norm(ones(3, 4), ones(4), ones(4)), 5 * 12),
        (lambda: torch.sparse.mm(torch.eye(9).to_sparse(), ones(9, 4)), 2 * 9 * 4),
    ],
)
def test_flops_are_those_of_the_closed_form(action, expected):
    assert counted(action).total == expected


def test_torchs_attention_layer_hides_no_flops():
    layer, tokens = nn.MultiheadAttention(8, 2, batch_first=True).eval(), ones(1, 9, 8)
    found = counted(lambda: layer(tokens, tokens, tokens)).products
    assert found == 4 * 2 * 9 * 8 * 8 + 2 * 2 * 9 * 9 * 8


@pytest.mark.parametrize(("kind", "gates"), [(nn.RNN, 1), (nn.GRU, 3), (nn.LSTM, 4)])
def test_a_recurrent_layer_hides_no_flops(kind, gates):
    layer = kind(3, 8).eval()
    assert counted(lambda: layer(ones(9, 2, 3))).products == 2 * 9 * 2 * gates * 8 * (3 + 8)


TWO_FORMS = """
import torch

class Net(torch.nn.Module):
    def __init__(self, task, plain: bool = False):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(task.grid[0]))
        self.fast_form = None if plain else "a diagonal"

    def forward(self, inputs):
        return inputs * self.weight if self.fast_form else inputs @ self.weight.diag()
"""


def test_the_costs_table_has_the_plain_forms_figures_and_they_change_no_error(project):
    (project / "forms.py").write_text(TWO_FORMS + NEVER_DISTURBED)
    options = {**TINY, "models": "forms.py:Net"}
    table = opbench.run(**options)
    timing = only_record().timing
    assert (timing.fast_form, timing.flops, table.flops[0]) == ("a diagonal", 2 * 16 * 16, 512)
    assert table.plain_epoch_seconds[0] == timing.plain_epoch_seconds > 0
    assert " 512 |" in (project / "out" / "table-costs.md").read_text()
    assert only_record().mean() == pytest.approx(only_record().test_curve[3], rel=1e-5)


def test_the_counter_counts_live_bytes_and_not_views():
    with OperationCounter() as counter:
        for _ in range(3):
            torch.zeros(1000).view(10, 100).add_(1)
    assert (counter.allocated_bytes, counter.peak_bytes) == (12000, 4000)
