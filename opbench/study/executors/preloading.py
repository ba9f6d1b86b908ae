"""What the server is to import before it forks a worker, so that no two workers do the same."""

import io
import pickle
import sys
from typing import Any

from ...registry import Operator

# Any optimiser imports the first. Each takes most of a second, and is safe to fork after.
OPTIMISERS = "torch._dynamo"
_SLOW = (OPTIMISERS, "neuralop", "xarray", "h5py", "scipy.io")


class _Listing(pickle.Pickler):
    """Notes the modules of opbench's that loading the pickle, and its operators, will import."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Operator) and value.built_in:
            self.modules.add(value.module)
        elif _is_ours(module := type(value).__module__):
            self.modules.add(module)
        return NotImplemented


def pickled(value: object) -> tuple[bytes, set[str]]:
    """With the modules that it needs."""
    pickler = _Listing(file := io.BytesIO())
    pickler.dump(value)
    return file.getvalue(), pickler.modules


def worth_preloading() -> set[str]:
    """Of the modules in this process. What a user's code will import cannot be told beforehand."""
    return {name for name in list(sys.modules) if name in _SLOW or _is_ours(name)}


def _is_ours(module: str) -> bool:
    return module.startswith(("opbench.", "opbench_baselines."))
