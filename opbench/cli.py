"""The command line. Commands import what they need, so that `--help` answers at once."""

import inspect
import sys
from collections import Counter
from enum import StrEnum
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from . import api
from .config import options as declared
from .config.options import DEBUG_HELP, ENGINE_HELP, SET_HELP, SUITE_HELP
from .core.errors import InputError, going_on

app = typer.Typer(
    help="A benchmark suite for neural operators.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

EngineName = StrEnum("EngineName", ["tuned", "eager"])


def text(metavar: str, explanation: str, *names: str) -> Any:
    """A flag for which typer adds no default to the help, since the explanation gives it."""
    return Option(*names, metavar=metavar, help=explanation, show_default=False)


Text = str | None
Texts = list[str] | None
Count = int | None
Folder = Annotated[Path, Argument(metavar="DIR", help="A results folder.")]
Settings = Annotated[list[str] | None, text("MODEL.OPTION=VALUE", SET_HELP, "--set")]
Metrics = Annotated[Texts, text("LIST", "Of those that were scored. [default: the folder's]")]


class Command(TyperCommand):
    """A command that refuses a flag given twice, where the parser would silently keep the last."""

    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        _, _, given = self.make_parser(context).parse_args(list(arguments))
        for parameter, count in Counter(given).items():
            if count > 1 and not parameter.multiple:
                raise InputError(f"{parameter.opts[0]} is given {count} times; give it once")
        return super().parse_args(context, arguments)


command = partial(app.command, cls=Command)


def _show_version(asked: bool) -> None:
    if asked:
        print("opbench", metadata.version("opbench"))
        raise typer.Exit


@app.callback()
def before_any_command(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def study(
    context: typer.Context,
    study: Annotated[Text, Argument(metavar="[STUDY.toml]", help="Flags override it.")] = None,
    **given: Any,
) -> None:
    """`run` and `sweep`. Their flags are made from `config.options.OPTIONS`, below."""
    options = {name: value for name, value in given.items() if value not in (None, [])}
    _, succeeded = api.carry_out(options | {"study": study}, is_sweep=context.info_name == "sweep")
    raise typer.Exit(0 if succeeded else 1)


def _parameter(option: declared.Option) -> inspect.Parameter:
    """A flag of `run`. Its value stays text, and is validated like one from Python."""
    flag, word = option.flag, option.word
    kind: Any = list[str] | None if flag.repeatable else Text
    if not flag.metavar:
        kind, word = bool | None, f"{word}/--no-{word[2:]}" if option.negatable else word
    annotation = Annotated[kind, text(flag.metavar, flag.help, word)]
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


_PARAMETERS = [
    *list(inspect.signature(study).parameters.values())[:2],
    *map(_parameter, declared.OPTIONS.values()),
]
study.__signature__ = inspect.Signature(_PARAMETERS)  # type: ignore[attr-defined]
study.__annotations__ = {parameter.name: parameter.annotation for parameter in _PARAMETERS}
command("run", help="Train operators at each resolution, and write the tables.")(study)
command("sweep", help="Train over the values of one option, and draw error and time.")(study)


@command()
def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Results folders, or studies.")],
    metric: Metrics = None,
    against: Annotated[Text, text("MODEL", "Give every model's difference from this one.")] = None,
    models: Annotated[Texts, text("LIST", "Only these models, in this order.")] = None,
    label: Annotated[Texts, text("MODEL=TEXT", "A model's label. Repeatable.")] = None,
    highlight: Annotated[Texts, text("LIST", "Models that stand out in the figures.")] = None,
    digits: Annotated[
        Count, Option(min=1, max=12, metavar="N", help="Decimals of an error.")
    ] = None,
    columns: Annotated[Texts, text("LIST", "Of error, time, plain_time and parameters.")] = None,
    layout: Annotated[
        Text, text("all|paper", "paper: its operators and yours, at one seed.")
    ] = None,
    verbose: Annotated[bool, text("", "Print all of the table's notes.", "--verbose")] = False,
    out: Annotated[Path | None, text("DIR", "Write there, and not to the folder.")] = None,
) -> None:
    """Rebuild tables, figures and page from the records of one folder, or of several."""
    from .study.reports import chosen_view, report_on, show_summary, unmarked_edits

    chosen = chosen_view(
        models=models,
        labels=label,
        highlight=highlight,
        digits=digits,
        columns=columns,
        layout=layout,
        against=against,
    )
    summary = report_on(folders, api.metric_names(metric), out=out, chosen=chosen)
    show_summary(summary, out or folders[0], verbose=verbose)
    for folder in folders:
        for edit in dict.fromkeys(unmarked_edits(folder)):
            advice = f"`opbench run --out {folder}` trains it again"
            print(f"Warning: {edit}. These are its old results; {advice}.", file=sys.stderr)


@command()
def time(
    folder: Folder,
    device: Annotated[Text, text("NAME", "cpu, cuda or cuda:1. [default: a GPU if any]")] = None,
    engine: Annotated[EngineName, Option(help=ENGINE_HELP)] = EngineName.tuned,
    plain: Annotated[bool, text("", "Time the operators' plain forms.", "--plain")] = False,
    metric: Metrics = None,
) -> None:
    """Measure a folder's times again, on this device alone."""
    from .study.reports import show_summary
    from .study.timing import time_folder

    chosen: Any = engine.value
    summary, complete = time_folder(folder, device, chosen, plain, api.metric_names(metric))
    show_summary(summary, folder)
    raise typer.Exit(0 if complete else 1)


@command()
def data(
    suite: Annotated[str, text("NAME", SUITE_HELP)],
    out: Annotated[Path, text("FILE.npz", "Gets the samples, test samples last.")],
    train_size: Annotated[Count, Option(min=1, metavar="N", help="Training samples.")] = None,
    test_size: Annotated[Count, Option(min=1, metavar="N", help="Test samples.")] = None,
    settings: Annotated[Texts, text("suite.OPTION=VALUE", "Repeatable.", "--set")] = None,
) -> None:
    """Export a suite's data on its finest grid."""
    from .config.resolve import suite_settings
    from .config.study import ProblemSpec
    from .study.export import export_suite
    from .study.problem import suite_of

    options = declared.parse_flags({"suite": suite, "set": settings})
    given = suite_settings(dict(options.models.settings))
    chosen = suite_of(ProblemSpec(options.problem, options.files, options.recipe, given))
    assert chosen
    print(export_suite(chosen, out, train_size=train_size, test_size=test_size))


@command()
def check(
    model: Annotated[str, Argument(help="A name, file.py:name or package.module:name.")],
    settings: Settings = None,
    grid: Annotated[Text, text("LIST", "Such as 64 or 16,16. [default: those two in turn]")] = None,
    debug: Annotated[bool, text("", DEBUG_HELP, "--debug")] = False,
) -> None:
    """Test an operator against the contract."""
    findings = api.check(model, set=settings or (), grid=grid, debug=debug)
    print("\n".join(map(str, findings)))
    raise typer.Exit(1 if any(finding.outcome == "FAIL" for finding in findings) else 0)


@command()
def convergence(
    out: Annotated[Path, Option(metavar="DIR", help="For the table and figure.")] = Path(
        "results/convergence"
    ),
) -> None:
    """Measure the bias and Monte Carlo error of the paper's section 3."""
    from .papers.mcno.convergence import measure

    print(measure(out))


@command("list")
def list_everything() -> None:
    """List the operators and suites, with their options."""
    from .jobs.listing import listing

    print(listing())


def _leave(status: int, message: object) -> None:
    print(f"opbench: {message}", file=sys.stderr)
    sys.exit(status)


def main() -> None:
    try:
        app()
    except SystemExit as leaving:
        if leaving.code == 130:
            _leave(130, f"interrupted; {going_on('--retrain' in sys.argv)}.")
        raise
    except InputError as error:
        _leave(2, error)
    except OSError as error:
        _leave(1, f"{error}. Finished work is kept, and {going_on('--retrain' in sys.argv)}.")
