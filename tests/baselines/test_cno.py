import pytest
import torch

from opbench import InputError, Task, Unsupported
from opbench_baselines import cno
from opbench_baselines.layers import resampling
from tests.baselines.helpers import (
    affine,
    assert_fast_equals_plain,
    assert_matches,
    assert_step_needs_no_values,
    golden,
    noise,
    parameter_count,
)

SMALL = {"width": 2, "levels": 2, "units": 1, "neck_units": 1, "head_width": 3}


def golden_state(arrays, levels, batch_norm):
    ends = {f"{end}.{n}": f"{end}.{2 * n}" for end in ("lift", "head") for n in range(2)}
    # Each with its module, and its place there. A norm follows it.
    inner = {f"{way}{n}": (f"{way}.{n}", 0) for way in ("down", "up") for n in range(levels)}
    for level, units in enumerate([2] * levels + [1]):
        inner[f"link{level}"] = f"links.{level}.{units}", 0
        for unit in range(units):
            inner |= {f"res{level}.{unit}.{n}": (f"links.{level}.{unit}", 3 * n) for n in range(2)}
    state = {}
    for theirs, ours in ends.items():
        state |= affine(arrays, theirs, ours)
    for theirs, (ours, place) in inner.items():
        state |= affine(arrays, theirs, f"{ours}.{place}")
        if batch_norm:
            state[f"{ours}.{place + 1}.weight"] = arrays[f"{theirs}.bn.gamma"]
            state[f"{ours}.{place + 1}.bias"] = arrays[f"{theirs}.bn.beta"]
    return state


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize(("name", "levels"), [("cno1d", 3), ("cno2d", 2)])
def test_reproduces_the_authors_outputs(shared, name, levels, batch_norm, plain):
    arrays = golden(shared, name)
    sizes = {"width": 4, "levels": levels, "units": 2, "neck_units": 1}
    task = Task(tuple(arrays["a"].shape[2:]), 2)
    model = cno.build(task, batch_norm=batch_norm, plain=plain, **sizes).double()
    model.load_state_dict(model.state_dict() | golden_state(arrays, levels, batch_norm))
    assert_matches(model(arrays["a"]), arrays["output" if batch_norm else "output_plain"])
    if batch_norm:
        assert_matches(model.eval()(arrays["a"]), arrays["output_eval"])


@pytest.mark.parametrize(("grid", "count"), [((256,), 670_313), ((64, 64), 2_005_481)])
def test_default_is_the_authors_size(grid, count):
    assert parameter_count(cno.build(Task(grid))) == count


@pytest.mark.parametrize("grid", [(4,), (27,), (13, 6)])
def test_fast_equals_plain(grid):
    assert_fast_equals_plain(cno.build, Task(grid, 2, 3, periodic=False), **SMALL)


def test_a_long_axis_gets_no_matrix(monkeypatch):
    monkeypatch.setattr(resampling, "_matrix", None)
    size = resampling.LONGEST_DENSE
    assert resampling.interpolated_by_matrices(noise(1, 1, size), (2 * size,)).shape[-1] == 2 * size


def test_step_needs_no_values():
    assert_step_needs_no_values(cno.build(Task((8, 8)), **SMALL), Task((8, 8)))


def test_refuses_what_it_cannot_take():
    with pytest.raises(Unsupported, match="needs 16 points along each axis"):
        cno.build(Task((64, 15)))
    with pytest.raises(Unsupported, match="2-D only"):
        cno.build(Task((16, 16, 16)))
    with pytest.raises(Unsupported, match="training grid of 8 x 8 points"):
        cno.build(Task((8, 8)), **SMALL)(torch.zeros(1, 1, 16, 16))
    with pytest.raises(InputError, match="at least 2"):
        cno.build(Task((16,)), width=1)
