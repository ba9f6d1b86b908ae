import pytest
import torch

from opbench import InputError, Task
from opbench_baselines.galerkin import GalerkinAttention, build, lowest_wavevectors, rotations

TASKS = [
    Task((16,)),
    Task((21,), in_channels=2, out_channels=3, periodic=False),
    Task((9, 16), in_channels=3, out_channels=2),
    Task((13, 13), periodic=False),
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("task", TASKS)
def test_every_weight_counts_on_any_grid(task):
    model = build(task, width=8, layers=2)
    outputs = model(torch.randn(2, task.in_channels, *task.grid))
    assert outputs.shape == (2, task.out_channels, *task.grid)
    outputs.square().sum().backward()
    assert all(weight.grad.any() for weight in model.parameters())


def test_attention_equals_the_sum_over_all_pairs_of_points():
    attention = GalerkinAttention(12, heads=2).double()
    hidden = torch.randn(7, 12, dtype=torch.float64)
    x = torch.arange(7, dtype=torch.float64) / 7
    turns = torch.exp(2j * torch.pi * (x[:, None] - x)[..., None] * torch.arange(3))
    mixed = []
    for head in (slice(0, 6), slice(6, 12)):
        query = attention.query(hidden)[:, head]
        key = attention.key_norm(attention.key(hidden)[:, head])
        value = attention.value_norm(attention.value(hidden)[:, head])
        query, key = (torch.complex(part[:, ::2], part[:, 1::2]) for part in (query, key))
        scores = (query[:, None] * key.conj() * turns).real.sum(dim=-1)
        mixed.append(scores @ value / 7)
    expected = attention.output(torch.cat(mixed, dim=1))
    torch.testing.assert_close(attention(hidden[None], rotations((7,), True, 3))[0], expected)


def test_attention_commutes_with_periodic_shifts():
    attention = GalerkinAttention(8, heads=1)
    hidden, turns = torch.randn(2, 16, 8), rotations((16,), True, 4).cfloat()
    shifted = attention(hidden.roll(5, 1), turns)
    torch.testing.assert_close(shifted, attention(hidden, turns).roll(5, 1))


def test_wavevectors_are_the_shortest_and_have_no_opposites():
    assert lowest_wavevectors(3, 1) == [(0,), (1,), (2,)]
    assert set(lowest_wavevectors(5, 2)) == {(0, 0), (0, 1), (1, 0), (1, 1), (1, -1)}


def test_a_finer_grid_gives_the_same_function():
    model = build(Task((128,)), width=8, layers=2)
    inputs = torch.sin(2 * torch.pi * torch.arange(256) / 256).expand(1, 1, -1)
    torch.testing.assert_close(model(inputs)[..., ::2], model(inputs[..., ::2]), atol=1e-3, rtol=0)


def test_heads_must_divide_the_width_into_pairs():
    with pytest.raises(InputError, match="multiple"):
        build(Task((16,)), width=12, heads=4)
