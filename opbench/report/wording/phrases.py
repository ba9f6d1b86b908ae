"""Small pieces of text: lists, plurals, options and numbers as reports print them."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any


def sentence(text: str) -> str:
    """The text with a full stop, unless it already ends a sentence."""
    text = text.strip()
    return text if text.endswith((".", "!", "?")) else f"{text}."


def capitalised(text: str) -> str:
    """The text with a capital first letter. Unlike `str.capitalize`, it leaves the rest alone."""
    return text[:1].upper() + text[1:]


def joined(*parts: str | None, by: str = " ") -> str:
    """The parts that are not empty, joined."""
    return by.join(filter(None, parts))


def listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))


def counted(noun: str, values: list[int]) -> str:
    """A noun and its numbers, as in "seed 0" and "seeds 0, 1"."""
    return f"{noun}{'s' if len(values) > 1 else ''} {listed(values)}"


def so_many(count: int, noun: str) -> str:
    """A count and its noun, as in "1 epoch" and "20 epochs"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def value_text(value: object) -> str:
    """An option's value as it is typed on the command line."""
    if value is None:
        return "none"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def options_text(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value_text(value)}" for name, value in sorted(options.items()))


def tuned_value_text(value: object) -> str:
    """A value that tuning drew, to three digits. results.csv keeps all sixteen."""
    return f"{value:.3g}" if isinstance(value, float) else value_text(value)


def _exponent(value: float, digits: int) -> int:
    """The power of ten of a value once it is rounded to so many significant digits."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2])


def scientific(value: float, digits: int) -> str:
    """A number as in "3.2e-7"."""
    return f"{f'{value:.{digits - 1}e}'.partition('e')[0]}e{_exponent(value, digits)}"


def significant(value: float, digits: int = 3) -> str:
    """A number with at least so many significant digits."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    exponent = _exponent(value, digits)
    if not -5 < exponent < 5:
        return scientific(value, digits)
    return f"{value:.{max(digits - 1 - exponent, 0)}f}"


def error_text(value: float, digits: int = 2, decimals: int | None = None) -> str:
    """An error with four decimals, or more if that is needed for `digits` significant ones.

    Chosen `decimals` are exceeded only where they would show nothing but zeros.
    """
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    if decimals is not None and abs(value) < 1e4:
        text = f"{value:.{decimals}f}"
        if float(text):
            return text
        return significant(value, 1)
    exponent = _exponent(value, digits)
    if not -6 < exponent < 4:
        return scientific(value, digits)
    return f"{value:.{2 if exponent > 0 else max(4, digits - 1 - exponent)}f}"


def figure_text(value: float, mean: float | None = None, decimals: int | None = None) -> str:
    """A figure of any sign and size, to three digits or more; or a deviation beside its `mean`."""
    size = abs(value if mean is None else mean)
    if decimals is not None or not (value and size and math.isfinite(value)):
        return error_text(value, decimals=decimals)
    exponent = _exponent(size, 3)
    if not -6 < exponent < 4:
        return scientific(value, 3 if mean is None else 1)
    places = 3 - exponent if exponent >= 0 else max(4, 2 - exponent)
    if 0.999 < size < 1:
        # Correlations differ in how far they are from 1.
        places = min(1 - _exponent(1 - size, 2), 8)
    text = f"{value:.{places}f}"
    return text if float(text) else significant(value, 1)


def p_text(p: float) -> str:
    """A p-value. It is rounded up, so that none seems to be under a level that it is not."""
    if p < 0.001:
        return "< 0.001"
    return f"{math.ceil(round(1000 * p, 9)) / 1000:.3f}"


def prefixed(count: float) -> str:
    """A count with its SI prefix, as in "12.3 M"."""
    thousands = min(_exponent(count, 3) // 3, 5)
    return f"{significant(count / 1000**thousands)} {' kMGTP'[thousands]}".strip()


def seconds_text(seconds: float) -> str:
    return f"{significant(seconds)} s"


def milliseconds_text(seconds: float) -> str:
    return f"{significant(seconds * 1e3)} ms"


def megabytes_text(size: float) -> str:
    return f"{significant(size / 1e6)} MB"


def as_sentences(phrases: Iterable[str]) -> str:
    """The phrases that are not empty, each as a sentence."""
    return " ".join(sentence(capitalised(phrase)) for phrase in phrases if phrase)
