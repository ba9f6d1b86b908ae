"""The commands as Python functions. None of them runs a model in the caller's process."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .config.models import rows_of
from .config.names import Given
from .config.options import parse_config
from .core.errors import InputError
from .core.recipe import Engine
from .core.record import Metric
from .jobs.calls import Finding
from .processes.workers import Job, WorkerDied
from .study.local import Local

if TYPE_CHECKING:
    import pandas as pd


def run(suite: Any = None, **options: Any) -> "pd.DataFrame":
    """Train, and return the folder's results.csv. The options are those of `opbench run`.

        opbench.run(suite="burgers", models=[build, "fno"], resolutions=[256], seeds=[0, 1, 2],
                    set={"fno.modes": 12})
        opbench.run("paper.toml")

    `models` may also map names to operators, and a suite, a loss or an optimiser may be an object.
    `on_epoch` is called with a dictionary for each epoch. Bad input raises `InputError`; a run that
    fails has that status in its row. With `dry_run`, the rows are those of the plan.
    """
    return carry_out({"suite": suite, **options})[0]


def sweep(suite: Any = None, **options: Any) -> "pd.DataFrame":
    """As `run`, over the values of one option: `param={"mcno.samples": [25, 50, 100]}`."""
    return carry_out({"suite": suite, **options}, sweep=True)[0]


def test_rows(folder: str | os.PathLike, resolution: int | None = None) -> tuple[Any, ...]:
    """The inputs and targets that a folder's runs were scored on: (rows, channels, *grid) each.

    A rollout's targets are (rows, horizon, channels, *grid). Where the data has coordinates, the
    points come third; and where rows differ in their number, each of the three is a list of rows.
    `resolution` may be left out where the folder has only one.
    """
    from .config.resolve import Single, request_of
    from .data.windows import scored_tensors
    from .store.folder import Folder, results_in
    from .study.problem import problem_of

    sizes = sorted({record.resolution for record in results_in(Path(folder))})
    if resolution is None and len(sizes) > 1:
        raise InputError(f"choose a resolution from {', '.join(map(str, sizes))}")
    request = request_of({"out": folder})
    assert isinstance(request, Single)
    problem = problem_of(request.config)
    Folder(Path(folder)).require(problem.protocol)
    return scored_tensors(problem.dataset.read("test", resolution or sizes[0]), problem.protocol)


# Or pytest would collect it from a user's test that imports it.
test_rows.__test__ = False  # type: ignore[attr-defined]


def retime(
    folder: str | os.PathLike,
    *,
    device: str | None = None,
    engine: Engine = "tuned",
    plain: bool = False,
    metric: Metric = "rel_l2",
) -> "pd.DataFrame":
    """`opbench time`. Returns the folder's results.csv as a DataFrame."""
    from .study.timing import retime_folder

    parse_config({"engine": engine, "metric": metric})
    return retime_folder(Path(folder), device=device, engine=engine, plain=plain, metric=metric)[
        0
    ].frame


def check(model: Given, *, set: Any = (), grid: Any = None, debug: bool = False) -> list[Finding]:
    """One finding for each check. `set` is as in `run`; `grid` is a list of one to three sizes."""
    config = parse_config({"models": [model], "set": set, "resolutions": grid})
    rows, shape = rows_of(config), config.problem.resolutions
    if len(rows) != 1 or len(shape or ()) > 3:
        raise InputError("check takes one operator, and a grid of one to three sizes")
    try:
        return Local(debug).call(Job("checks:findings_for", rows[0], shape))
    except WorkerDied as death:
        return [Finding("process", "FAIL", str(death))]


def carry_out(options: dict[str, Any], *, sweep: bool = False) -> tuple["pd.DataFrame", bool]:
    """The table of runs, and whether none of those asked for failed or diverged."""
    # First, so that the workers' server imports torch while this process imports the rest.
    Local(bool(options.get("debug")))
    import pandas as pd

    from .config.resolve import Group, request_of
    from .study.reports import show_summary
    from .study.runner import Runner

    request = request_of(options, sweep=sweep)
    runner = Runner(request)
    summary = runner.run()
    if summary is None:
        cells = [
            (study.name, each.run.info.name, each.run.resolution, each.run.seed, each.parameters)
            for study in runner.studies
            for each in study.plan.runs
        ]
        frame = pd.DataFrame(
            cells, columns=["problem", "model", "resolution", "seed", "parameters"]
        )
        return frame if isinstance(request, Group) else frame.drop(columns="problem"), True
    show_summary(summary, request.root if isinstance(request, Group) else runner.studies[0].path)
    return summary.frame, all(study.succeeded for study in runner.studies)
