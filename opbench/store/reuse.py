"""When a stored result may stand for a run. docs/commands.md gives the rule in words."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.io import digest
from ..core.protocol import differences
from ..core.recipe import CALLABLE, TRAINING_VERSION
from ..core.record import Checksum, Fingerprint, ModelInfo, Probe, Record, SourceFile
from ..plugins.registry import Code, Operator
from ..plugins.sources import needed_syntax_digest, syntax_digest
from .migrations.format1 import changed_since_release, released_key

# Of a sketch's norm. Other processors and thread counts move a probe by under a tenth of this.
TOLERANCE = 2e-4
UNREPEATABLE = "two probes of it with one seed do not agree"


@dataclass(frozen=True)
class Present:
    """An operator as it is now, at one resolution."""

    info: ModelInfo
    # Its signature's defaults, which stand in for options that are newer than a record.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # The values that --tune tries.
    search: Mapping[str, list[Any]] = field(default_factory=dict, kw_only=True)
    # The rest is known once it has been built. A built-in has no fingerprint.
    fingerprint: Fingerprint | None = None
    # None if it is not known where its files are.
    home: Path | None = None
    # What format 1 knew it by: its `module:name`, its parameters' shapes, and its files' bytes.
    target: str = ""
    shapes: list[list[int]] = field(default_factory=list)
    code: Mapping[str, str] = field(default_factory=dict)
    # The keys of format-1 records whose weights no longer give their error. They have no probe.
    disproved: frozenset[str] = frozenset()


def settings_of(info: ModelInfo, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """What decides a row's results, beside its code. Names, labels and order do not."""
    options = {
        name: value
        for name, value in info.options.items()
        if name not in defaults or defaults[name] != value
    }
    return {
        "operator": Path(info.source).name,
        "version": info.version,
        "options": options,
        "recipe": info.recipe.identity(),
    }


def key_of(present: Present, protocol: Mapping[str, Any], resolution: int, seed: int) -> str:
    """Names a new run's files. Reuse is not decided by it, since a probe is never quite exact."""
    known: list[Any] = [settings_of(present.info, present.defaults), TRAINING_VERSION]
    if fingerprint := present.fingerprint:
        syntax = {name: source.syntax for name, source in fingerprint.sources.items()}
        probe = fingerprint.probe
        known += [syntax, present.info.options, probe and probe.model_dump()]
        # With nothing to tell two such rows apart, they must not share a training.
        known += [] if probe and probe.repeatable else [present.info.name]
    return digest([known, protocol, resolution, seed])


def change_since(record: Record, present: Present) -> str:
    """Why a record is not of the present operator and training, or nothing if it is."""
    old, new = record.operator, present.info
    if Path(old.source).name != Path(new.source).name:
        return f"it was {old.source}"
    if record.training_version != TRAINING_VERSION:
        return "opbench's training changed"
    if old.version != new.version:
        return f"its version was {old.version}, now {new.version}"
    before, after = (
        {**info.recipe.model_dump(), **present.defaults, **info.options} for info in (old, new)
    )
    if names := differences(before, after):
        return ", ".join(f"{name} was {before.get(name)}, now {after.get(name)}" for name in names)
    if present.fingerprint is None or present.home is None:
        return ""
    if record.fingerprint:
        return fingerprint_change(record.fingerprint, present.fingerprint, present.home)
    if changed := changed_since_release(old.code, present.code, present.home):
        return changed
    if record.key in present.disproved:
        return "its saved weights no longer give its error"
    resized = record.key != released_key(record, old.code, present.target, present.shapes)
    return "its parameters' shapes changed" if resized and present.fingerprint.probe else ""


def can_reuse(record: Record, present: Present) -> bool:
    """Unlike marking a record as out of date, this needs proof that nothing has changed."""
    if record.withdrawn or change_since(record, present):
        return False
    if present.fingerprint is None or record.fingerprint is None:
        return present.fingerprint is None or present.fingerprint.probe is not None
    probes = record.fingerprint.probe, present.fingerprint.probe
    return all(probe and probe.repeatable for probe in probes)


def fingerprint_change(old: Fingerprint, new: Fingerprint, home: Path) -> str:
    if edited := edited_sources(old.sources, new.sources, home):
        return edited
    if not (old.probe and new.probe):
        return ""
    if old.probe.shapes != new.probe.shapes:
        return "its parameters' shapes changed"
    changed = _disagreements(old.probe, new.probe)
    return f"its {changed[0]} changed" if changed else ""


def edited_sources(old: Mapping[str, SourceFile], new: Mapping[str, SourceFile], home: Path) -> str:
    """A file that only training or another grid imported is looked up on the disk."""

    def syntax_now(name: str) -> str | None:
        if name in new:
            return new[name].syntax
        path = Path(os.path.normpath(home / old[name].path))
        return syntax_digest(path.read_bytes()) if path.is_file() else None

    if edited := [source.path for name, source in old.items() if syntax_now(name) != source.syntax]:
        return f"{', '.join(edited).replace(CALLABLE, 'its code')} changed"
    added = [source.path for name, source in new.items() if name not in old]
    return f"it now imports {', '.join(added)}" if added else ""


def source_file(path: Path, content: bytes, home: Path) -> SourceFile:
    relative = Path(os.path.relpath(path, home)).as_posix()
    return SourceFile(path=relative, syntax=syntax_digest(content))


def sources_of(operator: Operator, code: Code) -> dict[str, SourceFile]:
    sources = {name: source_file(*each, code.home) for name, each in code.loaded.items()}
    if operator.packed:
        sources[CALLABLE] = SourceFile(path=CALLABLE, syntax=operator.packed.syntax)
    return sources


def needed_sources(function: Operator, code: Code) -> dict[str, SourceFile]:
    """Of a suite, a loss or an optimiser: in its own file, only what it needs counts."""
    sources = sources_of(function, code)
    if own := code.loaded.get(function.module):
        syntax = needed_syntax_digest(own.content, function.attribute)
        sources[function.module] = sources[function.module].model_copy(update={"syntax": syntax})
    return sources


def agreed(first: Probe, second: Probe) -> Probe:
    """What two probes of one operator have in common: not a clock that it reads, say."""
    varying = set(_disagreements(first, second))
    return Probe(
        shapes=first.shapes,
        settings={name: each for name, each in first.settings.items() if name not in varying},
        numbers={name: each for name, each in first.numbers.items() if name not in varying},
        repeatable=first.repeatable and second.repeatable and not varying & set(first.numbers),
    )


def _disagreements(old: Probe, new: Probe) -> list[str]:
    """Among the entries that both have."""
    return [name for name, each in old.settings.items() if new.settings.get(name, each) != each] + [
        name for name, each in old.numbers.items() if not close(each, new.numbers.get(name, each))
    ]


def close(first: Checksum, second: Checksum, tolerance: float = TOLERANCE) -> bool:
    if not (first and second):
        return first == second
    return math.dist(first, second) <= tolerance * first[0]
