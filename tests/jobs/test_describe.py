"""A model's options and recipe: what its operator declares, what overrides that, and its size."""

import re
from pathlib import Path

import pytest
import torch

import opbench
from opbench.config.names import registered
from opbench.core.contract import declaration_of
from opbench.jobs.describe import nearest_size, search_of
from opbench.plugins.registry import find_plugin
from opbench.plugins.signatures import parameters_of
from opbench.study.runner import open_study, run_study
from opbench.training.model import build_model
from tests.config.studies import SEARCHED
from tests.studies import CHECKOUT, TINY, built_in, only_record, table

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


def planned(**options):
    """The models of a dry run's first problem, by name."""
    plan = run_study(options | {"dry_run": True}).plans[0]
    return {planned.run.model.name: planned.run.model for planned in plan.runs}


def test_a_users_declared_recipe_outlasts_the_shared_one_but_not_the_models_own():
    opbench.run(**MINE, optimiser="adam", clip=2, schedule="cosine", set={"mine.warmup": 0.2})
    recipe = only_record().model.recipe
    assert (recipe.optimiser, recipe.clip, recipe.learning_rate) == ("adamw", 0.5, 0.01)
    assert (recipe.schedule, recipe.warmup) == ("cosine", 0.2)
    for text in (table(), Path("out/setup.tex").read_text()):
        assert "Optimiser adamw." in text
        assert "Clip 0.5." in text


@pytest.mark.parametrize(
    ("options", "rate"),
    [
        ({}, 5e-3),
        ({"preset": "quick"}, 5e-3),
        ({"learning_rate": 1e-3}, 1e-3),
        ({"learning_rate": 0.05, "sizes": "published"}, 0.05),
        ({"learning_rate": 0.05, "set": "gno.learning_rate=0.2"}, 0.2),
    ],
)
def test_what_the_user_states_beats_what_a_built_in_declares(options, rate):
    (model,) = planned(**{**MINE, "models": "gno", "debug": True}, **options).values()
    assert (model.recipe.learning_rate, model.recipe.normalise) == (rate, False)


def test_a_presets_recipe_is_no_statement_and_a_control_keeps_the_datas_units():
    options = {"preset": "quick", "normalise": True, "debug": True}
    found = planned(suite="darcy", models="transolver,persistence", train_size=2, **options)
    assert found["transolver"].recipe.batch_size == 4
    assert not found["persistence"].recipe.normalise


def test_a_folder_keeps_what_was_stated_for_each_model():
    small = {**MINE, "debug": True, "sizes": "quick", "train_size": 4}
    opbench.run(**{**small, "models": "stated=gno"}, learning_rate=1e-3)
    opbench.run(**{**small, "models": "declared=gno"})

    def rates(**options):
        models = planned(out="out", debug=True, **options)
        return {name: model.recipe.learning_rate for name, model in models.items()}

    assert rates() == {"stated": 1e-3, "declared": 5e-3}
    assert rates(learning_rate=1e-3) == {"stated": 1e-3, "declared": 1e-3}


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


@pytest.mark.parametrize(("gpus", "width"), [(0, 6), (1, 9)])
def test_published_on_gpu_takes_the_published_sizes_on_a_gpu_alone(gpus, width, monkeypatch):
    # A dry run for a cluster needs no GPU here, and submits nothing.
    monkeypatch.setattr("opbench.study.slurm.require_slurm", lambda *_: None)
    (model,) = planned(**MINE, sizes="published-on-gpu", slurm=True, gpus=gpus).values()
    assert model.options["width"] == width


def test_the_papers_study_asks_for_the_graph_operators_published_sizes_on_a_gpu():
    study, _ = open_study({"study": CHECKOUT / "studies/mcno.toml", "models": "gno,lno,mgno"})
    models = study.experiments[0].models
    assert {model.sizes for model in models} == {"published-on-gpu"}
    assert not any(model.stated for model in models)
    builds = [built_in(model.name) for model in models]
    published = [declaration_of(build).defaults_for["published"]["width"] for build in builds]
    reduced = [parameters_of(build)["width"].default for build in builds]
    assert (reduced, published) == ([32, 24, 16], [64, 32, 64])


def test_models_are_sized_alike_or_say_that_they_cannot_be(capsys):
    Path("mine.py").write_text(SEARCHED)
    options = {
        **TINY,
        "epochs": 1,
        "models": "mine.py:build,fixed=mine.py:build,net.py:build,linear",
    }
    frame = opbench.run(**options, match_parameters=400, set="fixed.width=2")
    counts = frame.set_index("model").parameters
    assert (counts["mine.py:build"], counts["fixed"]) == (400, 7)
    printed = capsys.readouterr().out
    assert "mine.py:build has 400 parameters\n" in printed
    assert printed.count("cannot be sized to 400") >= 2
    assert "cannot be sized to 400" in table()


def test_a_model_that_skips_the_coarsest_grid_is_sized_on_the_next(capsys):
    options = {"models": "cno", "resolutions": "15,22", "dry_run": True}
    opbench.run("darcy", **options, match_parameters=500_000)
    printed = capsys.readouterr().out
    assert "cno at s=15: skipped" in printed
    count = re.search(r"cno has ([\d,]+) parameters\n", printed)[1]
    assert int(count.replace(",", "")) == pytest.approx(500_000, rel=0.1)


@pytest.mark.parametrize("name", sorted(set(registered()) - {"linear", "persistence", "solver"}))
def test_every_built_in_declares_a_space_that_builds_and_a_size_that_turns(name):
    build, task = built_in(name), opbench.Task((256,))
    declared = declaration_of(build)

    def count(**options):
        return build_model(build, task, options, seed=0, normalise=False).real_parameter_count()

    assert len(declared.search) == 3
    assert all(
        count(**{option: value}) for option, values in declared.search.items() for value in values
    )
    size = nearest_size(lambda size: count(**{declared.size_option: size}), 300_000)
    assert count(**{declared.size_option: size}) == pytest.approx(300_000, rel=0.1)


@pytest.mark.parametrize(
    ("name", "grid"),
    [(name, (64, 64)) for name in ("fno", "fno-modern", "mwt", "uno", "wno")]
    + [(name, (32, 32, 32)) for name in ("fno", "fno-modern", "uno")],
)
def test_the_largest_trial_fits_in_memory_beyond_one_dimension(name, grid):
    with find_plugin(name).imported() as code, torch.device("meta"):
        largest = {
            option: max(values) for option, values in search_of(code, len(grid), name).items()
        }
        model = build_model(code.build, opbench.Task(grid), largest, seed=0, normalise=False)
    # With its gradient and Adam's moments, 2.4 GB.
    assert model.real_parameter_count() < 150_000_000
