"""A file with several readings is never guessed, and each option that is offered works."""

import shlex
import subprocess

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from opbench.config.options import FileOptions
from opbench.core.errors import InputError
from opbench.data.files.opening import Usual, open_files
from tests.data.files.infer.offered import offered
from tests.data.saved_files import assert_holds, noise, opened, save, smooth
from tests.studies import OPBENCH


def again(path, info, trajectories=False):
    """The file as a results folder reads it, with no options."""
    sizes = {"train_size": None, "test_size": None, "trajectories": trajectories}
    return open_files(FileOptions(data=path), Usual.of(info, True), **sizes)


def assert_holed(path, x, y, mu, u):
    readings = offered(path)
    options, dataset = next(iter(readings.items()))
    assert options == "--points-key x,y --input-key mu --output-key u --axes xn"
    numbers = mu[:, :, None] * np.ones(len(x))
    assert_holds(dataset, np.concatenate([numbers, np.stack([x.T, y.T], 1)], 1), u.T[:, None])
    assert {one.info.reading.train.targets[0].key for one in readings.values()} == {"u"}
    assert again(path, dataset.info).info == dataset.info
    assert options in offered(path, points_key="x,y")
    with pytest.raises(InputError):
        opened(path, points_key="mu")


def test_parameters_are_not_taken_for_points_nor_a_coordinate_for_an_output(tmp_path):
    arrays = {key: noise(200, 30, seed=ord(key)) for key in "xyu"} | {"mu": noise(30, 2)}
    assert_holed(save(tmp_path, **arrays), **arrays)


def test_the_holed_plate_of_pina(shared):
    path = shared / "samples" / "holed_poisson.pt"
    held = torch.load(path, weights_only=True)
    assert_holed(path, **{key: held[key].numpy() for key in ("x", "y", "mu", "u")})


def test_the_snapshots_of_an_airfoil(shared):
    options, dataset = next(iter(offered(shared / "samples" / "airfoil_transonic").items()))
    assert options.startswith("--points-key coords_airfoil --input-key params --output-key")
    assert (dataset.info.counts, dataset.info.out_channels) == ({448: 448}, 2)


@pytest.mark.parametrize("parameters", ["x", "xy"])
@pytest.mark.parametrize("values", [np.linspace(0.1, 1, 40), np.logspace(-2, 0, 40)])
@pytest.mark.parametrize("options", [{}, {"points_key": "none"}])
def test_a_sorted_parameter_never_turns_the_samples(tmp_path, parameters, values, options):
    named, a = dict.fromkeys(parameters, values), smooth(40, 24)
    if parameters == "x" or options:
        dataset = opened(save(tmp_path, a=a, u=a**2, **named), **options)
        assert_holds(dataset, a[:, None], a[:, None] ** 2)
    # Noise shows nothing, and neither does a sweep that is smooth in its parameter too.
    for a in (noise(40, 24), 2 + np.sin(values[:, None] + np.arange(24) / 4)):
        readings = offered(save(tmp_path, a=a, u=a**2, **named), **options)
        assert {(24,), (40,)} == {dataset.info.grid for dataset in readings.values()}


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2, 32), "ntx"), ((4, 32), "ntx"), ((3, 8, 8), "ntxy"), ((8, 8, 2), "nxyt")],
)
def test_a_short_axis_of_a_lone_array_is_time_only_by_some_sign(tmp_path, shape, axes):
    u = noise(10, *shape)
    frames = np.moveaxis(u, axes.index("t"), 1)
    path = save(tmp_path, u=u)
    clocked = save(tmp_path / "clocked", u=u, t=np.arange(frames.shape[1] * 1.0))
    asked = [opened(path, times="0,-1")] if axes[1] == "t" else []
    for dataset in (offered(path)[f"--axes {axes}"], opened(clocked), *asked):
        assert_holds(dataset, frames[:, :1], frames[:, -1:])


def test_files_that_may_hold_a_few_channels_or_a_few_samples(tmp_path):
    a, u = noise(6, 3, 8, 8), noise(6, 3, 8, 8, seed=1)
    for number in range(6):
        save(tmp_path / f"alike/{number}", a=a[number], u=u[number])
        save(tmp_path / f"unlike/{number}", a=a[number, 0], u=u[number])
    readings = offered(tmp_path / "alike")
    assert list(readings) == ["--axes ncxy", "--axes nnxy"]
    assert_holds(readings["--axes ncxy"], a, u)
    assert_holds(readings["--axes nnxy"], a.reshape(18, 1, 8, 8), u.reshape(18, 1, 8, 8))
    assert_holds(opened(tmp_path / "unlike"), a[:, :1], u)


@pytest.mark.parametrize("names", [("a", "u"), ("input", "output"), ("x", "y")], ids=str)
def test_a_coefficient_is_never_dropped_from_a_rollout(tmp_path, names):
    a, u = noise(10, 1, 16), noise(10, 6, 16)
    arrays = dict(zip(names, (a[:, 0], u), strict=True))
    assert_holds(opened(save(tmp_path, **arrays, t=np.arange(6.0)), trajectories=True), a, u)
    for times in ({}, {"t": np.arange(1.0, 7)}):
        path = save(tmp_path, **arrays, **times)
        kept, dropped = offered(path, trajectories=True).values()
        assert_holds(kept, a, u)
        assert_holds(dropped, a[:, :0], u)
        for dataset in (kept, dropped):
            assert again(path, dataset.info, trajectories=True).info == dataset.info


def test_a_mask_or_a_forcing_has_no_other_role(tmp_path):
    u, f, inside = noise(10, 6, 8, 8), noise(10, 6, 8, 8, seed=1), noise(10, 8, 8) > -1
    path = save(tmp_path, u=u, inside=inside)
    readings = offered(path)
    assert next(iter(readings)) == "--mask-key inside"
    assert {one.info.reading.train.targets[0].key for one in readings.values()} == {"u"}
    masked = u * inside[:, None]
    expected = np.stack([masked[:, 0], inside], 1), masked[:, -1:]
    assert_holds(readings["--mask-key inside"], *expected)
    assert_holds(opened(save(tmp_path, u=u, a=inside), mask_key="a"), *expected)
    assert_holds(opened(save(tmp_path, f=f, u=u), forcing_key="f", trajectories=True), f, u)


def test_clouds_that_are_padded_with_zeros_need_their_mask(tmp_path):
    xy, u, real = 3 + noise(10, 30, 2), 5 + noise(10, 30), np.ones((10, 30), bool)
    real[[2, 9], 24:] = False
    xy[~real] = u[~real] = 0
    with pytest.raises(InputError, match="padded"):
        opened(save(tmp_path, xy=xy, u=u))
    assert opened(save(tmp_path, xy=xy, u=u, real=real), mask_key="real").info.has_mask


def test_only_readings_that_can_be_trained_on_are_offered(tmp_path):
    p, q = noise(10, 16), noise(10, 16, seed=1)
    path = save(tmp_path, p=p, q=q, unset=np.full((10, 16), np.nan), rest=np.zeros((10, 16)))
    assert {"--input-key p --output-key q", "--input-key q --output-key p"} <= set(offered(path))
    with pytest.raises(InputError, match=r"likeliest reading fails: .* NaN"):
        opened(save(tmp_path, u=np.full((10, 2, 16), np.nan)))


def test_axes_that_do_not_fit_are_replaced_by_some_that_do(tmp_path):
    assert "--axes ntx" in offered(save(tmp_path, u=noise(10, 5, 16)), axes="nxyz")


def test_the_offered_options_can_be_pasted_into_a_shell(tmp_path):
    keys = ["it's $HOME", "-p, q"]
    path = save(tmp_path, **{key: noise(10, 16, seed=len(key)) for key in keys})
    read = {options: one.info.reading.train for options, one in offered(path).items()}
    assert {(part.inputs[0].key, part.targets[0].key) for part in read.values()} == {
        tuple(keys),
        tuple(reversed(keys)),
    }
    command = shlex.join([OPBENCH, "run", "--dry-run", "--models", "linear", "--data", path.name])
    done = subprocess.run(
        f"{command} {min(read)}", shell=True, cwd=tmp_path, capture_output=True, text=True
    )
    assert f"Input: {read[min(read)].inputs[0].key!r}" in done.stdout + done.stderr


sizes = st.lists(st.sampled_from([1, 2, 5, 8, 20]), min_size=1, max_size=3)


@given(inputs=st.none() | sizes, outputs=sizes, key=st.sampled_from("up"), rolls=st.booleans())
def test_any_file_is_read_or_refused_with_distinct_options_that_work(
    tmp_path_factory, inputs, outputs, key, rolls
):
    arrays = {key: noise(11, *outputs)} | ({"a": noise(11, *inputs, seed=1)} if inputs else {})
    path = save(tmp_path_factory.mktemp("saved"), **arrays)
    try:
        assert opened(path, trajectories=rolls).summary.train.total == 11
    except InputError as error:
        if "Choose a reading" in str(error):
            found = [one.info.reading for one in offered(path, trajectories=rolls).values()]
            assert len(set(found)) == len(str(error).splitlines()) // 2


def test_a_temperature_is_not_taken_for_times(tmp_path):
    kappa, heat = noise(10, 30), noise(10, 30, seed=1)
    readings = offered(save(tmp_path, kappa=kappa, T=heat, xy=noise(10, 30, 2)))
    assert {"--input-key kappa --output-key T", "--input-key T --output-key kappa"} <= set(readings)
    u, heat = noise(10, 5, 16), noise(10, 5, 16, seed=1)
    dataset = opened(save(tmp_path, u=u, T=heat), input_key="T,u", trajectories=True)
    assert_holds(dataset, u[:, :0], np.stack([heat, u], 2).reshape(10, 10, 16))


def test_snapshots_on_a_rectangle_are_no_trajectories(tmp_path):
    path = save(tmp_path, u=noise(10, 8, 12), x=np.arange(8.0), y=np.arange(12.0))
    assert "--axes ntx" in offered(path)


def test_a_mask_settles_the_axes_and_what_lies_outside_it_does_not(tmp_path):
    u, wet = noise(10, 20, 32), np.arange(32) > 4
    path = save(tmp_path, u=u, wet=wet)
    assert_holds(opened(path, mask_key="wet", trajectories=True), np.tile(wet, (10, 1, 1)), u * wet)
    path = save(tmp_path, a=np.where(wet, u[:, 0], 5), u=np.where(wet, u, np.nan), wet=wet)
    assert not opened(path, mask_key="wet", trajectories=True).info.reading.train.inputs
    shapes, flow = noise(10, 1, 8, 8) > -1, noise(10, 1, 8, 8, seed=1)
    path = save(tmp_path, wet=shapes[:, 0], u=flow[:, 0])
    assert_holds(opened(path, mask_key="wet"), shapes, flow * shapes)


def test_a_leading_axis_of_one_is_not_passed_over(tmp_path):
    a, u = noise(1, 10, 16), noise(1, 10, 16, seed=1)
    assert_holds(offered(save(tmp_path, a=a, u=u))["--axes 1nx"], a[0, :, None], u[0, :, None])


def test_a_mask_on_another_grid_is_refused(tmp_path):
    path = save(tmp_path, a=noise(12, 16, 16), u=noise(12, 16, 16, seed=1), wet=noise(8, 16) > 0)
    with pytest.raises(InputError, match=r"'wet' \(8, 16\) does not fit"):
        opened(path, mask_key="wet")
