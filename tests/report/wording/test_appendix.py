"""The appendix, setup.tex."""

import re

from opbench.report.render.characters import escape_latex
from tests.report.synthetic import cut, marked_study, protocol, record, written


def test_the_setup_holds_every_note_that_the_pasted_table_drops(tmp_path):
    records = [*marked_study(), record("mwt", notes=("Three levels.",))]
    source, setup = written(tmp_path, records), (tmp_path / "setup.tex").read_text()
    notes = re.findall(
        r"^- (?:<sup>.</sup> )?(.*)", (tmp_path / "table.md").read_text("utf-8"), re.M
    )
    assert len(notes) > 12
    for note in notes:
        assert escape_latex(note) in setup
    assert "Three levels" not in source
    assert r"GNO (Time per epoch s=256; Relative L$^2$ error s=256): Out of date" in setup
    assert "WNO: epochs=900; 10 real parameters." in setup


def test_the_appendix_shows_users_text_as_it_was_given(tmp_path):
    note, label, about = "Attention along the rows of the grid.", "The row", "In the tuned loop."
    run = record(notes=(note,), model={"label": label}, protocol=protocol(data={"notes": (about,)}))
    setup = written(tmp_path, [run], "setup.tex")
    assert f"{label}: {note}" in setup
    assert about in setup


def test_the_appendix_says_which_options_of_the_suite_were_changed(tmp_path):
    cuts = (cut("suite.viscosity", 0.02, 0.1), cut("epochs", 20, 500))
    shared = protocol(cuts=cuts, data={"notes": ("As published.",)})
    setup = written(tmp_path, [record(protocol=shared)], "setup.tex")
    assert "The data departs from that description: viscosity 0.02 instead of 0.1." in setup
