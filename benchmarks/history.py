"""An asv plugin that gives it the steady figures of every commit that changed steady.json.

So git is the history's only store, and a rebase loses none of it.
"""

import json
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

from .gate import COMMITTED, PREFIX

# The name of the series in asv's plots.
MACHINE = "steady"
_FILE = f"benchmarks/{COMMITTED.name}"


def setup() -> None:
    """asv calls this before each command, in the checkout."""
    from asv.config import Config
    from asv.machine import Machine, MachineCollection
    from asv.util import UserError

    # Without a saved machine, a first `asv run` stops to ask, and fails if it has no terminal.
    try:
        MachineCollection.load(Machine.get_unique_machine_name())
    except UserError:
        MachineCollection.save(Machine.get_unique_machine_name(), Machine.get_defaults())
    export(Path(Config.load().results_dir))


def export(results: Path) -> None:
    shutil.rmtree(folder := results / MACHINE, ignore_errors=True)
    _write(folder / "machine.json", machine=MACHINE, version=1)
    log = _git("log", "--first-parent", "--diff-filter=AM", "--format=%H %ct", "--", _FILE)
    for commit, seconds in map(str.split, log.splitlines()):
        accepted = json.loads(_git("show", f"{commit}:{_FILE}"))
        _write(
            folder / f"{commit[:8]}-{MACHINE}.json",
            commit_hash=commit,
            date=1000 * int(seconds),
            env_name=MACHINE,
            python="",
            params={"machine": MACHINE, "torch": accepted["torch"]},
            requirements={},
            result_columns=["result", "params"],
            results={
                name: [[*values.values()], [[*values]]]
                for name, values in _by_benchmark(accepted["figures"]).items()
            },
            version=2,
        )
    # `asv run` writes the whole list. Until then, `asv publish` needs this much of it.
    if not (listed := results / "benchmarks.json").exists():
        latest = _by_benchmark(json.loads(COMMITTED.read_text())["figures"])
        alike = {"type": "track", "unit": "unit", "code": "", "param_names": ["case"]}
        benchmarks = {
            name: {"name": name, "params": [[*values]], **alike} for name, values in latest.items()
        }
        _write(listed, **benchmarks, version=2)


def _by_benchmark(figures: dict[str, float]) -> dict[str, dict[str, float]]:
    """The inverse of `gate.read_figures`."""
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for name, value in figures.items():
        case, _, figure = name.rpartition(" ")
        found[PREFIX + figure][repr(case)] = value
    return found


def _git(*words: str) -> str:
    return subprocess.check_output(["git", *words], text=True)


def _write(path: Path, **content: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
