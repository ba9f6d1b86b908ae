"""The table of several problems, and of a sweep across protocols."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opbench.core.errors import Failure
from opbench.core.recipe import Recipe
from opbench.report import Quoted, View, write_report, write_tables
from opbench.report.tables.overview import mean_ranks
from tests.report.synthetic import (
    caption_in,
    cells,
    contents,
    cut,
    fingerprint,
    folders_of,
    problems,
    protocol,
    record,
    said_in,
    save,
    sizes,
    timing,
)


def test_the_overview_ranks_models_by_problem_and_links_their_pages(tmp_path):
    out, folders = tmp_path / "study", problems(tmp_path / "study")
    folders["flow #1"] = folders.pop("darcy").rename(out / "flow #1")
    quoted = Quoted(label="LSM", cite="wu2023lsm", errors={"kdv": 0.001, "flow": 0.15})
    summary = write_report(folders, out=out, view=View(quoted=[quoted]))
    rows = cells(out / "table.md")
    assert rows["FNO"][2:] == ["**0.0600**", "–", "<ins>0.0100</ins>", "<ins>2.00</ins>"]
    assert rows["SOLVER"] == ["–", "–", "–", "–", "**0.0010**", "**1.00**"]
    assert rows[r"LSM (quoted) \[wu2023lsm\]"] == ["–", "", "*0.001*", "*0.15*", "–", ""]
    assert r"LSM (quoted) \cite{wu2023lsm}" in (out / "table.tex").read_text()
    caption = said_in(out / "table.tex")
    for phrase in (
        "counts a failure as last",
        "instead of 500 (for kdv)",
        "not test samples (for flow",
        "(for kdv)",
    ):
        assert phrase in caption
    assert "For kdv: Trained on" in (out / "setup.tex").read_text()
    assert "problems count equally" in summary.full_text
    assert summary.frame.problem.value_counts().to_dict() == {"burgers": 18, "flow #1": 4, "kdv": 2}
    links = re.findall('href="([^#].*?)"', (out / "report.html").read_text("utf-8"))
    assert links == ["burgers/report.html", "kdv/report.html", "flow%20%231/report.html"]
    assert "table-tuning" in (out / "preview.tex").read_text()
    assert not any(contents(folder) for folder in folders.values())


def test_several_protocols_are_named_after_their_folders(tmp_path):
    folders = [
        save(tmp_path / name, [record(seed=seed, protocol=protocol(train_size=size))])
        for name, size, seed in (("a/x", 1, 0), ("b/x", 2, 0), ("y", 3, 0), ("z", 3, 1))
    ]
    frame = write_tables(folders, out=tmp_path / "out").frame
    assert list(frame.problem) == ["a/x", "b/x", "y", "y"]


def test_problems_count_equally_whatever_their_resolutions():
    first, second = [[0.1], [0.2]], [[0.2], [0.1]]
    assert mean_ranks([[first] * 5, [second, [[], []]], [[[], []]]]) == {0: 1.5, 1: 1.5}
    assert mean_ranks([[[[0.1], [0.1], [0.3], []]]]) == {0: 1.5, 1: 1.5, 2: 3, 3: 4}


COLUMN = st.lists(st.lists(st.sampled_from([0.1, 0.2, 0.3]), max_size=1), min_size=4, max_size=4)


@given(st.lists(COLUMN, min_size=1, max_size=3))
def test_a_model_never_gains_by_failing_where_others_have_a_result(columns):
    full = [[0.2]] * 4
    columns[0][1] = [0.2]
    before = mean_ranks([[full], columns])[0]
    columns[0][0] = []
    assert mean_ranks([[full], columns])[0] >= before


SKIPPED = Failure(kind="unsupported", message="needs a grid")
DIVERGED = Failure(kind="loss_not_finite", step=1, message="nan")


def ranks_of(directory, **outcomes):
    """The mean ranks and the caption. Each problem has an error or a failure by model, or both."""
    folders = {}
    for problem, own in outcomes.items():
        shared, records = protocol(suite=problem), []
        for key, outcome in own.items():
            name, resolution = key if isinstance(key, tuple) else (key, 256)
            field = "failure" if isinstance(outcome, Failure) else "error"
            records.append(record(name, resolution, protocol=shared, **{field: outcome}))
        folders[problem] = save(directory / problem, records)
    write_tables(folders, out=directory)
    rows = cells(directory / "table.md").items()
    ranks = {name.lower(): re.sub(r"\*|</?ins>", "", row[-1]) for name, row in rows}
    return ranks, caption_in(directory / "table.tex")


@pytest.mark.parametrize("third", [{"fno": SKIPPED}, {}])
def test_no_model_loses_rank_for_a_problem_that_it_did_not_take(tmp_path, third):
    both = {"fno": 0.1, "mcno": 0.2}
    mesh = {"mcno": 0.2} | third
    ranks, caption = ranks_of(tmp_path, a=both, b=both, c=mesh, d=mesh, e=mesh)
    assert ranks == {"fno": "1.00", "mcno": "2.00"}
    assert "rank is over a, b, where" in caption
    assert "rank is over a, b, where" in (tmp_path / "table.md").read_text("utf-8")


@pytest.mark.parametrize("failure", [DIVERGED, Failure(kind="out_of_memory")])
def test_a_failure_comes_last_even_if_the_model_has_results_only_elsewhere(tmp_path, failure):
    ranks, _ = ranks_of(
        tmp_path,
        a={"fno": 0.2, "mcno": 0.3, "gno": failure},
        b={"fno": SKIPPED, "mcno": 0.3, "gno": 0.1},
    )
    assert ranks == {"fno": "1.00", "mcno": "2.00", "gno": "3.00"}


def test_a_resolution_that_a_model_cannot_take_is_left_out_and_the_caption_says_so(tmp_path):
    runs = {"fno": 0.2, "wno": 0.1, ("fno", 512): 0.2, ("wno", 512): SKIPPED}
    ranks, caption = ranks_of(tmp_path, a=runs, b={"fno": 0.2, "wno": 0.1})
    assert ranks == {"fno": "2.00", "wno": "1.00"}
    assert "over a (s=256), b, where" in caption


def test_neither_a_control_nor_a_model_without_results_takes_a_problem_out_of_the_rank(tmp_path):
    ranks, caption = ranks_of(
        tmp_path,
        a={"fno": 0.1, "mcno": 0.2, "linear": 0.3, "solver": 0.01, "lno": SKIPPED},
        b={"fno": 0.2, "mcno": 0.1, "linear": 0.3, "solver": SKIPPED},
    )
    assert ranks == {"fno": "1.50", "mcno": "1.50", "linear": "3.00", "solver": "–", "lno": "–"}
    assert "the mean rank counts a failure" in caption


def test_models_that_share_no_problem_have_no_rank(tmp_path):
    ranks, caption = ranks_of(tmp_path, a={"fno": 0.1, "gino": SKIPPED}, b={"gino": 0.1})
    assert ranks == {"fno": "–", "gino": "–"}
    assert "there is no mean rank" in caption


def test_an_older_version_in_one_problem_is_marked_and_not_ranked(tmp_path):
    older = [record("fno", error=0.001), record("mcno"), record("net", fingerprint=fingerprint())]
    newer = [
        record("fno", error=0.001, model={"version": 2}),
        record("net", fingerprint=fingerprint("b")),
    ]
    folders = dict(zip("ab", folders_of(tmp_path, older, newer), strict=True))
    text = write_tables(folders, out=tmp_path).full_text
    assert cells(tmp_path / "table.md")["FNO"] == [
        "0.0010<sup>a</sup>",
        "**0.0010**",
        "<ins>3.00</ins>",
    ]
    assert "Out of date: its version was 1, now 2." in text
    assert "Its code is not the same in all its runs." in text


def test_a_models_own_recipe_is_marked_in_the_problem_that_has_it(tmp_path):
    own = record(model={"recipe": Recipe(epochs=900)})
    write_tables(
        dict(zip("ab", folders_of(tmp_path, [record()], [own]), strict=True)), out=tmp_path
    )
    assert r"MCNO & 0.0100 & 0.0100\textsuperscript{a} &" in (tmp_path / "table.tex").read_text()


def test_a_view_may_leave_a_problem_without_models(tmp_path):
    view = View(models=["solver"], columns=["parameters", "error"])
    write_report(problems(tmp_path), out=tmp_path, view=view)
    assert cells(tmp_path / "table.md") == {
        "SOLVER": ["–", "1,663,681", "0.0010", "–", "–", "1.00"]
    }


def test_a_sweep_across_protocols_has_a_column_for_each_value(tmp_path):
    folders = sizes(tmp_path) | {"3000": tmp_path / "absent"}
    summary = write_report(folders, out=tmp_path, series="train_size")
    for name in ("table", "table-sweep"):
        means = [cell.split()[0] for cell in cells(tmp_path / f"{name}.md")["FNO"]]
        assert means == ["**0.0225**", "**0.0075**", "**0.0023**", "–"]
    assert "protocol" not in caption_in(tmp_path / "table.tex")
    assert set(summary.frame.swept_option) == {"train_size"}
    assert list(summary.frame.swept_value) == list(summary.frame.train_size)
    assert "train_size: 100" in (tmp_path / "table.md").read_text("utf-8")
    assert {path.stem for path in tmp_path.glob("figures/*")} == {"sweep-error", "sweep-time"}


def test_a_sweep_marks_times_from_another_folders_device(tmp_path):
    studies = [[record(timing=timing(device=device))] for device in ("CPU", "CPU", "H100")]
    folders = dict(zip(["soft", "hard", "1"], folders_of(tmp_path, *studies), strict=True))
    view = View(columns=["time"])
    text = write_tables(folders, out=tmp_path, series="suite.wall", view=view).full_text
    assert cells(tmp_path / "table.md")["MCNO"] == ["0.400 s", "0.400 s", "0.400 s<sup>a</sup>"]
    assert text.index("wall=soft") < text.index("wall=hard")


def test_a_curve_whose_options_vary_is_marked(tmp_path):
    folders = {
        str(n): save(
            tmp_path / str(n),
            [record(model={"options": {"width": n}}, protocol=protocol(train_size=n))],
        )
        for n in (2, 3)
    }
    write_tables(folders, out=tmp_path, series="train_size")
    assert "Model varies" in (tmp_path / "table.tex").read_text()


@pytest.mark.parametrize("series", ["learning_rate", "suite.viscosity"])
def test_a_sweeps_caption_omits_only_the_cut_that_is_swept(tmp_path, series):
    def run(value, *cuts):
        return [record(protocol=protocol(cuts=(cut(series, value, 1), *cuts)))]

    folders = folders_of(tmp_path, run(2, cut("epochs", 2, 500)), run(3))
    write_tables(dict(zip("23", folders, strict=True)), out=tmp_path, series=series)
    caption = caption_in(tmp_path / "table.tex").partition("Not the full protocol: ")[2]
    assert re.fullmatch(r"2 epochs instead of 500 \(for \S+=2\); the data is generated\.", caption)


def test_a_problems_label_heads_its_column_and_its_name_stays_in_the_csv(tmp_path):
    folders = {
        name: save(tmp_path / name, [record(protocol=protocol(suite=name))]) for name in "abc"
    }
    labels = {"a": "Flow & heat", "b": "c"}
    quoted = Quoted(label="LSM", errors={"a": 0.5})
    summary = write_tables(folders, out=tmp_path, view=View(problem_labels=labels, quoted=[quoted]))
    headings = re.findall(r"multicolumn\{1\}\{c\}\{(.*?)\} &", (tmp_path / "table.tex").read_text())
    assert headings == [r"Flow \& heat", "c (b)", "c (c)"]
    assert cells(tmp_path / "table.md")["LSM (quoted)"][0] == "*0.5*"
    assert list(summary.frame.problem) == ["a", "b", "c"]
