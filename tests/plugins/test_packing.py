"""An operator that is passed as a Python object is known by its code and what it captured."""

import functools
import threading

import numpy as np
import pytest
import torch

import opbench
from tests.studies import (
    TINY,
    table,
)

pytestmark = pytest.mark.usefixtures("project", "hurried")


def in_a_notebook(slope, activation="LeakyReLU"):
    cell = f"""
import torch
class Net(torch.nn.Sequential):
    def __init__(self, task):
        super().__init__(torch.nn.Conv1d(1, 1, 1), torch.nn.{activation}(SETTINGS["slope"]))
def build(task):
    return Net(task)
"""
    namespace = {"__name__": "__main__", "SETTINGS": {"slope": slope}}
    exec(cell, namespace)
    return namespace["build"]


def test_a_callable_is_retrained_when_its_code_or_the_values_that_it_reads_change(trained):
    assert trained([in_a_notebook(0.1)])
    assert trained([in_a_notebook(0.1)]) == []
    assert trained([in_a_notebook(0.2)])
    assert trained([in_a_notebook(0.2, "ELU")])


def scaled(value, steps=0):
    class Net(torch.nn.Conv1d):
        calls = 0

        def forward(self, inputs):
            self.calls += 1
            return super().forward(inputs) * float(value[0] if self.calls > steps else 1)

    return lambda task: Net(1, 1, 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda value: scaled(torch.tensor([value])),
        lambda value: scaled(np.array([value])),
        lambda value: scaled([value], steps=1000),
        lambda value: functools.partial(lambda task, *, n=0: scaled([n])(task), n=value),
    ],
    ids=["tensor", "array", "literal that acts late", "partial"],
)
def test_what_an_object_has_captured_decides_its_results(trained, make):
    assert [len(trained(make(value))) for value in (1, 1, 2)] == [1, 0, 1]


def test_two_objects_that_differ_only_in_a_tensor_do_not_share_a_run(trained):
    assert len(trained({name: scaled(torch.tensor([k])) for k, name in enumerate("ab", 1)})) == 2


def test_an_object_that_cannot_travel_is_refused_and_runs_under_debug():
    lock = threading.Lock()

    def build(task):
        with lock:
            return torch.nn.Conv1d(1, 1, 1)

    with pytest.raises(opbench.InputError, match="cannot be sent to another process"):
        opbench.run(models=build, **TINY)
    assert list(opbench.run(models=build, debug=True, **TINY).status) == ["ok"]
    assert "No time: it was trained under --debug." in table()
