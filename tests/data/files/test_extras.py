"""Masks, forcing, the choice of channels, validation samples, and samples whose target is zero."""

import numpy as np
import pytest

from opbench.core.errors import InputError
from opbench.core.protocol import Protocol
from opbench.core.recipe import Recipe
from tests.data.saved_files import assert_holds, noise, opened, printed, save

A, U = noise(10, 16, 16), noise(10, 16, 16, seed=1)
MASKS = {"shared": noise(16, 16) > -0.5, "own": noise(10, 16, 16, seed=2) > -0.5}


@pytest.mark.parametrize("kind", MASKS)
def test_nothing_outside_a_mask_matters(tmp_path, kind):
    inside, found = np.broadcast_to(MASKS[kind], U.shape), []
    for land in (0, np.nan, 1e300, noise(10, 16, 16, seed=3)):
        a, u = (np.where(inside, field.astype(float), land) for field in (A, U))
        dataset = opened(save(tmp_path, a=a, u=u, wet=MASKS[kind]), mask_key="wet")
        assert_holds(dataset, np.stack([A * inside, inside], 1), (U * inside)[:, None])
        found.append(dataset.info)
    assert found == found[:1] * 4 and found[0].has_mask
    assert found[0].target_scales == pytest.approx([np.sqrt(np.mean(U[:8][inside[:8]] ** 2))], 1e-4)
    assert "Not used" not in printed(dataset)


def test_a_repeat_inside_the_mask_is_a_leak(tmp_path):
    a, inside = A.copy(), MASKS["shared"]
    a[9, inside] = a[0, inside]
    path = save(tmp_path, a=a, u=U, wet=inside)
    assert "Not used, so all points are scored: 'wet' (16, 16)" in printed(opened(path))
    assert [opened(path, mask_key=key).test_size for key in (None, "wet")] == [2, 1]


def test_nan_inside_the_mask_is_refused(tmp_path):
    u = np.where(np.arange(10)[:, None, None] == 4, np.nan, U)
    with pytest.raises(InputError, match=r"sample 4 .* of 'u' holds NaN"):
        opened(save(tmp_path, a=A, u=u, wet=MASKS["own"]), mask_key="wet")


def test_a_mask_holds_only_ones_and_zeros(tmp_path):
    plain = opened(save(tmp_path, a=A, u=U, wet=MASKS["own"]), mask_key="wet").info.fingerprint
    path = save(tmp_path, a=A, u=U, wet=np.where(MASKS["own"], 1, np.nan))
    assert opened(path, mask_key="wet").info.fingerprint == plain
    with pytest.raises(InputError, match="the mask 'wet' holds 255; it must be true or 1"):
        opened(save(tmp_path, a=A, u=U, wet=255 * MASKS["own"]), mask_key="wet")
    with pytest.raises(InputError, match="the mask 'wet' leaves no point"):
        opened(save(tmp_path, a=A, u=U, wet=0 * MASKS["own"]), mask_key="wet")


def test_the_mask_may_be_the_only_input(tmp_path):
    inside = MASKS["own"]
    path = save(tmp_path, wet=inside, u=np.where(inside, U, np.nan))
    dataset = opened(path, input_key="wet", output_key="u", mask_key="wet")
    inputs, targets = dataset.read("train", 16)
    np.testing.assert_array_equal(inputs[:, -1], inside[:8])
    np.testing.assert_array_equal(targets[:, 0], (U * inside)[:8])


def test_test_samples_take_their_own_mask(tmp_path):
    inside = MASKS["own"]
    arrays = {"a": A[:7], "u": U[:7], "wet": inside[:7], "a_test": A[7:], "u_test": U[7:]}
    dataset = opened(save(tmp_path, **arrays, wet_test=inside[7:]), mask_key="wet")
    assert_holds(dataset, np.stack([A * inside, inside], 1), (U * inside)[:, None])
    with pytest.raises(InputError, match="the test samples need an array such as 'wet'"):
        opened(save(tmp_path, **arrays), mask_key="wet")


def test_a_mask_on_points_leaves_their_coordinates(tmp_path):
    xy, inside = noise(10, 30, 2), np.arange(30) < np.arange(20, 30)[:, None]
    u = np.where(inside, noise(10, 30), np.nan)
    path = save(tmp_path, xy=np.where(inside[..., None], xy, np.nan), u=u, real=inside)
    dataset = opened(path, points_key="xy", output_key="u", mask_key="real")
    points = np.where(inside[..., None], xy, xy[:, :1]).swapaxes(1, 2)
    assert_holds(dataset, np.concatenate([inside[:, None], points], 1), np.nan_to_num(u)[:, None])


@pytest.mark.parametrize("shape", [(10, 6, 16), (6, 16), (10, 6)])
def test_forcing_is_stored_frame_by_frame_before_the_other_inputs(tmp_path, shape):
    u, wind, depth, inside = (
        noise(10, 6, 16),
        noise(*shape, seed=1),
        noise(10, 16),
        np.arange(16) > 2,
    )
    path = save(tmp_path, u=u, wind=wind, depth=depth, wet=inside)
    keys = {"input_key": "u,depth", "forcing_key": "wind", "mask_key": "wet"}
    dataset = opened(path, trajectories=True, times=(1, 5, 2), **keys)
    wind = np.broadcast_to(wind[..., None] if shape == (10, 6) else wind, u.shape)
    inputs = np.concatenate([wind[:, 1::2], depth[:, None], np.ones((10, 1, 16))], 1)
    assert_holds(dataset, inputs * inside, u[:, 1::2] * inside)
    info = dataset.info
    assert (info.forcing_channels, info.in_channels, info.stored_channels) == (1, 2, (5, 3))


def test_one_start_under_another_forcing_is_no_leak(tmp_path):
    u, wind = noise(10, 6, 16), noise(10, 6, 16, seed=1)
    u[8:, 0], wind[9, 0] = u[:2, 0], wind[1, 0]
    dataset = opened(save(tmp_path, u=u, wind=wind), trajectories=True, forcing_key="wind")
    assert dataset.selections["test"].numbers.tolist() == [8]


def test_unfit_forcing_is_refused(tmp_path):
    wind = noise(10, 6, 16, seed=1)
    wind[3, 4, 0] = np.nan
    path = save(tmp_path, u=noise(10, 6, 16), wind=wind, depth=noise(10, 16))
    keys = {"input_key": "u", "trajectories": True}
    with pytest.raises(InputError, match=r"sample 3 .* of 'wind' at time 4 holds NaN"):
        opened(path, forcing_key="wind", **keys)
    with pytest.raises(InputError, match="name it in --input-key"):
        opened(path, forcing_key="depth", **keys)
    with pytest.raises(InputError, match="--forcing-key is for rollouts"):
        opened(path, forcing_key="wind", input_key="u")


def test_channels_are_counted_over_all_outputs(tmp_path):
    a, u, p = noise(10, 3, 16), noise(10, 3, 16, seed=1), noise(10, 16)
    keys = {"input_key": "a", "output_key": "u,p"}
    path = save(tmp_path, a=a, u=u, p=p)
    assert opened(path, **keys).info.channel_groups == ((0, 1, 2), (3,))
    dataset = opened(path, channels=(2, 3, 0), **keys)
    assert_holds(dataset, a, np.stack([u[:, 2], p, u[:, 0]], 1))
    assert dataset.info.channel_groups == ((0, 2), (1,))
    for channels in ((4,), (1, 1)):
        with pytest.raises(InputError, match="have the channels 0 to 3; name each"):
            opened(path, channels=channels, **keys)


def test_a_channel_that_is_left_out_is_never_looked_at(tmp_path):
    u = noise(10, 4, 16, 3)
    u[..., 1] = np.nan
    options = {"axes": ("ntxc",), "channels": (0, 2)}
    kept = u[..., ::2].swapaxes(2, 3)
    path, other = save(tmp_path, u=u[:7]), save(tmp_path, "plain.h5", u=u[7:])
    assert_holds(opened(path, test_data=other, **options), kept[:, 0], kept[:, -1])


def test_validation_samples_enter_only_the_results_that_use_them(tmp_path):
    def protocol(**arrays):
        dataset = opened(save(tmp_path, a=A, u=U, **arrays))
        return dataset, Protocol(suite="", data=dataset.info, train_size=8, test_size=2)

    a, u = noise(4, 16, 16), noise(4, 16, 16, seed=1)
    a[:2] = A[[0, 9]]
    (_, plain), (_, other) = protocol(), protocol(a_val=a, u_val=2 * u)
    dataset, own = protocol(a_val=a, u_val=u)
    np.testing.assert_array_equal(dataset.read("validation", 16).targets[:, 0], u[2:])
    best = Recipe(select="best")
    assert plain.identity() == own.identity() and own.facts_for(Recipe()) == {}
    assert own.facts_for(best) != other.facts_for(best)
    assert (plain.held_out(best), own.held_out(best)) == (1, 0)
    dataset, _ = protocol(a_val=a, u_val=u * np.nan)
    assert dataset.validation_size == 0
    assert "of 'u_val' holds NaN" in printed(dataset)


def test_zero_targets_can_be_left_out(tmp_path):
    u = U * ~np.isin(np.arange(10), [0, 3, 9])[:, None, None]
    path = save(tmp_path, a=A, u=u)
    with pytest.raises(InputError, match=r"sample 0 .* give --skip-zero-targets"):
        opened(path)
    dataset, kept = opened(path, skip_zero_targets=True), [1, 2, 4, 5, 6, 7, 8]
    assert_holds(dataset, A[kept, None], U[kept, None])
    assert dataset.test_size == 1
    assert "zero: 2 of the training samples and 1 of the test samples." in printed(dataset)
    with pytest.raises(InputError, match="all the test samples have targets of zero"):
        opened(path, skip_zero_targets=True, test_size=1)


def test_any_files_uneven_times_can_be_taken_as_they_come(tmp_path):
    path = save(tmp_path, u=(u := noise(10, 6, 16)), t=np.arange(6.0) ** 2)
    with pytest.raises(InputError, match="--uneven-times"):
        opened(path, trajectories=True)
    assert_holds(opened(path, trajectories=True, uneven_times=True), u[:, :0], u)


def test_the_data_is_no_mask(tmp_path):
    with pytest.raises(InputError, match="--mask-key takes an array of true and false"):
        opened(save(tmp_path, sst=noise(10, 6, 16, 16)), mask_key="sst")
