"""What goes into a paper: short captions, few marks, the appendix, labels and the view."""

import re
from pathlib import Path

import pytest

from opbench.core.errors import InputError
from opbench.core.io import digest
from opbench.core.recipe import ROLLOUT_FIELDS, Recipe
from opbench.report import View, write_report, write_tables
from opbench.report.render.characters import escape_latex
from tests.report.synthetic import (
    caption_in,
    cells,
    marked_study,
    paper_study,
    protocol,
    record,
    save,
    swept,
    tuned,
)


def written(directory, records, name="table.tex", **view):
    write_tables(save(directory, records), view=View(**view))
    return (directory / name).read_text("utf-8")


def flags_in(source):
    """The phrases that each line of a LaTeX table is marked with, by the row's name."""
    phrases = dict(re.findall(r"\\textsuperscript\{(\w)\}\\,([^.]*)\.", source))
    lines = re.findall(r"^(\w+)(.* & .*)", source, re.MULTILINE)
    return {
        name: {phrases[letter] for letter in re.findall(r"[{,]([a-z])(?=[,}])", rest)}
        for name, rest in lines
        if name != "Model"
        for rest in ["".join(re.findall(r"superscript(\{.*?\})", rest))]
    }


def test_a_caption_has_two_sentences_and_all_that_would_mislead(tmp_path):
    shared = protocol(
        title="mine",
        generated=False,
        validation=True,
        cuts=("20 epochs instead of 500", "80 training rows instead of 1000"),
        data={"recipe": {"repeats_left_out": 5}, "notes": ("The rows were shuffled.",)},
    )
    transfer = {"transfer": {512: {"rel_l2": 0.05}}}
    written(tmp_path, [record(protocol=shared, scored=transfer), swept(25, protocol=shared)])
    assert {caption_in(path).count(". ") for path in tmp_path.glob("table*.tex")} == {0, 1}
    for name in ("table.tex", "table-sweep.tex", "table-transfer.tex"):
        for phrase in (
            "100 validation samples",
            "not test samples",
            "Not the full protocol: 20 epochs instead of 500, 80 training samples instead of 1000",
            "taken as periodic",
            "5 validation samples that repeat a training sample are left out",
        ):
            assert phrase in caption_in(tmp_path / name)
    for path in tmp_path.glob("*.tex"):
        assert not re.search(r"\brows?\b|tuned loop", path.read_text())


def test_each_doubtful_row_or_cell_is_marked_in_the_pasted_table(tmp_path):
    source = written(tmp_path, marked_study())
    assert flags_in(source) == {
        "GNO": {"Out of date", "Fewer seeds", "Not tuned"},
        "LNO": set(),
        "WNO": {
            "Trained differently",
            "Not tuned",
            "Other size",
            "Time not comparable",
            "Fewer seeds",
        },
        "FNO": set(),
        "MCNO": {"Fewer trials", "Same start"},
        "LINEAR": {"Fewer seeds"},
        "UNET": {"FFT differs", "Fewer seeds", "Not tuned"},
    }
    assert "& OOM" in source
    assert "nly some trained models were tuned, with unequal budgets of 10 to 20 trials" in source
    assert "sized to about 1,600,000 parameters" in source


def test_the_setup_holds_every_note_that_the_pasted_table_drops(tmp_path):
    records = [*marked_study(), record("mwt", notes=("Three levels.",))]
    source, setup = written(tmp_path, records), (tmp_path / "setup.tex").read_text()
    notes = re.findall(
        r"^- (?:<sup>.</sup> )?(.*)", (tmp_path / "table.md").read_text("utf-8"), re.M
    )
    assert len(notes) > 12
    for note in notes:
        assert escape_latex(note.replace(" rows", " samples")).split(" with the")[0] in setup
    assert "Three levels" not in source
    assert r"GNO (Time per epoch s=256; Relative L$^2$ error s=256): Out of date" in setup
    assert "WNO: epochs=900; 10 real parameters." in setup


def test_the_bare_tabular_is_one_however_wide(tmp_path):
    source = written(tmp_path, paper_study(), "tabular.tex")
    assert re.findall(r"\\(?:begin|end)\{.*?\}", source) == [r"\begin{tabular}", r"\end{tabular}"]
    assert source.startswith(r"\begin{tabular}")
    assert "s=8192" in source


def test_only_a_table_too_wide_for_one_of_two_columns_spans_both(tmp_path):
    assert written(tmp_path / "narrow", [record()]).startswith(r"\begin{table}")
    assert written(tmp_path / "wide", paper_study()).startswith(r"\begin{table*}")


@pytest.mark.parametrize(
    ("errors", "digits", "text"),
    [
        ((0.25, 0.25), None, "0.2500"),
        ((0.25, 0.25 + 1e-9), None, "0.2500"),
        ((0.25, 0.25002), None, "0.2500 ± 0.00001"),
        ((0.25, 0.35), 2, "0.30 ± 0.07"),
        ((0.0021, 0.0023), 2, "0.002 ± 0.0001"),
        ((0.25, 0.35), 6, "0.300000 ± 0.070711"),
    ],
)
def test_digits_never_show_a_zero_that_is_not_one(tmp_path, errors, digits, text):
    written(tmp_path, [record(seed=n, error=e) for n, e in enumerate(errors)], digits=digits)
    assert cells(tmp_path / "table.md")["MCNO"][-1] == text


@pytest.mark.parametrize(
    ("fields", "phrases"),
    [
        ({}, ["Adam at rate 0.001, halved between 5", "added to the gradient", "over the batch"]),
        ({"optimiser": "adamw", "schedule": "cosine"}, ["AdamW", "decoupled", "cosine at every"]),
        ({"schedule": "one-cycle", "clip": 0.5}, ["peak rate of 0.001", "clipped at 0.5"]),
        ({"schedule": "constant", "warmup": 0.07}, ["constant rate", "linearly over the first 7"]),
        ({"loss": "mse", "precision": "tf32"}, ["loss is the mean squared error.", "TF32"]),
        ({"loss": "rel_h1", "precision": "bfloat16"}, ["error, summed over", "bfloat16"]),
        ({"optimiser": "a.py:lion", "loss": "b.py:huber"}, ["by a.py:lion at", "is b.py:huber"]),
    ],
)
def test_the_recipe_is_described_as_it_is(tmp_path, fields, phrases):
    recipe = Recipe(**fields)
    failed = record(protocol=protocol(recipe=recipe), error=None, status="failed")
    frame = write_report(save(tmp_path, [failed])).frame
    for name in ("setup.tex", "report.html"):
        text = (tmp_path / name).read_text("utf-8").partition("<nav>")[0]
        assert all(phrase in text for phrase in phrases)
        assert ("halved" in text) == (recipe.schedule == "step")
        assert ("added to the gradient" in text) == (recipe.optimiser == "adam")
    assert set(Recipe.model_fields) - set(frame) == set(ROLLOUT_FIELDS)
    assert all(frame[name][0] == value for name, value in fields.items())


def test_the_tuning_table_has_spaces_budgets_and_winners(tmp_path):
    control = record("linear", train_curve=[])
    write_report(save(tmp_path, [tuned("fno"), control]))
    assert cells(tmp_path / "table-tuning.md") == {
        "FNO": [r"learning_rate", "0.0001 to 0.01", "0.00316", "20", "0.0456", "0.0123"],
        "": ["width", "32, 64, 128", "128", "", "", ""],
    }
    assert "The trained models were tuned, with 20 trials each" in caption_in(
        tmp_path / "table.tex"
    )
    assert flags_in((tmp_path / "table.tex").read_text()) == {"FNO": set(), "LINEAR": set()}
    assert "6 stopped early, 1 failed" in (tmp_path / "setup.tex").read_text()
    assert "table-tuning.tex" in (tmp_path / "preview.tex").read_text()
    assert "0.0001 to 0.01" in (tmp_path / "report.html").read_text("utf-8")


def test_the_tuning_table_marks_a_row_that_is_out_of_date(tmp_path):
    write_report(save(tmp_path, [tuned("fno"), tuned("mwt", outdated="net.py changed")]))
    assert "Out of date: net.py changed" in (tmp_path / "table-tuning.md").read_text()
    marked = re.findall(r"0\.0123(.*)\\\\", (tmp_path / "table-tuning.tex").read_text())
    assert [bool(each.strip()) for each in marked] == [False, True]
    assert "Out of date" in (tmp_path / "table-tuning.tex").read_text()


def label_in(directory, records):
    return re.search(r"\\label\{tab:(.*)\}", written(directory, records))[1]


def test_two_folders_of_one_protocol_have_two_labels(tmp_path):
    names = ["burgers", "burgers-quick", "a_b", "a-b", "甲", "乙", "one/burgers", "two/burgers"]
    for study in ("one", "two"):
        (tmp_path / study).mkdir()
        (tmp_path / study / "study.toml").write_text("[problems.burgers]\n", "utf-8-sig")
    labels = [label_in(tmp_path / name, [record()]) for name in names]
    assert len(set(labels)) == len(names)
    assert labels[-1].startswith("burgers-errors-two-burgers-")


def test_a_folder_that_opbench_named_keeps_its_labels(tmp_path):
    cut = protocol(cuts=("10 epochs instead of 500",), recipe=Recipe(epochs=10))
    spelled = f"burgers-10epochs-1000rows-{digest(cut.identity())[:6]}"
    for name, run, sweeps in [
        ("burgers", record(), []),
        ("burgers-quick", record(protocol=cut), []),
        (spelled, record(protocol=cut), []),
        ("burgers-sweep-mcno.samples", swept(25), [("mcno", "samples")]),
    ]:
        mark = digest([run.protocol.identity(), sweeps, ""])[:6]
        assert label_in(tmp_path / name, [run]) == f"burgers-errors-{mark}"


def mixed_rows():
    mine = record("net.py:build", operator={"label": "Net", "source": "../net.py:build"})
    return [record("fno", error=0.001), record("wno"), mine, swept(25), swept(50)]


def test_a_view_chooses_orders_and_relabels_rows_and_columns(tmp_path):
    view = {"models": ("net", "mcno"), "labels": {"mcno": "MC", "build": "Ours & co"}}
    source = written(tmp_path, mixed_rows(), columns=("error", "parameters"), **view)
    assert cells(tmp_path / "table.md") == {
        name: ["**0.0100**", "1,663,681"] for name in (r"Ours \& co", "MC (N=25)", "MC (N=50)")
    }
    assert source.index(r"Ours \& co") < source.index("MC (N=25)")
    assert "FNO" not in (tmp_path / "setup.tex").read_text()
    frame = write_tables(tmp_path, view=View(**view)).frame
    assert list(frame.label) == ["Ours & co", "MC", "MC", "WNO", "FNO"]


def test_order_and_latex_pass_over_unknown_names(tmp_path):
    latex = {"mcno": r"$\mu$", "absent": "x"}
    source = written(tmp_path, mixed_rows(), order=("absent", "fno"), latex=latex)
    assert list(cells(tmp_path / "table.md"))[:3] == ["FNO", "WNO", "MCNO (N=25)"]
    assert r"{$\mu$ (N=25)} &" in source


@pytest.mark.parametrize("view", [{"models": ["x"]}, {"labels": {"x": "X"}}, {"highlight": ["x"]}])
def test_a_name_that_no_row_has_is_refused_with_the_rows(tmp_path, view):
    with pytest.raises(InputError, match=r"'x' names none.*wno, fno, mcno, .*net\.py:build"):
        written(tmp_path, mixed_rows(), **view)


def test_a_stem_that_two_rows_have_is_refused(tmp_path):
    with pytest.raises(InputError, match="several"):
        written(tmp_path, [record("net.py:a"), record("net.py:b")], models=("net",))


def test_a_folder_that_cannot_be_written_asks_for_another(tmp_path, monkeypatch):
    source = save(tmp_path / "theirs", [record()])
    # Permissions do not bind root.
    monkeypatch.setattr("os.access", lambda path, mode: Path(path) != source)
    with pytest.raises(InputError, match="--out"):
        write_tables(source)
    write_tables(source, out=tmp_path / "mine")
    assert [path.name for path in source.iterdir()] == ["records"]
    with pytest.raises(InputError, match="not a folder"):
        write_tables(source, out=tmp_path / "mine/table.tex/below")
