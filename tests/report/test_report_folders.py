"""Reports of several folders: merged seeds, the overview, and sweeps across protocols."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opbench.core.errors import InputError
from opbench.core.recipe import Recipe
from opbench.core.record import Fingerprint, Probe, SourceFile
from opbench.report import Quoted, View, write_report, write_tables
from opbench.report.tables.ranking import mean_ranks
from tests.report.synthetic import (
    caption_in,
    cells,
    contents,
    problems,
    protocol,
    record,
    save,
    sizes,
    timing,
)


def folders_of(directory, *studies):
    return [save(directory / f"folder{n}", records) for n, records in enumerate(studies)]


def fingerprint(syntax="a", output=1.0):
    probe = Probe(shapes="s", settings={}, numbers={"outputs": (1.0, output)}, repeatable=True)
    return Fingerprint(sources={"net": SourceFile(path="net.py", syntax=syntax)}, probe=probe)


def test_a_colleagues_seeds_give_the_report_of_one_folder(tmp_path):
    runs = [record(seed=seed, error=0.01 * (1 + seed)) for seed in range(3)]
    untimed = runs[1].replaced(timing=None, key="other")
    folders = folders_of(tmp_path, runs[:2], [untimed, runs[2], runs[0]])
    write_tables(save(tmp_path / "whole/out", runs))
    for number, order in enumerate([folders, folders[::-1], folders * 2]):
        write_tables(order, out=tmp_path / f"{number}/out")
        assert contents(tmp_path / f"{number}/out") == contents(tmp_path / "whole/out")
    assert not any(map(contents, folders))


@pytest.mark.parametrize(
    ("other", "phrase"),
    [
        ({"seed": 0, "error": 0.02}, "both hold"),
        ({"seed": 0, "fingerprint": fingerprint("b")}, "both hold"),
        ({"operator": {"options": {"width": 3}}}, "options"),
        ({"operator": {"options": {"depth": 3}, "changed_options": {"depth": 3}}}, "options"),
        ({"operator": {"recipe": Recipe(clip=1)}}, "recipe"),
        ({"operator": {"version": 2}}, "version"),
        ({"operator": {"source": "other.py:net"}}, "source"),
        ({"fingerprint": fingerprint("b")}, "code"),
        ({"fingerprint": fingerprint(output=1.1)}, "probed"),
    ],
)
def test_two_versions_of_a_row_are_never_merged(tmp_path, other, phrase):
    usual = {"operator": {"options": {"width": 2}}, "fingerprint": fingerprint()}
    folders = folders_of(tmp_path, [record(**usual)], [record(**usual | {"seed": 1} | other)])
    with pytest.raises(InputError, match=f"folder0.*folder1.*{phrase}"):
        write_tables(folders, out=tmp_path / "out")


def test_another_processors_probe_merges_and_an_older_training_is_left_out(tmp_path):
    folders = folders_of(
        tmp_path,
        [record(fingerprint=fingerprint(), training_version=2)],
        [record(seed=1, fingerprint=fingerprint(output=1.00001), training_version=2)],
        [record(seed=2, error=0.5)],
    )
    text = write_tables(folders, out=tmp_path / "out").text
    assert "0.0100" in text
    assert "Left out as out of date: seed 2." in text


def test_the_overview(tmp_path):
    out, folders = tmp_path / "study", problems(tmp_path / "study")
    folders["flow #1"] = folders.pop("darcy").rename(out / "flow #1")
    quoted = Quoted(label="LSM", cite="wu2023lsm", errors={"kdv": 0.001, "flow": 0.15})
    summary = write_report(folders, out=out, view=View(quoted=[quoted]))
    rows = cells(out / "table.md")
    assert rows["FNO"][2:] == ["**0.0600**", "–", "<ins>0.0100</ins>", "**1.33**"]
    assert rows["SOLVER"] == ["–", "–", "–", "–", "**0.0010**", "3.67"]
    assert rows[r"LSM (quoted) \[wu2023lsm\]"] == ["–", "", "*0.001*", "*0.15*", "–", ""]
    assert r"LSM (quoted) \cite{wu2023lsm}" in (out / "table.tex").read_text()
    caption = caption_in(out / "table.tex")
    assert caption.count(". ") == 1
    for phrase in (
        "counts as last",
        "instead of 500 (for kdv)",
        "not test samples (for flow",
        "(for kdv)",
    ):
        assert phrase in caption
    assert "For kdv: Trained on" in (out / "setup.tex").read_text()
    assert "problems count equally" in summary.text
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
    assert mean_ranks([[[[0.1], [0.1], [0.3], []]]]) == {0: 1.5, 1: 1.5, 2: 3}


COLUMN = st.lists(st.lists(st.sampled_from([0.1, 0.2, 0.3]), max_size=1), min_size=4, max_size=4)


@given(st.lists(COLUMN, min_size=1, max_size=3))
def test_a_row_never_gains_by_lacking_a_result_that_others_have(columns):
    full = [[0.2]] * 4
    columns[0][1] = [0.2]
    before = mean_ranks([[full], columns])[0]
    columns[0][0] = []
    assert mean_ranks([[full], columns])[0] >= before


def test_an_older_version_in_one_problem_is_marked_and_not_ranked(tmp_path):
    older = [record("fno", error=0.001), record("mcno"), record("net", fingerprint=fingerprint())]
    newer = [
        record("fno", error=0.001, operator={"version": 2}),
        record("net", fingerprint=fingerprint("b")),
    ]
    folders = dict(zip("ab", folders_of(tmp_path, older, newer), strict=True))
    text = write_tables(folders, out=tmp_path).text
    assert cells(tmp_path / "table.md")["FNO"] == [
        "0.0010<sup>a</sup>",
        "**0.0010**",
        "<ins>2.00</ins>",
    ]
    assert "Out of date: its version was 1, now 2." in text
    assert "Its code is not the same in all columns." in text


def test_a_rows_own_recipe_is_marked_in_the_problem_that_has_it(tmp_path):
    own = record(operator={"recipe": Recipe(epochs=900)})
    write_tables(
        dict(zip("ab", folders_of(tmp_path, [record()], [own]), strict=True)), out=tmp_path
    )
    assert r"MCNO & 0.0100 & 0.0100\textsuperscript{a} &" in (tmp_path / "table.tex").read_text()


def test_a_view_may_leave_a_problem_without_rows(tmp_path):
    view = View(models=["solver"], columns=["parameters", "error"])
    write_report(problems(tmp_path), out=tmp_path, view=view)
    assert cells(tmp_path / "table.md") == {
        "SOLVER": ["–", "1,663,681", "0.0010", "–", "–", "1.00"]
    }


def test_a_sweep_across_protocols(tmp_path):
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
    text = write_tables(folders, out=tmp_path, series="suite.wall", view=view).text
    assert cells(tmp_path / "table.md")["MCNO"] == ["0.400 s", "0.400 s", "0.400 s<sup>a</sup>"]
    assert text.index("wall=soft") < text.index("wall=hard")


def test_a_curve_whose_options_vary_is_marked_and_problems_may_have_their_own(tmp_path):
    studies = [[record(operator={"options": {"width": width}})] for width in (2, 3)]
    folders = dict(zip("12", folders_of(tmp_path, *studies), strict=True))
    for series in (None, "train_size"):
        write_tables(folders, out=tmp_path, series=series)
        assert ("Model varies" in (tmp_path / "table.tex").read_text()) == bool(series)


def test_going_back_to_an_earlier_version_does_not_put_it_out_of_date(tmp_path):
    dropped = record(seed=1, operator={"version": 2}, outdated="its version was 2, now 1")
    frame = write_tables(save(tmp_path, [record(), dropped])).frame
    assert list(frame.outdated.isna()) == [True, False]


def test_many_different_cuts_are_left_to_the_setup(tmp_path):
    studies = [[record(protocol=protocol(cuts=(f"{n} epochs instead of 9",)))] for n in range(4)]
    write_tables(dict(zip("abcd", folders_of(tmp_path, *studies), strict=True)), out=tmp_path)
    assert "protocol: other sizes or settings (for a, b, c, d)" in caption_in(
        tmp_path / "table.tex"
    )
    assert "3 epochs instead of 9" in (tmp_path / "setup.tex").read_text()


def test_bad_sets_of_folders_are_refused(tmp_path):
    folders = folders_of(tmp_path, [record()], [record(seed=1)])
    for given_folders, options, phrase in [
        (folders, {}, "--out"),
        ([], {"out": tmp_path}, "at least one"),
        ([*folders, tmp_path / "absent"], {"out": tmp_path}, "not a folder"),
        (folders, {"out": tmp_path, "series": "train_size"}, "mapping"),
        ({"a": tmp_path / "absent"}, {"out": tmp_path}, "no records"),
    ]:
        with pytest.raises(InputError, match=phrase):
            write_tables(given_folders, **options)
