"""The columns of results.csv."""

import csv

import pandas as pd
from markdown_it import MarkdownIt

from opbench.core.errors import Failure
from opbench.core.record import Fallback, StepPlan
from opbench.report import write_tables
from opbench.report.render.characters import printable
from tests.report.synthetic import (
    AWKWARD,
    EDITED,
    awkward_study,
    record,
    save,
    scored,
    table_of,
    timing,
)


def test_users_text_stays_text_in_csv_and_markdown(tmp_path):
    summary = write_tables(save(tmp_path, awkward_study()))
    assert set(AWKWARD) < set(summary.frame["model"])
    assert "\x1b" not in summary.text

    with (tmp_path / "results.csv").open(newline="", encoding="utf-8") as file:
        lines = list(csv.DictReader(file))
    assert [line["model"].removeprefix("'") for line in lines] == list(summary.frame["model"])
    assert not any(value.startswith(tuple("=+-@")) for line in lines for value in line.values())
    assert lines[0]["parameters"] == "1663681"

    tokens = MarkdownIt().enable("table").parse((tmp_path / "table.md").read_text("utf-8"))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {printable(label) for label in AWKWARD} < {parts[0].content for parts in inline}
    markup = {part.content for parts in inline for part in parts if part.type != "text"}
    assert markup <= {"", "<sup>", "</sup>", "<ins>", "</ins>"}


def test_a_new_metric_gets_a_table_and_a_column(tmp_path):
    run = scored(record(), "mass", [0.25, 0.75], label="Mass error")
    rows, text = table_of(tmp_path, [run, record("fno")], metric="mass")
    assert [row[-1] for row in rows.values()] == ["–", "0.5000"]
    assert "Mass error" in text
    runs = pd.read_csv(tmp_path / "results.csv", keep_default_na=False)
    assert list(runs.test_mass) == ["n/a", "0.5"]


def test_the_csv_gives_stored_facts_in_words(tmp_path):
    fallback, plan = Fallback(kind="no_step"), StepPlan(micro_batch=5, compiled=True)
    records = [
        record("gno", timing=timing(fallback=fallback, step_plan=plan)),
        record("fno", timing=None, untimed=Failure(kind="debug")),
        record("mcno", outdated=EDITED, replacement_failure=Failure(kind="out_of_memory")),
    ]
    runs = write_tables(save(tmp_path, records)).frame.set_index("model")
    assert runs.fallback["gno"] == "it has no training step"
    assert runs.pace["gno"] == "micro-batches of 5, compiled"
    assert runs.untimed["fno"] == "it was trained under --debug"
    assert list(runs.loc["mcno", ["status", "reason", "outdated"]]) == [
        "failed",
        "out of memory",
        "net.py changed",
    ]
