import csv
import json
import random
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from opbench.core.errors import InputError
from opbench.core.recipe import Recipe
from opbench.report import write_tables
from opbench.report.render.characters import escape_latex, printable
from opbench.report.results import load_results
from opbench.report.tables.numerals import error_text
from opbench.report.tables.published import PAPER
from opbench.report.tables.ranking import with_standings
from opbench.report.tables.table import Entry
from tests.report.synthetic import (
    AWKWARD,
    awkward_study,
    cells,
    crowded_study,
    paper_study,
    protocol,
    record,
    save,
    swept,
    timing,
)


def table_of(directory, records, name="table", **options):
    write_tables(save(directory, records), **options)
    path = directory / f"{name}.md"
    return cells(path), path.read_text("utf-8")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.01, "0.0100"),
        (0.0012, "0.0012"),
        (0.00099999, "0.0010"),
        (0.00034, "0.00034"),
        (3.2e-7, "3.2e-7"),
        (0.0, "0"),
        (1234.5, "1234.50"),
        (2.5e6, "2.5e6"),
    ],
)
def test_errors_have_four_decimals_unless_that_hides_them(value, text):
    assert error_text(value) == text


@given(st.floats(1e-12, 1e12))
def test_a_printed_error_is_within_five_percent(value):
    assert float(error_text(value)) == pytest.approx(value, rel=0.05)


@pytest.mark.parametrize(
    ("column", "marks"),
    [
        ([[0.02], [0.01], []], ["second", "best", ""]),
        ([[0.00201], [0.00204], [0.0021], [0.0022]], ["best", "best", "second", ""]),
        ([[0.0100, 0.0121], [0.0095, 0.0098], [0.0150, 0.0151]], ["second†", "best", ""]),
        ([[0.3776], [0.38, 0.58], [0.385, 0.6]], ["best", "second†", "†"]),
        ([[0.002, 0.0021], [0.9, 0.05]], ["best", "second"]),
        ([[0.0], [0.0], [1e-7]], ["best", "best", "second"]),
        ([[0.01], []], ["", ""]),
        ([[1.07, 1.56], [1.1, 1.32], [0.84, 0.85]], ["", "second", "best"]),
    ],
)
def test_only_the_best_is_bold_and_a_tie_has_its_own_mark(column, marks):
    entries = [Entry(error_text(sum(errors) / len(errors)) if errors else "") for errors in column]
    assert [each.standing + "†" * each.tied for each in with_standings(entries, column)] == marks


def test_main_table_has_times_at_the_ends_and_means_with_deviations(tmp_path):
    records = [
        record(name, s, seed, error + seed * 0.002, timing=timing(s / 1000 + seed**2))
        for name, error in (("mcno", 0.007), ("fno", 0.02))
        for s in (256, 512, 1024)
        for seed in (0, 1, 2)
    ]
    rows, text = table_of(tmp_path, records)
    assert rows["MCNO"] == ["1.26 s", "2.02 s"] + ["**0.0090** ± 0.0020"] * 3
    assert rows["FNO"][2:] == ["<ins>0.0220</ins> ± 0.0020"] * 3
    for phrase in ("100 test rows", "500 epochs", "Test CPU, 2 threads", "two standard errors"):
        assert phrase in text
    assert r"\textbf{0.0090}" in (tmp_path / "table.tex").read_text()
    assert r"\underline{0.0220}" in (tmp_path / "table.tex").read_text()


@pytest.mark.parametrize(("metric", "text"), [("rel_h1", "0.0300"), ("max_error", "0.0200")])
def test_the_metric_changes_the_table_and_not_the_csv(tmp_path, metric, text):
    rows, _ = table_of(tmp_path, [record(error=0.01)], metric=metric)
    assert rows["MCNO"][-1] == text
    assert write_tables(tmp_path, metric=metric).frame["test_rel_l2"][0] == 0.01


def test_rows_have_one_order_and_distinct_labels(tmp_path):
    names = ["fno", "mcno", "Alpha", "beta", "gamma", "linear", "solver"]
    records = [
        record(name, operator={"label": "Net"} if name in ("beta", "gamma") else {})
        for name in names
    ]
    random.Random(0).shuffle(records)
    rows, _ = table_of(tmp_path, records)
    assert list(rows) == ["FNO", "MCNO", "ALPHA", "Net (beta)", "Net (gamma)", "LINEAR", "SOLVER"]
    assert list(write_tables(tmp_path).frame["model"]) == names


def test_unfinished_runs_are_shown_and_never_averaged_away(tmp_path):
    rows, text = table_of(
        tmp_path,
        [
            record("fno", seed=0, error=0.001),
            record("fno", seed=1, error=None, status="diverged", reason="NaN in epoch 3"),
            record("mcno", seed=0, error=0.02),
            record("gno", error=None, status="failed", reason="out of memory"),
            record("lno", error=None, status="failed", reason="KeyError: 3"),
            record("mwt", resolution=100, error=None, status="skipped", reason="not a power of 2"),
        ],
    )
    assert {name: re.sub("<sup>.*", "", row[-1]) for name, row in rows.items()} == {
        "GNO": "OOM",
        "LNO": "failed",
        "FNO": "diverged (1 of 2)",
        "MCNO": "0.0200",
        "MWT": "–",
    }
    assert rows["MWT"][-2].startswith("skipped<sup>")
    assert "Diverged (seed 1): NaN in epoch 3. No mean is taken; seed 0 gave 0.0010." in text
    for phrase in ("out of memory", "KeyError: 3", "not a power of 2", "Only seed 0."):
        assert phrase in text


def test_times_that_cannot_be_compared_are_marked_and_never_mixed(tmp_path):
    rows, text = table_of(
        tmp_path,
        [
            record("fno", seed=0, timing=timing(1.0)),
            record("fno", seed=1, timing=timing(0.01, device="H100")),
            record("gno", timing=timing(2.0, device="H100")),
            record("lno", timing=timing(3.0, engine="eager", fallback="it reads a scalar")),
            record("mcno", timing=timing(4.0, includes_warm_up=True)),
            record("mwt", timing=timing(5.0)),
            record("wno", timing=None),
            record("linear", timing=timing(None)),
        ],
    )
    notes = dict(re.findall(r"- <sup>(\w+)</sup> (.*)", text))

    def note(name):
        return notes[re.search("<sup>(.*)</sup>", rows[name][0])[1]]

    assert [rows[name][0] for name in ("FNO", "WNO", "LINEAR")] == ["1.00 s", "–", "–"]
    assert "H100" in note("GNO")
    assert "eager" in note("LNO")
    assert "warming up" in note("MCNO")
    assert "LNO: Ran eagerly, not as a CUDA graph (it reads a scalar)." in text


def test_inference_is_eager_whether_or_not_training_was_captured(tmp_path):
    graph = timing(device="H100", engine="graph")
    eager = timing(device="H100", engine="eager", fallback="it reads a scalar")
    records = [record("fno", timing=graph), record(timing=eager)]
    _, costs = table_of(tmp_path, records, "table-costs")
    assert "on H100 with a plain eager loop; only training steps run as a CUDA graph." in costs
    assert "not comparable" not in costs
    errors = (tmp_path / "table.md").read_text("utf-8")
    assert "on H100 with a CUDA graph." in errors
    assert "not comparable" in errors


def test_an_error_that_a_gpus_fft_changed_is_marked_on_that_grid_alone(tmp_path):
    def scored_at(other):
        return {"transfer": {other: {"rel_l2": 0.5}}, "fft_differences": {8192: 0.25}}

    records = [
        record("fno", 256, scored=scored_at(8192)),
        record("fno", 8192, scored=scored_at(256)),
    ]
    rows, text = table_of(tmp_path, records, "table-transfer")
    assert [["<sup>" in entry for entry in row] for row in rows.values()][-2:] == [
        [False, True]
    ] * 2
    assert "FFT changed a prediction by 0.25 of its norm" in text
    assert ["<sup>" in each for each in cells(tmp_path / "table.md")["FNO"][-2:]] == [False, True]
    assert "FFT differs." in (tmp_path / "table.tex").read_text("utf-8")
    with (tmp_path / "results.csv").open() as file:
        assert [line["fft_difference"] for line in csv.DictReader(file)] == ["", "0.25"]


def test_notes_are_grouped_and_say_where_they_hold(tmp_path):
    shared = protocol(data={"notes": ("Almost linear.",)}, cuts=("20 epochs instead of 500",))
    fast = timing(fast_form="dense DFT")
    faster = {"recipe": Recipe(learning_rate=0.01), "changed_options": {"width": 8}}
    records = [
        record("fno", protocol=shared, timing=fast),
        record("mcno", protocol=shared, timing=fast),
        record("wno", 256, protocol=shared, notes=("Three levels.",)),
        record("wno", 512, protocol=shared, notes=("Four levels.",)),
        record("gno", protocol=shared, departures=("Trained on subsets.",)),
        record("lno", protocol=shared, operator=faster),
    ]
    _, text = table_of(tmp_path, records)
    for phrase in (
        "- Almost linear.",
        "Not the full protocol: 20 epochs instead of 500.",
        "FNO, MCNO: Timed with a specialised kernel (dense DFT).",
        "WNO at s=512: Four levels.",
        "GNO: Trained on subsets.",
        "LNO: Run with width=8. Departs from the shared recipe with learning_rate=0.01.",
    ):
        assert phrase in text


def test_validation_errors_are_not_called_test_errors(tmp_path):
    summary = write_tables(save(tmp_path, [record(protocol=protocol(validation=True))]))
    assert "100 validation rows" in summary.text
    assert "test rows" not in summary.text
    assert summary.frame["validation"].all()


def test_one_transfer_table_holds_every_model(tmp_path):
    records = [
        record("wno", 256, scored={"transfer": {512: {"rel_l2": 0.05}, 1024: "tied to its grid"}}),
        record("wno", 512, error=0.02, scored={"transfer": {256: {"rel_l2": 0.07}}}),
        record("fno", 256, scored={"transfer": {512: {"rel_l2": 0.03}}}),
    ]
    rows, text = table_of(tmp_path, records, "table-transfer")
    assert rows == {
        "WNO, s=256": ["0.0100", "0.0500", "n/a<sup>a</sup>"],
        "WNO, s=512": ["0.0700", "0.0200", "–"],
        "FNO, s=256": ["0.0100", "0.0300", "–"],
    }
    assert (tmp_path / "table-transfer.tex").read_text().count(r"\caption") == 1
    assert "tied to its grid" in text


@pytest.mark.parametrize(
    ("option", "values", "title", "order"),
    [
        ("samples", [100, 25, 50], "N", ["25", "50", "100"]),
        ("sampling", ["uniform", "importance"], "sampling", ["importance", "uniform"]),
        ("periodic", [True, False], "periodic", ["false", "true"]),
    ],
)
def test_sweep_table(tmp_path, option, values, title, order):
    rows, _ = table_of(tmp_path, [swept(value, option) for value in values], "table-sweep")
    assert list(rows) == order
    assert list(cells(tmp_path / "table.md")) == [f"MCNO ({title}={value})" for value in order]
    text = write_tables(tmp_path).text
    assert f"MCNO against {title}" in text
    assert "Model" not in text


def test_the_shipped_figures_are_the_papers(shared):
    lines = [line.split("\t") for line in (shared / "paper.txt").read_text("utf-8").splitlines()]
    printed = [
        (line[0].split()[0].lower(), re.findall(r"[\d.]+", line[1]), line[2:])
        for line in lines
        if len(line) > 2 and line[0] != "Model"
    ]
    assert printed == [
        (name, list(figures["epoch_seconds"].values()), list(figures["errors"].values()))
        for suite in PAPER["suites"].values()
        for name, figures in suite["operators"].items()
    ]
    assert sum(len(errors) for *_, errors in printed) == 66


def test_published_figures_are_marked_and_stay_out_of_other_tables(tmp_path):
    records = [
        record("mcno", error=0.0128, timing=timing(0.2)),
        record("fno", operator={"changed_options": {"width": 8}}),
        record("wno", operator={"source": "mine.py:wno"}),
    ]
    rows, text = table_of(tmp_path, records, "table-published")
    assert list(rows) == ["MCNO measured", "MCNO quoted", "ratio"]
    assert rows["MCNO measured"][:4] == ["0.200 s", "–", "0.0128", "–"]
    assert rows["MCNO quoted"][2] == r"*\[0.0064\]*"
    assert rows["ratio"][:4] == ["", "", "2.0×", "–"]
    assert "generated by opbench" in text
    assert "2511.18930" in (tmp_path / "references.bib").read_text()
    assert "Choutri, Salah Eddine" in (tmp_path / "references.bib").read_text()
    for name in ("table.md", "table.tex", "results.csv"):
        assert "0.0064" not in (tmp_path / name).read_text("utf-8")


@pytest.mark.parametrize(
    "change",
    [
        {"suite": "darcy"},
        {"cuts": ("fewer rows",)},
        {"validation": True},
        {"recipe": Recipe(batch_size=10)},
        {"train_size": 80, "generated": False},
    ],
)
def test_another_protocol_gets_no_published_table(tmp_path, change):
    write_tables(save(tmp_path, [record(protocol=protocol(**change))]))
    assert not list(tmp_path.glob("table-published*"))


def test_latex_labels_are_unique_across_folders(tmp_path):
    studies = [
        paper_study(seeds=(0,)),
        [record(protocol=protocol(suite="kdv"))],
        [record(protocol=protocol(train_size=50))],
        [swept(25)],
        [
            record(name, protocol=protocol(suite="数据"), scored={"transfer": {8: "no"}})
            for name in "甲乙"
        ],
    ]
    for number, records in enumerate(studies):
        write_tables(save(tmp_path / str(number), records))
    source = "".join(path.read_text("ascii") for path in tmp_path.glob("*/*.tex"))
    labels = re.findall(r"\\label\{(.*)\}", source)
    assert len(labels) == len(set(labels)) == source.count(r"\caption") + len(studies)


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


@given(st.text())
def test_any_text_becomes_balanced_ascii_latex(text):
    source = escape_latex(text)
    assert source.isascii()
    assert source.count("{") == source.count("}")
    assert not re.search(r"(?<!\\)[%&#]", source)


def test_terminal_text_fits(tmp_path):
    text = write_tables(save(tmp_path, crowded_study(seeds=(1,)))).text
    assert max(map(len, text.splitlines())) <= 110
    assert all(f"s={2**power}" in text for power in range(5, 15))


def test_references_hold_each_work_once(tmp_path):
    first, second = "@misc{li,\n title = {Fourier Ü}}", "@misc{li,\n title = {Graphs}}"
    citations = {"fno": first, "fno-modern": first, "gno": second, "mine": "Me, 50% & more"}
    shared = protocol(suite="mine", data={"citations": ("@misc{data,\n title = {Data}}",)})
    records = [record(n, operator={"citation": c}, protocol=shared) for n, c in citations.items()]
    write_tables(save(tmp_path, records))
    text = (tmp_path / "references.bib").read_text("ascii")
    keys = re.findall(r"@misc\{(.*),", text)
    assert len(keys) == len(set(keys)) == 4
    assert r"50\% \& more" in text


def test_damaged_records_are_named_and_left_out(tmp_path):
    save(tmp_path, [record("fno"), record("mcno"), record("wno")])
    (tmp_path / "records/0001.json").write_text('{"format": 1, "ke')
    content = json.loads((tmp_path / "records/0002.json").read_text())
    content["scores"]["worst"]["truth"].pop()
    (tmp_path / "records/0002.json").write_text(json.dumps(content))
    summary = write_tables(tmp_path)
    assert list(summary.frame["model"]) == ["fno"]
    assert [problem.split()[0] for problem in summary.problems] == ["0001.json", "0002.json"]
    assert "2 damaged records are left out" in (tmp_path / "table.tex").read_text()
    assert "Left out: 0001.json" in (tmp_path / "setup.tex").read_text()


@pytest.mark.parametrize(
    ("other", "phrase"),
    [
        ({"seed": 0}, "both hold"),
        ({"protocol": protocol(train_size=10)}, "train_size"),
        ({"operator": {"options": {"width": 3}}}, "options"),
        ({"operator": {"recipe": Recipe(normalise=True)}}, "recipe"),
        ({"operator": {"code": {"net.py": "new"}}}, "code"),
        ({"operator": {"version": 2}}, "version"),
    ],
)
def test_records_that_cannot_share_a_table_are_refused(tmp_path, other, phrase):
    first = record(operator={"options": {"width": 2}, "code": {"net.py": "old"}})
    save(tmp_path, [first, record(**{"seed": 1} | other)])
    with pytest.raises(InputError, match=rf"0000\.json and 0001\.json.*{phrase}"):
        write_tables(tmp_path)
    assert not (tmp_path / "table.md").exists()


def test_results_of_an_older_training_or_row_are_marked_and_never_bold(tmp_path):
    newer = {"training_version": 2}
    rows, text = table_of(
        tmp_path,
        [
            record("fno", error=0.001),
            record("gno", error=0.002, outdated="its version was 1, now 2", **newer),
            record("mcno", error=0.01, **newer),
            record("mwt", error=0.02, **newer),
        ],
    )
    assert [row[-1] for row in rows.values()] == [
        "0.0020<sup>a</sup>",
        "0.0010<sup>b</sup>",
        "**0.0100**",
        "<ins>0.0200</ins>",
    ]
    assert rows["FNO"][0].endswith("<sup>b</sup>")
    assert "<sup>b</sup> Out of date: opbench's training changed." in text
    assert [row.label for row in load_results(tmp_path).up_to_date().rows] == ["MCNO", "MWT"]


def test_bad_requests_are_refused(tmp_path):
    with pytest.raises(InputError, match="not a folder"):
        write_tables(tmp_path / "absent")
    with pytest.raises(InputError, match="no records"):
        write_tables(tmp_path)
    with pytest.raises(InputError, match="rel_h1"):
        write_tables(tmp_path, metric="mse")
    with pytest.raises(InputError, match="upgrade"):
        write_tables(save(tmp_path, [record(), record("fno", format=99)]))


def test_tables_import_neither_torch_nor_matplotlib(tmp_path):
    script = (
        "import sys; from opbench.report import write_tables; write_tables(sys.argv[1]); "
        "assert not {'torch', 'matplotlib'} & set(sys.modules)"
    )
    assert (
        subprocess.run([sys.executable, "-c", script, save(tmp_path, [record()])]).returncode == 0
    )
