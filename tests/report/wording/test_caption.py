"""The limit on a caption's words."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opbench.core.recipe import Recipe
from opbench.report import Quoted, View, write_tables
from opbench.report.wording.caption import Caption
from tests.report.shapes import in_time, plate, rolled
from tests.report.synthetic import cut, said_in, save, timing, tuned

LENGTHS = st.lists(st.integers(1, 60), max_size=6)


@given(st.integers(1, 80), LENGTHS, LENGTHS)
def test_no_caption_has_over_fifty_words_and_none_is_lost(opening, caveats, details):
    def texts(kind, lengths):
        return [" ".join([f"{n}{kind}"] * length) for n, length in enumerate(lengths)]

    parts = texts("o", [opening]), texts("c", caveats), texts("d", details)
    caption = Caption(parts[0][0], *parts[1:])
    assert len(caption.text.split()) <= 50
    assert all(text in caption.text or text in caption.rest for part in parts for text in part)
    assert bool(caption.rest) == (opening + sum(caveats) + sum(details) > 50)


def laden(title, nodes):
    """Runs with every caveat at once."""
    cuts = (cut("epochs", 20, 500), cut("train_size", 80, 1000), cut("suite.wall", "soft", "hard"))
    fields = {"validation": True, "cuts": cuts, "recipe": Recipe(unroll=4, noise=0.1)}
    data = {"has_mask": True, "forcing_channels": 1}
    shared = in_time(nodes=nodes, title=title, data=data, **fields)
    model = {"tuning": tuned("fno").model.tuning, "matched_parameters": 1000}
    return [
        rolled(name, shared, nodes=nodes, seed=seed, model=model, transfer={16: 0.1}).replaced(
            is_reference=name == "fno", timing=timing(fast_form="fused", ranks=2)
        )
        for name in ("fno", "mcno")
        for seed in (0, 1)
    ]


@pytest.mark.parametrize("title", ["waves", "a very long title " * 15])
@pytest.mark.parametrize("kind", ["one", "overview", "series"])
def test_every_table_keeps_to_the_limit_with_every_caveat_at_once(tmp_path, kind, title):
    folders = {"1": save(tmp_path / "1", laden(title, plate(6)))}
    folders["2"] = save(tmp_path / "2", laden(title, None))
    view = View(
        against="fno",
        metrics=["rel_l2", "max_error"],
        columns=["parameters", "time", "plain_time", "error"],
        quoted=[Quoted(label="LSM", errors={"1": 0.1})],
    )
    series = "train_size" if kind == "series" else None
    write_tables(folders["1"] if kind == "one" else folders, out=tmp_path, view=view, series=series)
    paths = list(tmp_path.glob("table*.tex"))
    assert len(paths) >= 4
    for path in paths:
        captions = re.findall(r"\\caption\{(.*)\}", path.read_text())
        captions.append(path.with_suffix(".md").read_text("utf-8").splitlines()[0])
        assert max(len(caption.split()) for caption in captions) <= 50, path.name
    for phrase in (
        "opbench's reference results",
        "not test samples",
        "20 epochs instead of 500",
        "data is generated",
        "unrolled through 4 steps",
        "inside the mask",
        "20 trials each",
        "sized to about 1,000",
        "on 2 devices (Test CPU, 2 threads), with specialised kernels",
    ):
        assert phrase in said_in(tmp_path / "table.tex")
