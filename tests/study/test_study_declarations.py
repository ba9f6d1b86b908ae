"""What an operator declares of its recipe and sizes, and what overrides that."""

from pathlib import Path

import pytest

import opbench
from opbench.config.resolve import request_of, singles_of
from opbench.study.local import Local
from opbench.study.study import Machine, Study
from tests.studies import CHECKOUT, TINY, only_record, table

pytestmark = pytest.mark.usefixtures("project", "hurried")

DECLARED = """
import opbench, torch

@opbench.declare(
    learning_rate=0.01,
    recipe={"optimiser": "AdamW", "clip": 0.5},
    defaults_for={
        "1-D": {"width": 6, "warmup": 0.1},
        "quick": {"width": 2, "reach": 5},
        "quick 1-D": {"reach": 1},
        "quick 2-D": {"width": 1},
        "published": {"width": 9, "learning_rate": 0.002},
    },
)
def build(task, *, width: int = 4, reach: int = 3):
    wide = torch.nn.Conv1d(1, width, reach, padding="same")
    return torch.nn.Sequential(wide, torch.nn.GELU(), torch.nn.Conv1d(width, 1, 1))
"""
MINE = {**TINY, "epochs": 1, "models": "mine.py:build", "transfer": "none"}


@pytest.fixture(autouse=True)
def mine(project):
    Path("mine.py").write_text(DECLARED)


def planned(device="cpu", **options):
    """The rows of the first problem, by name."""
    machine = Machine(Local(debug=True), {device: device}, 1, float("inf"))
    study = Study(next(singles_of(request_of(options))), machine)
    return {present.info.name: present.info for _, present in study.plan.described}


def test_a_declared_recipe_outlasts_the_shared_one_but_not_the_rows_own():
    opbench.run(**MINE, optimiser="adam", clip=2, schedule="cosine", set={"mine.warmup": 0.2})
    recipe = only_record().operator.recipe
    assert (recipe.optimiser, recipe.clip, recipe.learning_rate) == ("adamw", 0.5, 0.01)
    assert (recipe.schedule, recipe.warmup) == ("cosine", 0.2)
    for text in (table(), Path("out/setup.tex").read_text()):
        assert "Optimiser adamw." in text
        assert "Clip 0.5." in text


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"recipe": {"epochs": 9}}, "cannot set 'epochs'; choose from batch_size"),
        ({"recipe": {"clip": -1}}, "clip=-1 is not valid: it should be greater than 0"),
        ({"recipe": {"loss": "mine.py:loss"}}, "--set MODEL.loss=mine.py:loss"),
        ({"recipe": "adamw"}, "should be such as"),
        ({"recipe": {"learning_rate": 1}, "learning_rate": 2}, "both by itself and in recipe"),
    ],
)
def test_a_bad_recipe_is_refused(fields, message):
    with pytest.raises(opbench.InputError, match=message):
        opbench.declare(**fields)


@pytest.mark.parametrize(
    ("options", "width", "reach", "rate"),
    [
        ({}, 6, 3, 0.01),
        ({"preset": "quick"}, 2, 1, 0.01),
        ({"preset": "quick", "set": {"mine.width": 3}}, 3, 1, 0.01),
        ({"preset": "quick", "sizes": "default"}, 6, 3, 0.01),
        ({"sizes": "published"}, 9, 3, 0.002),
    ],
)
def test_named_sizes_replace_the_defaults(options, width, reach, rate):
    (info,) = planned(**MINE, **options).values()
    assert info.options == {"width": width, "reach": reach}
    assert (info.recipe.learning_rate, info.recipe.warmup) == (rate, 0.1)


def test_the_table_names_the_sizes_and_the_folder_keeps_them():
    opbench.run(**MINE, preset="quick", sizes="published")
    assert "Run at its published sizes (width=9)." in table()
    assert planned(out="out")["mine.py:build"].options["width"] == 9
    assert planned(out="out", sizes="quick")["mine.py:build"].options["width"] == 2
    opbench.run(out="out", sizes="default")
    assert "sizes" not in table()
    assert planned(out="out")["mine.py:build"].options["width"] == 6


@pytest.mark.parametrize(("device", "widths"), [("cpu", [32, 24, 16]), ("cuda:0", [64, 32, 64])])
def test_the_papers_study_takes_published_sizes_on_a_gpu_alone(device, widths, monkeypatch):
    monkeypatch.setattr("opbench.study.plan.Planner._runs", lambda *_: [])
    rows = planned(device, study=CHECKOUT / "studies/mcno.toml", models="gno,lno,mgno")
    assert [each.options["width"] for each in rows.values()] == widths
