"""The MCNO paper's layout: its operators at one seed, with other seeds and models set apart."""

from dataclasses import replace

from ..results import Cell, Results
from .measured import main_table
from .published import PAPER, paper_figures
from .table import Table


def has_paper_layout(results: Results) -> bool:
    """Whether the view asks for it, and one of the paper's operators has a record yet."""
    is_asked = results.view.layout == "paper"
    return is_asked and any(paper_figures(model, results) for model in results.models)


def paper_part(results: Results) -> Results:
    """The paper's operators in its order, and then the user's own, with their lowest seed."""
    order = list(PAPER["suites"][results.protocol.suite]["operators"])
    theirs = [model for model in results.models if paper_figures(model, results)]
    theirs.sort(key=lambda model: order.index(model.info.source))
    models = []
    for model in theirs + [model for model in results.models if model.is_users]:
        cells = {
            s: Cell.of([min(cell.records, key=lambda run: run.seed)], results.versions)
            for s, cell in model.cells.items()
        }
        models.append(replace(model, cells=cells))
    return replace(results, models=models)


def tables_apart(results: Results, metric: str) -> dict[str, list[Table]]:
    """The tables of what `paper_part` leaves out, under the stems of their files."""
    shown = {model.info.name for model in paper_part(results).models}
    extra = [model for model in results.models if model.info.name not in shown]
    seeded = [
        replace(model, cells=cells)
        for model in results.models
        if model.info.name in shown
        and (cells := {s: cell for s, cell in model.cells.items() if cell.records[1:]})
    ]
    tables = {}
    if seeded:
        errors_only = results.view.replaced(columns=("error",))
        table = main_table(replace(results, models=seeded, view=errors_only), metric)
        label = results.anchor.label("seeds", metric)
        tables["table-seeds"] = [replace(table, title="Several seeds", label=label)]
    if extra:
        # The best of these may be far from the best of all.
        table = main_table(replace(results, models=extra), metric, ranked=False)
        label = results.anchor.label("extra", metric)
        tables["table-extra"] = [replace(table, title="Further models", label=label)]
    return tables
