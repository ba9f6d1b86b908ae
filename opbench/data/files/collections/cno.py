"""The benchmarks of the convolutional neural operator, whose files have a group for each sample."""

import re
from pathlib import Path
from typing import NamedTuple

from .collection import Arrays, Collection, Known, PublishedSplit, described


class _Problem(NamedTuple):
    """The samples that the loader takes from a problem's two files."""

    # In the file `*_IN.h5`, the validation and the test samples follow those that train.
    train_size: int
    validation_size: int
    test_size: int
    # The test samples of `*_OUT.h5`.
    shifted: range
    is_scaled: bool = True
    body: float | None = None


# By a pattern for the start of the files' names.
_PROBLEMS = {
    "poisson|wave": _Problem(1024, 128, 256, range(256)),
    "(cont|disc)_?trans": _Problem(512, 256, 256, range(256), is_scaled=False),
    "allen": _Problem(256, 128, 128, range(128)),
    "navier": _Problem(768, 128, 128, range(896, 1024)),
    "darcy": _Problem(256, 128, 128, range(128)),
    "airfoil": _Problem(750, 128, 128, range(128), is_scaled=False, body=1),
}


def recognise(arrays: Arrays, path: Path) -> Known:
    name, _, side = path.stem.lower().rpartition("_")
    problem = next((found for start, found in _PROBLEMS.items() if re.match(start, name)), None)
    known = described(arrays, "Sample_*/input sample_*/input", "nxy", "input")
    known |= described(arrays, "Sample_*/output sample_*/output", "nxy", "output")
    if not (problem and side in ("in", "out") and len(known) == 2):
        return None
    split = PublishedSplit(len(problem.shifted), end=problem.shifted.stop)
    if side == "in":
        end = problem.train_size + problem.validation_size + problem.test_size
        split = PublishedSplit(problem.test_size, problem.validation_size, end=end)
    return Collection(
        "CNO",
        path.stem,
        split,
        metrics=("cno_l1",),
        scaling="range" if problem.is_scaled else None,
        body=problem.body,
    ), known
