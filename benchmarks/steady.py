"""The figures of a step that `benchmarks.gate` holds to steady.json."""

import torch

from . import CASES, OPERATORS, RECIPES
from .counts import steady_figures, update_kernels

Figures = dict[str, dict[str, float]]


class Steady:
    params = CASES
    param_names = ("case",)

    def setup_cache(self) -> Figures:
        torch.set_num_threads(1)
        updates = {name: {"update_kernels": float(update_kernels(name))} for name in RECIPES}
        return {case: steady_figures(case) for case in CASES} | updates

    def track_flops(self, figures: Figures, case: str) -> float:
        return figures[case]["flops"]

    def track_operator_calls(self, figures: Figures, case: str) -> float:
        return figures[case]["operator_calls"]

    def track_kernels(self, figures: Figures, case: str) -> float:
        return figures[case]["kernels"]

    def track_update_kernels(self, figures: Figures, recipe: str) -> float:
        return figures[recipe]["update_kernels"]

    track_update_kernels.params = list(RECIPES)  # type: ignore[attr-defined]

    def track_saved_bytes(self, figures: Figures, case: str) -> float:
        return figures[case]["saved_bytes"]

    def track_error(self, figures: Figures, case: str) -> float:
        """The error on 100 training samples of Burgers, after 20 steps."""
        return figures[case]["error"]

    track_error.params = OPERATORS  # type: ignore[attr-defined]
