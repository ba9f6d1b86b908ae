"""Converts the JSON of a record of format 1 or 2 into format 3."""

import re
from pathlib import Path

from ...core.io import digest, file_name
from ...core.protocol import Protocol
from ...core.recipe import CALLABLE
from ...core.record import FORMAT
from ...core.scores import TEST, resolution_test
from ...suites.citations import CITATION
from . import sentences
from .format1 import GAINED_OPTIONS, byte_sources
from .sentences import Json

_METRICS = ("rel_l2", "rel_h1", "max_error")


def migrated(content: Json, path: Path) -> Json:
    """A record's JSON, as read from `path`, in format 3. Nothing is written."""
    if content["format"] >= FORMAT:
        return content
    folder = path.resolve().parents[2 if path.parent.name == "superseded" else 1]
    record = _without(content, "reason", "harness")
    model = content["operator"]
    fingerprint = _fingerprint(content, folder)
    departures, unknown = sentences.departures(content.get("departures", ()))
    untrained, notes = sentences.untrained_weights(content.get("notes", ()))
    if _is_built_in(model, fingerprint):
        notes = [_reworded(note) for note in notes]
    protocol = _protocol(content["protocol"])
    environment = content.get("environment", {})
    return record | {
        "format": FORMAT,
        "protocol": protocol,
        "operator": _model(model),
        "fingerprint": fingerprint,
        "failure": _failure(content),
        "outdated": sentences.changes(content.get("outdated")),
        "replacement_failure": sentences.failure(content.get("replacement_failure")),
        "departures": departures,
        "untrained": untrained,
        "notes": notes + unknown,
        "step_plan": sentences.step_plan(environment.get("pace")),
        **_scores(content.get("scores"), content["resolution"]),
        "rollout": _rollout(content.get("rollout")),
        "timing": _timing(content["timing"]) if content.get("timing") else None,
        "earlier_timings": [_timing(timing) for timing in content.get("earlier_timings", ())],
        "untimed": sentences.failure(content.get("untimed")),
        "environment": _without(environment, "pace"),
        "default_folder": folder.name if _is_default(folder.name, protocol, model) else None,
    }


def _without(old: Json, *keys: str) -> Json:
    return {key: value for key, value in old.items() if key not in keys}


def _renamed(old: Json | None, before: str, after: str) -> Json | None:
    return old and {after if key == before else key: value for key, value in old.items()}


def _reworded(note: str) -> str:
    """One of opbench's own notes, with today's word for a sample."""
    return re.sub(r"\brow(?=s?\b)", "sample", note)


def _is_built_in(model: Json, fingerprint: Json | None) -> bool:
    """Whether the operator is one of opbench's. Another package may register names too."""
    sources = fingerprint["sources"].values() if fingerprint else ()
    is_registered = ":" not in model["source"] and CALLABLE not in model["source"]
    return is_registered and all(source["role"] != "operator" for source in sources)


def _model(old: Json) -> Json:
    # What the user gave is in the folder's study file.
    model = _without(old, "code", "given_options")
    options = old.get("options", {})
    model["options"] = options | _without(GAINED_OPTIONS.get(old["source"], {}), *options)
    model["tuning"] = _renamed(old.get("tuning"), "validation_rows", "validation_samples")
    # Format 1 cited the MCNO paper without its authors.
    if str(old.get("citation")).startswith("@misc{mcno2025,"):
        model["citation"] = CITATION
    return model


def _fingerprint(record: Json, folder: Path) -> Json | None:
    if not (old := record.get("fingerprint")):
        sources = byte_sources(record["operator"], folder)
        return {"sources": sources} if sources else None
    sources = {
        name: source | {"role": name.partition(": ")[0] if ": " in name else "operator"}
        for name, source in old["sources"].items()
    }
    if not (probe := old.get("probe")):
        return {"sources": sources}
    probe = probe | {"settings": {}, "global_texts": {}}
    for name, value in old["probe"]["settings"].items():
        if match := re.fullmatch(r"(.*) \(with (\d+) GPUs\)", name, re.S):
            probe["global_texts"][match[1]] = value
            probe["gpus"] = int(match[2])
        else:
            probe["settings"][name] = value
    return {"sources": sources, "probe": probe}


def _failure(record: Json) -> Json | None:
    if record["status"] == "skipped":
        return {"kind": "unsupported", "message": record.get("reason") or ""}
    return sentences.failure(record.get("reason"))


def _protocol(old: Json) -> Json:
    cuts = [sentences.cut(phrase, old) for phrase in old.get("cuts", ())]
    return old | {"data": _data(old["data"]), "cuts": cuts}


def _data(old: Json) -> Json:
    data = _without(old, "generated", "recipe")
    origin, notes = old.get("recipe", {}), old.get("notes", [])
    if old["generated"]:
        data["generator"] = origin
        # Only a user's suite has a digest of its code, and its notes are the user's words.
        if "code" in origin:
            return data
        # The protocol's cuts say the same.
        notes = [note for note in notes if not note.startswith("The data departs from that: ")]
    else:
        facts = {note: sentences.reading_facts(note) for note in notes}
        notes = [note for note in notes if facts[note] is None]
        data["reading"] = _without(origin, "plain_split") | {
            "train": _file_part(origin["train"]),
            "test": _file_part(origin["test"]),
            # Release 0.1.0 knew only the plain split, and so did not name it.
            "is_retired": origin.get("plain_split", True),
            **{field: value for fact in facts.values() for field, value in (fact or {}).items()},
        }
    return data | {"notes": [_reworded(note) for note in notes]}


def _file_part(old: Json) -> Json:
    sides = {"inputs": "input", "targets": "output", "points": "points"}
    arrays = {new: list(sentences.array_layouts(old.get(key, ""))) for new, key in sides.items()}
    return {"file": old["file"], "span": old["rows"], **arrays}


def _scores(old: Json | None, resolution: int) -> Json:
    """The fields of a record into which its old `scores` are divided."""
    if not old:
        return {"scores": {}}
    fft_differences = old.get("fft_differences", {})
    scores = {TEST: {metric: old[metric] for metric in _METRICS if old[metric]}}
    test_sets = {
        TEST: {"resolution": resolution, "fft_difference": fft_differences.get(str(resolution))}
    }
    for size, outcome in old.get("transfer", {}).items():
        name = resolution_test(int(size))
        test_sets[name] = {"resolution": int(size), "fft_difference": fft_differences.get(size)}
        if isinstance(outcome, str):
            test_sets[name]["failure"] = sentences.failure(outcome, otherwise="unsupported")
        else:
            test_sets[name]["has_means_only"] = True
            scores[name] = {metric: [mean] for metric, mean in outcome.items()}
    diagnostics = _without(old, *_METRICS, "transfer", "fft_differences", "variants")
    for example in ("median", "worst", "first"):
        diagnostics[example] = _renamed(old.get(example), "row", "sample")
    return {
        "scores": scores,
        "test_sets": test_sets,
        "diagnostics": diagnostics,
        "variants": old.get("variants", {}),
    }


def _rollout(old: Json | None) -> Json | None:
    if rollout := _renamed(old, "rows_blown_up", "samples_blown_up"):
        rollout["film"] = _renamed(rollout.get("film"), "row", "sample")
    return rollout


def _timing(old: Json) -> Json:
    return _without(old, "pace") | {
        "fallback": sentences.fallback(old.get("fallback")),
        "step_plan": sentences.step_plan(old.get("pace")),
    }


def _is_default(name: str, new_protocol: Json, model: Json) -> bool:
    """Whether a run without --out could have given its folder this name."""
    protocol = Protocol.model_validate(new_protocol)
    validation = "-validation" if protocol.validation else ""
    middle = (
        f"-{protocol.recipe.epochs}epochs-{protocol.train_size}rows"
        f"{validation}-{digest(protocol.identity())[:6]}"
    )
    if protocol.data.generated and not protocol.validation:
        middle = f"(-quick|{middle})" if protocol.cuts else ""
    # A record does not hold which of its model's names --param was given.
    options = "|".join(re.escape(option.lower()) for option in model.get("swept", ()))
    ending = rf"(-sweep-(.*\.)?({options})(-[0-9a-f]{{6}})?)*" if options else ""
    return bool(re.fullmatch(re.escape(file_name(protocol.suite)) + middle + ending, name))
