"""--preset fast: one recipe for all models, which yields to what the user gives."""

from pathlib import Path

import numpy as np
import pytest

import opbench
from opbench.config.presets import FAST_RECIPE
from opbench.core.recipe import Recipe
from opbench.study.runner import open_study, run_study
from opbench.suites import SUITES
from tests.studies import TINY, only_record, table, waves

pytestmark = pytest.mark.usefixtures("project", "hurried")

FAST = Recipe(**FAST_RECIPE)
SMALL = {**TINY, "preset": "fast", "transfer": "none", "debug": True}
del SMALL["epochs"]


def opened(**options):
    study, problems = open_study({"preset": "fast", **options})
    return study.experiments[0], *problems.values()


def recipes(**options):
    (plan,) = run_study({**SMALL, "dry_run": True, **options}).plans
    return {planned.run.model.name: planned.run.model.recipe for planned in plan.runs}


@pytest.mark.parametrize("suite", [name for name, suite in SUITES.items() if suite.data])
def test_only_the_recipe_and_the_folder_differ_from_the_full_protocol(suite):
    (fast, problem), (paper, full) = opened(suite=suite), opened(suite=suite, preset="paper")
    assert problem.folder == Path("results", f"{suite}-fast")
    assert {cut.field: cut.value for cut in problem.protocol.cuts} == FAST_RECIPE
    assert problem.protocol.replaced(recipe=full.protocol.recipe, cuts=()) == full.protocol
    assert [(one.name, one.resolutions, one.sizes) for one in fast.models] == [
        (one.name, one.resolutions, one.sizes) for one in paper.models
    ]


def test_a_users_file_has_the_recipe_too():
    np.savez("mine.npz", **waves())
    assert opened(data="mine.npz")[1].protocol.recipe == FAST.replaced(normalise=True)


def test_it_replaces_a_built_ins_optimiser_and_rate_but_not_its_batch_size():
    found = recipes(models="gno,ffno", set="ffno.weight_decay=0.5")
    assert found["gno"] == FAST
    assert found["ffno"] == FAST.replaced(batch_size=10, weight_decay=0.5)


def test_a_flag_wins_and_gives_another_folder():
    _, problem = opened(suite="burgers", learning_rate=0.002)
    assert problem.protocol.recipe == FAST.replaced(learning_rate=0.002)
    assert problem.folder != Path("results/burgers-fast")


def test_soaps_rate_and_decay_lapse_under_another_optimiser():
    usual = FAST.replaced(optimiser="adam", learning_rate=5e-3, weight_decay=Recipe().weight_decay)
    assert recipes(models="gno", optimiser="adam")["gno"] == usual
    _, problem = opened(suite="burgers", optimiser="soap")
    assert problem.protocol.recipe == FAST.replaced(optimiser="soap")


def test_they_lapse_for_one_model_too_unless_they_are_given():
    adam = FAST.replaced(optimiser="adam", learning_rate=1e-3, weight_decay=1e-4)
    settings = ["gno.optimiser=adam", "fno.optimiser=adam", "fno.learning_rate=0.01"]
    assert recipes(models="gno,fno,mcno", set=settings) == {
        "gno": adam.replaced(learning_rate=5e-3),
        "fno": adam.replaced(learning_rate=0.01),
        "mcno": FAST,
    }
    given = recipes(models="fno", set="fno.optimiser=adam", weight_decay=0.5)
    assert given == {"fno": adam.replaced(weight_decay=0.5)}


def test_a_sweep_gives_each_optimiser_its_own_decay_and_its_folder_repeats_that(capsys):
    options = {**SMALL, "models": "fno", "steps": 3, "out": "out"}
    frame = opbench.sweep(param="optimiser=adam,soap", **options).set_index("optimiser")
    assert frame.weight_decay.to_dict() == {"adam": 1e-4, "soap": 0.03}
    capsys.readouterr()
    opbench.run("out/study.toml", dry_run=True)
    assert "Plan: 0 of" in capsys.readouterr().out


@pytest.mark.parametrize("preset", ["fast", "quick"])
def test_steps_take_the_place_of_a_presets_epochs(preset):
    protocol = opened(suite="burgers", preset=preset, steps=7)[1].protocol
    assert protocol.recipe.updates(1000) == 7
    assert "epochs" not in {cut.field for cut in protocol.cuts}


def test_the_csv_has_the_epochs_that_a_budget_of_steps_began():
    frame = opbench.run(**SMALL, models="fno", train_size=20, batch_size=10, steps=5)
    assert (frame.epochs.item(), frame.steps_taken.item()) == (3, 5)


def test_its_folder_repeats_its_results_and_its_table_states_the_recipe(capsys):
    opbench.run(**{**SMALL, "models": "gno"}, steps=3)
    assert only_record().model.recipe.learning_rate == FAST.learning_rate
    assert "SOAP" in table() and "Learning rate" not in table()
    capsys.readouterr()
    opbench.run("out/study.toml", dry_run=True, debug=True)
    assert "Plan: 0 of" in capsys.readouterr().out


def test_tuning_starts_from_its_recipe():
    opbench.run(**{**SMALL, "models": "gno"}, steps=2, tune=1)
    model = only_record().model
    assert model.tuning.winner["learning_rate"] == FAST.learning_rate
    assert model.recipe.optimiser == FAST.optimiser
