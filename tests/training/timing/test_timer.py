"""A timer notices other programs on the processor or the GPU."""

import pytest

from opbench.training.timing.timer import TOLERATED, Reading, lost_seconds


@pytest.mark.parametrize(
    ("waited", "others", "stolen", "cores", "lost"),
    [
        (0.0, 0.0, 0.0, 2, 0.0),
        (5.0, 12.0, 0.0, 2, 5.0),
        (5.0, 0.0, 0.0, 2, 0.03),
        (0.0, 100.0, 0.0, 16, 0.0),
        (0.0, 20.03, 0.0, 2, 5.0),
        (0.0, 0.0, 1.0, 2, 2.0),
    ],
    ids=["quiet", "crowded", "its own threads", "spare cores", "shared cores", "stolen"],
)
def test_the_time_lost_in_ten_seconds_on_two_threads(waited, others, stolen, cores, lost):
    before, after = Reading(0, {"1": 1.0}, 0, 0), Reading(10, {"1": 1 + waited}, others, stolen)
    assert lost_seconds(before, after, 2, cores) == pytest.approx(lost)


def test_a_time_is_not_trusted_if_the_threads_slept_through_much_of_it():
    before, after = Reading(0, {}, 0, 0, given_way=3), Reading(10, {}, 0, 0, given_way=13)
    assert lost_seconds(before, after, 2, 2) > TOLERATED * 10
