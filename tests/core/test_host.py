"""What a process may use of its machine."""

import os
import sys

import cpuinfo
import pytest

from opbench.core import host


@pytest.mark.parametrize(
    ("threads", "files", "cores"),
    [
        ("", {"cpu.max": "max 100000"}, 8),
        ("2,1", {}, 2),
        ("64", {"cpu.max": "250000 100000"}, 3),
        ("", {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, 8),
        ("", {"cpu.cfs_quota_us": "400000", "cpu.cfs_period_us": "100000"}, 4),
    ],
)
def test_the_cores_are_those_that_every_limit_allows(tmp_path, monkeypatch, threads, files, cores):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(host, "_control_groups", lambda _: [tmp_path])
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert host.usable_cores() == cores


@pytest.mark.parametrize(("high", "free"), [("max", 600), ("700", 300)])
def test_shared_memory_is_used_memory_and_cached_files_are_not(tmp_path, monkeypatch, high, free):
    monkeypatch.setattr(host, "_control_groups", lambda _: [tmp_path])
    (tmp_path / "memory.stat").write_text("anon 100\nfile 450\nshmem 300\n")
    (tmp_path / "memory.max").write_text("1000\n")
    (tmp_path / "memory.high").write_text(high + "\n")
    assert host.free_memory() == free


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere py-cpuinfo is asked itself")
def test_the_processor_has_the_name_that_stored_times_have():
    assert host.processor() == cpuinfo.get_cpu_info()["brand_raw"]
