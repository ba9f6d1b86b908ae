"""Installed outside the checkout, the package runs the main job."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.studies import CHECKOUT

pytestmark = pytest.mark.external


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(tmp_path, origin):
    def run(*words):
        result = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    requirement = f"git+{CHECKOUT.as_uri()}"
    if origin == "wheel":
        # By way of the source archive, so that files left in the checkout cannot fill a gap.
        run(sys.executable, "-m", "build", "--outdir", "dist", CHECKOUT)
        (requirement,) = tmp_path.glob("dist/*.whl")
    run(sys.executable, "-m", "venv", "venv")
    python = tmp_path / "venv/bin/python"
    run(python, "-m", "pip", "install", "--no-deps", requirement)
    # Borrow this environment's libraries. Its editable opbench stays out, because Python does not
    # run the .pth files of a folder that is added in this way.
    site = run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
    Path(site, "host.pth").write_text(sysconfig.get_path("purelib"))

    assert site in run(python, "-c", "import opbench_baselines; print(opbench_baselines.__file__)")
    small = ["--epochs", "1", "--train-size", "20", "--test-size", "2", "--resolutions", "256"]
    printed = run("venv/bin/opbench", "run", "--suite", "burgers", "--preset", "quick", *small)
    assert all(label in printed for label in ("MCNO", "FNO", "WNO", "MWT"))
    assert len(list(tmp_path.glob("results/*/report.html"))) == 1
