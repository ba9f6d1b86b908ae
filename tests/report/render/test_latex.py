"""The LaTeX and BibTeX sources."""

import re

from hypothesis import given
from hypothesis import strategies as st

from opbench.report import write_tables
from opbench.report.render.characters import escape_latex
from tests.report.synthetic import paper_study, protocol, record, save, written


@given(st.text())
def test_any_text_becomes_balanced_ascii_latex(text):
    source = escape_latex(text)
    assert source.isascii()
    assert source.count("{") == source.count("}")
    assert not re.search(r"(?<!\\)[%&#]", source)


def test_the_bare_tabular_is_one_however_wide(tmp_path):
    source = written(tmp_path, paper_study(), "tabular.tex")
    assert re.findall(r"\\(?:begin|end)\{.*?\}", source) == [r"\begin{tabular}", r"\end{tabular}"]
    assert source.startswith(r"\begin{tabular}")
    assert "s=8192" in source


def test_only_a_table_too_wide_for_one_of_two_columns_spans_both(tmp_path):
    assert written(tmp_path / "narrow", [record()]).startswith(r"\begin{table}")
    assert written(tmp_path / "wide", paper_study()).startswith(r"\begin{table*}")


def test_references_hold_each_work_once(tmp_path):
    first, second = "@misc{li,\n title = {Fourier Ü}}", "@misc{li,\n title = {Graphs}}"
    citations = {"fno": first, "fno-modern": first, "gno": second, "mine": "Me, 50% & more"}
    shared = protocol(suite="mine", data={"citations": ("@misc{data,\n title = {Data}}",)})
    records = [record(n, model={"citation": c}, protocol=shared) for n, c in citations.items()]
    write_tables(save(tmp_path, records))
    text = (tmp_path / "references.bib").read_text("ascii")
    keys = re.findall(r"@misc\{(.*),", text)
    assert len(keys) == len(set(keys)) == 4
    assert r"50\% \& more" in text
