"""Requests are understood, or refused before anything is written."""

import sys
from pathlib import Path
from typing import Literal

import pytest
import torch
from pydantic import PositiveInt

import opbench
from opbench.config.options import parse_config
from opbench.core.recipe import Recipe
from opbench.plugins.signatures import arguments_for, parameters_of, parse_option
from opbench.store import folder
from opbench.store.records import write_record
from opbench.study.problem import problem_of
from tests.studies import TINY, only_record

NINE_ROWS = {"train_size": 9, "test_size": 9, "resolutions": 32}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"suite": None}, "give --suite"),
        ({"suite": "burger"}, "choose from burgers, kdv"),
        ({"models": "fnoo"}, "unknown operator 'fnoo'; choose from .*fno"),
        ({"models": "fno,fno"}, "two operators are called fno"),
        ({"models": ""}, "--models should name at least one"),
        ({"models": [torch.nn.Tanh()]}, "not a built Tanh"),
        ({"models": "net.py:Net"}, r"called as build\(task"),
        ({"models": "absent.py:build"}, "no such file"),
        ({"models": "absent.module:build"}, "no module named"),
        ({"models": "net.py:make"}, "choose from Net, build"),
        ({"resolutions": "300"}, "cannot give resolution 300; choose from .*256, 512"),
        ({"resolutions": "many"}, "--resolutions should be a valid integer"),
        ({"seeds": "-1"}, "--seeds should be greater"),
        ({"epochs": 0}, "--epochs should be greater than 0"),
        ({"preset": "fast"}, "'paper' or 'quick'"),
        ({"epoch": 3}, "unknown option 'epoch'; choose from .*epochs"),
        ({"set": "mcno.sample=5"}, "no option 'sample'; choose from samples"),
        ({"set": "mcno.samples=0"}, "greater than 0"),
        ({"set": "mcno.samples=2.5"}, "valid integer"),
        ({"set": "mcno.sampling=best"}, "'uniform', 'stratified'"),
        ({"set": "mcno.learning_rate=nan"}, "not valid"),
        ({"set": "fno.modes=5"}, "'fno' names none of the operators being run"),
        ({"set": "samples=5"}, "operator.option"),
        ({"set": "mcno.samples"}, "name=value"),
        ({"set": ["mcno.samples=1", "mcno.samples=2"]}, "two values"),
        ({"models": "wno", "set": "wno.level=atuo"}, "a valid integer, or 'auto'"),
        ({"models": "wno", "set": "wno.wavelet=db99"}, "wno: wavelet must be"),
        ({"device": "cuda:99"}, "no such GPU: 'cuda:99'; choose from cpu"),
        ({"device": "tpu"}, "unknown device"),
        ({"input_key": "a"}, "--input-key needs --data"),
        ({"partition": "gpu"}, "--partition needs --slurm"),
        ({"account": "lab"}, "--account needs --slurm"),
        ({"memory": "lots"}, "--memory should be a size such as 16G"),
        ({"debug": True, "jobs": 2}, "--debug runs in this process"),
        ({"transfer": 300}, "cannot give resolution 300"),
        ({"models": "mcno,absent.py:build"}, "no such file: absent.py"),
        ({"set": {"mcno.samples": print}}, "should be a number, text"),
        ({"validate": True, "train_size": 9}, "10 or more"),
        ({"suite": "darcy", "data": "waves.npz", **NINE_ROWS}, "is 2-D"),
        ({"out": "net.py/results"}, "a file is in its way"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(project, options, message):
    with pytest.raises(opbench.InputError, match=message) as raised:
        opbench.run(**{"suite": "burgers", "models": "mcno", "resolutions": 256, **options})
    assert "\n" not in str(raised.value)
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("suite", "resolutions"),
    [("burgers", (256, 512, 1024, 2048, 4096, 8192)), ("kdv", (128, 256, 512, 1024))],
)
def test_with_no_options_it_is_the_papers_protocol(suite, resolutions):
    problem = problem_of(parse_config({"suite": suite}))
    protocol, recipe = problem.protocol, problem.protocol.recipe
    assert (problem.resolutions, problem.folder) == (resolutions, Path("results", suite))
    assert (protocol.train_size, protocol.test_size, protocol.cuts) == (1000, 100, ())
    assert (recipe.epochs, recipe.batch_size, recipe.weight_decay) == (500, 20, 1e-4)
    assert not recipe.normalise
    quick = problem_of(parse_config({"suite": suite, "preset": "quick"}))
    assert quick.folder == Path("results", f"{suite}-quick")
    assert "epochs instead of 500" in quick.protocol.cuts[0]


def test_a_dry_run_lists_the_runs_cheapest_first_and_writes_nothing(project):
    plan = opbench.run("kdv", models="fno,linear", resolutions="1024,128", dry_run=True)
    assert list(plan.model) == ["linear", "linear", "fno", "fno"]
    assert list(plan.resolution[2:]) == [128, 1024]
    assert not Path("results").exists()


def test_the_recorded_command_spells_the_request():
    options = {"suite": "kdv", "models": {"a": "mcno"}, "seeds": [0, 1], "set": {"a.samples": 5}}
    config = parse_config(options | {"validate": True, "normalise": False, "jobs": 2})
    assert " ".join(config.command()) == (
        "opbench run --suite kdv --validate --models a=mcno --seeds 0,1 --set a.samples=5 "
        "--no-normalise"
    )


def test_a_new_recipe_field_moves_no_name_while_it_is_at_its_default():
    class Later(Recipe):
        noise: float | None = None

    assert Later().identity() == Recipe().identity()
    assert len(Recipe().identity()) == 6
    assert Later(noise=1).identity() == Recipe().identity() | {"noise": 1}


def test_a_presets_recipe_is_told_and_yields_to_the_users():
    protocol = problem_of(
        parse_config({"suite": "darcy", "preset": "quick", "batch_size": 7})
    ).protocol
    assert (protocol.recipe.batch_size, protocol.recipe.schedule) == (7, "one-cycle")
    assert "schedule one-cycle instead of step" in protocol.cuts
    assert problem_of(parse_config({"suite": "darcy"})).protocol.cuts == ()


def test_a_folder_keeps_the_name_that_the_release_gave_it():
    config = parse_config({"suite": "kdv", "epochs": 3, "train_size": 25, "test_size": 3})
    assert problem_of(config).folder == Path("results/kdv-3epochs-25rows-0c88d6")


def test_the_plan_shows_the_transfer_grids(project, capsys):
    for transfer in (None, "none"):
        opbench.run("darcy", models="linear", resolutions=22, transfer=transfer, dry_run=True)
        shown = "on 22 x 22, 43 x 43, 85 x 85, 141 x 141, 211 x 211" in capsys.readouterr().out
        assert shown == (transfer is None)


def test_a_dry_run_misses_the_extra_that_the_data_needs(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "skfem", None)
    monkeypatch.setenv("OPBENCH_CACHE", str(project / "empty"))
    with pytest.raises(opbench.InputError, match="`pip install scikit-fem`"):
        opbench.run("plate", preset="quick", dry_run=True)


def test_planning_compares_each_run_with_few_records(project, monkeypatch):
    options = {**TINY, "models": "linear"}
    opbench.run(**options)
    record, seeds = only_record(), 300
    for seed in range(1, seeds):
        write_record(Path(f"out/records/linear-s16-seed{seed}.json"), record.replaced(seed=seed))
    calls, settings_of = [], folder.settings_of
    monkeypatch.setattr(
        folder, "settings_of", lambda *given: calls.append(1) or settings_of(*given)
    )
    monkeypatch.setattr(folder, "can_reuse", lambda *_: calls.append(1) or True)
    assert len(opbench.run(**options, seeds=range(seeds), dry_run=True)) == seeds
    assert seeds <= len(calls) < 10 * seeds


def typed(
    task,
    *,
    count: PositiveInt | None = 1,
    sizes: tuple[int, ...] = (1,),
    order: Literal[1, 2] = 1,
    name: str = "",
    rate=0.5,
    flag=False,
    layer=torch.nn.ReLU,
):
    """Options of every kind."""


@pytest.mark.parametrize(
    ("option", "text", "value"),
    [
        ("count", "3", 3),
        ("count", "None", None),
        ("sizes", "8,16", (8, 16)),
        ("sizes", "8", (8,)),
        ("order", "2", 2),
        ("name", "12", "12"),
        ("name", "none", "none"),
        ("rate", "1e-3", 0.001),
        ("rate", "2", 2.0),
        ("flag", "yes", True),
        ("flag", "true", True),
    ],
)
def test_options_reach_the_operator_with_their_declared_types(option, text, value):
    stored = parse_option(parameters_of(typed)[option], text, option)
    found = arguments_for(parameters_of(typed), {option: stored})[option]
    assert (found, type(found)) == (value, type(value))
