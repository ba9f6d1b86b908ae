"""Every file of a folder is used, or named with its reason, or stops the command."""

import h5py
import numpy as np
import pytest

from opbench.core.errors import InputError
from opbench.data.files.accounts import lone_families, unused_files
from opbench.data.files.contents import open_contents
from tests.data.saved_files import assert_holds, noise, opened, printed, save, smooth

A, U = smooth(18, 16), smooth(18, 16, seed=1)
NAMES = {
    "families": [f"sedan_{i}" for i in range(15)] + [f"van_{i}" for i in range(3)],
    "one of a kind": [f"sedan_{i}" for i in range(17)] + ["truck"],
    "signs": [f"aoa_{i - 4}" for i in range(18)],
    "decimals": [f"nu_{(i + 1) / 4}" for i in range(18)],
    "two numbers": [f"re{i // 6}_aoa{i % 6}" for i in range(18)],
    "subfolders": [f"sedan/{i}" for i in range(15)] + [f"van/old/{i}" for i in range(3)],
    "numbered subfolders": [f"re{i // 2}/aoa{i % 2}" for i in range(18)],
    "letters": [f"wing_{chr(ord('a') + i)}" for i in range(18)],
}


def write(folder, name, **arrays):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, next(iter(arrays.values())))
    else:
        np.savez(path, **arrays)


def samples(folder, names=tuple(f"case{i}" for i in range(18)), start=0):
    for number, name in enumerate(names, start):
        write(folder, f"{name}.npz", a=A[number], u=U[number])
    return folder


def account(folder, *keys):
    with open_contents(folder) as contents:
        return {each.reason: each for each in unused_files(contents, keys)}


@pytest.mark.parametrize("names", NAMES)
@pytest.mark.parametrize("form", ["file", "subfolder", "group"])
def test_samples_with_the_same_keys_are_one_set(tmp_path, names, form):
    path, names = tmp_path, NAMES[names]
    if form == "file":
        samples(path, names)
    pairs = (("a", A), ("u", U))
    arrays = {f"{name}/{key}": all_[i] for i, name in enumerate(names) for key, all_ in pairs}
    if form == "subfolder":
        for key, values in arrays.items():
            write(path, f"{key}.npy", values=values)
    if form == "group":
        path = save(path, "plain.h5", **arrays)
    # Within a file, a second numbered level may as well be a field, so it takes a pattern.
    is_unclear = form == "group" and names is NAMES["numbered subfolders"]
    keys = {"input_key": "*/a", "output_key": "*/u"} if is_unclear else {}
    assert_holds(opened(path, **keys), A[:, None], U[:, None])


@pytest.mark.parametrize("form", ["{side}/{name}", "{name}_{side}", "{side}_{name}"])
def test_families_of_files_with_one_array_each(tmp_path, form):
    for number, name in enumerate(NAMES["families"]):
        for side, values in (("input", A), ("output", U)):
            write(tmp_path, form.format(side=side, name=name) + ".npy", values=values[number])
    with open_contents(tmp_path) as contents:
        inputs, outputs = (array.read() for array in contents.arrays.values())
    np.testing.assert_array_equal([inputs, outputs], [A, U])


def test_series_of_one_array_are_families_unless_they_pair_up(tmp_path):
    for number, name in enumerate(NAMES["families"]):
        write(tmp_path / "families", f"{name}.npz", u=U[number])
        write(
            tmp_path / "fields", f"{('kappa', 'heat')[number % 2]}_{number // 2}.npy", u=U[number]
        )
    for folder, shapes in {"families": [(18, 16)], "fields": [(9, 16), (9, 16)]}.items():
        with open_contents(tmp_path / folder) as contents:
            assert [array.shape for array in contents.arrays.values()] == shapes


def test_numbered_fields_in_a_subfolder_for_each_sample_stay_apart(tmp_path):
    for number in range(18):
        write(tmp_path, f"case{number}/u1.npy", values=A[number])
        write(tmp_path, f"case{number}/u2.npy", values=U[number])
    assert_holds(opened(tmp_path, input_key="u1", output_key="u2"), A[:, None], U[:, None])


@pytest.mark.parametrize("tested", [1, 3])
def test_the_split_of_subfolders_holds_across_families_and_links(tmp_path, tested):
    names = NAMES["families"]
    samples(tmp_path / "data/train", names[:-tested])
    samples(tmp_path / "scratch", names[-tested:], 18 - tested)
    (tmp_path / "data/test").symlink_to(tmp_path / "scratch")
    dataset = opened(tmp_path / "data")
    assert dataset.test_size == tested
    assert_holds(dataset, A[:, None], U[:, None])


def test_links_that_lead_back_are_named_and_not_followed(tmp_path):
    folder = samples(tmp_path / "data/runs").parent
    samples(tmp_path / "elsewhere")
    for name, target in {"runs/loop": "..", "up": "..", "latest": "runs", "gone": "none"}.items():
        (folder / name).symlink_to(target)
    assert_holds(opened(folder), A[:, None], U[:, None])
    assert account(folder, "runs/case*/a")["link"].count == 4
    (folder / "test").symlink_to("unmounted")
    with pytest.raises(InputError, match="test is a link to unmounted, which does not exist"):
        opened(folder)


def test_a_link_that_names_a_part_outranks_its_target(tmp_path):
    samples(tmp_path / "raw/one", NAMES["signs"][:12])
    samples(tmp_path / "raw/two", NAMES["signs"][12:], 12)
    (tmp_path / "train").symlink_to("raw/one")
    (tmp_path / "test").symlink_to("raw/two")
    assert opened(tmp_path).test_size == 6


@pytest.mark.parametrize("name", ["case7", "truck"])
def test_a_sample_without_its_output_stops_the_command(tmp_path, name):
    write(samples(tmp_path), f"{name}.npz", a=A[7])
    with pytest.raises(InputError, match=rf"{name}\.npz lacks 'u'"):
        opened(tmp_path)


def test_a_cloud_without_its_values_stops_the_command(tmp_path):
    for number, name in enumerate(NAMES["families"]):
        values = {} if name == "van_1" else {"pressure": noise(20 + number)}
        write(tmp_path, f"{name}.npz", points=noise(20 + number, 3), **values)
    with pytest.raises(InputError, match=r"van_1\.npz lacks 'pressure'"):
        opened(tmp_path)


def test_a_sample_with_other_keys_or_of_another_format_stops_the_command(tmp_path):
    write(samples(tmp_path), "case7.npz", A=A[7], U=U[7])
    with pytest.raises(InputError, match=r"case7\.npz looks like a sample, but holds 'A'"):
        account(tmp_path, "case*/a", "case*/u")
    for name in ("case7.pkl", "case7.npz.part"):
        next(tmp_path.glob("case7.*")).rename(tmp_path / name)
        with pytest.raises(InputError, match=f"{name} is named like the samples"):
            opened(tmp_path)


def test_a_sample_with_one_more_array_is_used(tmp_path):
    write(samples(tmp_path), "case7.npz", a=A[7], u=U[7], residual=np.ones(3))
    assert_holds(opened(tmp_path), A[:, None], U[:, None])


def test_all_other_files_are_named(tmp_path):
    write(samples(tmp_path), "mean.npy", values=np.ones(5))
    texts = {"README.txt": "Words.", "case3.csv": "1,2", "losses.csv": "1,2\n3,4", "case3.png": "?"}
    for name, text in (texts | {".DS_Store": "?"}).items():
        (tmp_path / name).write_text(text)
    found = account(tmp_path, "case*/a", "case*/u")
    assert {reason: each.names for reason, each in found.items()} == {
        "arrays": ("mean.npy", "losses.csv"),
        "copy": ("case3.csv",),
        "unreadable": ("README.txt",),
        "format": ("case3.png",),
        "hidden": (".DS_Store",),
    }
    dataset = opened(tmp_path)
    assert_holds(dataset, A[:, None], U[:, None])
    assert all(name in printed(dataset) for name in (*texts, "mean.npy"))


def test_a_pattern_reads_one_family_and_names_the_others(tmp_path):
    samples(tmp_path, NAMES["families"])
    keys = {"input_key": "sedan_*/a", "output_key": "sedan_*/u"}
    assert_holds(opened(tmp_path, **keys), A[:15, None], U[:15, None])
    assert account(tmp_path, *keys.values())["arrays"].names[0] == "van_0.npz"


def test_a_family_that_is_only_tested_on_is_found(tmp_path):
    numbers = np.arange(18)
    for names, first, expected in (
        ("families", 15, (("van_*", 3),)),
        ("families", 16, ()),
        ("one of a kind", 15, (("truck", 1),)),
        ("letters", 15, ()),
        ("signs", 15, ()),
    ):
        with open_contents(samples(tmp_path / names, NAMES[names])) as contents:
            key = list(contents.arrays)[-1]
            assert lone_families(contents, key, False, *np.split(numbers, [first])) == expected
    assert "van_*" in printed(opened(tmp_path / "families"))


def test_a_value_that_is_not_finite_names_its_file(tmp_path):
    write(samples(tmp_path / "runs", NAMES["subfolders"]), "van/old/1.npz", a=A[0], u=U[0] * np.nan)
    with pytest.raises(InputError, match=r"sample 16 .* in van/old/1\.npz, holds NaN"):
        opened(tmp_path / "runs")
    write(tmp_path / "chunks", "jan.npz", a=A[:9], u=U[:9])
    write(tmp_path / "chunks", "may.npz", a=A[9:], u=np.where(U[9:] == U[11, 0], np.inf, U[9:]))
    with pytest.raises(InputError, match=r"sample 2 of may\.npz, holds infinity"):
        opened(tmp_path / "chunks", axes="nnx")


def test_samples_along_two_axes_of_one_array(tmp_path):
    with h5py.File(tmp_path / "devices.h5", "w") as file:
        file["u"] = np.stack([A, A + U, U], 1).reshape(2, 9, 3, 16)
    assert_holds(opened(tmp_path / "devices.h5", axes="nntx"), A[:, None], U[:, None])


def test_a_second_test_set_is_not_mixed_into_the_first(tmp_path):
    for part, start in (("train", 0), ("test", 6), ("test_ood", 12)):
        samples(tmp_path / part, [f"case{number}" for number in range(6)], start)
    dataset = opened(tmp_path)
    assert_holds(dataset, A[:12, None], U[:12, None])
    assert "Not used: test_ood/case0.npz" in printed(dataset)


def test_ovals_are_no_validation_samples(tmp_path):
    samples(tmp_path, [f"{('disc', 'oval')[number // 9]}_{number}" for number in range(18)])
    assert_holds(opened(tmp_path), A[:, None], U[:, None])


@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_an_array_file_for_each_frame(tmp_path, suffix):
    flow = U.reshape(6, 3, 16)
    for sample, frame in np.ndindex(6, 3):
        write(
            tmp_path, f"run{sample}/step_{5 * frame}.{suffix}", u=flow[sample, frame], t=frame / 4
        )
    dataset = opened(tmp_path, trajectories=True)
    assert_holds(dataset, flow[:, :0], flow)
    assert dataset.info.time_step == (0.25 if suffix == "npz" else None)
    assert_holds(opened(tmp_path, times=(1, 2)), flow[:, 1:2], flow[:, 2:])


def test_whole_trajectories_may_be_called_snapshots(tmp_path):
    flow = smooth(60, 16).reshape(12, 5, 16)
    for number, values in enumerate(flow):
        write(tmp_path, f"{('train', 'test')[number // 6]}/snapshot_{number}.npy", u=values)
    assert_holds(opened(tmp_path, trajectories=True), flow[:, :0], flow)
