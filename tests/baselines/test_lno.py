import pytest
import torch

from opbench import Task, Unsupported
from opbench_baselines import lno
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

SMALL = {"width": 3, "rank": 2, "kernel_width": 9, "layers": 2, "head_width": 4}


@pytest.mark.parametrize("plain", [False, True])
def test_reproduces_the_authors_outputs(shared, plain):
    arrays = golden(shared, "lno")
    model = lno.LNO(Task((64,)), 8, 3, [6, 10, 12], 4, 16, plain=plain).double()
    state = affine(arrays, "lift", "lift") | affines(arrays, "head", "head", 2)
    for layer in range(4):
        state |= affine(arrays, f"layer{layer}", f"pointwise.{layer}")
        state[f"norms.{layer}.weight"] = arrays[f"layer{layer}.bn.gamma"]
        state[f"norms.{layer}.bias"] = arrays[f"layer{layer}.bn.beta"]
        for factor, first_axis in [("phi", 0), ("psi", 1)]:
            for part in "Wb":
                key = f"layer{layer}.{factor}.3.{part}"
                arrays[key] = arrays[key].transpose(0, first_axis).flatten(0, 2)
            state |= affines(arrays, f"layer{layer}.{factor}", f"kernels.{layer}.{factor}", 4)
    model.load_state_dict(dict(model.named_buffers()) | state)

    inputs = arrays["a"][:, None]
    assert_matches(model(inputs)[:, 0], arrays["output"])
    for layer, norm in enumerate(model.norms):
        assert_matches(norm.running_mean, arrays[f"layer{layer}.bn.running_mean"])
        assert_matches(norm.running_var, arrays[f"layer{layer}.bn.running_var"])
    assert_matches(model.eval()(inputs)[:, 0], arrays["output_eval"])


@pytest.mark.parametrize("task", [Task((16,)), Task((21,), 2, 3, periodic=False)])
def test_fast_equals_plain(task):
    assert_fast_equals_plain(lno.build, task, **SMALL)


def test_kernel_is_linear_and_permutation_equivariant():
    integrate = scrambled(lno.LowRankKernel([2, 5], width=3, rank=2)).from_moments
    first, second, features = noise(2, 9, 3), noise(2, 9, 3, seed=1), noise(2, 9, 2, seed=2)
    expected = integrate(first, features)
    assert_matches(
        integrate(2 * first + second, features), 2 * expected + integrate(second, features)
    )
    order = noise(9).argsort()
    assert_matches(integrate(first[:, order], features[:, order]), expected[:, order])


def test_kinks_start_spread_over_the_domain():
    torch.manual_seed(0)
    (kernel,) = lno.build(Task((16,)), **SMALL | {"layers": 1, "kernel_width": 400}).kernels
    for first in (kernel.phi[0], kernel.psi[0]):
        counts = (-first.bias / first.weight[:, -1]).detach().histc(4, 0, 2 * torch.pi)
        assert counts.sum() == 100
        assert counts.min() > 10


def test_converges_on_finer_grids():
    model = scrambled(lno.build(Task((16,), periodic=False), **SMALL)).eval()
    coarse, fine = (
        model(torch.linspace(0, 5, size).double().sin()[None, None]) for size in (201, 401)
    )
    assert_matches(fine[..., ::2], coarse, 1e-2)


def test_notes_appear_unless_the_sizes_are_the_authors():
    with torch.device("meta"):
        model = lno.build(Task((256,)), spread_kinks=False, **lno.AUTHORS_SIZES)
        reduced, kinks = lno.build(Task((256,))).table_notes
        other, _ = lno.build(Task((256,)), **lno.AUTHORS_SIZES | {"rank": 8}).table_notes
    assert parameter_count(model) == 8_762_593
    assert not model.table_notes
    assert "reduced size" in reduced
    assert "kinks" in kinks
    assert other == "Runs at other sizes than its authors': rank 8 instead of 4."


@pytest.mark.parametrize("plain", [False, True])
def test_step_needs_no_values(plain):
    assert_step_needs_no_values(lno.build(Task((16,)), plain=plain, **SMALL), Task((16,)))


def test_refuses_two_dimensions():
    with pytest.raises(Unsupported, match="1-D only"):
        lno.build(Task((16, 16)))
