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
    # Either makes it a suite of trajectories. By default 1 frame is given, and the rest scored.
    history: int | None = None
    horizon: int | None = None
    # By default mcno, fno and linear, and for trajectories persistence too.
    models: Sequence[str] | None = None
    # One BibTeX entry.
    citation: str | None = None
    # Raise it when its rows change in a way that neither its code nor its first rows show.
    version: int = 1

    @property
    def rolls_out(self) -> bool:
        return self.history is not None or self.horizon is not None


def suite(**fields: Any) -> Callable[[Maker], Maker]:
    """Decorate `make(rng, points, **options) -> (input, output)` with a `SuiteDeclaration`.

    It makes one row on the finest grid: two arrays, each (*grid) or (channels, *grid).
    With `history` or `horizon` it returns a stack of such frames, or `(static, frames)`.
    """
    declaration = SuiteDeclaration(**fields)

    def attach(make: Maker) -> Maker:
        make.opbench_suite = declaration  # type: ignore[attr-defined]
        return make

    return attach
