"""references.bib: the operators and the data that were used."""

import re
from collections.abc import Collection

from ..core.io import digest
from ..suites.citations import CITATION
from .render.characters import escape_latex
from .results import Results
from .tables import published

_OPENING = re.compile(r"@\w+\s*\{\s*([^,\s{}]+)\s*,")


def bibliography(parts: Collection[Results], quoted: Collection[str], quotes_paper: bool) -> str:
    """`quoted` come first, so that they keep the keys that tables cite."""
    operators = (row.operator for results in parts for row in results.rows)
    citations = [*quoted, *(operator.citation for operator in operators if operator.citation)]
    citations += [citation for results in parts for citation in results.protocol.data.citations]
    if quotes_paper and not any(published.PAPER["arxiv"] in citation for citation in citations):
        citations.append(CITATION)
    entries: dict[str, str] = {}
    for entry in map(_entry, citations):
        opening = _OPENING.match(entry)
        assert opening
        key = opening[1].lower()
        # BibTeX stops at a repeated key, and another work under the same key must not be lost.
        if key in entries and _title(entries[key]) != _title(entry):
            suffix = f"-{digest(_title(entry))[:6]}"
            key += suffix
            entry = entry[: opening.end(1)] + suffix + entry[opening.end(1) :]
        entries.setdefault(key, entry)
    return "\n".join(f"{entries[key]}\n" for key in sorted(entries))


def _entry(citation: str) -> str:
    """BibTeX in ASCII. Anything that is not an entry is kept as the text of one."""
    citation = citation.strip()
    opening = _OPENING.match(citation)
    if opening and opening[1].isascii() and citation.count("{") == citation.count("}"):
        return re.sub(r"[^\x00-\x7f]", lambda found: escape_latex(found[0]) or " ", citation)
    key = f"reference-{digest(citation)[:6]}"
    return f"@misc{{{key},\n  key = {{{key}}},\n  note = {{{escape_latex(citation)}}}\n}}"


def _title(entry: str) -> str:
    """Enough to recognise one work in two spellings."""
    found = re.search(r"\btitle\s*=(.*)", entry, flags=re.IGNORECASE)
    return re.sub(r"\W", "", found[1] if found else entry).lower()
