"""A caption that keeps to its length, and the notes that hold what did not fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from .phrases import capitalised, joined, sentence

MOST_WORDS = 50


@dataclass(frozen=True)
class Caption:
    """What a table or a figure says of itself. Each list has its weightiest items first."""

    # What the numbers are.
    opening: str
    # Phrases on what could mislead a reader. They make one sentence.
    caveats: Sequence[str] = ()
    # Sentences on how to read it.
    details: Sequence[str] = ()

    @property
    def text(self) -> str:
        """The opening and all else that fits in `MOST_WORDS`."""
        return self._parts[0]

    @property
    def rest(self) -> str:
        """The sentences that `text` had no room for. Often there are none."""
        return self._parts[1]

    @cached_property
    def _parts(self) -> tuple[str, str]:
        opening, whole = sentence(self.opening), ""
        # Only a user's own names can be so long.
        if len(words := opening.split()) > MOST_WORDS:
            opening, whole = " ".join(words[:MOST_WORDS]) + "…", opening
        room = MOST_WORDS - len(opening.split())

        def shared_out(texts: Sequence[str]) -> tuple[list[str], list[str]]:
            nonlocal room
            kept, left = [], []
            for text in filter(None, texts):
                if (count := len(text.split())) <= room:
                    kept.append(text)
                    room -= count
                else:
                    left.append(text)
            return kept, left

        caveats, more_caveats = shared_out(self.caveats)
        details, more_details = shared_out(self.details)
        return (
            joined(opening, _as_one(caveats), *details),
            joined(whole, _as_one(more_caveats), *more_details),
        )


def _as_one(phrases: list[str]) -> str:
    return sentence(capitalised("; ".join(phrases))) if phrases else ""
