"""Options are understood, or refused before anything is written."""

from pathlib import Path
from typing import Literal

import pytest
import torch
from pydantic import PositiveInt

import opbench
from opbench.plugins.signatures import arguments_for, parameters_of, parse_options
from opbench.study.runner import open_study

NINE_SAMPLES = {"train_size": 9, "test_size": 9, "resolutions": 32}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"suite": None}, "give --suite"),
        ({"suite": "burger"}, "choose from burgers, kdv"),
        ({"models": "fnoo"}, "unknown operator 'fnoo'; choose from .*fno"),
        ({"models": "fno,fno"}, "two models are called fno"),
        ({"models": ""}, "--models should name at least one"),
        ({"models": [torch.nn.Tanh()]}, "not a built Tanh"),
        ({"models": "net.py:Net"}, r"called as build\(task"),
        ({"models": "absent.py:build"}, "no such file"),
        ({"models": "absent.module:build"}, "no module named"),
        ({"models": "net.py:make"}, "choose from Net, build"),
        ({"resolutions": "300"}, "cannot give resolution 300; choose from .*256, 512"),
        ({"resolutions": "many"}, "--resolutions should be a valid integer"),
        ({"seeds": "-1"}, "--seeds should be greater"),
        ({"epochs": -1}, "--epochs should be greater than or equal to 0"),
        ({"steps": 5, "epochs": 5}, "--steps is a budget in place of the epochs"),
        ({"test": "noisy.noise=-1"}, "noisy.noise should be a number of 0 or more"),
        ({"test": "noisy.nois=1"}, "noisy.nois has no such key"),
        ({"test": "test.noise=1"}, "cannot call a test set 'test'"),
        ({"test": ["a.noise=1,2", "a.horizon=3,4"]}, "a family varies one key"),
        ({"ensemble": 0}, "--ensemble should be seeds, or a number"),
        ({"rescale": True}, "--rescale needs --start-from"),
        ({"start_from": "nowhere"}, "no such folder or file"),
        ({"preset": "swift"}, "'paper', 'fast' or 'quick'"),
        ({"epoch": 3}, "unknown option 'epoch'; choose from .*epochs"),
        ({"set": "mcno.sample=5"}, "no option 'sample'; choose from samples"),
        ({"set": "mcno.samples=0"}, "greater than 0"),
        ({"set": "mcno.samples=2.5"}, "valid integer"),
        ({"set": "mcno.sampling=best"}, "'uniform', 'stratified'"),
        ({"set": "mcno.learning_rate=nan"}, "not valid"),
        ({"set": "fno.modes=5"}, "'fno' names none of the models being run"),
        ({"set": "samples=5"}, "model.option"),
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
        ({"suite": "darcy", "data": "waves.npz", **NINE_SAMPLES}, "is 2-D"),
        ({"out": "net.py/results"}, "a file is in its way"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(project, options, message):
    with pytest.raises(opbench.InputError, match=message) as raised:
        opbench.run(**{"suite": "burgers", "models": "mcno", "resolutions": 256, **options})
    assert "\n" not in str(raised.value)
    assert not Path("results").exists()


def test_the_recorded_command_spells_the_options():
    options = {"suite": "kdv", "models": {"a": "mcno"}, "seeds": [0, 1], "set": {"a.samples": 5}}
    study, _ = open_study(options | {"validate": True, "normalise": False, "jobs": 2})
    assert " ".join(study.experiments[0].command) == (
        "opbench run --suite kdv --validate --models a=mcno --seeds 0,1 --set a.samples=5 "
        "--no-normalise"
    )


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
    stored = parse_options(parameters_of(typed), {option: text}, "typed")
    found = arguments_for(parameters_of(typed), stored)[option]
    assert (found, type(found)) == (value, type(value))
