"""The words for a record's single facts."""

from typing import get_args

import pytest

from opbench.core.errors import Failure, FailureKind
from opbench.core.protocol import Cut
from opbench.core.recipe import CALLABLE
from opbench.core.record import Change, Departure, Fallback, UntrainedWeights
from opbench.report.wording.facts import (
    changes_text,
    cut_text,
    departure_text,
    failure_text,
    fallback_text,
    missed_size_text,
    untrained_text,
)
from tests.report.synthetic import cut, record


@pytest.mark.parametrize("kind", get_args(FailureKind))
def test_every_kind_of_failure_has_words(kind):
    has_message = kind in ("unsupported", "error", "died")
    text = failure_text(Failure(kind=kind, step=3, message="{x} rows"))
    assert (text == "{x} rows") == has_message


@pytest.mark.parametrize(
    ("kinds", "field", "words"),
    [
        (Change, "kind", lambda kind: changes_text([Change(kind=kind, name="x")])),
        (Departure, "field", lambda field: departure_text(Departure(field=field, value=True))),
        (Fallback, "kind", lambda kind: fallback_text(Fallback(kind=kind, message="x"))),
        (
            UntrainedWeights,
            "kind",
            lambda kind: untrained_text(UntrainedWeights(kind=kind, count=1)),
        ),
    ],
)
def test_every_kind_of_fact_has_its_own_words(kinds, field, words):
    texts = [words(kind) for kind in get_args(kinds.model_fields[field].annotation)]
    assert all(texts)
    assert len(set(texts)) == len(texts)


def test_changes_of_one_kind_share_a_clause():
    files = [Change(kind="file", name=name) for name in ("net.py", CALLABLE)]
    settings = [Change(kind="setting", name=name, before=1, after=2) for name in "ab"]
    assert changes_text(files) == "net.py, its code changed"
    assert changes_text(settings) == "a was 1, now 2, b was 1, now 2"
    assert changes_text(()) == ""


@pytest.mark.parametrize(
    ("fact", "text"),
    [
        (cut("epochs", 1, 500), "1 epoch instead of 500"),
        (cut("test_size", 20, 100), "20 test samples instead of 100"),
        (cut("horizon", 5, 10), "horizon 5 instead of 10"),
        (cut("learning_rate", 0.01, 0.001), "learning rate 0.01 instead of 0.001"),
        (cut("clip", 1.0, None), "clip 1 instead of none"),
        (cut("normalise", False, True), "not normalised"),
        (cut("quick_data", True, False), "data solved on a small grid"),
        (cut("suite.end_time", 2.0, 1.0), "end_time 2.0 instead of 1.0"),
        (Cut(field="suite.wall", value="soft", has_usual=False), "wall soft"),
    ],
)
def test_a_cut_gives_its_value_and_the_usual_one(fact, text):
    assert cut_text(fact) == text


def test_only_a_missed_size_has_a_sentence():
    model = record(model={"matched_parameters": 1000, "sized_option": "width"}).model
    assert missed_size_text(model, 1050) is None
    assert missed_size_text(model, 2000) == (
        "It cannot be sized to 1,000 parameters, and has 2,000: the nearest that its width gives."
    )
