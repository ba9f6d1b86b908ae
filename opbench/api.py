"""The commands as Python functions. None of them runs a model in the caller's process."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .config import Config, parse_config
from .errors import InputError
from .findings import Finding
from .papers.mcno.paper import N_SWEEP
from .registry import Given
from .store.records import Metric
from .study.executors.local import Local
from .study.executors.workers import Job, WorkerDied
from .study.rows import rows_of
from .training.recipe import Engine

if TYPE_CHECKING:
    import pandas as pd


def run(suite: str | None = None, **options: Any) -> "pd.DataFrame":
    """Train, and return the folder's results.csv. The options are those of `opbench run`.

        opbench.run(suite="burgers", models=[build, "fno"], resolutions=[256], seeds=[0, 1, 2],
                    set={"fno.modes": 12})

    `models` may also map names to operators. Bad input raises `InputError`; a run that fails
    has that status in its row. With `dry_run`, the rows are those of the plan.
    """
    return carry_out(run_config({"suite": suite, **options}))[0]


def sweep(suite: str | None = None, **options: Any) -> "pd.DataFrame":
    """As `run`, over the values of one option: `param={"mcno.samples": [25, 50, 100]}`."""
    return carry_out(sweep_config({"suite": suite, **options}))[0]


def retime(
    folder: str | os.PathLike,
    *,
    device: str | None = None,
    engine: Engine = "tuned",
    plain: bool = False,
    metric: Metric = "rel_l2",
) -> "pd.DataFrame":
    """`opbench time`. Returns the folder's results.csv as a DataFrame."""
    from .study.retiming import retime_folder

    parse_config({"engine": engine, "metric": metric})
    return retime_folder(Path(folder), device=device, engine=engine, plain=plain, metric=metric)[
        0
    ].frame


def check(model: Given, *, set: Any = (), grid: Any = None, debug: bool = False) -> list[Finding]:
    """One finding for each check. `set` is as in `run`; `grid` is a list of one to three sizes."""
    config = parse_config({"models": [model], "set": set, "resolutions": grid})
    rows, shape = rows_of(config.rows), config.problem.resolutions
    if len(rows) != 1 or len(shape or ()) > 3:
        raise InputError("check takes one operator, and a grid of one to three sizes")
    try:
        return Local(debug).call(Job("checks:findings_for", rows[0], shape))
    except WorkerDied as death:
        return [Finding("process", "FAIL", str(death))]


def run_config(options: dict[str, Any]) -> Config:
    if options.get("param"):
        raise InputError("param belongs to opbench.sweep")
    return parse_config(options)


def sweep_config(options: dict[str, Any]) -> Config:
    config = parse_config({**options, "param": options.get("param") or N_SWEEP})
    if len(config.rows.param) > 1:
        raise InputError("a sweep takes one --param")
    return config


def carry_out(config: Config) -> tuple["pd.DataFrame", bool]:
    """The table of runs, and whether none of those asked for failed or diverged."""
    # First, so that the workers' server imports torch while this process imports the rest.
    Local(config.running.debug)
    import pandas as pd

    from .study.runner import Study
    from .study.summary import show_summary

    study = Study(config)
    summary = study.run()
    if summary is None:
        cells = [
            (each.run.info.name, each.run.resolution, each.run.seed) for each in study.plan.runs
        ]
        return pd.DataFrame(cells, columns=["model", "resolution", "seed"]), True
    show_summary(summary, study.path)
    return summary.frame, study.succeeded
