"""The real command line, from a user's folder."""

import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import opbench
from opbench.config.names import registered
from tests.studies import CHECKOUT, OPBENCH, TINY, TINY_WORDS, command, records, waves

pytestmark = pytest.mark.usefixtures("project")
SMALL = ["--epochs", "2", "--train-size", "20", "--test-size", "4"]


def test_the_main_job_writes_its_table_and_report_rebuilds_it():
    words = ["run", "--suite", "burgers", "--models", "mcno,fno", "--resolutions", "256,512"]
    result = command(
        *words, *SMALL, "--set", "mcno.width=4", "--set", "fno.width=4", "--out", "out"
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.index("Plan: 4 of 4") < result.stdout.index("[1/4]")
    assert "\x1b" not in result.stdout
    error = f"{records()['fno', 512, 0].mean():.4f}"
    written = {path: path.read_bytes() for path in Path("out").glob("*.*")}
    assert error in result.stdout
    assert error.encode() in written[Path("out/table.tex")]

    shutil.copytree("out/records", "elsewhere/out/records")
    shutil.copy("out/study.toml", "elsewhere/out")
    assert command("report", "elsewhere/out").returncode == 0
    for path, content in written.items():
        assert Path("elsewhere/out", path.name).read_bytes() == content


def test_report_says_when_a_model_was_edited_after_training():
    opbench.run(models="net.py:build", **TINY)
    for line, edited in [("# a comment", False), ("torch.manual_seed(5)", True)]:
        Path("net.py").write_text(f"{Path('net.py').read_text()}\n{line}\n")
        result = command("report", "out")
        assert result.returncode == 0
        assert ("net.py changed since net.py:build was trained" in result.stderr) == edited


def test_the_version_is_that_of_the_package():
    assert command("--version").stdout == f"opbench {metadata.version('opbench')}\n"


def test_the_example_operator_goes_from_a_matlab_file_to_a_table():
    shutil.copy(CHECKOUT / "examples/my_net.py", ".")
    scipy.io.savemat("mine.mat", dict(zip("au", waves().values(), strict=True)))
    checked = command("check", "my_net.py:build")
    assert (checked.returncode, checked.stdout.count("pass  ")) == (0, 7)
    result = command("run", "--data", "mine.mat", "--models", "my_net.py:build", "--epochs", "1")
    assert result.returncode == 0, result.stderr
    assert "Periodic: yes" in result.stdout
    (table,) = Path("results").glob("mine-*/table.tex")
    assert "BasisNet" in table.read_text()


def test_the_example_script_runs():
    script = [sys.executable, CHECKOUT / "examples/compare.py"]
    result = subprocess.run(script, capture_output=True, text=True)
    assert "Predicted peak" in result.stdout, result.stderr
    assert [record.status for record in records("results/compare").values()] == ["ok"] * 3


@pytest.mark.parametrize(
    "words",
    [["run", "--suite", "nope"], ["report", "."], ["data", "--suite", "kdv", "--out", "kdv.mat"]],
)
def test_bad_input_is_one_line_and_status_two(words):
    result = command(*words)
    assert (result.returncode, len(result.stderr.splitlines()), result.stdout) == (2, 1, "")


@pytest.mark.parametrize(
    "words",
    [
        ["run", "--suite", "kdv", "--suite", "burgers"],
        ["run", "--data", "waves.npz", "--axes", "nx", "--axes=xn"],
        ["run", "--suite", "kdv", "--normalise", "--no-normalise"],
        ["report", ".", "--digits", "3", "--digits", "4"],
    ],
)
def test_a_repeated_flag_is_refused(words):
    result = command(*words)
    assert (result.returncode, "is given 2 times" in result.stderr) == (2, True)


def test_repeated_lists_add_up():
    lists = "--models linear --models net.py:build --seeds 0 --seeds 1,2 --resolutions 32"
    assert "Plan: 12 of 12" in command("run", *TINY_WORDS, *lists.split(), "--dry-run").stdout


@pytest.mark.parametrize("verb", ["run", "sweep"])
def test_the_recorded_command_replays(verb):
    Path("lr=0.1,a").mkdir()
    Path("lr=0.1,a/n=2.py").write_text(
        "import torch\n"
        "def build(task, *, sizes: tuple[tuple[int, ...], ...] = ((1,),), name: str = ''):\n"
        "    return torch.nn.Conv1d(1, 1, 1)"
    )
    given, sizes = "lr=0.1,a/n=2.py:build", [[[8, 16], [4]], [[2]]]
    options = {
        "models": [given, ("N=2, small", given), "linear"],
        "set": {"N=2, small.sizes": sizes[0], "n=2.name": "a=b, c"},
        "label": {"N=2, small": "x=1"},
        "param": {"n=2.sizes": sizes} if verb == "sweep" else None,
    }
    getattr(opbench, verb)(**options, **TINY, transfer="none")
    (words,) = {record.command for record in records().values()}
    result = command(*words[1:], "--out", "again")
    assert result.returncode == 0, result.stderr
    found, replayed = (
        {cell: (r.key, r.model) for cell, r in records(out).items()} for out in ("out", "again")
    )
    assert found == replayed


def test_debug_stops_at_a_breakpoint_and_a_worker_says_that_it_needs_it():
    Path("stops.py").write_text(
        "import net\ndef build(task):\n    breakpoint()\n    return net.build(task)"
    )
    words = [OPBENCH, "run", *TINY_WORDS, "--epochs", "1", "--models", "stops.py:build"]
    assert "needs --debug" in command(*words[1:]).stdout
    result = subprocess.run(
        [*words, "--debug"], input="p task.grid\n" + "c\n" * 50, capture_output=True, text=True
    )
    assert (result.returncode, "(Pdb) (16,)" in result.stdout) == (0, True)
    assert [record.status for record in records().values()] == ["ok"]


def test_a_failed_check_is_status_one():
    Path("local.py").write_text("import torch\nbuild = lambda task: torch.nn.Conv1d(1, 1, 1)")
    result = command("check", "local.py:build")
    assert (result.returncode, "FAIL  distant input" in result.stdout) == (1, True)


def test_data_exports_the_finest_grid_with_the_test_samples_last():
    for size in ("3", "5"):
        command(
            "data",
            "--suite",
            "kdv",
            "--out",
            f"{size}.npz",
            "--train-size",
            size,
            "--test-size",
            "2",
        )
    few, more = np.load("3.npz"), np.load("5.npz")
    assert few["input"].shape == few["output"].shape == (5, 8192)
    assert np.array_equal(few["output"][-2:], more["output"][-2:])
    assert not np.array_equal(few["output"][-2:], more["output"][3:5])


def test_list_shows_operators_suites_and_their_true_defaults():
    listed = command("list").stdout
    assert all(word in listed for word in ("mcno-plus", "samples=100", "stratified", "darcy"))
    assert all(f"  {name}: " in listed for name in registered())
    assert "cannot be imported" not in listed
    wno = re.search(r"^  wno: .*\n(?: {6}.*\n)+", listed, re.MULTILINE)[0]
    assert re.findall(r"\blevel=(\w+)", wno) == ["auto"]


def test_help_names_the_options_of_run():
    assert "--resolutions" in command("run", "--help").stdout


@pytest.mark.parametrize(
    "words",
    [
        ["run", "--help"],
        ["run", *TINY_WORDS, "--models", "net.py:build,fno", "--epochs", "3", "--dry-run"],
        ["run", "--suite", "kdv", "--models", "linear", "--dry-run"],
        ["report", "out"],
    ],
    ids=["help", "dry run on a file", "dry run on a suite", "report"],
)
def test_a_command_does_not_import_torch_in_its_own_process(hurried, words):
    opbench.run(models="net.py:build", **TINY)
    script = (
        "import sys, opbench.cli\n"
        "try:\n"
        "    opbench.cli.main()\n"
        "finally:\n"
        "    print('torch' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "False"), result.stderr
