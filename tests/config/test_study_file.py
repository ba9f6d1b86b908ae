"""Reading a study file: its keys, its paths, and the flags that override it."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import opbench
from tests.config.studies import PAPER, write_paper
from tests.studies import TINY, command, records

pytestmark = pytest.mark.usefixtures("project", "hurried")


def test_flags_override_a_study_file_and_choose_among_its_models():
    plan = opbench.run(write_paper(), models="ours", seeds=5, set="ours.width=7", dry_run=True)
    assert (set(plan.model), set(plan.seed), len(plan)) == ({"ours"}, {5}, 2)
    assert plan.parameters.nunique() == 1
    assert not Path("results").exists()


def test_a_problem_may_list_its_models():
    study = write_paper(PAPER.replace("set = { ours.width = 3 }", 'models = ["linear"]'))
    for models, count in {None: 6, "ours": 2, "ours,fno": 6}.items():
        assert len(opbench.run(study, models=models, dry_run=True)) == count


def test_a_study_file_saved_on_windows_reads_the_same():
    plain = opbench.run(write_paper(), dry_run=True)
    text = PAPER.replace('"../waves.npz"', r"'..\waves.npz'").replace('"../net.py', r'"..\\net.py')
    study = write_paper(text, encoding="utf-8-sig", newline="\r\n")
    pd.testing.assert_frame_equal(opbench.run(study, dry_run=True), plain)
    with pytest.raises(opbench.InputError, match="not UTF-8"):
        opbench.run(write_paper(encoding="utf-16"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epochs = 2", "epoch = 2", r"recipe\.epoch; did you mean epochs"),
        ("epochs = 2", "epochs = -1", r"recipe\.epochs should be greater than or equal to 0"),
        ("epochs = 1", 'epochs = "many"', r"problems\.kdv\.epochs should be"),
        ("epochs = 1", "jobs = 2", r"problems\.kdv\.jobs; it belongs at the top"),
        ('"adamw"', '"sgd"', r"recipe\.optimiser should be adam, adamw, .* or file"),
        ("train_size", "train-size", "did you mean train_size"),
        ("seeds", 'highlight = ["our"]\nseeds', "highlight names no model"),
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
def test_a_mistake_in_a_study_file_is_named_before_anything_trains(old, new, message):
    with pytest.raises(opbench.InputError, match=message):
        opbench.run(write_paper(PAPER.replace(old, new)), out="out")
    assert not Path("out").exists()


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


def test_a_study_may_stand_in_its_own_results_folder_and_its_records_need_no_file():
    own = 'out = "."\nmodels = ["linear"]\n[problems.a]\ndata = "waves.npz"\n'
    Path("study.toml").write_text(own)
    assert set(opbench.run("study.toml").problem) == {"a"}
    assert (Path("study.toml").read_text(), Path("table.tex").exists()) == (own, True)
    shutil.copytree("a/records", "bare/records")
    assert command("report", "bare").returncode == 0
