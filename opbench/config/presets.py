"""The recipe of --preset fast. The quick preset differs by suite, so each suite has its own."""

from typing import Any

from ..core.recipe import Recipe

# Like flags, these replace what a built-in declares. Otherwise a built-in that declares AdamW would
# be ranked by a short run of that against the others' runs of SOAP. docs/fast.md has their origin.
FAST_RECIPE: dict[str, Any] = {
    "epochs": 60,
    "optimiser": "soap-512",
    "learning_rate": 1e-2,
    "weight_decay": 3e-2,
    "schedule": "one-cycle",
    "warmup": 0.1,
}
# These suit only SOAP. Adam would add this decay to the gradient, at 300 times its usual strength.
_FOR_SOAP = ("learning_rate", "weight_decay")
SOAPS = ("soap", "soap-512")


def fast_recipe(given: Recipe) -> dict[str, Any]:
    """The fields that the fast preset sets, under those that the user has given."""
    is_soap = "optimiser" not in given.model_fields_set or given.optimiser in SOAPS
    return {name: value for name, value in FAST_RECIPE.items() if is_soap or name not in _FOR_SOAP}


def soaps_fields(given: Recipe) -> frozenset[str]:
    """The fields that hold the fast preset's values for SOAP, under those that the user has given.

    They go by value, because a folder's study.toml states the preset's values too.
    """
    preset, stated = fast_recipe(given), given.model_dump(exclude_unset=True)
    held = (name for name in _FOR_SOAP if name in preset)
    return frozenset(name for name in held if stated.get(name, preset[name]) == preset[name])
