"""The same data gives the same result however it was saved, and bad files are named."""

import errno
import importlib.util
import os
import subprocess
import sys
import textwrap

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch
import xarray
from hypothesis import given
from hypothesis import strategies as st

from opbench.core.errors import InputError
from opbench.data.files import listings
from opbench.data.files.contents import open_contents
from opbench.data.files.formats import numpy_files, torch_files
from opbench.data.files.infer.keys import USUAL_PAIRS
from tests.data.saved_files import (
    ONE_OF_EACH,
    WRITERS,
    assert_holds,
    noise,
    opened,
    save,
    save_netcdf,
)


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


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "folder"])
@pytest.mark.parametrize("share", [0, 0.01, 0.3, 0.6, 0.95])
def test_cut_off_file(tmp_path, name, share):
    path = save(tmp_path, name, a=noise(10, 64), u=noise(10, 64), spare=noise(10, 64))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=rf"{name}.*(empty|cut off|damaged)") as raised:
        opened(path)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("name", [name for name in ONE_OF_EACH if name != "four.nc"])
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
    scipy.io.savemat(path, {"a": noise(10, 16), "u": scipy.sparse.eye(10, 16)})
    with pytest.raises(InputError, match="'u' is a MATLAB sparse"):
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
    (tmp_path / "table.json").write_text("1,2")
    (tmp_path / "page.mat").write_text("<html>Sign in to download</html>" * 20)
    torch.save({"note": "text"}, tmp_path / "bare.pt")
    (tmp_path / "empty").mkdir()
    for path, message in {
        tmp_path / "absent.mat": "there is no file",
        tmp_path / "empty": "holds no data file",
        tmp_path / "table.json": "unknown suffix",
        tmp_path / "page.mat": "not a .mat file",
        tmp_path / "bare.pt": "holds no arrays",
        save(tmp_path): "holds no arrays",
    }.items():
        with pytest.raises(InputError, match=message):
            opened(path)


@pytest.mark.parametrize("name", ["plain.npz", "compressed.NPZ", "zip.pt", "folder"])
@pytest.mark.parametrize("order", "CF")
def test_mapped_arrays_give_the_same_values(tmp_path, monkeypatch, name, order):
    monkeypatch.setattr(numpy_files, "MAPPED_BYTES", 300)
    monkeypatch.setattr(torch_files, "MAPPED_BYTES", 300)
    monkeypatch.setattr(listings, "SMALL_ARRAY", 10)
    monkeypatch.setattr(numpy_files, "fits_in_memory", lambda size: False)
    u = noise(12, 5, 2, 8, 8)
    path = save(tmp_path, name, spare=noise(7), u=u.astype("f8", order=order))
    assert_holds(opened(path, axes="ntcxy", times=(1, 3)), u[:, 1], u[:, 3])


def test_large_tensors_that_are_views_or_that_numpy_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr(torch_files, "MAPPED_BYTES", 100)
    both = torch.from_numpy(noise(16, 2, 11)).bfloat16()
    x, y = both[:, 0, 1:].T, both[:, 1, 1:].T
    torch.save({"x": x, "y": y.float().to_sparse()}, tmp_path / "data.pt")
    assert_holds(opened(tmp_path / "data.pt"), *(each.float().numpy()[:, None] for each in (x, y)))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the cap")
def test_a_file_larger_than_the_cap_on_memory_is_read(tmp_path, pytestconfig):
    u = np.ones((40, 2**10, 2**10), "f4")
    u[:, -1, 0] = np.arange(40)
    paths = [save(tmp_path, name, u=u) for name in ("folder", "plain.npz", "zip.pt")]
    code = """
        import resource, sys
        # Imported before the cap is set, so that it limits only what reading takes.
        import pandas, psutil, torch
        from tests.data.saved_files import opened
        torch.set_num_threads(1)
        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        for path in sys.argv[1:]:
            cap = psutil.Process().memory_info().data + 10**8
            resource.setrlimit(resource.RLIMIT_DATA, (cap, hard))
            print(opened(path, axes="ntx").read("test", 2**10).targets[-1, 0, 0])
    """
    command = [sys.executable, "-c", textwrap.dedent(code), *paths]
    assert subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True) == "39.0\n" * 3


def test_a_file_of_one_array(tmp_path):
    u = noise(10, 5, 16)
    np.save(tmp_path / "flow.npy", u)
    torch.save(torch.from_numpy(u), tmp_path / "flow.pt")
    for name in ("flow.npy", "flow.pt"):
        assert_holds(opened(tmp_path / name, input_key="flow"), u[:, :1], u[:, -1:])
    path = tmp_path / "flow.npy"
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(InputError, match="cut off"):
        opened(path)


def test_a_folder_of_mixed_formats_names_each_array_by_its_file(tmp_path):
    a, u, nu = noise(10, 1, 16), noise(10, 1, 16, seed=1), noise(10)
    scipy.io.savemat(tmp_path / "a.mat", {"whatever": a})
    save_netcdf(tmp_path / "u.nc", {"values": u, "x": np.arange(16.0)})
    torch.save(torch.from_numpy(nu), tmp_path / "nu.pt")
    (tmp_path / "._a.npy").write_bytes(b"what macOS leaves")
    (tmp_path / "README.txt").write_text("text")
    assert_holds(opened(tmp_path), a, u)
    both = np.concatenate([a, np.broadcast_to(nu[:, None, None], a.shape)], axis=1)
    assert_holds(opened(tmp_path, input_key="a,nu"), both, u)
    np.save(tmp_path / "a.npy", a)
    with pytest.raises(InputError, match="both 'a'"):
        opened(tmp_path)


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_netcdf_is_unpacked_and_its_dimensions_name_the_axes(tmp_path, form):
    u = np.random.default_rng(0).integers(1, 99, (6, 3, 8, 10)) * 0.5 + 100
    with netCDF4.Dataset(tmp_path / "packed.nc", "w", format=form) as file:
        for name, size in zip(("lat", "time", "lon", "sample"), u.shape, strict=True):
            file.createDimension(name, size)
        variable = file.createVariable("h", "i2", tuple(file.dimensions), fill_value=-1)
        variable.scale_factor, variable.add_offset = 0.5, 100.0
        variable[...] = u
    expected = u.transpose(3, 1, 0, 2)
    assert_holds(opened(tmp_path / "packed.nc"), expected[:, :1], expected[:, -1:])
    with netCDF4.Dataset(tmp_path / "packed.nc", "a") as file:
        file["h"][2, 0, 2, 4] = np.ma.masked
    with pytest.raises(InputError, match=r"sample 4 .*fill value"):
        opened(tmp_path / "packed.nc")


def struct_array(path, a, u):
    samples = np.array(list(zip(a, u, strict=True)), dtype=[("a", "O"), ("u", "O")])
    scipy.io.savemat(path.with_suffix(".mat"), {"samples": samples})
    return path.with_suffix(".mat")


def cells(path, a, u):
    arrays = {key: np.empty(len(a), object) for key in "au"}
    for sample in range(len(a)):
        arrays["a"][sample], arrays["u"][sample] = a[sample], u[sample]
    scipy.io.savemat(path.with_suffix(".mat"), arrays)
    return path.with_suffix(".mat")


def struct_array_73(path, a, u):
    with h5py.File(path.with_suffix(".mat"), "w") as file:
        for key, values in {"a": a, "u": u}.items():
            samples = [
                file.create_dataset(f"#refs#/{key}{i}", data=sample.T)
                for i, sample in enumerate(values)
            ]
            file.create_dataset(
                f"samples/{key}", data=[[sample.ref] for sample in samples], dtype=h5py.ref_dtype
            )
    return path.with_suffix(".mat")


def groups(path, a, u, name="Sample_{}"):
    pairs = {"input": a, "output": u}.items()
    arrays = {
        f"{name.format(i)}/{key}": sample
        for key, samples in pairs
        for i, sample in enumerate(samples)
    }
    return save(path, "plain.h5", **arrays)


def lettered_groups(path, a, u):
    class Letters:
        format = staticmethod(lambda number: chr(ord("A") + number))

    return groups(path, a, u, Letters)


def files(path, a, u):
    path.mkdir()
    for sample in range(len(a)):
        np.savez(path / f"case{sample}.npz", a=a[sample], u=u[sample])
    return path


def two_folders(path, a, u):
    for key, values in {"inputs": a, "outputs": u}.items():
        (path / key).mkdir(parents=True)
        for sample in range(len(a)):
            np.save(path / key / f"{sample}.npy", values[sample])
    return path


@pytest.mark.parametrize(
    "write", [struct_array, cells, struct_array_73, groups, lettered_groups, files, two_folders]
)
@pytest.mark.parametrize("grid", [(16,), (8, 8)])
def test_a_group_or_a_file_for_each_sample(tmp_path, write, grid, monkeypatch):
    monkeypatch.setattr(listings, "MOST_OPEN_FILES", 2)
    a, u = noise(12, *grid), noise(12, *grid, seed=1)
    assert_holds(opened(write(tmp_path / "data", a, u)), a[:, None], u[:, None])


def test_one_sample_is_never_read_as_samples_unasked(tmp_path):
    a, u = noise(12, 64, 64), noise(12, 64, 64, seed=1)
    path = groups(tmp_path, a, u)
    assert_holds(opened(path, input_key="input", output_key="output"), a[:, None], u[:, None])
    one = {"input_key": "Sample_7/input", "output_key": "Sample_7/output"}
    with pytest.raises(InputError, match=r"one of 12 alike.*'Sample_\*/output'"):
        opened(path, **one)
    assert_holds(opened(path, **one, axes="nx"), a[7][:, None], u[7][:, None])


def test_samples_that_do_not_line_up(tmp_path):
    path = groups(tmp_path, noise(12, 16), noise(12, 16, seed=1))
    with h5py.File(path, "r+") as file:
        del file["Sample_3/input"], file["Sample_8/output"]
    with pytest.raises(InputError, match=r"only one of .* has a member 3"):
        opened(path)
    with h5py.File(path, "r+") as file:
        file["Sample_3/input"], file["Sample_8/output"] = noise(17), noise(16)
    with pytest.raises(InputError, match=r"unequal shapes.*Sample_3"):
        opened(path)


def test_files_of_several_samples_each_are_joined_when_asked(tmp_path):
    a, u = noise(6, 20, 32), noise(6, 20, 32, seed=1)
    with pytest.raises(InputError, match="--axes nnx"):
        opened(path := files(tmp_path / "chunks", a, u))
    assert_holds(opened(path, axes="nnx"), a.reshape(120, 1, 32), u.reshape(120, 1, 32))


@pytest.mark.parametrize("name", ["plain.h5", "four.nc"])
def test_a_file_that_another_program_is_writing_is_called_locked(tmp_path, name):
    path = save(tmp_path, name, a=noise(10, 16), u=noise(10, 16))
    code = "import h5py, sys; file = h5py.File(sys.argv[1], 'r+'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, path], **pipes) as writer:
        writer.stdout.readline()
        with pytest.raises(InputError, match="is locked by another program"):
            opened(path)
        writer.communicate(b"\n")
    assert opened(path).train_size == 8


def test_a_few_files_are_joined_or_stacked_only_when_asked(tmp_path):
    a, u = noise(3, 20, 32), noise(3, 20, 32, seed=1)
    with pytest.raises(InputError, match="stands for 3 arrays"):
        opened(path := files(tmp_path / "chunks", a, u))
    assert_holds(opened(path, axes="nnx"), a.reshape(60, 1, 32), u.reshape(60, 1, 32))
    assert_holds(opened(path, axes="nxy"), a[:, None], u[:, None])


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("kind", ["i2", "i4", "f4", "f8", "packed", "missing"])
def test_netcdf_cells_that_were_never_written_are_no_data(tmp_path, form, kind):
    with netCDF4.Dataset(tmp_path / "half.nc", "w", format=form) as file:
        file.createDimension("x", 6)
        variable = file.createVariable("u", kind if len(kind) == 2 else "i2", ("x",))
        variable.setncatts(
            {"packed": {"scale_factor": 0.5}, "missing": {"missing_value": 2}}.get(kind, {})
        )
        variable[:4] = np.arange(4)
    with netCDF4.Dataset(tmp_path / "half.nc") as file:
        expected = file["u"][:].astype(float).filled(np.nan)
    assert np.isnan(expected[4:]).all()
    with open_contents(tmp_path / "half.nc") as contents:
        np.testing.assert_array_equal(contents.arrays["u"].read(), expected)


def test_files_that_are_not_what_they_seem_are_called_by_their_name(tmp_path):
    save_netcdf(tmp_path / "wide.nc", {"u": noise(4, 8)}, "NETCDF3_64BIT_DATA")
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 123\n"
    for name in ("pointer.npz", "pointer.h5", "pointer.csv"):
        (tmp_path / name).write_text(pointer)
    (tmp_path / "packed.h5").write_bytes(b"\x28\xb5\x2f\xfd" + bytes(50))
    (tmp_path / "objects.pkl").write_bytes(b"?")
    messages = {"wide": "CDF-5.*nccopy", "pointer": "git lfs pull", "packed": "zstd -d"}
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=messages.get(path.stem, r"pickle.*np\.savez")):
            opened(path)


@pytest.mark.parametrize("name", ["zstd.h5", "zstd.nc"])
def test_a_missing_filter_is_named(tmp_path, monkeypatch, name):
    with h5py.File(tmp_path / name, "w") as file:
        file["a"] = noise(10, 16)
        file.create_dataset("u", (10, 16), "f4", compression=32015, allow_unknown_filter=True)
    monkeypatch.setattr(h5py.h5z, "filter_avail", lambda code: False)
    with pytest.raises(InputError, match=r"'u' is compressed with zstd.*hdf5plugin"):
        opened(tmp_path / name)


@pytest.mark.parametrize("name", ["plain.h5", "four.nc", "v73.mat"])
@pytest.mark.parametrize("code", [errno.ENOLCK, 524])
def test_a_file_system_without_locks(tmp_path, monkeypatch, name, code):
    a, u = noise(10, 1, 16), noise(10, 1, 16, seed=1)
    path, usual = save(tmp_path, name, a=a, u=u), h5py.File.__init__

    def without_locks(self, file, *others, **options):
        if isinstance(file, str | os.PathLike) and options.get("locking") is not False:
            raise OSError(code, f"Unable to open file (unable to lock file, errno = {code})")
        usual(self, file, *others, **options)

    monkeypatch.setattr(h5py.File, "__init__", without_locks)
    assert_holds(opened(path), a, u)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_stores(tmp_path, version):
    zarr = pytest.importorskip("zarr")
    u = noise(6, 3, 8, 10)
    labelled = xarray.Dataset({"h": (("lat", "time", "lon", "sample"), u)})
    labelled.to_zarr(tmp_path / "named.zarr", zarr_format=version, consolidated=False)
    expected = u.transpose(3, 1, 0, 2)
    assert_holds(opened(tmp_path / "named.zarr"), expected[:, :1], expected[:, -1:])
    a, u = noise(6, 16), np.maximum(noise(6, 16, seed=1), 0)
    for number in range(6):
        zarr.save_group(tmp_path / f"plain/{number}", a=a[number], u=u[number], zarr_format=version)
    assert_holds(opened(tmp_path / "plain"), a[:, None], u[:, None])


@pytest.mark.parametrize(("name", "extra"), [("mesh.vtu", "meshes"), ("store.zarr", "zarr")])
def test_a_missing_library_names_its_extra(tmp_path, monkeypatch, name, extra):
    (tmp_path / name).write_text("?")
    monkeypatch.setattr(importlib.util, "find_spec", lambda module: None)
    with pytest.raises(InputError, match=rf"{name} needs .*\[{extra}\]"):
        opened(tmp_path)
