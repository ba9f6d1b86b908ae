"""Choices that a clock made for a run on this machine, kept so that the run can be repeated.

They change a result's rounding and nothing else, so they live in the cache.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..data.holding import cache_folder
from .storage import digest, write_file


def _folder() -> Path:
    return cache_folder() / "choices"


def can_store() -> bool:
    with suppress(OSError):
        _folder().mkdir(parents=True, exist_ok=True)
    return os.access(_folder(), os.W_OK)


def recalled(name: object) -> Any:
    """None if there is none."""
    try:
        return json.loads((_folder() / f"{digest(name)}.json").read_bytes())
    except (OSError, ValueError):
        return None


def stored(name: object, choice: Any) -> Any:
    """The choice to follow: this one, unless another was stored first."""
    if (earlier := recalled(name)) is not None:
        return earlier
    write_file(_folder() / f"{digest(name)}.json", json.dumps(choice))
    return choice
