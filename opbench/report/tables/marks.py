"""What a table's marks mean: in a few words for a paper, and in full.

A paper's table has room for three lines. All of these together must fit in them.
"""

from .ranking import STANDING_RULE, TIE_RULE
from .table import DASH, TIE, Entry

FEWER_SEEDS = "Fewer seeds."
OUT_OF_DATE = "Out of date."
SAME_START = "Same initial weights."
TIMED_OTHERWISE = "Time not comparable."
OWN_RECIPE = "Trained differently."
UNTUNED = "Not tuned."
FEWER_TRIALS = "Fewer trials."
UNMATCHED = "Other size."
VARYING = "Model varies."


def key_of(rows: list[list[Entry]]) -> list[str]:
    entries = [entry for row in rows for entry in row[1:]]
    standings, texts = {entry.standing for entry in entries}, {entry.text for entry in entries}
    needed = {
        "Bold: best.": "best" in standings,
        "Underlined: second.": "second" in standings,
        f"{TIE} Ties with the best.": any(entry.tied for entry in entries),
        "Dash: no result.": DASH in texts,
        "n/a: cannot be scored on that grid.": "n/a" in texts,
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
