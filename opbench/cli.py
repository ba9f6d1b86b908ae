"""The command line. Commands import what they need, so that `--help` answers at once."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from .errors import InputError

app = typer.Typer(
    help="A benchmark suite for neural operators.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

MetricName = StrEnum("MetricName", ["rel_l2", "rel_h1", "max_error"])
EngineName = StrEnum("EngineName", ["tuned", "eager"])
METRIC_HELP = "The error that the tables show."
ENGINE_HELP = "eager is a plain loop, timed as the paper did."


def text(metavar: str, explanation: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=explanation, show_default=False)


Text = str | None
Count = int | None
Folder = Annotated[Path, Argument(metavar="DIR", help="A results folder.")]
Settings = Annotated[
    list[str] | None, text("MODEL.OPTION=VALUE", "Set an operator's option. Repeatable.", "--set")
]


def study(
    context: typer.Context,
    suite: Annotated[Text, text("NAME", "burgers, kdv, kdv-nonlinear or darcy.")] = None,
    preset: Annotated[Text, text("paper|quick", "quick takes minutes. [default: paper]")] = None,
    models: Annotated[
        Text, text("LIST", "Names, file.py:name, package.module:name, ALIAS=any of those, or all.")
    ] = None,
    resolutions: Annotated[Text, text("LIST", "Grid sizes, such as 256,512.")] = None,
    seeds: Annotated[Text, text("LIST", "Such as 0,1,2. [default: 0]")] = None,
    epochs: Annotated[Count, text("N", "The schedule shrinks in proportion.")] = None,
    train_size: Annotated[Count, text("N", "Training rows.")] = None,
    test_size: Annotated[Count, text("N", "Test rows.")] = None,
    validate: Annotated[
        bool, text("", "Score on the last tenth of the training rows, held out.", "--validate")
    ] = False,
    settings: Settings = None,
    label: Annotated[list[str] | None, text("MODEL=TEXT", "A row's label. Repeatable.")] = None,
    param: Annotated[
        list[str] | None, text("MODEL.OPTION=LIST", "For sweep. [default: the paper's N-sweep]")
    ] = None,
    data: Annotated[Text, text("FILE", "Your data: .mat, .npz, .pt or HDF5.")] = None,
    test_data: Annotated[Text, text("FILE", "The test rows, if in a file of their own.")] = None,
    input_key: Annotated[Text, text("KEY", "The array of inputs.")] = None,
    output_key: Annotated[Text, text("KEY", "The array of outputs.")] = None,
    axes: Annotated[Text, text("LETTERS", "n rows, t time, c channel, x, y: such as ntx.")] = None,
    output_axes: Annotated[Text, text("LETTERS", "The outputs' axes, if they differ.")] = None,
    times: Annotated[Text, text("FIRST,LAST", "A trajectory's times. [default: 0,-1]")] = None,
    periodic: Annotated[bool | None, text("", "Whether the file's grid is periodic.")] = None,
    normalise: Annotated[bool | None, text("", "Standardise channels. [default: in 2-D]")] = None,
    device: Annotated[
        Text, text("LIST", "cpu, cuda or cuda:0,cuda:1. [default: a GPU if any]")
    ] = None,
    engine: Annotated[Text, text("tuned|eager", ENGINE_HELP)] = None,
    jobs: Annotated[Count, text("N", "Runs to train side by side. [default: one a device]")] = None,
    slurm: Annotated[bool, text("", "Submit to SLURM; again to collect.", "--slurm")] = False,
    partition: Annotated[Text, text("NAME", "SLURM partition.")] = None,
    time_limit: Annotated[Count, text("MINUTES", "For each SLURM job. [default: 240]")] = None,
    gpus: Annotated[Count, text("0|1", "For each SLURM job. [default: 0]")] = None,
    cpus: Annotated[Count, text("N", "For each SLURM job. [default: 2]")] = None,
    metric: Annotated[Text, text("rel_l2|rel_h1|max_error", METRIC_HELP)] = None,
    out: Annotated[Text, text("DIR", "[default: under results/, by protocol]")] = None,
    dry_run: Annotated[bool, text("", "Print the plan and stop.", "--dry-run")] = False,
) -> None:
    from . import api

    options = {name: value for name, value in context.params.items() if value != ()}
    options["set"] = options.pop("settings", None)
    to_request = api.sweep_request if context.info_name == "sweep" else api.run_request
    _, succeeded = api.carry_out(to_request(options))
    raise typer.Exit(0 if succeeded else 1)


app.command("run", help="Train operators at each resolution, and write the tables.")(study)
app.command("sweep", help="Train over the values of one option, and draw error and time.")(study)


@app.command()
def report(
    folder: Folder, metric: Annotated[MetricName, Option(help=METRIC_HELP)] = MetricName.rel_l2
) -> None:
    """Rebuild tables, figures and page from a folder's records."""
    from .study.summary import rewrite, show_summary

    chosen: Any = metric.value
    show_summary(rewrite(folder, chosen, figures=True), folder)


@app.command()
def time(
    folder: Folder,
    device: Annotated[Text, text("NAME", "cpu, cuda or cuda:1. [default: a GPU if any]")] = None,
    engine: Annotated[EngineName, Option(help=ENGINE_HELP)] = EngineName.tuned,
    plain: Annotated[bool, text("", "Time the operators' plain forms.", "--plain")] = False,
    metric: Annotated[MetricName, Option(help=METRIC_HELP)] = MetricName.rel_l2,
) -> None:
    """Measure a folder's times again, on this device alone."""
    from .study.retiming import retime_folder
    from .study.summary import show_summary

    chosen: dict[str, Any] = {"engine": engine.value, "metric": metric.value}
    summary, complete = retime_folder(folder, device=device, plain=plain, **chosen)
    show_summary(summary, folder)
    raise typer.Exit(0 if complete else 1)


@app.command()
def data(
    suite: Annotated[str, text("NAME", "burgers, kdv, kdv-nonlinear or darcy.")],
    out: Annotated[Path, text("FILE.npz", "Gets the arrays input and output, test rows last.")],
    train_size: Annotated[Count, Option(min=1, metavar="N", help="Training rows.")] = None,
    test_size: Annotated[Count, Option(min=1, metavar="N", help="Test rows.")] = None,
) -> None:
    """Export a suite's data on its finest grid."""
    from .data.export import export_suite

    print(export_suite(suite, out, train_size=train_size, test_size=test_size))


@app.command()
def check(
    model: Annotated[str, Argument(help="A name, file.py:name or package.module:name.")],
    settings: Settings = None,
    grid: Annotated[Text, text("LIST", "Such as 64 or 16,16. [default: those two in turn]")] = None,
) -> None:
    """Test an operator against the contract."""
    from .checks import check as run_checks

    findings = run_checks(model, set=settings or (), grid=grid)
    print("\n".join(map(str, findings)))
    raise typer.Exit(1 if any(each.outcome == "FAIL" for each in findings) else 0)


@app.command()
def convergence(
    out: Annotated[Path, Option(metavar="DIR", help="For the table and figure.")] = Path(
        "results/convergence"
    ),
) -> None:
    """Measure the bias and Monte Carlo error of the paper's section 3."""
    from .papers.mcno.convergence import measure

    print(measure(out))


@app.command("list")
def list_everything() -> None:
    """List the operators and suites, with their options."""
    from .listing import listing

    print(listing())


def _leave(status: int, message: object) -> None:
    print(f"opbench: {message}", file=sys.stderr)
    sys.exit(status)


def main() -> None:
    try:
        app()
    except SystemExit as leaving:
        if leaving.code == 130:
            _leave(130, "interrupted. The same command goes on from the last checkpoint.")
        raise
    except InputError as error:
        _leave(2, error)
    except OSError as error:
        _leave(1, f"{error}. Finished work is kept, and the same command goes on from it.")
