"""Which runs go side by side when --jobs is not given."""

from types import SimpleNamespace

import pytest
import torch

import opbench
from opbench.study.cores import lots_of
from opbench.study.local import Machine
from opbench.study.plan import Planned
from tests.studies import (
    TINY,
)


@pytest.fixture(autouse=True)
def fresh_choices(monkeypatch, tmp_path):
    monkeypatch.setenv("OPBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("opbench.study.cores.free_memory", lambda: 16e9)


def planned(name, cost, *, seed=0, epochs=100, memory=1e9, trial=False, timed=True):
    model = SimpleNamespace(name=name)
    run = SimpleNamespace(model=model, resolution=8, epochs=epochs, steps=50 * epochs)
    job = SimpleNamespace(run=run, key=f"{name} {seed}", folder="out", is_trial=trial, timed=timed)
    return Planned(job, None, cost, memory)


def lots(queue, cores=4, jobs=None, device="cpu"):
    machine = Machine({device: f"{cores} threads"}, cores)
    found = lots_of(queue, machine, jobs)
    return [(len(lot.runs), lot.jobs, lot.threads) for lot in found]


def small(count, **options):
    return [planned(f"small {index}", 40, **options) for index in range(count)]


def test_small_runs_fill_the_cores_and_a_large_one_has_them_to_itself():
    assert lots([*small(8), planned("large", 9000)]) == [(8, 4, 1), (1, 1, None)]


def test_fewer_runs_than_cores_divide_them():
    assert lots(small(2), cores=16) == [(2, 2, 8)]


def test_memory_limits_the_runs_at_a_time():
    assert lots(small(8, memory=4e9)) == [(8, 2, 2)]
    assert lots(small(8, memory=9e9), cores=8) == [(8, 1, None)]


def test_runs_shorter_than_their_timing_pass_go_in_turn_unless_they_need_few_passes():
    assert lots([planned(f"brief {index}", 1, epochs=2) for index in range(8)]) == [(8, 1, None)]
    assert lots([planned("seeds", 1, epochs=2, seed=seed) for seed in range(8)]) == [(8, 4, 1)]
    trials = [planned(f"trial {index}", 1, epochs=2, trial=True) for index in range(8)]
    assert lots(trials) == [(8, 4, 1)]
    untimed = [planned(f"untimed {index}", 1, epochs=2, timed=False) for index in range(8)]
    assert lots(untimed) == [(8, 4, 1)]


def test_a_run_keeps_its_threads_in_any_company():
    queue = small(8)
    assert lots(queue[:1]) == [(1, 1, None)]
    assert lots(queue) == [(7, 4, 1), (1, 1, None)]
    assert lots(queue[1:2]) == [(1, 4, 1)]


def test_the_users_number_holds_and_a_gpu_takes_one_run():
    assert lots(small(8), jobs=1) == [(8, 1, None)]
    assert lots(small(8), jobs=2) == [(8, 2, 2)]
    assert lots(small(8), device="cuda:0") == [(8, 1, None)]


def test_seeds_go_side_by_side_and_share_one_time_taken_with_all_threads(patient, capsys):
    torch.set_num_threads(2)
    try:
        table = opbench.run(models="net.py:build", **{**TINY, "seeds": range(6)})
    finally:
        torch.set_num_threads(1)
    printed = capsys.readouterr().out
    assert ("Training 6 runs, 2 at a time" in printed, printed.count("Timed net")) == (True, 1)
    assert table.epoch_seconds.nunique() == 1
    assert table.device.str.endswith("2 threads").all()
    assert table.test_rel_l2.nunique() == 6
