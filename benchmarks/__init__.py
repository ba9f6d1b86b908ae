"""asv benchmarks, and the cases that they share."""

from typing import Any

STOCK = "stock-fno"
OPERATORS = [
    "mcno",
    "mcno-plus",
    "fno",
    STOCK,
    "fno-modern",
    "ffno",
    "tfno",
    "uno",
    "cno",
    "wno",
    "mwt",
    "gno",
    "lno",
    "mgno",
    "deeponet",
    "unet",
    "galerkin",
    "transolver",
    "gino",
]

# The models on each domain, which is named as `workloads.task_of` reads it. `users_models` has
# those that are not built in.
_PLACES = {
    "256": "library-fno dilated",
    "32x32": "mcno fno ffno tfno uno cno wno mwt deeponet unet galerkin transolver "
    "planar-fourier normed-unet",
    "32x32 rollout": "mcno fno unet",
    "256 points": "mcno gno deeponet galerkin transolver gino slice-attention modulated-field",
}
CASES = [
    *OPERATORS,
    *(f"{name} on {place}" for place, names in _PLACES.items() for name in names.split()),
]
# The recipes whose update of the weights is counted.
RECIPES: dict[str, dict[str, Any]] = {
    "adam": {},
    "one-cycle": {"schedule": "one-cycle"},
    "clipped adamw one-cycle": {"optimiser": "adamw", "schedule": "one-cycle", "clip": 1.0},
    "ema": {"ema": 0.99},
    "soap": {"optimiser": "soap"},
    "muon": {"optimiser": "muon"},
}


def model_and_place(case: str) -> tuple[str, str]:
    """Split a case into its model and its domain. A model's name alone means Burgers at s=256."""
    name, _, place = case.partition(" on ")
    return name, place or "256"
