"""The recipe's identity, and the fields that an operator may declare."""

import pytest

import opbench
from opbench.core.recipe import Recipe


def test_a_new_recipe_field_moves_no_name_while_it_is_at_its_default():
    class Later(Recipe):
        noise: float | None = None

    assert Later().identity() == Recipe().identity()
    assert len(Recipe().identity()) == 6
    assert Later(noise=1).identity() == Recipe().identity() | {"noise": 1}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"recipe": {"epochs": 9}}, "cannot set 'epochs'; choose from batch_size"),
        ({"recipe": {"clip": -1}}, "clip=-1 is not valid: it should be greater than 0"),
        ({"recipe": {"loss": "mine.py:loss"}}, "--set MODEL.loss=mine.py:loss"),
        ({"recipe": "adamw"}, "should be such as"),
        ({"recipe": {"learning_rate": 1}, "learning_rate": 2}, "both by itself and in recipe"),
    ],
)
def test_a_bad_declared_recipe_is_refused(fields, message):
    with pytest.raises(opbench.InputError, match=message):
        opbench.declare(**fields)
