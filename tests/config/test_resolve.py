"""What a command asks of a folder that has results already."""

import re
from pathlib import Path

import pytest

import opbench
from opbench.store.records import read_records
from tests.config.studies import PAPER, recorded_queues, write_paper
from tests.studies import TINY, records, table

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project", "hurried")]

EDITED = """
epochs = 2
seeds = [0]
columns = ["error"]  # Times differ from run to run.
transfer = "none"

[problems.p]
data = "waves.npz"
resolutions = [16]
# models = ["persistence", "swept"]

[problems.q]
data = "waves.npz"
resolutions = [16]
train_size = 30
models = ["persistence"]

[models.persistence]

[models.draft]
source = "net.py:build"
label = "Ours"

[models.swept]
source = "net.py:build"
param = { width = [2, 3] }
"""
# Its count of parameters depends on the grid.
DENSE = """
import opbench
from torch import nn

@opbench.declare(size_option="width")
def build(task, *, width: int = 3):
    return nn.Sequential(nn.Linear(task.grid[0], width), nn.Linear(width, task.grid[0]))
"""


def tables(root):
    """The overview's table, and that of the problem that is edited."""
    # A problem's caption says whether its runs were timed, which depends on the machine's load.
    return [table(root), *(line for line in table(f"{root}/p").splitlines() if line[:1] == "|")]


@pytest.fixture
def queues(monkeypatch):
    return recorded_queues(monkeypatch)


def test_what_is_deleted_from_a_study_file_or_relabelled_leaves_the_tables():
    text = PAPER.replace("seeds = [0, 1]", 'highlight = "ours"')
    opbench.run(write_paper(text), out="out")
    opbench.run(out="out", label="ours=By flag")
    assert all("By flag" in Path(item, "tabular.tex").read_text() for item in ("out", "out/kdv"))
    opbench.run(write_paper(text), out="out")
    edited = re.sub(r"\[quoted.*|(label|latex) = [^\n]*", "", text, flags=re.S)
    frame = opbench.run(write_paper(edited.replace("problems.kdv", "problems.renamed")), out="out")
    assert set(frame.problem) == {"waves", "renamed"}
    latex = Path("out/tabular.tex").read_text()
    assert "ours" in latex and not any(item in latex for item in ("gamma", "LSM", "Ours"))
    assert "another recipe" in Path("out/table.tex").read_text()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("models.draft", "models.ours"),
        ("seeds = [0]", "seeds = [1]"),
        ("resolutions = [16]", "resolutions = [32]"),
        ("# models", "models"),
        ("width = [2, 3]", "width = [2]"),
    ],
    ids=["renamed model", "replaced seed", "replaced resolution", "limited", "dropped value"],
)
def test_an_edited_study_file_gives_the_tables_of_a_fresh_folder(queues, old, new):
    Path("study.toml").write_text(EDITED)
    opbench.run("study.toml", out="out")
    first_tables, first_records = tables("out"), records("out/p")
    assert "rank" in table().lower()

    Path("study.toml").write_text(EDITED.replace(old, new, 1))
    opbench.run("study.toml", out="out")
    opbench.run("study.toml", out="fresh")
    assert tables("out") == tables("fresh")
    assert records("out/p").keys() == records("fresh/p").keys() != first_records.keys()

    # The old records and their weights stay, and the folder's own file does not bring them back.
    aside, damaged = read_records(Path("out/p/records/superseded"))
    kept = {record.key for record in (*aside.values(), *records("out/p").values())}
    assert not damaged and kept >= {record.key for record in first_records.values()}
    queues.clear()
    opbench.run(out="out")
    assert tables("out") == tables("fresh")

    Path("study.toml").write_text(EDITED)
    opbench.run("study.toml", out="out")
    assert (queues, tables("out")) == ([], first_tables)
    for name, resolution, seed in first_records:
        opbench.load("out/p", name, resolution, seed)


def test_a_value_that_is_dropped_from_a_study_files_series_leaves_its_tables(queues):
    text = 'data = "waves.npz"\nmodels = ["linear"]\nparam = { train_size = [5, 20] }\n'
    Path("series.toml").write_text(text)
    opbench.run("series.toml", out="out")
    Path("series.toml").write_text(text.replace("5, 20", "20"))
    assert list(opbench.run("series.toml", out="out").train_size) == [20]
    Path("series.toml").write_text(text)
    assert sorted(opbench.run("series.toml", out="out").train_size) == [5, 20]
    assert len(queues) == 1
    # A flag adds to what the file asks for.
    frame = opbench.sweep("series.toml", out="out", param="train_size=10")
    assert sorted(frame.train_size) == [5, 10, 20]


@pytest.mark.parametrize(
    "flags", [{"models": "linear"}, {"seeds": 1}, {"resolutions": 128}], ids=min
)
def test_flags_that_narrow_a_study_file_take_nothing_out_of_its_table(queues, flags):
    sizes = "train_size = 20\ntest_size = 2\nseeds = [0, 1]\ntransfer = 'none'\n"
    text = f'suite = "kdv"\npreset = "quick"\nmodels = ["linear", "persistence"]\n{sizes}'
    Path("kdv.toml").write_text(text)
    opbench.run("kdv.toml", out="out")
    before = records().keys()
    assert len({resolution for _, resolution, _ in before}) > 1
    opbench.run("kdv.toml", out="out", **flags)
    assert (records().keys(), len(queues)) == (before, 1)


def test_flags_and_a_folders_own_file_only_add_but_an_edited_one_decides():
    opbench.run(**TINY, models="linear")
    opbench.run(**TINY, models="persistence", seeds=1)
    opbench.run("out/study.toml")
    assert set(records()) == {("linear", 16, 0), ("persistence", 16, 1)}
    saved = Path("out/study.toml").read_text()
    Path("out/study.toml").write_text(saved.partition("[models.persistence]")[0])
    opbench.run(out="out")
    assert set(records()) == {("linear", 16, 0)}


@pytest.mark.parametrize("option", [{"match_parameters": 2000}, {"tune": 2}], ids=min)
def test_a_coarser_resolution_changes_no_sizes_or_winners_when_a_command_is_repeated(
    queues, option
):
    Path("dense.py").write_text(DENSE)
    options = {**TINY, "models": "dense.py:build", "epochs": 1, "transfer": "none", **option}
    opbench.run(**{**options, "resolutions": 32})
    first = records()["dense.py:build", 32, 0]
    queues.clear()
    for _ in range(2):
        opbench.run(**{**options, "resolutions": [16, 32]})
    opbench.run(out="out")
    assert queues == [["dense.py:build s=16 seed 0"]]
    assert records()["dense.py:build", 32, 0] == first
    assert records()["dense.py:build", 16, 0].model.options == first.model.options


def test_load_takes_a_dropped_seed_only_when_it_is_named():
    text = 'data = "waves.npz"\nresolutions = [16]\nmodels = ["linear"]\nseeds = [0, 1]\n'
    for seeds in ("0, 1", "0, 2"):
        Path("seeds.toml").write_text(text.replace("0, 1", seeds))
        opbench.run("seeds.toml", out="out")
    with pytest.raises(opbench.InputError, match="choose a seed from 0, 2"):
        opbench.load("out", "linear")
    opbench.load("out", "linear", seed=1)
