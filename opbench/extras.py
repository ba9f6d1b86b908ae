"""The libraries that few need, by the extra that installs each."""

import importlib.util

from .errors import InputError

# Each with its module, and its name for pip.
_LIBRARIES = {
    "plate": ("skfem", "scikit-fem"),
    "slurm": ("submitit", "submitit"),
    "tensorboard": ("tensorboard", "tensorboard"),
    "tune": ("optuna", "optuna"),
}


def require_extra(extra: str, subject: str) -> None:
    module, library = _LIBRARIES[extra]
    if not importlib.util.find_spec(module):
        raise InputError(
            f"{subject} needs {library}: `pip install {library}`, or install opbench with its "
            f"extra [{extra}]"
        )
