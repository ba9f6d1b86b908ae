"""`scripts/prove-gpu` leaves a true archive, whatever its parts do."""

import runpy
import tarfile

import psutil
import pytest

from tests.studies import CHECKOUT

HANGS = """
import signal, subprocess, sys, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
print("a.py::test", "PASSED", "[ 50%]")
for start in ("[gw1] [100%]", "In summary:"):
    print(start, "FAILED", "a.py::other")
print(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid)
time.sleep(600)
"""
RECORDS = """
import pathlib, sys
assert 0 < float(sys.argv[2]) < 1
for name in ("records/a.json", "weights/a.safetensors"):
    (path := pathlib.Path(sys.argv[1], "study/kdv", name)).parent.mkdir(parents=True)
    path.touch()
"""


@pytest.fixture
def proof(tmp_path):
    """Runs parts of (name, share, code, needed), and gives the status and the archive's files."""
    script = runpy.run_path(str(CHECKOUT / "scripts" / "prove-gpu"))
    script["prove"].__globals__["GRACE_SECONDS"] = 0.1
    (folder := tmp_path / "folder").mkdir()

    def run(*given):
        parts = [
            script["Part"](name, share, ["-c", code, str(folder), "{minutes}"], needed)
            for name, share, code, needed in given
        ]
        status = script["prove"](parts, 60, folder, tmp_path / "proof.tar.gz", "Heading")
        with tarfile.open(tmp_path / "proof.tar.gz") as archive:
            files = {item.name: archive.extractfile(item) for item in archive if item.isfile()}
            return status, {name[10:]: file.read().decode() for name, file in files.items()}

    return run


def test_parts_that_fail_or_hang_cost_no_other(proof):
    status, files = proof(
        ("goal", 1, "print('Ratios: 4.20 at the least')", True),
        ("tests", 0.035, HANGS, True),
        ("broken", 1, "raise OSError('no driver')", False),
        ("study", 1, RECORDS, False),
    )
    assert status == 1
    assert files["summary.txt"].splitlines()[2:] == [
        "Goal of 5 times the stock eager FNO at s=256: 4.20, missed",
        "Tests: 1 failed, 1 passed",
        "Runs of the study with a record: 1",
        "",
        "goal: ended without error",
        "tests: ran out of time",
        "broken: failed with status 1",
        "study: ended without error",
    ]
    assert "OSError: no driver" in files["broken.log"]
    assert [name for name in files if "/" in name] == ["study/kdv/records/a.json"]
    child = int(files["tests.log"].split()[-1])
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("needed", [False, True])
def test_only_a_needed_part_must_end(proof, needed):
    assert proof(("first", 1, "", True), ("second", 0, "", needed))[0] == needed
