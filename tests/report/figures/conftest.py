import pytest

from opbench.report import View
from opbench.report.figures.canvas import house_style
from opbench.report.figures.scene import Scene
from opbench.report.results import load_results
from tests.report.synthetic import save


@pytest.fixture
def scene_of(tmp_path):
    """A function that saves records, and returns the scene that their figures are drawn from."""
    with house_style():
        yield lambda records, **view: Scene(
            load_results(save(tmp_path, records), View(**view)), "rel_l2"
        )
