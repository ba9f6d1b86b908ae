"""The recipe of --preset fast. The quick preset differs by suite, so each suite has its own."""

from typing import Any

# The preset is short for these flags, so they also replace what a built-in declares. Otherwise the
# built-ins that declare AdamW would be ranked by a short run of it against others' runs of SOAP.
# docs/fast.md says how they were chosen.
FAST_RECIPE: dict[str, Any] = {
    "epochs": 60,
    "optimiser": "soap-512",
    "learning_rate": 1e-2,
    "weight_decay": 3e-2,
    "schedule": "one-cycle",
    "warmup": 0.1,
}
