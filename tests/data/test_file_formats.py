"""The same data gives the same result however it was saved, and bad files are named."""

import h5py
import numpy as np
import pytest
import scipy.io
import torch
from hypothesis import given
from hypothesis import strategies as st
from saved_files import ONE_OF_EACH, WRITERS, assert_holds, noise, opened, save

from opbench.data.files.keys import USUAL_PAIRS
from opbench.errors import InputError


def laid_out(values, channels_last, squeeze):
    if squeeze and values.shape[1] == 1:
        return values[:, 0]
    return np.moveaxis(values, 1, -1) if channels_last else values


@pytest.mark.parametrize("name", WRITERS)
@given(
    dtype=st.sampled_from(["?", "u1", "<i2", ">i4", "<i8", "<f2", "<f4", ">f4", "<f8", ">f8"]),
    order=st.sampled_from("CF"),
    grid=st.sampled_from([(12,), (33,), (8, 8), (9, 9)]),
    channels=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    layouts=st.tuples(*[st.tuples(st.booleans(), st.booleans())] * 2),
    keys=st.sampled_from(USUAL_PAIRS),
)
def test_same_data_however_saved(
    tmp_path_factory, name, dtype, order, grid, channels, layouts, keys
):
    folder = tmp_path_factory.mktemp("saved")
    random = np.random.default_rng(0)
    pair = [random.integers(2 if dtype == "?" else 100, size=(6, c, *grid)) for c in channels]
    pair[1][..., 0] = 1
    arrays = {
        key: laid_out(values, *layout).astype(dtype, order=order)
        for key, values, layout in zip(keys, pair, layouts, strict=True)
    }
    dataset = opened(save(folder, name, **arrays))
    assert_holds(dataset, *pair)
    plain = save(folder / "plain", a=pair[0].astype("f4"), u=pair[1].astype("f4"))
    reference = opened(plain, axes="ncxy"[: 2 + len(grid)])
    assert dataset.info.fingerprint == reference.info.fingerprint


@pytest.mark.parametrize("name", ONE_OF_EACH)
@given(letters=st.permutations("ntcxy"))
def test_named_axes_in_any_order(tmp_path_factory, name, letters):
    values = noise(6, 3, 2, 8, 12)
    stored = values.transpose(["ntcxy".index(letter) for letter in letters])
    path = save(tmp_path_factory.mktemp("saved"), name, u=stored)
    dataset = opened(path, axes="".join(letters), times=(1, -1), periodic=True)
    assert_holds(dataset, values[:, 1, :, ::2, ::2], values[:, 2, :, ::2, ::2], resolution=4)


def test_nested_groups(tmp_path):
    a, u = noise(10, 1, 16), noise(10, 1, 16, seed=1)
    assert_holds(opened(save(tmp_path, "plain.h5", **{"run/a": a, "run/u": u})), a, u)
    path = save(tmp_path, "plain.h5", **{"one/a": a, "one/u": u, "two/a": u, "two/u": a})
    with pytest.raises(InputError, match=r"'one/a'.*'two/u'.*--input-key"):
        opened(path)
    assert_holds(opened(path, input_key="/two/a"), u, a)


def test_tensors_that_numpy_lacks(tmp_path):
    x, y = torch.from_numpy(noise(10, 1, 16)).bfloat16(), torch.ones(10, 1, 16, requires_grad=True)
    torch.save({"data": {"x": x, "y": y}, "note": "text"}, tmp_path / "data.pt")
    assert_holds(opened(tmp_path / "data.pt"), x.float().numpy(), y.detach().numpy())


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("share", [0, 0.01, 0.3, 0.6, 0.95])
def test_cut_off_file(tmp_path, name, share):
    path = save(tmp_path, name, a=noise(10, 64), u=noise(10, 64), spare=noise(10, 64))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=rf"{name}.*(empty|cut off|damaged)") as raised:
        opened(path)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_complex_array(tmp_path, name):
    with pytest.raises(InputError, match="'u' is complex"):
        opened(save(tmp_path, name, a=noise(10, 16), u=noise(10, 16) * 1j))


@pytest.mark.parametrize("name", ["v5.mat", "plain.npz", "plain.h5"])
def test_text_is_refused_only_as_data(tmp_path, name):
    a, text = noise(10, 1, 16), np.full((10, 16), b"1.5")
    with pytest.raises(InputError, match="'u' holds text"):
        opened(save(tmp_path, name, a=a, u=text))
    assert_holds(opened(save(tmp_path, name, a=a, u=a, input=text, output=text)), a, a)


def test_matlab_types_that_are_not_numbers(tmp_path):
    path = save(tmp_path, "v73.mat", a=noise(10, 16), u=np.full((10, 16), 65, "u2"))
    with h5py.File(path, "r+") as file:
        file["u"].attrs["MATLAB_class"] = np.bytes_("char")
    with pytest.raises(InputError, match="'u' holds text"):
        opened(path)
    scipy.io.savemat(path, {"a": noise(10, 16), "u": {"field": noise(10, 16)}})
    with pytest.raises(InputError, match="'u' is a MATLAB struct"):
        opened(path)


class Marker:
    """Makes a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(tmp_path):
    marker = Marker(tmp_path / "unpickled")
    path = save(tmp_path, X=np.array([marker, marker]), y=noise(10, 100))
    with pytest.raises(InputError, match=r"'X' is an object array.*np\.savez"):
        opened(path)
    torch.save({"x": marker, "y": torch.ones(10, 16)}, tmp_path / "data.pt")
    with pytest.raises(InputError, match="only pickle can read"):
        opened(tmp_path / "data.pt")
    assert not marker.path.exists()


def test_paths_that_hold_no_data(tmp_path):
    (tmp_path / "table.csv").write_text("1,2")
    (tmp_path / "page.mat").write_text("<html>Sign in to download</html>" * 20)
    torch.save(torch.ones(3), tmp_path / "bare.pt")
    for path, message in {
        tmp_path / "absent.mat": "there is no file",
        tmp_path: "is a folder",
        tmp_path / "table.csv": "unknown suffix",
        tmp_path / "page.mat": "not a .mat file",
        tmp_path / "bare.pt": "not a dictionary",
        save(tmp_path): "holds no arrays",
    }.items():
        with pytest.raises(InputError, match=message):
            opened(path)
