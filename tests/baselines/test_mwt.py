import pytest
import torch
from numpy.polynomial import legendre

from opbench import Task, Unsupported
from opbench.core.contract import declaration_of
from opbench_baselines import mwt
from opbench_baselines.layers.multiwavelets import filter_bank
from tests.baselines.helpers import (
    affine,
    affines,
    assert_fast_equals_plain,
    assert_matches,
    assert_step_needs_no_values,
    golden,
    noise,
    parameter_count,
    scrambled,
)

SMALL = {"order": 3, "groups": 2, "modes": 4, "head_width": 5}
CONVOLUTIONS = {"A": "detail_to_detail", "B": "smooth_to_detail", "C": "detail_to_smooth"}


@pytest.mark.parametrize("plain", [False, True])
def test_reproduces_the_authors_outputs(shared, plain):
    arrays = golden(shared, "mwt")
    state = affine(arrays, "lift", "lift") | affines(arrays, "head", "head", 2)
    for block in range(2):
        state |= affine(arrays, f"block{block}.T", f"blocks.{block}.coarsest")
        for theirs, ours in CONVOLUTIONS.items():
            weight = arrays[f"block{block}.{theirs}"].permute(2, 0, 1)
            state[f"blocks.{block}.{ours}"] = torch.view_as_real(weight)
    model = mwt.build(Task((64,)), groups=3, modes=5, head_width=16, plain=plain).double()
    model.load_state_dict(state)
    assert_matches(model(arrays["a"][:, None])[:, 0], arrays["output"], 1e-7)


@pytest.mark.parametrize("plain", [False, True])
def test_reproduces_the_authors_planar_outputs(shared, plain):
    arrays = golden(shared, "mwt2d")
    state = affine(arrays, "lift", "lift") | affines(arrays, "head", "head", 2)
    names = {"T": "coarsest", "B.conv": "stencils.0", "C.conv": "stencils.1"}
    names |= {f"{letter}.out": f"after.{index}" for index, letter in enumerate("ABC")}
    for block in range(2):
        for theirs, ours in names.items():
            state |= affine(arrays, f"block{block}.{theirs}", f"blocks.{block}.{ours}")
        corners = torch.stack([arrays[f"block{block}.A.{corner}"] for corner in "PQ"])
        state[f"blocks.{block}.fourier.weight"] = torch.view_as_real(corners.permute(0, 3, 4, 1, 2))
    sizes = {"order": 3, "groups": 2, "modes": 3, "head_width": 16}
    model = mwt.build(Task((16, 16)), plain=plain, **sizes).double()
    model.load_state_dict(state)
    assert_matches(model.on_features(arrays["a"].movedim(1, -1)).movedim(-1, 1), arrays["output"])


@pytest.mark.parametrize("order", [1, 2, 4, 6, 12])
def test_filters_are_orthogonal(order):
    filters = filter_bank(order)
    assert_matches(filters @ filters.T, torch.eye(2 * order), 1e-13)


def test_filters_have_their_known_values():
    assert_matches(filter_bank(1), torch.tensor([[1, 1], [1, -1]]).double() / 2**0.5)
    row = [0.265165, 0.459279, 0.461165, -0.077951, -0.265165, 0.459279, -0.461165, -0.077951]
    assert_matches(filter_bank(4)[4], torch.tensor(row), 2e-6)


def test_details_vanish_for_low_degrees_only():
    roots, weights = legendre.leggauss(8)
    basis = legendre.legvander(roots, 3) * weights[:, None] * [1, 3**0.5, 5**0.5, 7**0.5]
    for degree in range(5):
        halves = [torch.from_numpy((roots + centre) ** degree @ basis) for centre in (1, 3)]
        details = filter_bank(4)[4:] @ torch.cat(halves)
        assert (details.abs().max() < 1e-11) == (degree < 4)


def test_identity_weights_give_the_identity_block():
    block = (
        mwt.LineBlock(order=3, groups=2, modes=9, coarsest_level=0).double().requires_grad_(False)
    )
    for parameter in block.parameters():
        parameter.zero_()
    block.detail_to_detail[..., 0] = torch.eye(6)
    block.coarsest.weight[:] = torch.eye(3)
    hidden = noise(2, 32, 6)
    assert_matches(block(hidden), hidden)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        (Task((2,)), {}),
        (Task((16,), 2, 3, periodic=False), {"blocks": 3}),
        (Task((64,)), {"coarsest_level": 2}),
        (Task((16,)), {"order": 1, "groups": 1, "modes": 1}),
        (Task((2, 2)), {"groups": 1}),
        (Task((16, 16), 2, 3, periodic=False), {"order": 2}),
        (Task((32, 32)), {"order": 1, "modes": 12, "coarsest_level": 1}),
        (Task((16, 16)), {"order": 2, "modes": 2, "coarsest_level": 2}),
    ],
)
def test_fast_equals_plain(task, options):
    assert_fast_equals_plain(mwt.build, task, **SMALL | options)


def test_weights_serve_any_power_of_two():
    model = scrambled(mwt.build(Task((16,)), **SMALL))
    native = scrambled(mwt.build(Task((64,)), plain=True, **SMALL))
    inputs = noise(1, 1, 64)
    assert_matches(model(inputs), native(inputs))


def test_default_is_the_authors_size():
    assert parameter_count(mwt.build(Task((256,)))) == 500_137
    planar = declaration_of(mwt.build).defaults_for["2-D"]
    with torch.device("meta"):
        assert parameter_count(mwt.build(Task((64, 64)), **planar)) == 9_807_873


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("task", [Task((16,)), Task((4, 4))])
def test_step_needs_no_values(task, plain):
    assert_step_needs_no_values(mwt.build(task, plain=plain, **SMALL), task)


@pytest.mark.parametrize("plain", [False, True])
def test_refuses_other_grids(plain):
    with pytest.raises(Unsupported, match="power of two"):
        mwt.build(Task((96,)), plain=plain)
    with pytest.raises(Unsupported, match="power of two"):
        mwt.build(Task((16,)), plain=plain, **SMALL)(torch.zeros(1, 1, 24))
    with pytest.raises(Unsupported, match="more than 16"):
        mwt.build(Task((16,)), coarsest_level=4, plain=plain)
    with pytest.raises(Unsupported, match="2-D only"):
        mwt.build(Task((16, 16, 16)), plain=plain)
    with pytest.raises(Unsupported, match="power of two, not 85 x 85"):
        mwt.build(Task((85, 85)), plain=plain)
    with pytest.raises(Unsupported, match="square grid"):
        mwt.build(Task((8, 8)), plain=plain, **SMALL)(torch.zeros(1, 1, 8, 16))
