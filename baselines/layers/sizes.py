"""The table's note for an operator that runs at other sizes than its authors'."""

from collections.abc import Mapping


def size_notes(authors: Mapping[str, float], **sizes: float) -> tuple[str, ...]:
    """One sentence that names each size that differs, or none if all are the authors'."""
    changed = [name for name in authors if sizes[name] != authors[name]]
    if not changed:
        return ()
    reduced = all(sizes[name] < authors[name] for name in changed)
    listing = ", ".join(
        f"{name.replace('_', ' ')} {sizes[name]} instead of {authors[name]}" for name in changed
    )
    how = "a reduced size" if reduced else "other sizes than its authors'"
    return (f"Runs at {how}: {listing}.",)
