"""The figures of a step that `benchmarks.gate` holds to steady.json."""

import torch

from . import CASES, OPERATORS
from .counts import steady_figures

Figures = dict[str, dict[str, float]]


class Steady:
    params = CASES
    param_names = ("case",)

    def setup_cache(self) -> Figures:
        torch.set_num_threads(1)
        return {case: steady_figures(case) for case in CASES}

    def track_flops(self, figures: Figures, case: str) -> float:
        return figures[case]["flops"]

    def track_operator_calls(self, figures: Figures, case: str) -> float:
        return figures[case]["operator_calls"]

    def track_saved_bytes(self, figures: Figures, case: str) -> float:
        return figures[case]["saved_bytes"]

    def track_error(self, figures: Figures, case: str) -> float:
        """The error on 100 training samples of Burgers, after 20 steps."""
        return figures[case]["error"]

    track_error.params = OPERATORS  # type: ignore[attr-defined]
