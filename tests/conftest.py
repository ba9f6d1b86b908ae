import compileall
import os
from pathlib import Path

import pytest
from hypothesis import settings

# Before torch loads. Tiny models gain nothing from threads, and test processes run side by side.
os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure():
    # Where Python is told to write no bytecode, every command would otherwise compile it all.
    for package in ("opbench", "baselines"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=2)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["OPBENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    """The folder beside the checkout with the authors' golden vectors and real sample files."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "reference").is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's folder as the current one, with net.py and waves.npz. Figures are not drawn."""
    import numpy as np

    from opbench.study import reports
    from tests.studies import NET, waves

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reports, "write_report", reports.write_tables)
    (tmp_path / "net.py").write_text(NET)
    np.savez(tmp_path / "waves.npz", **waves())
    return tmp_path


@pytest.fixture
def patient(project):
    """For tests that need a time, which other tests running beside them would rightly spoil."""
    from tests.studies import NET, NEVER_DISTURBED

    (project / "net.py").write_text(NET + NEVER_DISTURBED)


@pytest.fixture
def trained(project, monkeypatch):
    """Runs a study, and returns the (name, resolution, seed) of each run that it trained."""
    import opbench
    from opbench.study.local import Machine
    from tests.studies import TINY

    log, train = [], Machine.train

    def logged(machine, jobs, *arguments):
        log.extend((job.run.model.name, job.run.resolution, job.run.seed) for job in jobs)
        return train(machine, jobs, *arguments)

    def study(models, **options):
        log.clear()
        opbench.run(models=models, **{**TINY, "epochs": 1, **options})
        return sorted(log)

    monkeypatch.setattr(Machine, "train", logged)
    return study


@pytest.fixture
def hurried(monkeypatch):
    """For tests that need no time, and would wait for one while other tests run beside them."""
    from opbench.core.errors import Failure
    from opbench.study import timing

    monkeypatch.setattr(timing, "time_record", lambda *_: Failure(kind="unfinished"))
