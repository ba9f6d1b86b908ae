"""`opbench.run` and `opbench.sweep`."""

from typing import Any

import pandas as pd

from .config import Request, parse_request
from .errors import InputError
from .study.runner import Study
from .study.summary import show_summary

PAPER_SWEEP = {"mcno.samples": "25,50,75,100,150,200"}


def run(suite: str | None = None, **options: Any) -> pd.DataFrame:
    """Train, and return the folder's results.csv. The options are those of `opbench run`.

        opbench.run(suite="burgers", models=[build, "fno"], resolutions=[256], seeds=[0, 1, 2],
                    set={"fno.modes": 12})

    `models` may also map names to operators. Bad input raises `InputError`; a run that fails
    has that status in its row. With `dry_run`, the rows are those of the plan.
    """
    return carry_out(run_request({"suite": suite, **options}))[0]


def sweep(suite: str | None = None, **options: Any) -> pd.DataFrame:
    """As `run`, over the values of one option: `param={"mcno.samples": [25, 50, 100]}`."""
    return carry_out(sweep_request({"suite": suite, **options}))[0]


def run_request(options: dict[str, Any]) -> Request:
    if options.get("param"):
        raise InputError("param belongs to opbench.sweep")
    return parse_request(options)


def sweep_request(options: dict[str, Any]) -> Request:
    request = parse_request({**options, "param": options.get("param") or PAPER_SWEEP})
    if len(request.param) > 1:
        raise InputError("a sweep takes one --param")
    return request


def carry_out(request: Request) -> tuple[pd.DataFrame, bool]:
    """The table of runs, and whether none of those asked for failed or diverged."""
    study = Study(request)
    summary = study.conduct()
    if summary is None:
        cells = [
            (each.run.operator.name, each.run.resolution, each.run.seed) for each in study.plan
        ]
        return pd.DataFrame(cells, columns=["model", "resolution", "seed"]), True
    show_summary(summary, study.path)
    return summary.frame, study.succeeded
