"""The study files that come with opbench."""

import json
import runpy
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import torch

import opbench
from tests.studies import CHECKOUT, TINY, command, only_record


def test_the_mcno_study_has_every_cell_of_the_paper_at_its_protocol(project, capsys):
    plan = opbench.run(CHECKOUT / "studies/mcno.toml", dry_run=True)
    paper = json.loads((CHECKOUT / "opbench/report/tables/published.json").read_bytes())["suites"]
    cells = plan[plan.model != "linear"].groupby("problem")
    assert cells.size().to_dict() == {
        "burgers": 42,
        "kdv": 24,
        "burgers-samples": 6,
        "kdv-samples": 6,
    }
    assert all(
        set(cells.get_group(name).model) == set(suite["operators"]) for name, suite in paper.items()
    )
    assert (
        capsys.readouterr().out.count("1000 training samples, 100 test samples, epochs: 500") == 4
    )


def test_soap_solves_what_adam_cannot_scale_away():
    """A complex least-squares problem whose poor conditioning lies along no axis."""
    torch.manual_seed(0)
    basis = torch.linalg.qr(torch.randn(8, 8)).Q
    factor = (basis * torch.logspace(0, -2, 8) @ basis.T).cfloat()
    wanted, losses = torch.randn(8, 6, dtype=torch.cfloat), []
    for kind in (runpy.run_path(str(CHECKOUT / "studies/soap.py"))["SOAP"], torch.optim.Adam):
        weight = torch.zeros_like(wanted, requires_grad=True)
        optimiser = kind([weight], lr=0.1, weight_decay=0)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 400)
        for _ in range(400):
            optimiser.zero_grad()
            (loss := (factor @ (weight - wanted)).abs().square().sum()).backward()
            optimiser.step()
            schedule.step()
        losses.append(float(loss.detach()))
    assert losses[0] < losses[1] / 100


def test_soap_trains_fno_through_the_harness(project):
    optimiser = f"{CHECKOUT}/studies/soap.py:SOAP"
    options = TINY | {"epochs": 20, "learning_rate": 0.03, "optimiser": optimiser}
    opbench.run(models="fno", set="fno.width=8", **options)
    curve = only_record().train_curve
    assert curve[-1] < curve[0] / 2


@pytest.mark.external
def test_the_example_study_goes_to_a_pdf(project):
    result = command("run", str(CHECKOUT / "examples/paper.toml"), "--jobs", "2")
    assert result.returncode == 0, result.stderr
    folder = Path("results/paper")
    errors = pd.read_csv(folder / "results.csv").groupby(["problem", "model"]).test_rel_l2.mean()
    assert len(errors) == 8 and (errors[:, "ours"] < errors[:, "linear"]).all()
    for program in ("pdflatex", "bibtex", "pdflatex", "pdflatex"):
        flags = [] if program == "bibtex" else ["-halt-on-error", "-interaction=nonstopmode"]
        subprocess.run([program, *flags, "preview"], cwd=folder, check=True, capture_output=True)
    log = (folder / "preview.log").read_text(errors="replace")
    assert "undefined" not in log and "Overfull" not in log
    assert (folder / "table-tuning.tex").exists() and (folder / "preview.pdf").stat().st_size
