"""Which models a command means: those of a sweep, and those whose files have moved."""

from pathlib import Path

import pytest

import opbench
from opbench.study.runner import open_study
from tests.config.studies import recorded_queues
from tests.studies import TINY, command, only_record, records, table

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project", "hurried")]


@pytest.fixture
def queues(monkeypatch):
    return recorded_queues(monkeypatch)


def test_a_sweep_over_a_recipes_field_is_of_every_model():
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
    record = records()["a[batch_size=5]", 16, 0]
    assert (record.model.recipe.batch_size, record.protocol.recipe.batch_size) == (5, 20)


def test_sweep_with_out_alone_adds_a_seed_to_the_folders_own_sweep():
    opbench.sweep(**TINY, models="net.py:build", param="net.width=2,3")
    result = command("sweep", "--out", "out", "--seeds", "1")
    assert result.returncode == 0, result.stderr
    assert set(records()) == {
        (f"net.py:build[width={width}]", 16, seed) for width in (2, 3) for seed in (0, 1)
    }


def test_a_sweep_that_names_no_option_is_the_papers():
    plan = opbench.sweep("burgers", dry_run=True)
    assert set(plan.model) == {f"mcno[samples={count}]" for count in (25, 50, 75, 100, 150, 200)}
    assert set(plan.resolution) == {256}


@pytest.mark.parametrize(("alias", "name"), [("ours=", "ours"), ("", "net.py:build")])
def test_a_model_whose_file_has_moved_keeps_its_result_settings_and_label(queues, alias, name):
    first = {"set": {f"{name}.width": 2}, "label": {name: "Our model"}}
    opbench.run(**TINY, models=f"{alias}net.py:build", **first)
    key = only_record().key
    Path("src").mkdir()
    Path("net.py").rename("src/net.py")

    result = command("run", "--out", "out", "--models", f"{alias}src/net.py:build")
    assert (result.returncode, "Plan: 0 of 1" in result.stdout) == (0, True), result.stderr
    assert (only_record().key, "Our model" in table()) == (key, True)

    assert opbench.unwrap(opbench.load("out")).lift.out_channels == 2
    opbench.run(out="out", seeds=1)
    assert queues[1:] == [[f"{name} s=16 seed 1"]]
    added = records()[name, 16, 1].model
    assert (added.options["width"], added.label) == (2, "Our model")


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ('a = { like = "b" }\nb = { like = "a" }', "a is like b is like a"),
        ('a = { like = "a" }', "round in a circle"),
        ('a = { like = "fon" }\nfno = {}', "names no model 'fon'.*choose from fno"),
        ('a = { like = "fno", source = "fno" }\nfno = {}', "does not go with models.a.source"),
        ('a = { like = "fno" }\nfno = { param = { width = [2, 4] } }', "which is swept"),
        ('fno = { keeps = ["rate"] }', "models.fno.keeps should be among"),
    ],
)
def test_a_models_table_that_makes_no_sense_is_refused(tables, message, project):
    Path("paper.toml").write_text(f'data = "waves.npz"\n[models]\n{tables}')
    with pytest.raises(opbench.InputError, match=message):
        open_study({"study": "paper.toml"})
