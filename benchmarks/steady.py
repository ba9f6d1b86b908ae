"""The figures that `benchmarks.gate` holds to steady.json: one step at s=256, batch 20."""

from . import OPERATORS

Figures = dict[str, dict[str, float]]


class Steady:
    params = OPERATORS
    param_names = ("operator",)

    def setup_cache(self) -> Figures:
        import torch

        from .counts import steady_figures

        torch.set_num_threads(1)
        return {name: steady_figures(name) for name in OPERATORS}

    def track_flops(self, figures: Figures, name: str) -> float:
        return figures[name]["flops"]

    def track_operator_calls(self, figures: Figures, name: str) -> float:
        return figures[name]["operator_calls"]

    def track_saved_bytes(self, figures: Figures, name: str) -> float:
        return figures[name]["saved_bytes"]

    def track_error(self, figures: Figures, name: str) -> float:
        """On the 100 training rows, after 20 steps."""
        return figures[name]["error"]
