"""One model's search: what it proposes, and what it makes of the trials' outcomes."""

from types import SimpleNamespace

import pytest

from opbench.config.study import ModelSpec
from opbench.core.protocol import DataInfo, Protocol
from opbench.core.recipe import Recipe
from opbench.core.record import ModelInfo, Record
from opbench.study.search import Search

SPACE = {"width": [1, 2, 3, 4], "reach": [1, 3, 5]}
# The rate is an option of its own, so only the choices are searched.
MODEL = ModelInfo(
    name="net",
    label="net",
    source="net",
    options={"width": 1, "reach": 1, "learning_rate": 0.1},
    recipe=Recipe(epochs=3),
)
DATA = DataInfo(title="", fingerprint="", grid=(8,), in_channels=1, out_channels=1, periodic=True)


def finished(*errors):
    """A trial with these errors after its epochs."""
    return Record(
        key="",
        protocol=Protocol(suite="", data=DATA, train_size=9, test_size=1),
        model=MODEL,
        resolution=8,
        seed=0,
        status="ok",
        train_curve=list(errors),
        test_curve=dict(enumerate(errors, 1)),
        scores={"test": {"rel_l2": [errors[-1]]}},
    )


def searched(folder, budget, outcome=lambda width, reach: finished(*[1 / (width + reach)] * 3)):
    spec = ModelSpec(name="net", source="net", resolutions=(8,), seeds=(0,), tune=budget)
    found = SimpleNamespace(spec=spec, run=SimpleNamespace(model=MODEL), search=SPACE)
    search = Search(found, [8], folder)
    while not search.is_over:
        search.take([outcome(**trial.settings) for trial in search.next_round(keep=True)])
    return search


@pytest.mark.parametrize("budget", [12, 30])
def test_no_settings_are_tried_twice_and_the_search_ends_when_none_are_left(budget, tmp_path):
    search = searched(tmp_path, budget)
    tried = sorted((settings["width"], settings["reach"]) for settings, _ in search.trials)
    assert tried == [(width, reach) for width in SPACE["width"] for reach in SPACE["reach"]]
    tuning = search.outcome()
    assert (tuning.winner, tuning.trials) == ({"width": 4, "reach": 5}, 12)
    assert tuning.exhausted == (budget > 12)


def test_a_larger_budget_goes_on_from_the_same_trials(tmp_path):
    few, many = searched(tmp_path, 9), searched(tmp_path, 11)
    assert many.trials[:9] == few.trials


def test_a_stored_trial_that_this_search_would_have_stopped_does_not_win(tmp_path):
    def outcome(width, reach):
        return finished(1, 1, 1) if (width, reach) == (1, 1) else finished(9, 9, 0.1)

    tuning = searched(tmp_path, 3, outcome).outcome()
    assert (tuning.winner, tuning.pruned) == ({"width": 1, "reach": 1}, 2)
