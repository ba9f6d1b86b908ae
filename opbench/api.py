"""The commands as Python functions. Only `load` runs a model in the caller's process."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar, cast

from .config.models import models_of
from .config.names import Given, metric_name
from .config.options import Sizes, parse_flags
from .config.study import ModelSpec
from .core.errors import InputError
from .core.host import in_callers_process
from .core.recipe import Engine
from .papers.mcno import N_SWEEP, REFERENCE_SWEEP
from .processes import fork_server

if TYPE_CHECKING:
    import pandas as pd
    from torch import Tensor, nn

    from .jobs.calls import Finding

    class Trained(nn.Module):
        """What `load` returns, for type checkers. Only a rollout's model can be rolled out."""

        def rollout(self, inputs: Tensor, steps: int, points: Tensor | None = None) -> Tensor: ...


Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

PathLike = str | os.PathLike[str]
# A list may also be one item, or a text with commas, as on the command line.
Numbers = int | str | Iterable[int]
Texts = str | Iterable[str]
# A mapping, or texts of the form "name=value".
Assignments = Mapping[str, Any] | Texts
Models = Given | Iterable[Given | tuple[str, Given]] | Mapping[str, Given]


def _refusing_unknown(command: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Have an unknown option raise `InputError`, like any other bad input, and not `TypeError`."""

    @functools.wraps(command)
    def checked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Returned:
        parse_flags(dict.fromkeys(options))
        return command(*arguments, **options)

    return checked


@_refusing_unknown
def run(
    suite: Given | PathLike | None = None,
    *,
    preset: Literal["paper", "fast", "quick"] | None = None,
    resolutions: Numbers | None = None,
    train_size: int | None = None,
    test_size: int | None = None,
    history: int | None = None,
    horizon: int | None = None,
    validate: bool | None = None,
    reference: bool | None = None,
    transfer: Numbers | None = None,
    # The models.
    models: Models | None = None,
    seeds: Numbers | None = None,
    set: Assignments | None = None,
    label: Assignments | None = None,
    param: Assignments | None = None,
    tune: int | None = None,
    match_parameters: int | None = None,
    sizes: Sizes | None = None,
    # The recipe.
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    micro_batch: int | None = None,
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    stages: int | None = None,
    optimiser: Given | None = None,
    schedule: Literal["step", "cosine", "one-cycle", "constant"] | None = None,
    warmup: float | None = None,
    clip: float | None = None,
    loss: Given | None = None,
    precision: Literal["float32", "tf32", "bfloat16"] | None = None,
    select: Literal["last", "best"] | None = None,
    patience: int | None = None,
    ema: float | None = None,
    start_from: PathLike | None = None,
    rescale: bool | None = None,
    freeze: Texts | None = None,
    unroll: int | None = None,
    pushforward: int | None = None,
    noise: float | None = None,
    bundle: int | None = None,
    lead_time: bool | None = None,
    normalise: bool | None = None,
    weigh_channels: bool | None = None,
    # A user's files.
    data: PathLike | None = None,
    test_data: PathLike | None = None,
    input_key: Texts | None = None,
    output_key: Texts | None = None,
    points_key: Texts | None = None,
    mask_key: str | None = None,
    forcing_key: Texts | None = None,
    channels: Numbers | None = None,
    test_input_key: Texts | None = None,
    test_output_key: Texts | None = None,
    axes: Texts | None = None,
    output_axes: Texts | None = None,
    title: str | None = None,
    shuffle: int | None = None,
    times: Numbers | None = None,
    uneven_times: bool | None = None,
    skip_zero_targets: bool | None = None,
    periodic: bool | None = None,
    # Scoring.
    metric: Given | Iterable[Given] | None = None,
    test: Assignments | None = None,
    against: str | None = None,
    ensemble: int | Literal["seeds"] | None = None,
    # Where and how to run.
    device: Texts | None = None,
    engine: Engine | None = None,
    ranks: int | None = None,
    timing: bool | None = None,
    out: PathLike | None = None,
    jobs: int | None = None,
    retrain: bool | None = None,
    stop_after: float | None = None,
    tensorboard: bool | None = None,
    verbose: bool | None = None,
    debug: bool | None = None,
    dry_run: bool | None = None,
    on_epoch: Callable[[dict[str, Any]], object] | None = None,
    # A cluster.
    slurm: bool | None = None,
    partition: str | None = None,
    account: str | None = None,
    qos: str | None = None,
    memory: str | int | None = None,
    time_limit: int | None = None,
    nodes: int | None = None,
    gpus: int | None = None,
    gpu_type: str | None = None,
    constraint: str | None = None,
    cpus: int | None = None,
) -> "pd.DataFrame":
    """Train, and return the folder's results.csv. The options are those of `opbench run`.

        opbench.run(suite="burgers", models=[build, "fno"], resolutions=[256], seeds=[0, 1, 2],
                    set={"fno.modes": 12})
        opbench.run("paper.toml")

    An option that is None has its default. `models` may also map names to operators, and a suite,
    a loss, an optimiser or a metric may be an object. `on_epoch` is called with a dictionary for
    each epoch. Bad input raises `InputError`, and a run that fails has that status in the table.
    With `dry_run`, the table lists the planned runs.
    """
    return carry_out(locals())[0]


def _like(other: Callable[Arguments, Returned]) -> Callable[[Any], Callable[Arguments, Returned]]:
    """Give a function the signature of another, for editors and type checkers."""
    return lambda command: functools.wraps(other, assigned=(), updated=())(command)


@_like(run)
def sweep(suite: Any = None, **options: Any) -> "pd.DataFrame":
    """Train over the values of one option, as in `param={"mcno.samples": [25, 50, 100]}`.

    The options and the result are those of `run`.
    """
    return carry_out({"suite": suite, **options}, is_sweep=True)[0]


def carry_out(options: Mapping[str, Any], *, is_sweep: bool = False) -> tuple["pd.DataFrame", bool]:
    """Run a study. Returns its table, and whether none of the runs failed or diverged."""
    _start_workers(bool(options.get("debug")))
    import pandas as pd

    from .study.reports import show_summary
    from .study.runner import run_study

    usual_sweep = REFERENCE_SWEEP if options.get("reference") else N_SWEEP
    result = run_study(options, usual_sweep if is_sweep else None)
    if result.summary:
        show_summary(result.summary, result.study.folder, verbose=result.study.running.verbose)
        return result.summary.frame, all(plan.succeeded for plan in result.plans)
    lines = []
    for plan in result.plans:
        for planned in plan.runs:
            cell = planned.run.model.name, planned.run.resolution, planned.run.seed
            lines.append((plan.experiment.name, *cell, planned.inspection.parameters))
    frame = pd.DataFrame(lines, columns=["problem", "model", "resolution", "seed", "parameters"])
    return frame if result.study.groups else frame.drop(columns="problem"), True


def retime(
    folder: PathLike,
    *,
    device: str | None = None,
    engine: Engine = "tuned",
    plain: bool = False,
    metric: Texts | None = None,
) -> "pd.DataFrame":
    """Measure a folder's times again, as `opbench time` does, and return its results.csv."""
    _start_workers()
    from .study.timing import time_folder

    parse_flags({"engine": engine})
    return time_folder(Path(folder), device, engine, plain, metric_names(metric))[0].frame


def metric_names(metric: Texts | None) -> tuple[str, ...] | None:
    """The metrics that a report is asked to show, or None for those of its folder."""
    return tuple(map(metric_name, parse_flags({"metric": metric}).scoring.metric)) or None


def check(
    model: Given, *, set: Assignments = (), grid: Numbers | None = None, debug: bool = False
) -> "list[Finding]":
    """Test an operator against the contract, as `opbench check` does.

    `set` is as in `run`, and `grid` is a list of one to three sizes.
    """
    _start_workers(debug)
    from .jobs.calls import Check, Finding, call
    from .plugins.registry import find_plugin
    from .processes.workers import WorkerDied

    options = parse_flags({"models": [model], "set": set, "resolutions": grid})
    specs = models_of(options.models, ModelSpec(name="", source="", resolutions=(), seeds=()))
    shape = options.problem.resolutions
    if len(specs) != 1 or len(shape or ()) > 3:
        raise InputError("check takes one operator, and a grid of one to three sizes")
    try:
        return call(Check(specs[0], find_plugin(specs[0].source), shape), debug=debug)
    except WorkerDied as death:
        return [Finding("process", "FAIL", str(death))]


def load(
    folder: PathLike,
    model: str | None = None,
    resolution: int | None = None,
    seed: int | None = None,
    *,
    device: str = "cpu",
    build: Given | None = None,
) -> "Trained":
    """A trained module in evaluation mode, on (batch, channels, *grid) in the data's own units.

    Where the data has coordinates, it is called as `module(inputs, points)`. A model of a rollout
    also has `module.rollout(inputs, steps)`.

    `model`, `resolution` and `seed` may be left out where the folder has only one. `build` gives
    the operator's code where the record cannot find it, or where it was edited since.
    """
    from .jobs.load import chosen_record, load_model

    path = Path(folder)
    record = chosen_record(path, model, resolution, seed)
    return cast("Trained", load_model(record, path, device, build))


def unwrap(model: "nn.Module") -> "nn.Module":
    """The operator's own module inside what `load` gave, without any normalising around it."""
    from .training.model import Model

    return model.operator if isinstance(model, Model) else model


def test_rows(folder: PathLike, resolution: int | None = None) -> tuple[Any, ...]:
    """The inputs and targets that a folder's runs were scored on: (samples, channels, *grid) each.

    A rollout's targets are (samples, horizon, channels, *grid). Where the data has coordinates, the
    points come third; and where samples differ in their number, each of the three is a list.
    `resolution` may be left out where the folder has only one.
    """
    from .data.windows import scored_tensors
    from .store.folder import Folder, results_in
    from .study.runner import open_study

    sizes = sorted({record.resolution for record in results_in(Path(folder))})
    if resolution is None and len(sizes) > 1:
        raise InputError(f"choose a resolution from {', '.join(map(str, sizes))}")
    (problem,) = open_study({"out": folder})[1].values()
    Folder(Path(folder)).require(problem.protocol)
    return scored_tensors(problem.dataset.read("test", resolution or sizes[0]), problem.protocol)


# Otherwise pytest would collect it from a user's test that imports it.
test_rows.__test__ = False  # type: ignore[attr-defined]


def _start_workers(debug: bool = False) -> None:
    """Start the workers' server first, so that it imports torch while this process gets on."""
    if not in_callers_process():
        raise RuntimeError(
            "an operator's code starts opbench when it runs; put that call under "
            "`if __name__ == '__main__':`"
        )
    if not debug:
        fork_server.start()
