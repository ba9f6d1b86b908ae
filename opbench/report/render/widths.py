"""Upper estimates of how wide LaTeX sets a text, since a table may not load a package to scale."""

from .characters import settable

# In ems of Computer Modern at 10 points, each class rounded up.
_CLASSES = {
    ".,:;!'[]|il": 0.28,
    " -fj": 0.334,
    "()rstI": 0.395,
    "cez": 0.445,
    "0123456789ago/*$–_{}\\~^`?": 0.5,
    'bdhknpquvxy"JS': 0.556,
    "ABCEFLPRTZw": 0.75,
    "DGHKNOQUVXY=+<>±×&@": 0.786,
    "m%#M": 0.92,
}
EMS = {character: width for characters, width in _CLASSES.items() for character in characters}
_WIDEST = 1.03
# The smaller sizes are drawn wider, not scaled.
_POINTS_PER_EM = {10: 10.0, 9: 9.25, 8: 8.51, 7: 8.0, 6: 7.4}


def text_width(text: str, size: int, bold: bool = False) -> float:
    """In points."""
    ems = sum(EMS.get(character, _WIDEST) for character in settable(text))
    return ems * _POINTS_PER_EM[size] * (1.17 if bold else 1)
