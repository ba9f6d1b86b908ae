"""The figure of error against training time."""

from opbench.core.record import Selection
from opbench.report.figures.progress import progress_figure
from tests.report.synthetic import protocol, record, timing


def test_validation_and_test_curves_never_share_an_axis(scene_of):
    curve = {1: 0.5, 3: 0.2}
    chosen = Selection(validation_samples=9, held_out=True, epoch=3, last_epoch=3, curve=curve)
    records = [
        record("fno", timing=timing(2), selection=chosen),
        record("mcno", timing=timing(3), test_curve={10: 0.1}),
        record("wno", timing=timing(1, ranks=2)),
    ]
    picture = progress_figure(scene_of(records))
    above, below = picture.figure.axes
    assert "(validation)" in above.get_ylabel() and "(test)" in below.get_ylabel()
    assert [line.get_xydata().tolist() for line in above.lines] == [[[2, 0.5], [6, 0.2]]]
    assert [line.get_xydata().tolist() for line in below.lines] == [[[30, 0.1]]]
    assert "want of a comparable time: WNO" in picture.caption.text


def test_under_validate_the_scored_curve_is_of_validation_samples(scene_of):
    picture = progress_figure(scene_of([record(protocol=protocol(validation=True))]))
    assert "(validation)" in picture.figure.axes[0].get_ylabel()
    assert "validation error against training time" in picture.caption.text


def test_without_times_there_is_no_figure(scene_of):
    assert progress_figure(scene_of([record(timing=None)])) is None
