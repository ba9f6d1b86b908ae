"""The appendix, setup.tex."""

import re

import pytest

from opbench.core.errors import Failure
from opbench.core.recipe import Recipe
from opbench.report.render.characters import escape_latex
from tests.report.shapes import airfoil, in_time, on_mesh, plate, rolled
from tests.report.synthetic import EDITED, cut, marked_study, protocol, record, written


def test_the_setup_holds_every_note_that_the_pasted_table_drops(tmp_path):
    records = [*marked_study(), record("mwt", notes=("Three levels.",))]
    source, setup = written(tmp_path, records), (tmp_path / "setup.tex").read_text()
    notes = re.findall(
        r"^- (?:<sup>.</sup> )?(.*)", (tmp_path / "table.md").read_text("utf-8"), re.M
    )
    assert len(notes) > 12
    for note in notes:
        for sentence in re.split(r"(?<=\.) ", note):
            assert escape_latex(sentence) in setup or escape_latex(sentence) in source
    assert "Three levels" not in source
    assert r"GNO (Time per epoch s=256; Relative L$^2$ error s=256): Out of date" in setup
    assert "WNO: epochs=900; 10 real parameters." in setup


def test_the_appendix_shows_users_text_as_it_was_given(tmp_path):
    note, label, about = "Attention along the rows of the grid.", "The row", "In the tuned loop."
    run = record(notes=(note,), model={"label": label}, protocol=protocol(data={"notes": (about,)}))
    setup = written(tmp_path, [run], "setup.tex")
    assert f"{label}: {note}" in setup
    assert about in setup


RECIPE = {"epochs": 37, "batch_size": 13, "learning_rate": 0.0041, "weight_decay": 0.00059}
SPLIT = {"train_size": 211, "test_size": 47, "recipe": Recipe(**RECIPE)}
# Its samples and recipe, its model's size, its seed and its device's threads.
COMMON = {211, 47, *RECIPE.values(), 1_663_681, 5, 2}
PLATES = {16: 291, 32: 1043, 128: 15_359}


@pytest.mark.parametrize(
    ("shared", "resolutions", "sizes", "more"),
    [
        (protocol((8192,), **SPLIT), [256], "256 points at s=256, taken", {256, 8192, 1}),
        (
            protocol((421, 211), reading={}, **SPLIT),
            [43, 85],
            "43 × 22 points at s=43, 85 × 43 points at s=85, taken by striding from the data's "
            "421 × 211.",
            {43, 22, 85, 421, 1},
        ),
        (protocol((96,), reading={}, **SPLIT), [96], "has 96 points at s=96.", {96, 1}),
        (
            on_mesh(airfoil(), grid=(221, 51), **SPLIT),
            [111],
            "111 × 26 nodes at s=111, taken",
            {111, 26, 221, 51, 1},
        ),
        (
            on_mesh(plate(), PLATES, **SPLIT),
            [16, 32],
            "has about 291 points at s=16, about 1,043 points at s=32.",
            {16, 291, 32, 1043, 1},
        ),
        (on_mesh(plate(most=972), **SPLIT), [972], "has 972 points at s=972.", {972, 1}),
        # Its frames, time step, history and horizon, and the constants that define its scores.
        (
            in_time((128,), 3, 9, data={"frames": 29}, **SPLIT),
            [64],
            "64 points at s=64, taken",
            {64, 128, 1, 29, 0.25, 3, 9, 0.8, 100},
        ),
    ],
)
def test_every_number_in_the_appendix_is_of_what_was_run(
    tmp_path, shared, resolutions, sizes, more
):
    records = [
        rolled("fno", shared, resolution=s, seed=5)
        if shared.rollout
        else record("fno", s, 5, protocol=shared)
        for s in resolutions
    ]
    setup = written(tmp_path, records, "setup.tex")
    assert escape_latex(sizes) in setup
    prose = re.sub(
        r"\\label\{.*\}|^%.*|\\(emergencystretch|hbadness|tolerance)\S*|float32",
        "",
        setup,
        flags=re.M,
    )
    numbers = re.findall(r"\d+(?:,\d{3})*(?:\.\d+)?", prose)
    assert {float(number.replace(",", "")) for number in numbers} == COMMON | more


def test_the_appendix_and_the_notes_name_a_file_of_test_samples(tmp_path):
    shared = protocol(reading={})
    reading = shared.data.reading
    reading = reading.replaced(test=reading.test.replaced(file="thin.npz"))
    run = record(protocol=shared.replaced(data=shared.data.replaced(reading=reading)))
    assert "thin.npz" in written(tmp_path, [run], "setup.tex")
    assert "thin.npz" in (tmp_path / "table.md").read_text("utf-8")


def test_the_appendix_gives_no_size_of_what_was_skipped_or_is_out_of_date(tmp_path):
    records = [
        record(resolution=256, parameters=700, model={"options": {"width": 8}}),
        record(resolution=512, parameters=90, model={"options": {"width": 2}}, outdated=EDITED),
        record(resolution=128, failure=Failure(kind="unsupported"), model={"options": {}}),
    ]
    setup = written(tmp_path, records, "setup.tex")
    assert "MCNO: width=8; 700 real parameters." in setup
    assert "trained and scored at resolution s=256, 512." in setup


def test_the_appendix_says_which_options_of_the_suite_were_changed(tmp_path):
    cuts = (cut("suite.viscosity", 0.02, 0.1), cut("epochs", 20, 500))
    shared = protocol(cuts=cuts, data={"notes": ("As published.",)})
    setup = written(tmp_path, [record(protocol=shared)], "setup.tex")
    assert "The data departs from that description: viscosity 0.02 instead of 0.1." in setup
