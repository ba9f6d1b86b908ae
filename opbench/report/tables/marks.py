"""What a table's marks mean: in a few words for a paper, and in full.

A paper's table has room for three lines. All of these together must fit in them.
"""

from .ranking import STANDING_RULE, TIE_RULE
from .table import DASH, TIE, Entry

FEWER_SEEDS = "Fewer seeds."
OUT_OF_DATE = "Out of date."
SAME_START = "Same start."
TIMED_OTHERWISE = "Time not comparable."
OTHER_FFT = "FFT differs."
OWN_RECIPE = "Trained differently."
UNTUNED = "Not tuned."
FEWER_TRIALS = "Fewer trials."
UNMATCHED = "Other size."
VARYING = "Model varies."

NEEDS_GRID = Entry("n/a", footnotes=("Needs a uniform grid.",))
UNDEFINED = Entry("n/a", footnotes=("Not defined: the true frames give nothing to divide by.",))


def key_of(rows: list[list[Entry]], place: str = "grid") -> list[str]:
    entries = [entry for row in rows for entry in row[1:]]
    standings, texts = {entry.standing for entry in entries}, {entry.text for entry in entries}
    absent = {entry.footnotes for entry in entries if entry.text == "n/a"}
    needed = {
        "Bold: best.": "best" in standings,
        "Underlined: second.": "second" in standings,
        f"{TIE} Ties with the best.": any(entry.tied for entry in entries),
        "Dash: no result.": DASH in texts,
        f"n/a: cannot be scored on that {place}.": bool(
            absent - {NEEDS_GRID.footnotes, UNDEFINED.footnotes}
        ),
        "n/a: needs a uniform grid.": NEEDS_GRID.footnotes in absent,
        "n/a: not defined.": UNDEFINED.footnotes in absent,
        "OOM: out of memory.": "OOM" in texts,
    }
    return [phrase for phrase, shown in needed.items() if shown]


def explanations_of(rows: list[list[Entry]]) -> list[str]:
    entries = [entry for row in rows for entry in row[1:]]
    needed = {
        STANDING_RULE: any(entry.standing for entry in entries),
        # Also where there is none, since that too is a finding.
        TIE_RULE: any(entry.tied or (entry.standing and entry.detail) for entry in entries),
        "A dash: not run, not yet timed alone, or not trained in epochs.": any(
            entry.text == DASH for entry in entries
        ),
    }
    return [rule for rule, shown in needed.items() if shown]
