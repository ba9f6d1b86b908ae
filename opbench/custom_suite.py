"""`opbench.suite`: what a user's function says about the problem that it makes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

Maker = TypeVar("Maker", bound=Callable[..., Any])


@dataclass(frozen=True, kw_only=True)
class SuiteDeclaration:
    # The largest is the `points` that the function is called with.
    resolutions: Sequence[int]
    periodic: bool
    # For captions. By default, the function's name.
    title: str | None = None
    train_size: int = 1000
    test_size: int = 100
    normalise: bool = True
    models: Sequence[str] = ("mcno", "fno", "linear")
    # One BibTeX entry.
    citation: str | None = None
    # Raise it when its rows change in a way that neither its code nor its first rows show.
    version: int = 1


def suite(**fields: Any) -> Callable[[Maker], Maker]:
    """Decorate `make(rng, points, **options) -> (input, output)` with a `SuiteDeclaration`.

    It makes one row on the finest grid: two arrays, each (*grid) or (channels, *grid).
    """
    declaration = SuiteDeclaration(**fields)

    def attach(make: Maker) -> Maker:
        make.opbench_suite = declaration  # type: ignore[attr-defined]
        return make

    return attach
