"""A problem's protocol and folder, and what the plan says of its data."""

import cProfile
import sys
from pathlib import Path

import pytest

import opbench
from opbench.core.protocol import Cut
from opbench.data import holding
from opbench.store.records import write_record
from opbench.study.runner import open_study
from tests.studies import (
    TINY,
    only_record,
)

pytestmark = pytest.mark.usefixtures("project", "hurried")


def problem_of(options):
    (problem,) = open_study(options)[1].values()
    return problem


@pytest.mark.parametrize(
    ("suite", "resolutions"),
    [("burgers", (256, 512, 1024, 2048, 4096, 8192)), ("kdv", (128, 256, 512, 1024))],
)
def test_a_suite_without_options_has_the_papers_protocol(suite, resolutions):
    problem = problem_of({"suite": suite})
    protocol, recipe = problem.protocol, problem.protocol.recipe
    assert (problem.resolutions, problem.folder) == (resolutions, Path("results", suite))
    assert (protocol.train_size, protocol.test_size, protocol.cuts) == (1000, 100, ())
    assert (recipe.epochs, recipe.batch_size, recipe.weight_decay) == (500, 20, 1e-4)
    assert not recipe.normalise
    quick = problem_of({"suite": suite, "preset": "quick"})
    assert quick.folder == Path("results", f"{suite}-quick")
    assert quick.protocol.cuts[0] == Cut(
        field="epochs", value=quick.protocol.recipe.epochs, usual=500
    )


def test_a_presets_recipe_is_told_and_yields_to_the_users():
    protocol = problem_of({"suite": "darcy", "preset": "quick", "batch_size": 7}).protocol
    assert (protocol.recipe.batch_size, protocol.recipe.schedule) == (7, "one-cycle")
    assert Cut(field="schedule", value="one-cycle", usual="step") in protocol.cuts
    assert problem_of({"suite": "darcy"}).protocol.cuts == ()


def test_a_folder_keeps_the_name_that_the_release_gave_it():
    problem = problem_of({"suite": "kdv", "epochs": 3, "train_size": 25, "test_size": 3})
    assert problem.folder == Path("results/kdv-3epochs-25rows-0c88d6")


def test_a_dry_run_misses_the_extra_that_the_data_needs(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "skfem", None)
    monkeypatch.setenv("OPBENCH_CACHE", str(project / "empty"))
    with pytest.raises(opbench.InputError, match="`pip install scikit-fem`"):
        opbench.run("plate", preset="quick", dry_run=True)


def test_the_plan_shows_the_transfer_grids(project, capsys):
    for transfer in (None, "none"):
        opbench.run("darcy", models="linear", resolutions=22, transfer=transfer, dry_run=True)
        shown = "on 22 x 22, 43 x 43, 85 x 85, 141 x 141, 211 x 211" in capsys.readouterr().out
        assert shown == (transfer is None)


def test_the_plan_of_a_large_suite_gives_its_size_and_needs_the_room(monkeypatch, capsys):
    options = {
        "suite": "darcy",
        "train_size": 10_000,
        "resolutions": 421,
        "models": "unet",
        "dry_run": True,
    }
    monkeypatch.setattr(holding, "free_memory", lambda: 16 * 10**9)
    monkeypatch.setattr(holding, "free_disk", lambda: 10**11)
    opbench.run(**options)
    printed = capsys.readouterr().out
    assert "will write 14.3 GB" in printed and "take 14.2 GB, too much" in printed
    monkeypatch.setattr(holding, "free_disk", lambda: 2 * 10**10)
    with pytest.raises(opbench.InputError, match=r"28\.6 GB in .*20\.0 GB is free"):
        opbench.run(**options)


def test_planning_takes_time_in_proportion_to_the_number_of_records():
    options = {**TINY, "models": "linear"}
    opbench.run(**options)
    record = only_record()

    def calls_to_plan(seeds):
        for seed in range(1, seeds):
            path = Path(f"out/records/linear-s16-seed{seed}.json")
            write_record(path, record.replaced(seed=seed))
        # Calls are counted, since a clock would also measure the tests that run beside this one.
        with cProfile.Profile() as profile:
            assert len(opbench.run(**options, seeds=range(seeds), dry_run=True)) == seeds
        return sum(entry.callcount for entry in profile.getstats())

    assert calls_to_plan(300) < 4 * calls_to_plan(100)
