import pytest
import torch

from opbench import InputError, Task, Unsupported
from opbench_baselines import mgno
from tests.baselines.helpers import (
    assert_fast_equals_plain,
    assert_matches,
    assert_step_needs_no_values,
    fold_offsets,
    golden,
    graph_convolution,
    graph_lift_and_head,
    noise,
    parameter_count,
    scrambled,
)

SMALL = {"width": 3, "kernel_width": 4, "least_kernel_width": 3, "head_width": 8, "cycles": 2}


@pytest.mark.parametrize("plain", [False, True])
def test_reproduces_the_authors_outputs(shared, plain):
    arrays = golden(shared, "mgno")
    sizes = {"width": 8, "kernel_width": 64, "head_width": 64}
    model = mgno.build(
        Task((64,)), offsets=False, plain=plain, **mgno.AUTHORS_SIZES | sizes
    ).double()
    state = graph_lift_and_head(arrays)
    for level, size in enumerate([64, 64, 32, 16, 8, 4]):
        state |= graph_convolution(arrays, f"C{level}", f"convolutions.{level}")
        edges = mgno.edges(size, level == 0, periodic=True)
        assert sorted(edges.T.tolist()) == sorted(arrays[f"C{level}.edges"].tolist())
    model.load_state_dict(state)
    assert_matches(model(arrays["a"][:, None])[:, 0], arrays["output"])


@pytest.mark.parametrize("kernel_width", [4, 32])
@pytest.mark.parametrize("task", [Task((4,)), Task((32,)), Task((16,), 2, 3, periodic=False)])
def test_fast_equals_plain(task, kernel_width):
    assert_fast_equals_plain(mgno.build, task, **SMALL | {"kernel_width": kernel_width})


@pytest.mark.parametrize(
    ("size", "nearest", "periodic", "count"),
    [
        (32, True, True, 2 * 32),
        (32, False, True, 3 * 32 - 6),
        (8, False, True, 3 * 8 - 6),
        (4, False, True, 16),
        (32, True, False, 2 * 32 - 2),
        (4, False, False, 3 * 4 - 6),
    ],
)
def test_edge_counts(size, nearest, periodic, count):
    senders, receivers = mgno.edges(size, nearest, periodic)
    assert len(senders) == count
    assert (senders != receivers).all()


@pytest.mark.parametrize("periodic", [True, False])
def test_offsets_only_change_the_first_layers_variables(periodic):
    task = Task((16,), periodic=periodic)
    model, authors = (scrambled(mgno.build(task, offsets=on, **SMALL)) for on in (True, False))
    for level, size in enumerate([16, 16, 8, 4]):
        senders, receivers = mgno.edges(size, level == 0, periodic)
        longest = (senders - receivers).abs().max().item()
        fold_offsets(authors.convolutions[level], reach=longest / (size - 1))
    assert_matches(model(noise(2, 1, 16)), authors(noise(2, 1, 16)))


def test_pooling_undoes_duplication():
    model = scrambled(mgno.build(Task((16,)), **SMALL)).requires_grad_(False)
    model.convolutions.apply(lambda module: [weight.zero_() for weight in module.parameters()])
    model.lift.weight[:, -1] = 0
    inputs = noise(2, 1, 4).repeat_interleave(4, dim=-1)
    assert_matches(model(inputs), model.head(model.lift(inputs.mT.repeat(1, 1, 2)).relu()).mT)


@pytest.mark.parametrize(("size", "count"), [(256, 9_932_993), (512, 9_932_993 + 74_144)])
def test_notes_appear_unless_the_sizes_are_the_authors(size, count):
    with torch.device("meta"):
        model = mgno.build(Task((size,)), offsets=False, **mgno.AUTHORS_SIZES)
        reduced, offsets = mgno.build(Task((size,)), offsets=True).table_notes
    assert parameter_count(model) == count
    assert not model.table_notes
    assert "reduced size" in reduced
    assert "offset" in offsets


@pytest.mark.parametrize("plain", [False, True])
def test_step_needs_no_values(plain):
    assert_step_needs_no_values(mgno.build(Task((16,)), plain=plain, **SMALL), Task((16,)))


def test_refuses_bad_requests():
    for size in (2, 96):
        with pytest.raises(Unsupported, match="power of two"):
            mgno.build(Task((size,)))
    with pytest.raises(Unsupported, match="1-D only"):
        mgno.build(Task((16, 16)))
    with pytest.raises(Unsupported, match="training grid of 16"):
        mgno.build(Task((16,)), **SMALL)(torch.zeros(1, 1, 32))
    with pytest.raises(InputError, match="exceeds"):
        mgno.build(Task((16,)), kernel_width=8, least_kernel_width=16)
