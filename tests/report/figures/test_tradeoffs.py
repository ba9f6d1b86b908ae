"""The figures of error against time."""

from opbench.report.figures.tradeoffs import inference_figure, pareto_front, training_figure
from tests.report.shapes import UNTRAINED, in_time, rolled
from tests.report.synthetic import darcy_study, record, timing


def test_the_pareto_front_has_the_points_that_none_beats():
    points = [(2, 0.5), (1, 0.5), (3, 0.1), (3, 0.2), (4, 0.3)]
    assert pareto_front(points) == [(1, 0.5), (3, 0.1)]


def test_the_solver_has_a_line_and_another_device_stays_off_the_front(scene_of):
    (axes,) = inference_figure(scene_of(darcy_study())).figure.axes
    front, *others = (list(line.get_ydata()) for line in axes.lines)
    assert min(front) == 0.01
    assert [0.2, 1e-3, 2e-6] in others
    assert axes.get_ylim()[1] < 10
    assert "validation" in axes.get_ylabel()


def test_the_front_joins_its_points_and_reaches_no_edge(scene_of):
    runs = {"fno": (1, 0.1), "mcno": (2, 0.01), "wno": (3, 0.05)}
    scene = scene_of([record(n, error=e, timing=timing(t)) for n, (t, e) in runs.items()])
    front = training_figure(scene).figure.axes[0].lines[0]
    assert front.get_xydata().tolist() == [[1, 0.1], [2, 0.01]]


def test_the_solver_at_a_coarser_resolution_is_drawn_but_is_not_on_the_front(scene_of):
    shared, quick = in_time(), UNTRAINED | {"timing": timing(None, inference_seconds=1e-6)}
    records = [rolled(name, shared) for name in ("fno", "mcno")]
    scene = scene_of([*records, rolled("solver", shared, 0.001, resolution=16, **quick)])
    (axes,) = inference_figure(scene).figure.axes
    assert [(text.get_text(), text.xy) for text in axes.texts] == [("s=16", (1e-6, 0.005))]
    assert min(axes.lines[0].get_xdata()) > 1e-6
