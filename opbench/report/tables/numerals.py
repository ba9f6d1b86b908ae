"""Numbers as tables print them."""

import math


def _exponent(value: float, digits: int) -> int:
    """The power of ten of a value once it is rounded to so many significant digits."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2])


def scientific(value: float, digits: int) -> str:
    return f"{f'{value:.{digits - 1}e}'.partition('e')[0]}e{_exponent(value, digits)}"


def significant(value: float, digits: int = 3) -> str:
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    exponent = _exponent(value, digits)
    if not -5 < exponent < 5:
        return scientific(value, digits)
    return f"{value:.{max(digits - 1 - exponent, 0)}f}"


def error_text(value: float, digits: int = 2, decimals: int | None = None) -> str:
    """Four decimals, or more where those would show fewer than `digits` significant ones.

    Chosen `decimals` are exceeded only where they would show nothing but zeros.
    """
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    if decimals is not None and value < 1e4:
        text = f"{value:.{decimals}f}"
        if float(text):
            return text
        return significant(value, 1)
    exponent = _exponent(value, digits)
    if not -6 < exponent < 4:
        return scientific(value, digits)
    return f"{value:.{2 if exponent > 0 else max(4, digits - 1 - exponent)}f}"


def prefixed(count: float) -> str:
    """As in "12.3 M"."""
    thousands = min(_exponent(count, 3) // 3, 5)
    return f"{significant(count / 1000**thousands)} {' kMGTP'[thousands]}".strip()


def seconds_text(seconds: float) -> str:
    return f"{significant(seconds)} s"


def milliseconds_text(seconds: float) -> str:
    return f"{significant(seconds * 1e3)} ms"
