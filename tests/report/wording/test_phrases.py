"""How numbers are printed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opbench.report.wording.phrases import error_text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.01, "0.0100"),
        (0.0012, "0.0012"),
        (0.00099999, "0.0010"),
        (0.00034, "0.00034"),
        (3.2e-7, "3.2e-7"),
        (0.0, "0"),
        (1234.5, "1234.50"),
        (2.5e6, "2.5e6"),
    ],
)
def test_errors_have_four_decimals_unless_that_hides_them(value, text):
    assert error_text(value) == text


@given(st.floats(1e-12, 1e12))
def test_a_printed_error_is_within_five_percent(value):
    assert float(error_text(value)) == pytest.approx(value, rel=0.05)
