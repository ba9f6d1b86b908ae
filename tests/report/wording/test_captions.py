"""What captions say about the protocol."""

import re

import pytest

from opbench.config.presets import FAST_RECIPE
from opbench.core.recipe import ROLLOUT_FIELDS, Recipe
from opbench.report import write_report, write_tables
from tests.report.synthetic import (
    caption_in,
    cut,
    folders_of,
    protocol,
    raised,
    record,
    said_in,
    save,
    swept,
    written,
)


def test_a_caption_has_two_sentences_and_all_that_would_mislead(tmp_path):
    shared = protocol(
        title="mine",
        reading={"repeats_left_out": 5, "shuffle": 0},
        validation=True,
        cuts=(cut("epochs", 20, 500), cut("train_size", 80, 1000)),
    )
    written(tmp_path, [record(protocol=shared, transfer={512: 0.05}), swept(25, protocol=shared)])
    assert {caption_in(path).count(". ") for path in tmp_path.glob("table*.tex")} == {1}
    for name in ("table.tex", "table-sweep.tex", "table-transfer.tex"):
        for phrase in (
            "100 validation samples",
            "not test samples",
            "Not the full protocol: 20 epochs instead of 500, 80 training samples instead of 1000",
            "taken as periodic",
            "5 validation samples that repeat a training sample are left out",
        ):
            assert phrase.lower() in said_in(tmp_path / name).lower()
    for path in tmp_path.glob("*.tex"):
        assert not re.search(r"\brows?\b|tuned loop", path.read_text())


def test_validation_errors_are_not_called_test_errors(tmp_path):
    summary = write_tables(save(tmp_path, [record(protocol=protocol(validation=True))]))
    assert "100 validation samples" in summary.full_text
    assert "test samples" not in summary.full_text.replace("not test samples", "")
    assert "validation samples" in summary.text.splitlines()[0]
    assert summary.frame["validation"].all()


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
    failed = record(protocol=protocol(recipe=recipe), failure=raised("KeyError"))
    frame = write_report(save(tmp_path, [failed])).frame
    for name in ("setup.tex", "report.html"):
        text = (tmp_path / name).read_text("utf-8")
        text = text.partition('id="setup"')[2].partition("setup.tex")[0] or text
        assert all(phrase in text for phrase in phrases)
        assert ("halved" in text) == (recipe.schedule == "step")
        assert ("added to the gradient" in text) == (recipe.optimiser == "adam")
    assert set(Recipe.model_fields) - set(frame) == set(ROLLOUT_FIELDS)
    assert all(frame[name][0] == value for name, value in fields.items())


def test_many_different_cuts_are_left_to_the_setup(tmp_path):
    studies = [[record(protocol=protocol(cuts=(cut("epochs", n, 9),)))] for n in range(4)]
    write_tables(dict(zip("abcd", folders_of(tmp_path, *studies), strict=True)), out=tmp_path)
    assert "protocol: other sizes or settings (for a, b, c, d)" in caption_in(
        tmp_path / "table.tex"
    )
    assert "3 epochs instead of 9" in (tmp_path / "setup.tex").read_text()


def test_the_fast_preset_is_named(tmp_path):
    cuts = tuple(cut(name, value, getattr(Recipe(), name)) for name, value in FAST_RECIPE.items())
    shared = protocol(recipe=Recipe(**FAST_RECIPE), cuts=cuts)
    assert "the fast preset's recipe" in written(tmp_path, [record(protocol=shared)])
    assert "by SOAP" in (tmp_path / "setup.tex").read_text()
