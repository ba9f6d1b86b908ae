import pytest
import pywt
import torch

import opbench
from opbench import InputError, Task, Unsupported
from opbench.core.contract import declaration_of
from opbench_baselines import wno
from opbench_baselines.layers import wavelets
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
from tests.studies import records

SMALL = {"width": 3, "layers": 2, "head_width": 4}
VERSIONS = {"wno_v1": {}, "wno_v2": {"fine_details": "zero", "activation": "mish"}}


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("version", VERSIONS)
def test_reproduces_the_authors_outputs(shared, version, plain):
    arrays = golden(shared, version)
    state = affine(arrays, "lift", "lift") | affines(arrays, "head", "head", 2)
    for layer in range(4):
        state |= affine(arrays, f"layer{layer}", f"pointwise.{layer}")
        bands = [arrays[f"layer{layer}.R_approx"], arrays[f"layer{layer}.R_detail"]]
        state[f"kernels.{layer}.weight"] = torch.cat(bands, dim=2).permute(2, 0, 1)
    model = wno.build(
        Task((64,)), width=8, head_width=16, level=4, plain=plain, **VERSIONS[version]
    ).double()
    model.load_state_dict(state)

    assert_matches(model(arrays["a"][:, None])[:, 0], arrays["output"])
    if version == "wno_v2":
        # The authors' coordinates span [0, 1] on every grid, as ours do without periodicity.
        model.task = Task((64,), periodic=False)
        assert_matches(model(arrays["fine.a"][:, None])[:, 0], arrays["fine.output"])


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(
    ("prefix", "options"),
    [("", {"layers": 2, **VERSIONS["wno_v2"]}), ("v1.", {"layers": 4, "wavelet": "db4"})],
)
def test_reproduces_the_authors_planar_outputs(shared, prefix, options, plain):
    arrays = golden(shared, "wno2d")
    state = affine(arrays, f"{prefix}lift", "lift") | affines(arrays, f"{prefix}head", "head", 2)
    for layer in range(options["layers"]):
        state |= affine(arrays, f"{prefix}layer{layer}", f"pointwise.{layer}")
        # Their bands count the first axis's filter fastest.
        bands = arrays[f"{prefix}layer{layer}.R"].unflatten(0, (2, 2))
        state[f"kernels.{layer}.weight"] = bands.permute(1, 4, 0, 5, 2, 3).flatten(0, 3)
    task = Task((15, 19), periodic=False)
    model = wno.build(task, width=4, head_width=16, level=2, plain=plain, **options).double()
    model.load_state_dict(state)
    assert_matches(model(arrays["a"]), arrays[f"{prefix}output"])


@pytest.mark.parametrize(
    ("options", "count"), [({}, 7_959_425), ({"wavelet": "db6", "head_width": 128}, 14_770_945)]
)
def test_planar_default_is_the_authors_size(options, count):
    defaults = declaration_of(wno.build).defaults_for["2-D"]
    with torch.device("meta"):
        assert parameter_count(wno.build(Task((85, 85)), **defaults | options)) == count


def test_planar_weights_serve_a_doubled_grid_and_no_other():
    fast, plain = (
        scrambled(wno.build(Task((16, 8)), level=2, wavelet="haar", plain=flag, **SMALL))
        for flag in (False, True)
    )
    assert_matches(fast(noise(1, 1, 32, 16)), plain(noise(1, 1, 32, 16)))
    for grid in [(32, 8), (15, 7), (24, 12)]:
        with pytest.raises(Unsupported, match="no match"):
            fast(noise(1, 1, *grid))


@pytest.mark.filterwarnings("ignore:Level value")
@pytest.mark.parametrize("wavelet", ["db6", "haar", "bior2.2"])
@pytest.mark.parametrize("size", [5, 16, 37, 64])
def test_transform_is_pywavelets_and_inverts(wavelet, size):
    signals = noise(2, 3, size)
    bands = wavelets.decompose(signals, wavelet, 8)
    expected = pywt.wavedec(signals.numpy(), wavelet, mode="symmetric", level=8)
    torch.testing.assert_close(bands, [torch.from_numpy(band) for band in expected])
    assert_matches(wavelets.reconstruct(bands, wavelet, size), signals)


def test_identity_weights_keep_the_input():
    kernel = wno.WaveletKernel((37,), 3, "db6", 3, keeps_details=True).double()
    kernel.weight.data[:] = torch.eye(3)
    hidden = noise(2, 37, 3)
    assert_matches(kernel(hidden, (37,)), hidden)


@pytest.mark.parametrize("fine_details", ["keep", "zero"])
@pytest.mark.parametrize(
    ("task", "level"),
    [
        (Task((16,)), 8),
        (Task((75,), 2, 3, periodic=False), 3),
        (Task((32,)), 1),
        (Task((9, 12), 2, 3, periodic=False), 3),
        (Task((8, 8)), 1),
    ],
)
def test_fast_equals_plain(task, level, fine_details):
    assert_fast_equals_plain(wno.build, task, level=level, fine_details=fine_details, **SMALL)


@pytest.mark.parametrize("plain", [False, True])
def test_gradient_is_the_true_one(plain):
    model = scrambled(wno.build(Task((21,)), level=3, plain=plain, **SMALL))
    assert torch.autograd.gradcheck(model, noise(1, 1, 21).requires_grad_())


@pytest.mark.parametrize(("size", "count"), [(256, 385_729), (8192, 1_401_537)])
def test_the_authors_depth_gives_their_size(size, count):
    assert parameter_count(wno.build(Task((size,)), level=8)) == count


def test_matrices_first_made_under_inference_mode_can_train():
    model = wno.build(Task((23,)), **SMALL)
    inputs = noise(2, 1, 23).float()
    with torch.inference_mode():
        expected = model(inputs)
    outputs = model(inputs)
    outputs.sum().backward()
    assert torch.equal(outputs, expected)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("task", [Task((16,)), Task((7, 8))])
def test_step_needs_no_values(task, plain):
    assert_step_needs_no_values(wno.build(task, plain=plain, **SMALL), task)


@pytest.mark.parametrize("size", [65, 96, 16])
def test_refuses_a_grid_without_matching_bands(size):
    model = wno.build(Task((64,)), level=2, **SMALL)
    with pytest.raises(Unsupported, match="no match"):
        model(torch.zeros(1, 1, size))


@pytest.mark.parametrize(
    ("grid", "level"),
    [((1024,), 8), ((128,), 5), ((8192,), 11), ((4,), 1), ((85, 85), 4), ((211, 211), 5)],
)
def test_the_depth_keeps_the_authors_scale(grid, level):
    assert {kernel.level for kernel in wno.build(Task(grid), **SMALL).kernels} == {level}


def test_by_default_a_finer_grid_has_the_same_bands(project):
    opbench.run("kdv", models="wno", resolutions="128,1024", epochs=1, train_size=2, out="out")
    assert {record.parameters for record in records().values()} == {484_033}


def test_refuses_bad_requests():
    with pytest.raises(InputError, match="db66"):
        wno.build(Task((64,)), wavelet="db66")
    with pytest.raises(Unsupported, match="2-D only"):
        wno.build(Task((16, 16, 16)))
