"""Studies of several problems, and sweeps whose values each need a folder."""

from pathlib import Path

import pandas as pd
import pytest

import opbench
from tests.config.studies import recorded_queues, write_paper
from tests.studies import TINY, command, records, table

pytestmark = pytest.mark.usefixtures("project", "hurried")


@pytest.fixture
def queues(monkeypatch):
    return recorded_queues(monkeypatch)


def test_a_study_is_one_queue_with_a_folder_for_each_problem_and_an_overview(queues):
    frame = opbench.run(write_paper(), out="out")
    assert [len(queue) for queue in queues] == [8]
    assert frame.groupby("problem").size().to_dict() == {"kdv": 4, "waves": 4}
    ours = {name: records(f"out/{name}")["ours", 16, 1].model for name in ("waves", "kdv")}
    assert [(model.options["width"], model.recipe.epochs) for model in ours.values()] == [
        (2, 2),
        (3, 1),
    ]
    assert (ours["kdv"].recipe.optimiser, ours["kdv"].recipe.learning_rate) == ("adamw", 3e-4)
    latex = Path("out/table.tex").read_text()
    assert latex.index("Linear") < latex.index(r"Ours ($\gamma = 1$)") < latex.index("wu2023lsm")
    assert r"Ours \& theirs" in table() and "0.1535" in table()

    # Its own files repeat it, from anywhere, and so does `report`.
    assert command("report", "out").returncode == 0
    for study in ("out/study.toml", "out/waves/study.toml"):
        opbench.run(study)
    assert (len(queues), Path("out/table.tex").read_text()) == (1, latex)
    again = opbench.run("out/study.toml", out="again")
    pd.testing.assert_series_equal(again.test_rel_l2, frame.test_rel_l2)

    opbench.run(out="out", models="other=net.py:build", seeds=0)
    assert queues[-1] == ["kdv: other s=16 seed 0", "waves: other s=16 seed 0"]
    assert r"\gamma" in Path("out/table.tex").read_text() and "0.1535" in table()
    opbench.run(out="out")
    assert len(queues) == 3

    # One of its folders is no way around the overview.
    opbench.run(out="out/kdv", models="deeponet", seeds=0)
    assert "DeepONet" in table() and "deeponet" in Path("out/study.toml").read_text()


def test_a_sweep_over_the_training_size_keeps_its_test_samples_and_its_earlier_points():
    opbench.sweep(**TINY, models="linear", param="train_size=5,50")
    frame = opbench.sweep(out="out", param="train_size=20")
    assert sorted(frame.train_size) == [5, 20, 50]
    few, many = (opbench.test_rows(f"out/train_size-{size}") for size in (5, 50))
    assert few[1].tolist() == many[1].tolist()
    with pytest.raises(opbench.InputError, match=r"another study .*recipe"):
        opbench.sweep(**{**TINY, "epochs": 7}, models="linear", param="train_size=10")


def test_a_sweep_over_a_suites_option_changes_the_data_and_the_solver():
    sizes = {"train_size": 20, "test_size": 4, "resolutions": 256, "transfer": "none", "out": "out"}
    opbench.sweep("burgers", models="linear,solver", param="suite.viscosity=0.05,0.5", **sizes)
    errors = pd.read_csv("out/results.csv").set_index(["model", "swept_value"]).test_rel_l2
    assert errors["linear", 0.05] > 2 * errors["linear", 0.5]
    # The solver is told the equation of the data.
    assert errors["solver"].max() < 1e-3
    assert "viscosity 0.5 instead of 0.1" in table(next(Path("out").glob("suite.viscosity-0.5*")))
