"""The order and labels of models, views, and LaTeX labels."""

import random
import re

import pytest

from opbench.core.errors import InputError
from opbench.core.io import digest
from opbench.core.recipe import Recipe
from opbench.report import View, write_tables
from tests.report.synthetic import (
    cells,
    cut,
    paper_study,
    protocol,
    raised,
    record,
    save,
    swept,
    table_of,
    written,
)


def test_models_have_one_order_and_distinct_labels(tmp_path):
    names = ["fno", "mcno", "Alpha", "beta", "gamma", "linear", "solver"]
    records = [
        record(name, model={"label": "Net"} if name in ("beta", "gamma") else {}) for name in names
    ]
    random.Random(0).shuffle(records)
    rows, _ = table_of(tmp_path, records)
    assert list(rows) == ["FNO", "MCNO", "ALPHA", "Net (beta)", "Net (gamma)", "LINEAR", "SOLVER"]
    assert list(write_tables(tmp_path).frame["model"]) == names


def mixed_models():
    mine = record("net.py:build", model={"label": "Net", "source": "../net.py:build"})
    return [record("fno", error=0.001), record("wno"), mine, swept(25), swept(50)]


def test_a_view_chooses_orders_and_relabels_models_and_columns(tmp_path):
    view = {"models": ("net", "mcno"), "labels": {"mcno": "MC", "build": "Ours & co"}}
    source = written(tmp_path, mixed_models(), columns=("error", "parameters"), **view)
    assert cells(tmp_path / "table.md") == {
        name: ["**0.0100**", "1,663,681"] for name in (r"Ours \& co", "MC (N=25)", "MC (N=50)")
    }
    assert source.index(r"Ours \& co") < source.index("MC (N=25)")
    assert "FNO" not in (tmp_path / "setup.tex").read_text()
    frame = write_tables(tmp_path, view=View(**view)).frame
    assert list(frame.label) == ["Ours & co", "MC", "MC", "WNO", "FNO"]


def test_order_and_latex_pass_over_unknown_names(tmp_path):
    latex = {"mcno": r"$\mu$", "absent": "x"}
    source = written(tmp_path, mixed_models(), order=("absent", "fno"), latex=latex)
    assert list(cells(tmp_path / "table.md"))[:3] == ["FNO", "WNO", "MCNO (N=25)"]
    assert r"{$\mu$ (N=25)} &" in source


@pytest.mark.parametrize("view", [{"models": ["x"]}, {"labels": {"x": "X"}}, {"highlight": ["x"]}])
def test_a_name_that_no_model_has_is_refused_with_the_models(tmp_path, view):
    with pytest.raises(InputError, match=r"'x' names none.*wno, fno, mcno, .*net\.py:build"):
        written(tmp_path, mixed_models(), **view)


def test_a_stem_that_two_models_have_is_refused(tmp_path):
    with pytest.raises(InputError, match="several"):
        written(tmp_path, [record("net.py:a"), record("net.py:b")], models=("net",))


def test_latex_labels_are_unique_across_folders(tmp_path):
    studies = [
        paper_study(seeds=(0,)),
        [record(protocol=protocol(suite="kdv"))],
        [record(protocol=protocol(train_size=50))],
        [swept(25)],
        [
            record(name, protocol=protocol(suite="数据"), transfer={8: raised("no")})
            for name in "甲乙"
        ],
    ]
    for number, records in enumerate(studies):
        write_tables(save(tmp_path / str(number), records))
    source = "".join(path.read_text("ascii") for path in tmp_path.glob("*/*.tex"))
    labels = re.findall(r"\\label\{(.*)\}", source)
    assert len(labels) == len(set(labels)) == source.count(r"\caption") + len(studies)


def label_in(directory, records):
    return re.search(r"\\label\{tab:(.*)\}", written(directory, records))[1]


def test_two_folders_of_one_protocol_have_two_labels(tmp_path):
    names = ["burgers", "burgers-quick", "a_b", "a-b", "甲", "乙", "one/burgers", "two/burgers"]
    for study in ("one", "two"):
        (tmp_path / study).mkdir()
        (tmp_path / study / "study.toml").write_text("[problems.burgers]\n", "utf-8-sig")
    labels = [label_in(tmp_path / name, [record()]) for name in names]
    assert len(set(labels)) == len(names)
    assert labels[-1].startswith("burgers-errors-two-burgers-")


def test_a_folder_that_opbench_named_keeps_its_labels(tmp_path):
    short = protocol(cuts=(cut("epochs", 10, 500),), recipe=Recipe(epochs=10))
    spelled = f"burgers-10epochs-1000rows-{digest(short.identity())[:6]}"
    for name, run, sweeps in [
        ("burgers", record(), []),
        ("burgers-quick", record(protocol=short), []),
        (spelled, record(protocol=short), []),
        ("burgers-sweep-mcno.samples", swept(25), [("mcno", "samples")]),
    ]:
        mark = digest([run.protocol.identity(), sweeps, ""])[:6]
        # A run that was added with --out has another default folder.
        records = [run.replaced(default_folder=name), run.replaced(seed=1, default_folder="other")]
        assert label_in(tmp_path / name, records) == f"burgers-errors-{mark}"
        assert label_in(tmp_path / f"{name}-copy", records) != f"burgers-errors-{mark}"
