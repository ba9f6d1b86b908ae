"""The list of a report's figures."""

from ..comparison import Comparison
from ..results import Results
from .canvas import Picture, house_style
from .curves import learning_figure, resolution_figure, spectrum_figure, step_figure
from .families import family_figures
from .films import film_figures
from .predictions import prediction_figures, sample_figure
from .progress import progress_figure
from .scene import Scene
from .sweeps import series_figures, sweep_figures
from .tradeoffs import inference_figure, training_figure


def draw_figures(results: Results | Comparison, metric: str) -> list[Picture]:
    """Draw every figure for which the records hold something to show, the main one first."""
    if isinstance(results, Comparison):
        with house_style():
            return list(series_figures(results, metric)) if results.series else []
    if not (scene := Scene.of(results, metric)):
        return []
    with house_style():
        pictures = [
            *sweep_figures(scene),
            *family_figures(scene),
            step_figure(scene),
            *film_figures(scene),
            resolution_figure(scene),
            training_figure(scene),
            progress_figure(scene),
            inference_figure(scene),
            learning_figure(scene),
            spectrum_figure(scene),
            sample_figure(scene),
            *prediction_figures(scene),
        ]
    drawn = [picture for picture in pictures if picture]
    # At a single resolution, the error against resolution says the least.
    if not scene.results.trained_at[1:]:
        drawn.sort(key=lambda picture: picture.name == "error-resolution")
    return drawn
