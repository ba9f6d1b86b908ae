"""The example that answers a reviewer, from runs that had finished before the reviewer asked."""

import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import torch

import opbench
from tests.studies import CHECKOUT, command, records

SMALL = ("--epochs", "2", "--train-size", "40", "--test-size", "8", "--out", "out")
TESTS = {
    "test",
    *(f"viscous[suite.viscosity={value}]" for value in (0.05, 0.2)),
    *(f"noisy[noise={value}]" for value in (0.01, 0.05, 0.1)),
}


def test_the_manual_shows_the_example_as_it_is():
    page = (CHECKOUT / "docs/reviewer.md").read_text("utf-8")
    for name in ("reviewer.toml", "reviewer_metrics.py"):
        assert (CHECKOUT / "examples" / name).read_text("utf-8") in page


def trained_files():
    """Each file that a training writes, with the time of that."""
    paths = (*Path("out/weights").iterdir(), *Path("out/curves").iterdir())
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


@pytest.mark.external
def test_a_reviewer_is_answered_from_finished_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(CHECKOUT / "examples", "examples")
    study = Path("examples/reviewer.toml")
    revised = study.read_text()
    study.write_text(re.sub(r"# What the reviewer.*?(?=\[models\])", "", revised, flags=re.S))
    submitted = command("run", str(study), *SMALL)
    assert submitted.returncode == 0, submitted.stderr
    files, before = trained_files(), records()
    assert {name for record in before.values() for name in record.scores} == {"test"}

    study.write_text(revised)
    answered = command("run", str(study), *SMALL)
    assert answered.returncode == 0, answered.stderr
    assert "0 of 9 runs to train" in answered.stdout and trained_files() == files
    for cell, record in records().items():
        old = before[cell]
        assert (record.key, record.train_curve) == (old.key, old.train_curve)
        assert record.scores["test"]["rel_l2"] == old.scores["test"]["rel_l2"]

    scores = pd.read_csv("out/scores.csv").dropna(subset="value")
    metrics = {"rel_l2", "mass", *re.findall(r"pdebench_\w+", revised)}
    asked = scores[scores.metric.isin(metrics)]
    assert set(asked.test) == TESTS and len(asked) == 9 * len(TESTS) * 10
    inputs, _ = opbench.test_rows("out")
    with torch.no_grad():
        change = (opbench.load("out", "ours", seed=1)(inputs) - inputs).double().mean((1, 2))
    (found,) = asked.query(
        "model == 'ours' and seed == 1 and test == 'test' and metric == 'mass'"
    ).value
    assert found == pytest.approx(float((change.abs() / inputs.abs().mean((1, 2))).mean()), 1e-4)

    comparisons = pd.read_csv("out/comparisons.csv").query("metric == 'rel_l2'")
    assert set(comparisons.test) == TESTS and set(comparisons.against) == {"fno"}
    assert set(comparisons.model) == {"ours", "linear"} and comparisons.p.between(0, 1).all()

    preview = Path("out/preview.tex").read_text()
    tables = {path.stem for path in Path("out").glob("table*.tex")}
    assert tables >= {"table", "table-metrics", "table-tests", "table-comparisons"}
    assert all(re.search(rf"\\input{{{name}(\.tex)?}}", preview) for name in tables)
    for program in ("pdflatex", "bibtex", "pdflatex", "pdflatex"):
        flags = [] if program == "bibtex" else ["-halt-on-error", "-interaction=nonstopmode"]
        subprocess.run([program, *flags, "preview"], cwd="out", check=True, capture_output=True)
    log = Path("out/preview.log").read_text(errors="replace")
    assert "undefined" not in log and "Overfull" not in log
    assert {"test-noisy.pdf", "test-viscous.pdf"} <= {
        one.name for one in Path("out/figures").iterdir()
    }
