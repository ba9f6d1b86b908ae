"""Study files, and the one that every results folder keeps."""

import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import opbench
from opbench.study.local import Local
from tests.studies import CHECKOUT, TINY, command, error_of, records, table, waves

pytestmark = pytest.mark.usefixtures("project", "hurried")

PAPER = """
seeds = [0, 1]
transfer = "none"

[recipe]
epochs = 2
optimiser = "adamw"

[problems.waves]
data = "../waves.npz"
resolutions = [16]

[problems.kdv]
suite = "kdv"
resolutions = [16]
train_size = 20
test_size = 2
epochs = 1
set = { ours.width = 3 }

[models.linear]

[models.ours]
source = "../net.py:build"
label = "Ours & theirs"
latex = 'Ours ($\\gamma = 1$)'
set = { width = 2, learning_rate = 3e-4 }

[quoted.lsm]
label = "LSM"
cite = "wu2023lsm"
errors = { waves = 0.1535 }
"""


def write(text=PAPER, **options):
    Path("paper").mkdir(exist_ok=True)
    Path("paper/paper.toml").write_text(text, **{"encoding": "utf-8", **options})
    return "paper/paper.toml"


@pytest.fixture
def queues(monkeypatch):
    """The runs of each queue that was trained."""
    log, train = [], Local.train

    def logged(local, runs, *arguments):
        log.append(sorted(map(str, runs)))
        return train(local, runs, *arguments)

    monkeypatch.setattr(Local, "train", logged)
    return log


def test_a_study_is_one_queue_with_a_folder_for_each_problem_and_an_overview(queues):
    frame = opbench.run(write(), out="out")
    assert [len(queue) for queue in queues] == [8]
    assert frame.groupby("problem").size().to_dict() == {"kdv": 4, "waves": 4}
    ours = {name: records(f"out/{name}")["ours", 16, 1].operator for name in ("waves", "kdv")}
    assert [(each.options["width"], each.recipe.epochs) for each in ours.values()] == [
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


def test_flags_override_the_file_and_choose_among_its_rows():
    plan = opbench.run(write(), models="ours", seeds=5, set="ours.width=7", dry_run=True)
    assert (set(plan.model), set(plan.seed), len(plan)) == ({"ours"}, {5}, 2)
    assert plan.parameters.nunique() == 1
    assert not Path("results").exists()


def test_a_problem_may_list_its_rows():
    study = write(PAPER.replace("set = { ours.width = 3 }", 'models = ["linear"]'))
    for models, count in {None: 6, "ours": 2, "ours,fno": 6}.items():
        assert len(opbench.run(study, models=models, dry_run=True)) == count


def test_a_file_saved_on_windows_reads_the_same():
    plain = opbench.run(write(), dry_run=True)
    text = PAPER.replace('"../waves.npz"', r"'..\waves.npz'").replace('"../net.py', r'"..\\net.py')
    study = write(text, encoding="utf-8-sig", newline="\r\n")
    pd.testing.assert_frame_equal(opbench.run(study, dry_run=True), plain)
    with pytest.raises(opbench.InputError, match="not UTF-8"):
        opbench.run(write(encoding="utf-16"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epochs = 2", "epoch = 2", r"recipe\.epoch; did you mean epochs"),
        ("epochs = 2", "epochs = 0", r"recipe\.epochs should be greater than 0"),
        ("epochs = 1", 'epochs = "many"', r"problems\.kdv\.epochs should be"),
        ("epochs = 1", "jobs = 2", r"problems\.kdv\.jobs; it belongs at the top"),
        ('"adamw"', '"sgd"', r"recipe\.optimiser should be adam, adamw or file"),
        ("train_size", "train-size", "did you mean train_size"),
        ("seeds", 'highlight = ["our"]\nseeds', "highlight names no row"),
        ("seeds", "seed", "did you mean seeds"),
        ("[models.linear]", "[models.linear]\nwidth = 2", r"models\.linear\.width; .* set = "),
        ("[models.linear]", "[models.lineal]", r"models\.lineal: unknown operator"),
        ("[models.linear]", "[model.linear]", "did you mean models"),
        ('label = "Ours & theirs"', "label = 3", r"models\.ours\.label should be"),
        ("{ width = 2", "{ widht = 2", "ours has no option 'widht'"),
        ("ours.width", "our.width", "kdv: 'our' names none"),
        ("{ waves = ", "{ wave = ", r"quoted\.lsm\.errors\.wave names no problem"),
        ("0.1535", '"low"', r"quoted\.lsm\.errors\.waves should be"),
        ("../waves.npz", r"..\new.npz", "data has an escape"),
        ("../waves.npz", r"..\waves.npz", "single quotes"),
        ('suite = "kdv"', 'suite = "kdv"\nset.x = 1', "not valid TOML"),
        ('suite = "kdv"', "", "kdv: give --suite"),
    ],
)
def test_a_mistake_is_named_before_anything_trains(old, new, message):
    with pytest.raises(opbench.InputError, match=message):
        opbench.run(write(PAPER.replace(old, new)), out="out")
    assert not Path("out").exists()


def test_a_folder_gains_a_row_without_retyping_and_keeps_its_labels(queues):
    first = {"models": "net.py:build", "set": "net.width=2", "label": "net=Mine", "seeds": "0,1"}
    opbench.run(**TINY, **first, schedule="cosine")
    assert command("run", "--out", "out", "--models", "linear").returncode == 0
    assert set(records()) == {
        (name, 16, seed) for name in ("net.py:build", "linear") for seed in (0, 1)
    }
    opbench.run(**TINY, models="net.py:build", set="net.width=2", schedule="cosine")
    opbench.run(out="out", models="net.py:build")
    assert (len(queues), "Mine" in table()) == (1, True)
    opbench.run(out="out", seeds=2)
    assert queues[-1] == ["linear s=16 seed 2", "net.py:build s=16 seed 2"]

    shutil.copytree(".", "../moved")
    assert "Plan: 0 of 6" in command("run", "../moved/out/study.toml", "--dry-run").stdout


def test_ragged_and_swept_rows_repeat_exactly(queues):
    opbench.run(**{**TINY, "resolutions": "16,32"}, models="linear")
    opbench.run(**TINY, models="net.py:build", seeds="0,1")
    opbench.sweep(**TINY, models="net.py:build", param="net.width=2,3")
    opbench.run("out/study.toml", out="again")
    assert {cell: each.scores for cell, each in records("again").items()} == {
        cell: each.scores for cell, each in records().items()
    }


def test_a_folder_of_the_release_gains_a_row_too(queues):
    shutil.copytree(CHECKOUT / "tests/released", ".", dirs_exist_ok=True)
    opbench.run(out="out", models="deeponet")
    assert queues == [["deeponet s=16 seed 0"]]
    assert tomllib.loads(Path("out/study.toml").read_text())["models"]["mcno"]["set"]["width"] == 2


def test_a_users_own_study_file_is_never_overwritten():
    own = 'data = "waves.npz"\nmodels = ["linear"]\nresolutions = [16]\nout = "."  # mine\n'
    Path("study.toml").write_text(own)
    opbench.run("study.toml")
    assert (Path("study.toml").read_text(), len(records("."))) == (own, 1)
    opbench.run(**TINY, models="linear")
    edited = Path("out/study.toml").read_text() + "# a remark\n"
    Path("out/study.toml").write_text(edited)
    opbench.run(out="out")
    assert [each.read_text() for each in Path("out").glob("study.edited*")] == [edited]


def test_a_sweep_over_a_recipes_field_is_of_every_row():
    frame = opbench.sweep(
        **TINY, models="a=net.py:build,b=net.py:build", set="b.width=2", param="batch_size=5,25"
    )
    assert sorted(zip(frame.swept_from, frame.swept_value, strict=True)) == [
        ("a", 5),
        ("a", 25),
        ("b", 5),
        ("b", 25),
    ]
    assert frame.test_rel_l2.nunique() == 4
    assert records()["a[batch_size=5]", 16, 0].departures[-1] == "Batch size 5."


def test_a_sweep_over_the_training_size_keeps_its_test_rows_and_its_earlier_points():
    opbench.sweep(**TINY, models="linear", param="train_size=5,50")
    frame = opbench.sweep(out="out", param="train_size=20")
    assert sorted(frame.train_size) == [5, 20, 50]
    few, many = (opbench.test_rows(f"out/train_size-{size}") for size in (5, 50))
    assert few[1].tolist() == many[1].tolist()
    with pytest.raises(opbench.InputError, match=r"another study .*recipe"):
        opbench.sweep(**{**TINY, "epochs": 7}, models="linear", param="train_size=10")


def test_a_sweep_over_a_suites_option():
    sizes = {"train_size": 20, "test_size": 4, "resolutions": 256, "transfer": "none", "out": "out"}
    opbench.sweep("burgers", models="linear,solver", param="suite.viscosity=0.05,0.5", **sizes)
    errors = pd.read_csv("out/results.csv").set_index(["model", "swept_value"]).test_rel_l2
    assert errors["linear", 0.05] > 2 * errors["linear", 0.5]
    # The solver is told the equation of the data.
    assert errors["solver"].max() < 1e-3
    assert "viscosity 0.5 instead of 0.1" in table(next(Path("out").glob("suite.viscosity-0.5*")))


def test_the_scored_rows_give_the_tables_number():
    opbench.run(**{**TINY, "normalise": True}, models="net.py:build")
    inputs, targets = opbench.test_rows("out")
    np.testing.assert_allclose(targets[:, 0], waves()["output"][-10:, ::2], rtol=1e-6)
    for name in ("net", "build", "net.py:build", "./net.py:build"):
        model = opbench.load("out", name)
    assert error_of(model) == pytest.approx(next(iter(records().values())).scores.mean())
    assert (model(inputs).shape, type(opbench.unwrap(model)).__name__) == (targets.shape, "Net")
    assert opbench.unwrap(opbench.unwrap(model)) is opbench.unwrap(model)
    np.savez("waves.npz", **waves(seed=1))
    with pytest.raises(opbench.InputError, match="another protocol"):
        opbench.test_rows("out")


def test_report_chooses_rows_and_joins_folders():
    for out, seeds in {"mine": "0", "theirs": "1,2"}.items():
        opbench.run(**{**TINY, "out": out}, models="linear,net.py:build", seeds=seeds)
    before = table("mine")
    words = "--models net --label net=Ours --digits 2 --columns error,parameters"
    words += " --highlight net --out both"
    result = command("report", "mine", "theirs", *words.split())
    assert result.returncode == 0, result.stderr
    assert ("Ours" in table("both"), "Linear" in table("both"), table("mine")) == (
        True,
        False,
        before,
    )
    assert sorted(pd.read_csv("both/results.csv").query("model != 'linear'").seed) == [0, 1, 2]
    for bad in (["mine", "theirs"], ["mine", "--columns", "size"], ["mine", "--models", "other"]):
        assert command("report", *bad).returncode == 2


def test_a_study_may_stand_in_its_own_results_folder_and_its_records_need_no_file():
    own = 'out = "."\nmodels = ["linear"]\n[problems.a]\ndata = "waves.npz"\n'
    Path("study.toml").write_text(own)
    assert set(opbench.run("study.toml").problem) == {"a"}
    assert (Path("study.toml").read_text(), Path("table.tex").exists()) == (own, True)
    shutil.copytree("a/records", "bare/records")
    assert command("report", "bare").returncode == 0


def test_what_is_deleted_from_the_file_or_relabelled_leaves_the_tables():
    text = PAPER.replace("seeds = [0, 1]", 'highlight = "ours"')
    opbench.run(write(text), out="out")
    opbench.run(out="out", label="ours=By flag")
    assert all("By flag" in Path(each, "tabular.tex").read_text() for each in ("out", "out/kdv"))
    opbench.run(write(text), out="out")
    edited = re.sub(r"\[quoted.*|(label|latex) = [^\n]*", "", text, flags=re.S)
    frame = opbench.run(write(edited.replace("problems.kdv", "problems.renamed")), out="out")
    assert set(frame.problem) == {"waves", "renamed"}
    latex = Path("out/tabular.tex").read_text()
    assert "ours" in latex and not any(each in latex for each in ("gamma", "LSM", "Ours"))
    assert "another recipe" in Path("out/table.tex").read_text()
