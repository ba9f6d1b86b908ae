"""Whether two records under one name are of one network.

A network follows from its code, its options, its task and whatever that code is given from outside,
such as a configuration file. So a probe's difference counts only where the task cannot explain it.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, Literal

from ..core.protocol import differences
from ..core.record import Fingerprint, ModelInfo, Probe, Reads, Record
from ..data.values import same_values
from ..store.reuse import probe_changes, same_file

# Variables that tell where a job runs, and not what it builds.
_MACHINE = re.compile(
    r"(SLURM|PBS|SUBMITIT|CUDA|OMP|MKL|XDG)_.*|(LOCAL_)?RANK|HOME|HOSTNAME|USER|PWD|TMPDIR|PATH"
)


@dataclass(frozen=True, order=True)
class Difference:
    """One thing that shows two records to be of two networks."""

    kind: Literal["source", "version", "code", "options", "recipe", "outside", "probe", "network"]
    # The option, or the file or variable from outside.
    name: str = ""


def differences_between(first: Record, second: Record, *, one_folder: bool) -> Iterator[Difference]:
    """All that tells two records' networks apart, other than their grids, data and machines."""
    ours, theirs = first.model, second.model
    one_protocol = not protocol_differences(first, second)
    options = _differing(ours.options, theirs.options)
    # An option that only one has may be newer, which matters only if it was set.
    lone = ours.options.keys() ^ theirs.options.keys()
    if not one_folder:
        options |= lone & (ours.changed_options.keys() | theirs.changed_options.keys())
    like_domains = domain_of(first) == domain_of(second)
    if not one_protocol:
        # Tuning and sizing follow the data, and declared defaults the suite and the domain.
        options -= _fitted_options(ours) | _fitted_options(theirs)
        if not (like_domains and first.protocol.suite == second.protocol.suite):
            options &= set_by_user(ours) | set_by_user(theirs)
    yield from (Difference("options", name) for name in sorted(options))
    if one_protocol and ours.recipe != theirs.recipe:
        yield Difference("recipe")
    if like_domains and ours.version != theirs.version:
        yield Difference("version")
    if Path(ours.source).name != Path(theirs.source).name:
        yield Difference("source")
    if first.fingerprint and second.fingerprint:
        yield from _users_differences(first, second, one_protocol, one_folder)


def differences_among(
    groups: Iterable[Iterable[Record]], *, within: bool = True
) -> tuple[Difference, ...]:
    """The differences between records that are up to date: across folders, and `within` each."""
    distinct: dict[tuple[int, str], tuple[int, Record]] = {}
    for folder, group in enumerate(groups):
        for record in group:
            if record.finished and not record.outdated:
                # Seeds are mostly alike in all of this, and so are a built-in's resolutions.
                facts = {"model", "fingerprint", "resolution"} if record.fingerprint else {"model"}
                distinct[folder, record.model_dump_json(include=facts)] = folder, record
    found = {
        difference
        for (here, first), (there, second) in combinations(distinct.values(), 2)
        if within or here != there
        for difference in differences_between(first, second, one_folder=here == there)
    }
    return tuple(sorted(found))


def protocol_differences(first: Record, second: Record) -> list[str]:
    """The names of all in which two records' protocols differ."""
    named = differences(first.protocol.identity(), second.protocol.identity())
    return named or ([] if same_values(first, second) else ["the suite's values"])


def domain_of(record: Record) -> tuple[object, ...]:
    """The kind of a record's domain. An operator may declare a version for each kind."""
    data, is_rollout = record.protocol.data, bool(record.protocol.rollout)
    return data.dimension, data.periodic, bool(data.geometry), bool(data.counts), is_rollout


def varied(model: ModelInfo) -> set[str]:
    """The settings that a sweep or a search chose. A model that is `like` another may reset one."""
    settings = model.recipe.model_dump() | model.options
    winner = model.tuning.winner if model.tuning else {}
    reset = _differing(winner, settings) if model.like else set()
    return {*model.swept, *winner.keys() - reset}


def _fitted_options(model: ModelInfo) -> set[str]:
    """The options that may have been chosen for the problem, and not by the user."""
    # Only the record of the model that was sized names the option that was turned.
    if model.like and model.matched_parameters:
        return set(model.options)
    return varied(model) | ({model.sized_option} if model.sized_option else set())


def set_by_user(model: ModelInfo) -> set[str]:
    """The settings that the user moved from their defaults, and not a sweep, search or sizing."""
    return model.changed_options.keys() - _fitted_options(model)


def _users_differences(
    first: Record, second: Record, one_protocol: bool, one_folder: bool
) -> Iterator[Difference]:
    ours, theirs = first.fingerprint, second.fingerprint
    assert ours
    assert theirs
    # Another grid may import further files, and read further ones.
    shared = ours.sources.keys() & theirs.sources
    if any(same_file(ours.sources[name], theirs.sources[name]) is False for name in shared):
        yield Difference("code")
        return
    outside = _read_differently(ours.reads, theirs.reads)
    if (old := ours.probe) and (new := theirs.probe):
        if one_protocol and first.resolution == second.resolution:
            if probe_changes(old, new):
                yield Difference("probe")
        elif probe_changes(_as_built(old), _as_built(new)):
            # Each command probes all the cells of its folder again, and marks those that changed.
            given = set() if one_folder else _given_differently(ours, theirs)
            outside |= given
            is_explained = given or old.fitted or new.fitted or _asked(first) != _asked(second)
            if not is_explained:
                yield Difference("network")
    yield from (Difference("outside", name) for name in sorted(outside))


def _asked(record: Record) -> list[Any]:
    """What a record's code was called with: its task, its options and its recipe."""
    protocol, data, model = record.protocol, record.protocol.data, record.model
    return [
        data.shape_at(record.resolution),
        data.model_dump(include={"in_channels", "out_channels", "periodic", "geometry"}),
        protocol.rollout and protocol.rollout.history,
        data.generator.get("equation") and (protocol.suite, data.generator["equation"]),
        model.options,
        model.recipe,
    ]


def _as_built(probe: Probe) -> Probe:
    """A probe without the numbers that follow from the samples."""
    weights = {name: value for name, value in probe.numbers.items() if name == "initial weights"}
    return probe.replaced(numbers=weights)


def _given_differently(ours: Fingerprint, theirs: Fingerprint) -> set[str]:
    """The files, variables and global values that differed before the model was built."""
    given = (known.probe.given if known.probe else {} for known in (ours, theirs))
    return _read_differently(ours.early_reads, theirs.early_reads) or _differing(*given)


def _read_differently(ours: Reads, theirs: Reads) -> set[str]:
    variables = _differing(ours.variables, theirs.variables)
    own = {name for name in variables if not _MACHINE.fullmatch(name)}
    return own | _differing(ours.files, theirs.files)


def _differing(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> set[str]:
    """The names that both have, with different values."""
    return {name for name in ours.keys() & theirs if ours[name] != theirs[name]}
