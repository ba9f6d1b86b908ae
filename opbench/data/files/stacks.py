"""Stacks: arrays whose members are groups or files that hold one sample each.

Samples that hold the same keys are one data set, whatever they are called. Other arrays are
stacked where their keys differ in one number, or in one group's name.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from .arrays import FEWEST_MEMBERS, Array, chained, piled, ragged
from .names import (
    NUMBER,
    ROLES,
    SIDES,
    family_of,
    in_order,
    names_coordinates,
    part_of,
    without_part,
)

Arrays = dict[str, Array]
# A sample's name has this where the keys of its arrays differ: `case3/a` is "case3" + SLOT with the
# role "/a", and `a_3` is SLOT + "_3" with the role "a". A file's only array has the empty role.
SLOT = "\0"
# By a sample's name, its arrays by their roles.
Samples = dict[str, Arrays]
# Two series of files that have this share of their numbers in common are fields, and not families.
PAIRED = 0.8
# So many files of one array each, under names without a number, may be one problem's fields.
MOST_FIELDS = 12


def stacked(arrays: Arrays, path: Path, stems: Mapping[str, str] | None = None) -> Arrays:
    """Stack samples: `Sample_0/input` and so on become `Sample_*/input`.

    In a folder, `stems` has the name of each key's file, without its suffix.
    """
    if not stems and len(arrays) < FEWEST_MEMBERS and not any("/" in key for key in arrays):
        return arrays
    samples = _in_files(arrays, stems) if stems else _in_groups(arrays)
    stacks: dict[str, Arrays] = {}
    for names in (each for whole in _data_sets(samples) for each in _further_sets_apart(whole)):
        found = _stacks_of({name: samples[name] for name in names}, bool(stems))
        stacks |= {} if any(key in stacks for key in found) else found
    taken = {member.key for members in stacks.values() for member in members.values()}
    rest = {key: array for key, array in arrays.items() if key not in taken}
    stacks |= {key: members for key, members in _by_template(rest).items() if key not in stacks}
    stack_of: Arrays = {}
    for key, members in stacks.items():
        stack = _stack(members, path, key)
        stack_of |= {member.key: stack for member in members.values()}
    whole = (stack_of.get(key, array) for key, array in arrays.items())
    return {array.key: array for array in whole}


def matching(pattern: str, arrays: Arrays, path: Path) -> Array | None:
    """The stack of all the samples whose keys fit a pattern, in which * stands for any text."""
    fits = re.compile("(.+)".join(map(re.escape, pattern.split("*")))).fullmatch
    members, owners = {}, set()
    for array in arrays.values():
        for member in array.members.values() or ("*" in array.key and array.parts) or [array]:
            if "*" not in member.key and (match := fits(member.key)):
                members["/".join(match.groups())] = member
                owners.add(array)
    if not members:
        return None
    if len(owners) == 1 and len((owner := next(iter(owners))).parts) == len(members):
        return owner
    found = {pattern: _stack(in_order(members), path, pattern)}
    is_chained = any(owner.parts and not owner.members and "*" in owner.key for owner in owners)
    return (chained(found) if is_chained else ragged(found))[pattern]


def _stack(members: Arrays, path: Path, key: str) -> Array:
    return replace(piled(list(members.values()), path, key, "n"), members=members)


def _in_groups(arrays: Arrays) -> Samples:
    """The samples within a file: groups that hold what the members of some stack hold."""
    after = (template.partition("*")[2] for template in _by_template(arrays))
    roles = {text[text.index("/") :] for text in after if "/" in text}
    samples: Samples = defaultdict(dict)
    for key, array in arrays.items() if roles else ():
        starts = (slash.start() for slash in re.finditer("/", key))
        if start := next((start for start in starts if key[start:] in roles), None):
            samples[key[:start] + SLOT][key[start:]] = array
    return samples


def _in_files(arrays: Arrays, stems: Mapping[str, str]) -> Samples:
    """The samples of a folder: files of several arrays, or sets of files with one array each."""
    lone = [posixpath.split(key) for key, stem in stems.items() if key == stem]
    in_folder, named = Counter(folder for folder, _ in lone), Counter(name for _, name in lone)

    def role_in(stem: str) -> tuple[int, int] | None:
        """Where the name of a file with one array says which of a sample's arrays that is."""
        folder, name = posixpath.split(stem)
        if named[name] >= FEWEST_MEMBERS and (
            named[name] > in_folder[folder] or not NUMBER.search(name)
        ):
            return len(stem) - len(name), len(stem)
        words = [word for word in re.finditer(r"[^\W_]+", stem) if word[0].lower() in ROLES]
        return words[-1].span() if words and NUMBER.search(stem) else None

    samples: Samples = defaultdict(dict)
    for key, array in arrays.items():
        stem = stems[key]
        if stem not in arrays or not (span := role_in(stem)):
            samples[stem + SLOT][key[len(stem) :]] = array
        elif key == stem:
            samples[stem[: span[0]] + SLOT + stem[span[1] :]][stem[slice(*span)]] = array
    return samples


def _has_key(array: Array) -> bool:
    """Whether a file's only array has a name of its own, and one that says what it is."""
    return array.alias not in (array.path.stem, "arr_0", "data", "values", "array")


@dataclass
class _DataSet:
    # What most of its samples hold.
    fields: frozenset[tuple[str, object]]
    names: list[str] = field(default_factory=list)


def _data_sets(samples: Samples) -> list[list[str]]:
    """The names of the samples that belong together. One may lack an array, or have one more."""

    def side_of(name: str) -> frozenset[str]:
        words = re.findall(r"\bt\d+\b(?=/)|[a-z]+", name.lower())
        return frozenset(word for word in words if word in SIDES or word[-1].isdecimal())

    sides = {name: side_of(name) for name in samples}
    # Files that are called inputs and outputs are no samples of one set, whatever they hold.
    has_sides = len(set(filter(None, sides.values()))) > 1
    alike = defaultdict(list)
    for name, held in samples.items():
        fields = frozenset(
            (role, len(array.shape) if role else (_has_key(array) and array.alias, array.shape))
            for role, array in held.items()
        )
        alike[has_sides and sides[name], fields].append(name)
    found: list[_DataSet] = []
    known: dict[object, _DataSet] = {}
    for (side, fields), names in sorted(alike.items(), key=lambda entry: -len(entry[1])):
        by_name = [(family, role) for family in {*map(family_of, names)} for role, _ in fields]
        by_field = [
            (side, each) for each in fields if not names_coordinates(each[0]) or not each[0]
        ]
        homes = [known[mark] for mark in by_name if mark in known] or [
            home
            for home in map(known.get, by_field)
            if home and (fields <= home.fields or fields >= home.fields)
        ]
        if not homes:
            found.append(_DataSet(fields))
        home = min(homes, key=lambda other: -len(other.names)) if homes else found[-1]
        home.names += names
        for mark in (*by_name, *by_field):
            known.setdefault(mark, home)
    return [data_set.names for data_set in found]


def _further_sets_apart(names: list[str]) -> list[list[str]]:
    """The names in groups. Beside a plain `test`, a `test_ood` is another set of samples."""

    def place(name: str) -> tuple[str | None, str]:
        """The part that a sample's name tells, and the other words at that level."""
        level = next((level for level in reversed(name.split("/")) if part_of(level)), "")
        return part_of(level), re.sub(r"[\W\d_]", "", without_part(level))

    places = {name: place(name) for name in names if part_of(name)}
    plain = {part for part, words in places.values() if not words} - {"train"}
    groups = defaultdict(list)
    for name in names:
        part, words = places.get(name, (None, ""))
        groups[words if part in plain else ""].append(name)
    return list(groups.values())


def _stacks_of(samples: Samples, are_files: bool) -> dict[str, Arrays]:
    """The members of a data set's stacks: one for each role and each part of the split."""
    parts: dict[str | None, list[str]] = defaultdict(list)
    for name in samples:
        parts[part_of(name)].append(name)
    largest = max(parts.values(), key=len)
    if not _are_samples({name: samples[name] for name in largest}, are_files):
        return {}
    # Beside a single training file, a single test file holds a set of samples too.
    has_sets = len(parts.get("train") or parts.get(None, ())) == 1 < len(largest)
    parts = {part: names for part, names in parts.items() if len(names) > 1 or not has_sets}
    role = next(iter(samples[largest[0]]))
    slot = SLOT if role[:1] in ("", "/") else f"/{SLOT}"
    # For each part, its narrowest template of each form.
    choices: dict[str | None, dict[str, str]] = defaultdict(dict)
    for part, names in parts.items():
        plain = [*(names if len(names) == 1 else ()), posixpath.join(part or "", f"*{slot}")]
        for template in (*_covering(names, part), *plain):
            choices[part].setdefault(without_part(template), template)
    # The parts' keys must differ in their part alone.
    forms = map(without_part, _covering(largest, part_of(largest[0])))
    form = next((form for form in forms if all(form in each for each in choices.values())), "")
    stacks: dict[str, Arrays] = defaultdict(dict)
    for part, names in parts.items():
        template = choices[part][form]
        before, _, after = template.partition("*")
        fits = all(name.startswith(before) and name.endswith(after) for name in names)
        labels = {
            name[len(before) : len(name) - len(after)] if fits else name: name for name in names
        }
        for label, name in in_order(labels).items():
            for role, array in samples[name].items():
                stacks[template.replace(SLOT, role)][label.replace(SLOT, "")] = array
    return stacks


def _are_samples(samples: Samples, are_files: bool) -> bool:
    first = next(iter(samples.values()))
    # A mesh with fields is one sample, and never several.
    if len(first) > 1 and any(array.mesh and not array.is_spare for array in first.values()):
        return True
    if len(samples) < FEWEST_MEMBERS:
        shapes = {
            frozenset((role, array.shape[1:]) for role, array in held.items())
            for held in samples.values()
        }
        are_whole = are_files and all(role.startswith("/") for role in first)
        return are_whole and len(samples) > 1 and len(shapes) == 1
    if "" not in first:
        return True
    # Only their names tell whether such files are samples of one field, or of several fields.
    numbers = defaultdict(set)
    for name in samples:
        numbers[family_of(name)].add(found := tuple(NUMBER.findall(name)))
        if len(found) != 1 and not (_has_key(first[""]) and len(samples) > MOST_FIELDS):
            return False
    series = sorted((each for each in numbers.values() if each != {()}), key=len)
    return not any(len(one & other) >= PAIRED * len(other) for one, other in pairwise(series))


def _covering(names: Sequence[str], part: str | None) -> Iterator[str]:
    """The first name with a * that can stand for what all the names have there, narrowest first."""
    first = names[0]
    starts = [0, *(mark.end() for mark in re.finditer(rf"/|{SLOT}[\W_]", first))]
    ends = [*(mark.start() for mark in re.finditer(rf"/|[\W_]?{SLOT}", first)), len(first)]
    spans = [
        (*number.span(), pattern)
        for pattern in (re.compile(r"\d+"), NUMBER)
        for number in pattern.finditer(first)
    ]
    wider = ((start, end, re.compile(f"[^{SLOT}]+")) for start in starts for end in ends)
    for start, end, pattern in (*spans, *sorted(wider, key=lambda span: span[1] - span[0])):
        before, after = first[:start], first[end:]
        if part_of(f"{before}*{after}") == part and all(
            name.startswith(before)
            and name.endswith(after)
            and pattern.fullmatch(name[start : len(name) - len(after)])
            for name in names
        ):
            yield f"{before}*{after}"


def _by_template(arrays: Arrays) -> dict[str, Arrays]:
    """The members of the stacks whose keys differ in one number, or in one group's name."""
    groups: dict[tuple[str, bool], Arrays] = defaultdict(dict)
    for key, array in arrays.items():
        for template, label, is_number in _templates(key):
            groups[template, False][label] = array
            if is_number:
                groups[template, True][label] = array
    sizes = {
        (template, is_number): (is_number, len(groups[template, False]))
        for template, is_number in groups
        if _is_stack(template, is_number, groups[template, False].values())
    }
    chosen = {}
    for key in arrays if sizes else ():
        own = ((template, is_number) for template, _, is_number in _templates(key))
        if best := max(
            (each for each in own if each in sizes), key=sizes.__getitem__, default=None
        ):
            chosen[best[0]] = groups[best[0], False]
    return {template: in_order(members) for template, members in chosen.items()}


def _is_stack(template: str, is_numbered: bool, members: Iterable[Array]) -> bool:
    """Whether arrays named alike are a stack: many, or a few numbered ones that fit together."""
    shapes = [array.shape[1:] for array in members]
    few = len(shapes) > 1 and is_numbered and "/" in template.partition("*")[2]
    return len(shapes) >= FEWEST_MEMBERS or (few and len(set(shapes)) == 1)


def _templates(key: str) -> Iterator[tuple[str, str, bool]]:
    """Each way to put * for a number or a group's name in the key.

    Gives the key with the *, the text that it stands for, and whether that is a number.
    """
    for pattern in (r"\d+", NUMBER, r"[^/]+(?=/)"):
        for match in re.finditer(pattern, key):
            template = f"{key[: match.start()]}*{key[match.end() :]}"
            yield template, match[0], pattern is NUMBER or match[0].isdecimal()
