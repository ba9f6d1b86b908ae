"""Groups or files that hold one sample each, as arrays with a row for each."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from .arrays import Array, Index, joined, with_rows
from .names import natural_order

# Fewer arrays that are named alike are more likely the components of a field, or whole sets,
# than samples. Those are stacked only when asked.
FEWEST_MEMBERS = 5


def stacked(arrays: dict[str, Array], path: Path) -> dict[str, Array]:
    """`Sample_0/input`, `Sample_1/input` and so on become `Sample_*/input`."""
    groups: dict[str, dict[str, Array]] = defaultdict(dict)
    for key, array in arrays.items():
        for template, label, _ in _templates(key):
            groups[template][label] = array
    found: dict[str, Array] = {}
    for key, array in arrays.items():
        sizes = {
            template: (numbered, len(groups[template]))
            for template, _, numbered in _templates(key)
            if _is_stack(template, numbered, groups[template])
        }
        if not sizes:
            found[key] = array
        elif (template := max(sizes, key=sizes.__getitem__)) not in found:
            group = groups[template]
            members = {label: group[label] for label in sorted(group, key=natural_order)}
            rows = [with_rows(replace(each, axes=None), 1) for each in members.values()]
            found[template] = replace(joined(rows, path, template), members=members)
    return found


def _is_stack(template: str, numbered: bool, group: dict[str, Array]) -> bool:
    """A few numbered groups or files count too, if they could be joined."""
    alike = len({array.shape[1:] for array in group.values()}) == 1
    few = len(group) > 1 and numbered and alike and "/" in template.partition("*")[2]
    return few or len(group) >= FEWEST_MEMBERS


def _templates(key: str) -> Iterator[tuple[str, str, bool]]:
    """The key with * for a number or a group's name; what * stands for; whether it is a number."""
    for pattern in (r"\d+", r"[^/]+(?=/)"):
        for match in re.finditer(pattern, key):
            yield f"{key[: match.start()]}*{key[match.end() :]}", match[0], match[0].isdecimal()


def chained(arrays: dict[str, Array]) -> dict[str, Array]:
    """With the members of each stack taken as several rows each."""
    return {
        key: joined(list(array.members.values()), array.path, key)
        if array.members and len(array.shape) > 1
        else array
        for key, array in arrays.items()
    }


def is_ragged(array: Array) -> bool:
    return len({member.shape for member in array.members.values()}) > 1


def ragged(arrays: dict[str, Array]) -> dict[str, Array]:
    """With stacks whose members differ in the length of one axis, as long as the longest.

    One row is read at its own length. Several are cut to the shortest, which serves as a sample.
    """

    def fetch(members: list[Array], index: Index) -> np.ndarray:
        rows = [member.read(index[1:]) for member in members[index[0]]]
        least = tuple(map(slice, np.min([row.shape for row in rows], axis=0)))
        return np.stack([row[least] for row in rows])

    found = dict(arrays)
    for key, array in arrays.items():
        members = list(array.members.values())
        shapes = {member.shape for member in members}
        if len(set(map(len, shapes))) == 1 and not any(member.fault for member in members):
            lengths = [set(sizes) for sizes in zip(*shapes, strict=True)]
            if sum(len(sizes) > 1 for sizes in lengths) == 1:
                shape = len(members), *map(max, lengths)
                found[key] = replace(array, shape=shape, fetch=partial(fetch, members), fault=None)
    return found
