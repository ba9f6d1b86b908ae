"""Any text made safe to show: printable, escaped for LaTeX and Markdown, and measured."""

import re
import unicodedata


def code_point(character: str) -> str:
    """The stand-in for a character that cannot be shown, so that names stay distinct."""
    return f"[U+{ord(character):04X}]"


def printable(text: str) -> str:
    """The text on one line, without control characters that a terminal would act on."""
    line = " ".join(unicodedata.normalize("NFC", text).split())
    return "".join(c if c.isprintable() else code_point(c) for c in line)


def escape_markdown(text: str) -> str:
    # An underscore inside a word is literal, and is left readable.
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


_GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ",
        re.findall(
            r"\w+",
            "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho "
            "sigma tau upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon "
            "Phi Psi Omega",
        ),
        strict=True,
    )
)
_MATH = _GREEK | {
    "±": "pm",
    "†": "dagger",
    "×": "times",
    "·": "cdot",
    "≤": "leq",
    "≥": "geq",
    "≈": "approx",
    "→": "rightarrow",
    "↑": "uparrow",
    "∞": "infty",
    "∂": "partial",
    "√": "surd",
    "µ": "mu",
    "ς": "varsigma",
}
# Only what LaTeX's default fonts hold as outlines: \$ and \textpm would bring in bitmap fonts.
_LATEX = (
    {character: rf"\{character}" for character in "&%#_"}
    | {character: rf"$\{name}$" for character, name in _MATH.items()}
    | {character: f"$^{digit}$" for digit, character in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
    | {character: f"$_{digit}$" for digit, character in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {
        "\\": r"\textbackslash{}",
        "{": r"\textbraceleft{}",
        "}": r"\textbraceright{}",
        "$": r"{\char36}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\`{}",
        # After \\ these would be read as its arguments.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "–": r"\textendash{}",
        "—": r"\textemdash{}",
        "−": "$-$",
        "‘": r"\textquoteleft{}",
        "’": r"\textquoteright{}",
        "“": r"\textquotedblleft{}",
        "”": r"\textquotedblright{}",
        "…": r"\dots{}",
        "ß": r"{\ss}",
        "æ": r"{\ae}",
        "Æ": r"{\AE}",
        "œ": r"{\oe}",
        "Œ": r"{\OE}",
        "ø": r"{\o}",
        "Ø": r"{\O}",
        "ł": r"{\l}",
        "Ł": r"{\L}",
        "ı": r"{\i}",
    }
)
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)


def latex_character(character: str) -> str | None:
    """ASCII source that pdflatex sets without any package, or None if there is none."""
    if character in _LATEX:
        return _LATEX[character]
    if character.isascii():
        return character
    parts = unicodedata.normalize("NFD", character)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and letter.isalpha() and accent in _ACCENTS:
        return f"{{\\{_ACCENTS[accent]}{{{letter}}}}}"
    return None


def settable(text: str) -> str:
    """The text as pdflatex will show it."""
    return "".join(c if latex_character(c) else code_point(c) for c in printable(text))


def escape_latex(text: str) -> str:
    source = "".join(latex_character(character) or "" for character in settable(text))
    # Two hyphens or two apostrophes would join into another character.
    return re.sub(r"([-'])(?=\1)", r"\1{}", source)


# Widths in ems of Computer Modern at 10 points, each class rounded up.
_WIDTHS = {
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
EMS = {character: width for group, width in _WIDTHS.items() for character in group}
_WIDEST = 1.03
# The smaller sizes are drawn wider, not scaled.
_POINTS_PER_EM = {10: 10.0, 9: 9.25, 8: 8.51, 7: 8.0, 6: 7.4}


def text_width(text: str, size: int, bold: bool = False) -> float:
    """An upper estimate of a text's width in points, since tables may use no package to scale."""
    ems = sum(EMS.get(character, _WIDEST) for character in settable(text))
    return ems * _POINTS_PER_EM[size] * (1.17 if bold else 1)
