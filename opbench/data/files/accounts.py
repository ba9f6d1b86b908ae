"""Accounts for a folder's files: which are not used, and which families are only tested on."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError
from .arrays import Array
from .contents import Contents
from .names import NUMBER, family_of, names_places, natural_order, part_of
from .walking import Reason, Unread

MOST_NAMED = 3
_WAY_OUT = "complete it, or move it out of the folder, or start its name with a dot"


class Unused(NamedTuple):
    """The files under a folder that are not used for one reason."""

    # Of the first few.
    names: tuple[str, ...]
    count: int  # type: ignore[assignment]
    reason: Reason
    # Of those that are unreadable: the reader's message about the first.
    detail: str = ""


def unused_files(contents: Contents, keys: Iterable[str]) -> tuple[Unused, ...]:
    """The files that give nothing to the arrays with these keys. Refuses one like the samples."""
    if not contents.files:
        return ()
    arrays = [array for array in map(contents.exactly, set(keys)) if array]
    used = {file for array in arrays for file in _files(array)}
    idle = [name for name in contents.files if contents.path / name not in used]
    if idle:
        _refuse_samples(contents, [array for array in arrays if array.key in contents.arrays], idle)
    by_reason = defaultdict(list)
    for unread in (*(Unread(name, "arrays") for name in idle), *contents.unread):
        by_reason[unread.reason].append(unread)
    return tuple(
        Unused(tuple(each.name for each in files[:MOST_NAMED]), len(files), reason, files[0].detail)
        for reason, files in by_reason.items()
    )


def _files(array: Array) -> Iterator[Path]:
    yield from (array.path, *array.sources)
    for part in array.parts:
        yield from _files(part)


def _refuse_samples(contents: Contents, used: list[Array], idle: list[str]) -> None:
    """Refuse a file that is named like the samples, or that holds only a part of what they do."""
    stacks = [array for array in used if len(array.members) > 1]
    members = [member for stack in stacks for member in stack.members.values()]
    families = {family_of(member.path.relative_to(contents.path).as_posix()) for member in members}
    needed = {(member.alias, len(member.shape)) for member in members if _has_own_key(member)}
    paths = {contents.path / name: name for name in idle}
    held, other_fields = defaultdict(list), set()
    for array in contents.arrays.values():
        for member in array.members.values() or [array]:
            held[member.path].append(member)
        if (files := {member.path for member in array.members.values()}) <= paths.keys():
            other_fields |= files
    for path, name in paths.items():
        own = {(array.alias, len(array.shape)) for array in held[path] if not array.is_spare}
        is_named_alike = family_of(name) in families and path not in other_fields
        # Every sample's folder may have a file such as mesh.vtu.
        is_numbered = NUMBER.search(path.name if path in other_fields else name)
        is_a_part = own and own < needed and is_numbered and part_of(name) != "val"
        if is_named_alike or is_a_part:
            holds = ", ".join(f"{array.alias!r} {array.shape}" for array in held[path])
            raise InputError(
                f"{path} looks like a sample, but holds {holds}, and the samples are read from "
                f"{' and '.join(sorted(map(str, stacks)))}; {_WAY_OUT}"
            )


def _has_own_key(member: Array) -> bool:
    return member.key.endswith(f"/{member.alias}") and member.alias != member.path.stem


def require_complete(contents: Contents, named: Sequence[str]) -> None:
    """Refuse a stack that lacks a few of the samples of another, as the reason why no reading fits.

    If the user `named` any keys, only their stacks and coordinates can be at fault.
    """
    stacks = [array for array in contents.arrays.values() if array.members and not array.is_spare]
    ends = [key.strip().lstrip("/") for text in named for key in text.split(",")]
    for stack in stacks:
        is_named = any(f"/{stack.key}".endswith(f"/{end}") for end in ends)
        if ends and not (is_named or names_places(stack.key)):
            continue
        for whole in (other for other in stacks if part_of(other.key) == part_of(stack.key)):
            own, wanted = stack.members.keys(), whole.members.keys()
            if wanted - own and 2 * len(own & wanted) > len(wanted):
                raise lacking(whole, stack)


def lacking(one: Array, other: Array) -> InputError:
    """The error for two stacks of which only one has some sample."""
    odd = sorted(one.members.keys() ^ other.members.keys(), key=natural_order)
    has, lacks = (one, other) if odd[0] in one.members else (other, one)
    member = has.members[odd[0]]
    facts = f"only one of {one} and {other} has a member {odd[0]}"
    more = f", and so for {len(odd) - 1} more" if odd[1:] else ""
    if member.path == has.path:
        return InputError(f"{has.path.name}: {facts}{more}; complete that sample, or remove it")
    key = next(iter(lacks.members.values()))
    wanted = repr(key.alias) if _has_own_key(key) else f"a file like {key.path.name} beside it"
    return InputError(f"{member.path} lacks {wanted}: {facts}{more}; {_WAY_OUT}")


def lone_families(
    contents: Contents, key: str, is_chained: bool, train: np.ndarray, test: np.ndarray
) -> tuple[tuple[str, int], ...]:
    """The families of a stack's members that have test samples and no training sample.

    Each comes with its number of test samples. `train` and `test` are the samples' indices.
    """
    array = contents.exactly(key)
    if not (array and array.members):
        return ()
    members = list(array.members.values())
    role = "/" + array.key.rpartition("/")[2]
    families = [family_of(member.key.removesuffix(role)) for member in members]
    # Where most samples have a name of their own, names say nothing of families.
    if 2 * len(set(families)) > len(families):
        return ()
    of_sample = np.repeat(families, [member.shape[0] for member in members] if is_chained else 1)
    trained = set(of_sample[train].tolist())
    return tuple(Counter(name for name in of_sample[test].tolist() if name not in trained).items())
