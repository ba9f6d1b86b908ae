import pytest
import torch

from opbench import InputError, Task
from opbench_baselines import ffno
from tests.baselines.helpers import (
    assert_fast_equals_plain,
    assert_matches,
    assert_step_needs_no_values,
    golden,
    noise,
    parameter_count,
    scrambled,
)

SMALL = {"width": 3, "modes": 4, "layers": 2, "head_width": 5}


def golden_state(arrays, prefix, kernels):
    names = {"lift": "lift", "head.0": "head.0", "head.1": "head.1"}
    names |= {f"layer{n}.mlp.{m}": f"perceptrons.{n}.{2 * m}" for n in range(3) for m in range(2)}
    state = {
        f"{ours}.{part}": arrays[f"{prefix}{theirs}.{letter}"]
        for theirs, ours in names.items()
        for part, letter in {"weight": "V", "gain": "g", "bias": "b"}.items()
    }
    for index, name in enumerate(kernels):
        for axis in range(2):
            weight = arrays[f"{name}R{axis + 1}"].permute(2, 0, 1)
            state[f"kernels.{index}.weights.{axis}"] = torch.view_as_real(weight)
    return state


@pytest.mark.parametrize("plain", [False, True])
def test_reproduces_the_authors_outputs_in_both_forms(shared, plain):
    arrays, sizes = golden(shared, "ffno"), {"width": 6, "layers": 3, "head_width": 16}
    grid = ffno.build(Task((9, 12)), modes=4, plain=plain, **sizes).double()
    grid.load_state_dict(golden_state(arrays, "", [""]))
    assert_matches(grid.on_features(arrays["a"].movedim(1, -1)).movedim(-1, 1), arrays["output"])

    mesh = ffno.build(Task((9, 12), periodic=False), modes=(5, 3), plain=plain, **sizes).double()
    mesh.load_state_dict(golden_state(arrays, "mesh.", [f"mesh.layer{n}." for n in range(3)]))
    assert_matches(mesh(arrays["mesh.a"]), arrays["mesh.output"])


def test_default_is_the_authors_size():
    with torch.device("meta"):
        grid = ffno.build(Task((64, 64)))
        airfoil = ffno.build(Task((221, 51), 2, periodic=False), modes=(32, 16))
    assert (parameter_count(grid), parameter_count(airfoil)) == (1_072_834, 10_247_938)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("grid", [(17,), (4,), (6, 9), (5, 4, 7)])
def test_fast_equals_plain(grid, periodic):
    assert_fast_equals_plain(ffno.build, Task(grid, 2, 3, periodic=periodic), **SMALL)


def test_the_periodic_form_commutes_with_shifts():
    model, features = scrambled(ffno.build(Task((8, 9)), **SMALL)), noise(2, 8, 9, 3)
    shifted = model.on_features(features.roll((3, 2), (1, 2)))
    assert_matches(shifted, model.on_features(features).roll((3, 2), (1, 2)))


def test_a_coarse_grid_has_no_idle_frequencies_and_takes_finer_weights():
    assert len(ffno.build(Task((8,)), width=2, layers=1).kernels[0].weights[0]) == 5
    fast, plain = (scrambled(ffno.build(Task((16,)), plain=flag, **SMALL)) for flag in (0, 1))
    assert_matches(fast(noise(2, 1, 4)), plain(noise(2, 1, 4)))


def test_the_padding_covers_the_same_length_on_another_grid():
    model = ffno.build(Task((43, 22), periodic=False), **SMALL)
    assert (model.padded((43, 22)), model.padded((85, 43))) == ((51, 30), (102, 60))
    assert ffno.build(Task((16,)), **SMALL).padded((40,)) == (40,)


@pytest.mark.parametrize("plain", [False, True])
def test_step_needs_no_values(plain):
    task = Task((6, 5), periodic=False)
    assert_step_needs_no_values(ffno.build(task, plain=plain, **SMALL), task)


def test_refuses_modes_for_other_axes():
    with pytest.raises(InputError, match="each of the 2 axes"):
        ffno.build(Task((8, 8)), modes=(4, 4, 4))
