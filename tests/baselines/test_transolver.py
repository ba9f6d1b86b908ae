import pytest
import torch

from opbench import InputError, Unsupported
from opbench.core.contract import declaration_of
from opbench.core.recipe import Recipe
from opbench_baselines.transolver import build
from tests.baselines.helpers import (
    affine,
    affines,
    assert_matches,
    golden,
    noise,
    parameter_count,
    points_task,
    scrambled,
)

SMALL = {"width": 12, "heads": 3, "slices": 5, "ratio": 2, "layers": 2}


def task_on(grid, in_channels, out_channels=1, sharing="shared"):
    return points_task(len(grid) if grid else 2, in_channels, out_channels, 23, sharing, grid)


def golden_state(arrays):
    def norm(theirs, ours):
        return {
            f"{ours}.weight": arrays[f"{theirs}.gamma"],
            f"{ours}.bias": arrays[f"{theirs}.beta"],
        }

    state = affines(arrays, "lift", "lift", 2) | {"offset": arrays["p"]}
    state |= norm("head.ln", "head.0") | affine(arrays, "head", "head.1")
    for index in range(2):
        theirs, ours = f"layer{index}", f"layers.{index}"
        state |= norm(f"{theirs}.ln1", f"{ours}.attention_norm")
        state |= norm(f"{theirs}.ln2", f"{ours}.feedforward_norm")
        state |= affines(arrays, f"{theirs}.mlp", f"{ours}.feedforward", 2)
        ours += ".attention"
        state |= affine(arrays, f"{theirs}.S", f"{ours}.assign")
        state |= affine(arrays, f"{theirs}.O", f"{ours}.output")
        state[f"{ours}.temperature"] = arrays[f"{theirs}.tau"]
        for name in ("query", "key", "value"):
            state[f"{ours}.{name}.weight"] = arrays[f"{theirs}.{name[0].upper()}.W"]
        for letter, name in (("W", "weight"), ("b", "bias")):
            parts = [arrays[f"{theirs}.{part}.{letter}"] for part in "XF"]
            state[f"{ours}.project.{name}"] = torch.cat(parts)
    return state


@pytest.mark.parametrize(("name", "grid"), [("points", None), ("grid", (6, 7))])
@pytest.mark.parametrize("variant", ["", "bare.", "dist."])
@pytest.mark.parametrize("plain", [False, True])
def test_matches_the_authors_code(shared, name, grid, variant, plain):
    arrays = golden(shared, f"transolver_{name}")
    inputs = arrays["a"].flatten(2)[:, : int(variant != "bare.")]
    task = task_on(grid, inputs.shape[1], 2)
    model = build(task, distances=3 * (variant == "dist."), plain=plain, **SMALL).double()
    model.load_state_dict(golden_state(arrays) | {"lift.0.weight": arrays[f"{variant}lift.0.W"]})
    assert_matches(model(inputs, arrays["x"].flatten(2)), arrays[f"{variant}output"].flatten(2))


@pytest.mark.parametrize(
    ("suite", "task", "count"),
    [
        ("elasticity", task_on(None, 0), 713_665),
        ("darcy", task_on((85, 85), 1), 2_826_945),
        ("navier-stokes", task_on((64, 64), 10), 11_232_321),
    ],
)
def test_defaults_have_the_authors_parameter_counts(suite, task, count):
    declared = declaration_of(build).defaults_for[suite]
    model = build(task, **{name: declared[name] for name in declared.keys() - Recipe.model_fields})
    assert parameter_count(model) == count
    assert not any("size" in note for note in model.table_notes)


@pytest.mark.parametrize("grid", [(24,), (4, 6), (2, 3, 4)])
def test_only_the_grid_form_is_tied_to_its_grid(grid):
    inputs, points = noise(2, 2, 24), noise(2, len(grid), 24, seed=1)
    tied, free = (
        scrambled(build(task_on(grid, 2, 3), form=form, **SMALL)) for form in ("grid", "points")
    )
    assert tied(inputs, points).shape == (2, 3, 24)
    assert free(inputs[..., :9], points[..., :9]).shape == (2, 3, 9)
    with pytest.raises(Unsupported, match="tied"):
        tied(inputs[..., :9], points[..., :9])


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("grid", [None, (15,), (3, 5), (1, 5, 3)])
@pytest.mark.parametrize("sizes", [{}, {"heads": 1, "slices": 1}, {"heads": 12}], ids=str)
def test_fast_equals_plain(grid, batch, sizes):
    task, options = task_on(grid, 2, 3), SMALL | sizes | {"form": "grid" if grid else "points"}
    given = noise(batch, 2, 15).requires_grad_(), noise(batch, task.dimension, 15).requires_grad_()
    results = []
    for plain in (False, True):
        model = scrambled(build(task, plain=plain, **options))
        assert bool(model.fast_form) != plain
        outputs, sources = model(*given), [*given, *model.parameters()]
        direction = noise(*outputs.shape, seed=1)
        gradients = torch.autograd.grad(outputs, sources, direction, materialize_grads=True)
        results.append([outputs, *gradients])
    torch.testing.assert_close(*results, rtol=1e-9, atol=1e-9)


def test_distances_keep_the_geometry_of_a_mesh_that_varies():
    model = scrambled(build(task_on((4, 5), 0, sharing="own"), distances=3, **SMALL))
    first, second = model(noise(2, 0, 20), noise(2, 2, 20))
    assert (first - second).abs().max() > 1e-3


def test_refuses_what_it_cannot_build():
    with pytest.raises(InputError, match="multiple"):
        build(task_on(None, 1), width=12)
    with pytest.raises(Unsupported, match="needs a grid"):
        build(task_on(None, 1), form="grid")
