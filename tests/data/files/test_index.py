"""A second command does not read unchanged files again, and never trusts a changed one."""

import os
import time

import h5py
import numpy as np
import pytest

from opbench.core.errors import InputError
from opbench.data.files import index, listings
from opbench.data.files.contents import open_contents
from tests.data.saved_files import assert_holds, noise, opened

A, U = noise(40, 1, 16), noise(40, 1, 16, seed=1)


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that are opened. Even a few files are indexed, once 20 ms old."""
    names, usual = [], listings.list_arrays

    def noted(path, stack):
        names.append(path.name)
        return usual(path, stack)

    monkeypatch.setattr(listings, "list_arrays", noted)
    monkeypatch.setattr(index, "FEWEST_FILES", 1)
    monkeypatch.setattr(index, "FINE_TICK", 2 * 10**7)
    return names


def settle():
    time.sleep(0.03)


@pytest.fixture
def folder(tmp_path):
    for number in range(40):
        np.savez(tmp_path / f"case{number}.npz", a=A[number, 0], u=U[number, 0], nu=number % 7)
    settle()
    return tmp_path


def test_unchanged_files_are_not_read_again(folder, reads):
    first = opened(folder, periodic=True)
    assert len(set(reads)) == 40
    reads.clear()
    second = opened(folder, periodic=True)
    assert len(set(reads)) < 20
    assert (second.info, second.summary) == (first.info, first.summary)
    assert_holds(second, A, U)
    swapped = opened(folder, periodic=True, input_key="u", output_key="a")
    assert swapped.info.fingerprint != first.info.fingerprint


@pytest.mark.parametrize("is_settled", [False, True])
def test_an_edit_shows_though_it_keeps_the_size_and_the_time(folder, reads, is_settled):
    before, path = opened(folder).info.fingerprint, folder / "case30.npz"
    status = path.stat()
    np.savez(path, a=A[30, 0], u=2 * U[30, 0], nu=2)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (path.stat().st_size, path.stat().st_ino) == (status.st_size, status.st_ino)
    if is_settled:
        settle()
    assert opened(folder).info.fingerprint != before
    np.savez(path, a=A[30, 0], u=U[30, 0] * np.nan, nu=2)
    with pytest.raises(InputError, match=r"case30\.npz, holds NaN"):
        opened(folder)


def test_only_new_files_are_listed_and_removed_ones_are_gone(folder, reads):
    opened(folder)
    (folder / "case39.npz").rename(folder / "case50.npz")
    (folder / "case0.npz").unlink()
    reads.clear()
    with open_contents(folder) as contents:
        assert reads == ["case50.npz"]
        np.testing.assert_array_equal(contents.arrays["case*/u"].read(), U[1:, 0])


def test_files_that_changed_within_the_last_tick_are_not_kept(folder, reads, monkeypatch):
    monkeypatch.setattr(index, "FINE_TICK", 10**12)
    for _ in range(2):
        reads.clear()
        with open_contents(folder) as contents:
            assert (len(reads), contents.stamp) == (40, None)


def test_an_edit_to_a_linked_file_shows(tmp_path, reads):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["a"], file["u"] = A, h5py.ExternalLink("values.h5", "u")
    fingerprints = set()
    for factor in (1, 2):
        with h5py.File(tmp_path / "values.h5", "w") as file:
            file["u"] = factor * U
        settle()
        fingerprints.add(opened(tmp_path / "data.h5").info.fingerprint)
    assert len(fingerprints) == 2


def test_a_damaged_or_unwritable_cache_only_costs_time(
    folder, reads, monkeypatch, tmp_path_factory
):
    cache = tmp_path_factory.mktemp("index")
    monkeypatch.setenv("OPBENCH_CACHE", str(cache))
    expected = opened(folder).info
    kept = list(cache.glob("files/*/*"))
    assert len(kept) == 3
    for path in kept:
        path.write_bytes(path.read_bytes()[:100])
    assert opened(folder).info == expected
    monkeypatch.setenv("OPBENCH_CACHE", str(kept[0]))
    assert opened(folder).info == expected
