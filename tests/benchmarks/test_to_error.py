import pytest

from benchmarks.to_error import steps_to_error


def test_a_lower_error_takes_more_steps_and_the_count_repeats():
    early, late = (steps_to_error("adam", error) for error in (0.5, 0.1))
    assert 0 < early < late == steps_to_error("adam", 0.1)


def test_an_error_that_is_not_reached_gives_no_count():
    with pytest.raises(RuntimeError, match=r"did not reach an error of 0\.001 in 10 steps"):
        steps_to_error("adam", 0.001, most_steps=10)
