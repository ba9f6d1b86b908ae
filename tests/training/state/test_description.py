"""A probe's state shows every changed setting, and nothing that another machine would change."""

import argparse
import configparser
import enum
import functools
import importlib
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from opbench.core.record import Probe
from opbench.store.reuse import agreed, probe_changes
from opbench.training.state.description import description_of


class Net(nn.Linear):
    def __init__(self, value):
        torch.manual_seed(0)
        super().__init__(2, 2)
        self._held = value


@dataclass(slots=True)
class Config:
    rate: float


Mode = enum.Enum("Mode", ["ON", "OFF"])


def probe_of(root, **fields):
    known = {"shapes": "", "settings": {}, "numbers": {}, "repeatable": True} | fields
    found = Probe(**known, state=description_of(root))
    return Probe.model_validate_json(found.model_dump_json())


def differ(first, second):
    return bool(probe_changes(probe_of(first), probe_of(second)))


def parsed(rate):
    (parser := configparser.ConfigParser()).read_dict({"late": {"rate": rate}})
    return parser


def buffered(rate):
    (layer := nn.Identity()).register_buffer("rate", torch.tensor([1e4, rate]))
    return layer


def hooked(rate):
    (layer := nn.Identity()).register_forward_hook(lambda *given: given[-1] * rate)
    return layer


def cached(rate, size=None):
    rates = [rate]
    read = functools.lru_cache(size)(lambda: {"rate": rates.pop()})
    read()
    return read


HOLDERS = {
    "cache": cached,
    "bounded cache": functools.partial(cached, size=8),
    "number": lambda rate: rate,
    "text": lambda rate: f"{rate}/3",
    "array": lambda rate: np.linspace(0, rate, 40),
    "tensor": torch.tensor,
    "beside a large number": buffered,
    "long list": lambda rate: [1000.0] * 50 + [rate],
    "number keys": lambda rate: {0: 0.0, 20: rate},
    "as a key": lambda rate: {rate: 1},
    "section": lambda rate: {"training": {"rate": rate}},
    "set": lambda rate: {rate, 1},
    "dataclass": Config,
    "namespace": lambda rate: argparse.Namespace(rate=rate),
    "parser": parsed,
    "closure": lambda rate: lambda: rate,
    "hook": hooked,
    "distribution": lambda rate: torch.distributions.Normal(0.0, rate),
    "betas": lambda rate: torch.optim.Adam(Net(0).parameters(), betas=(0.9, 1 - rate)),
    "scheduler": lambda rate: torch.optim.lr_scheduler.StepLR(
        torch.optim.SGD(Net(0).parameters()), 99, rate
    ),
}


@pytest.mark.parametrize("kind", HOLDERS)
def test_a_small_change_shows_wherever_it_is_held(kind):
    first, again, changed = (Net(HOLDERS[kind](rate)) for rate in (1e-3, 1e-3, 1.0004e-3))
    assert (differ(first, again), differ(first, changed)) == (False, True)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (nn.GELU(), nn.ReLU()),
        (torch.tanh, torch.sin),
        (Mode.ON, Mode.OFF),
        (True, False),
        (None, 0.5),
        ({}, {"rate": 0.5}),
        (0.99999, 0.999999),
        (range(3), range(4)),
        ("25:50", "25:75"),
        ("/data/first.npy", "/data/second.npy"),
        (Path("data/first.npy"), Path("data/second.npy")),
    ],
)
def test_these_differ(first, second):
    assert differ(Net(first), Net(second))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (float(np.float32(1 / 3)), float(np.nextafter(np.float32(1 / 3), np.float32(1)))),
        (1.0, float(np.float32(1) - np.float32(6e-8))),
        (torch.tensor(np.float32(1e-9 / 3)), torch.tensor(np.float32(-2e-8 / 3))),
        (torch.arange(99.0), torch.arange(99.0) * (1 + 1e-6)),
        ("/here/basis.npy", "/there/too/basis.npy"),
        (Path.cwd(), Path(__file__).resolve().parent),
        ("cpu", "cuda:1"),
        (torch.device("cpu"), torch.device("cuda")),
        ({"use_cuda": True}, {"use_cuda": False}),
    ],
    ids=range(9),
)
def test_these_are_the_same(first, second):
    assert not differ(Net(first), Net(second))


@pytest.mark.parametrize("form", ["", "run %Y-%m-%d", "%c", "%H%M%S"])
def test_a_time_stamp_is_no_setting(form):
    earlier, now = ("long ago", time.strftime(form)) if form else (1e9, time.time())
    assert not differ(Net(earlier), Net(now))


def test_a_librarys_configuration_counts(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    source = "class Settings:\n    def __init__(self, **fields): self._fields = fields"
    (folder / "installed_settings.py").write_text(source)
    monkeypatch.syspath_prepend(folder)
    settings = importlib.import_module("installed_settings").Settings
    try:
        assert differ(Net(settings(rate=1)), Net(settings(rate=2)))
    finally:
        del sys.modules["installed_settings"]


def test_what_a_new_torch_adds_is_no_change():
    old, new = (torch.optim.Adam(Net(0).parameters()) for _ in range(2))
    new.defaults["novel"] = new.param_groups[0]["novel"] = new._novel = True
    assert not differ(old, new)
    old, new = Net(nn.GELU()), Net(nn.GELU())
    new._novel, old._held._cache, new._held._cache = 1, 1, 2
    assert not differ(old, new)


def test_two_probes_leave_out_a_clock_and_keep_its_neighbours():
    def probe(rate, clock):
        return probe_of(Net({"rate": rate, "clock": clock, "process": os.getpid() + int(clock)}))

    stored = agreed(probe(1, 1e6 / 3), probe(1, 1e6 / 3 + 1))
    assert not probe_changes(stored, probe(1, 5e6))
    assert probe_changes(stored, probe(2, 5e6))


def test_a_released_probe_is_compared_by_its_settings():
    released = probe_of(Net(1), settings={"Net.rate": "a"}).replaced(state=None)
    assert not probe_changes(released, probe_of(Net(2), settings={"Net.rate": "a"}))
    assert probe_changes(released, probe_of(Net(1), settings={"Net.rate": "b"}))
