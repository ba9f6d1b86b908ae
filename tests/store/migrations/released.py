"""Copies of the folders that earlier releases wrote, and ways to compare them with today's."""

import json
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from opbench import cli
from opbench.store.records import read_record

RELEASED = Path(__file__).parents[2] / "released"
EXPECTED = json.loads((RELEASED / "format2/expected.json").read_bytes())


def copy_released(name, target="."):
    shutil.copytree(RELEASED / name, target, dirs_exist_ok=True)


def status_of(command):
    """The exit status of a command line without quotes, which runs in this process."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as leaving:
        patch.setattr(sys, "argv", command.split())
        cli.main()
    return leaving.value.code or 0


def record_files(root):
    """Every file under a folder that holds a record, without an upgrade's copies."""
    patterns = ("records/*.json", "records/superseded/*.json", "work/*.json", "work/*.run")
    paths = (path for pattern in patterns for path in Path(root).rglob(pattern))
    return sorted(path for path in paths if "before-format-3" not in path.parts)


def results_folders(root):
    """The folders under a root that have records to show, without those of tuning."""
    folders = {path.parents[1] for path in record_files(root) if path.parent.name == "records"}
    return sorted(folder for folder in folders if folder.name != "tuning")


def contents(root):
    """The bytes of every file under a folder."""
    files = (path for path in Path(root).rglob("*") if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


def results(root):
    """What a training would change of each record that is shown under a folder, trials included."""
    found = {}
    for path in record_files(root):
        if path.parent.name == "records":
            record = read_record(path)
            cell = path.parents[1].as_posix(), record.model.name, record.resolution, record.seed
            # Every command tries a run that failed or was skipped again, under today's key.
            outcome = record.key if record.finished else record.failure
            found[cell] = outcome, record.scores.get("test"), record.timing, record.train_curve
    return found


def trained_since(before, root):
    """The (folder, model, resolution, seed) of each result that is not among those `before`."""
    after = results(root)
    assert before.keys() <= after.keys()
    return sorted(cell for cell in after if after[cell] != before.get(cell))


def assert_same_numbers(stored, written):
    """Two folders' CSV files and Markdown tables agree in all the numbers that `stored` has."""
    for path in Path(stored).glob("*.csv"):
        old, new = pd.read_csv(path), pd.read_csv(written / path.name)
        texts = ["model", "status", "label", "key", "device", "engine", "pace"]
        columns = [*old.select_dtypes(["number", "bool"]), *old.columns.intersection(texts)]
        pd.testing.assert_frame_equal(old[columns], new[columns], check_dtype=False)
    for path in Path(stored).glob("table*.md"):
        assert cell_numbers(path) <= cell_numbers(written / path.name), path


def cell_numbers(table):
    """Without the resolutions in headings, of which a table may now have fewer."""
    lines = (line for line in table.read_text("utf-8").splitlines() if line.startswith("|"))
    return Counter(re.findall(r"\d+(?:[.,]\d+)*", re.sub(r"s=\d+", "", "".join(lines))))


def leaves(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield value


def assert_whole(path):
    """Each number and text in an old record is in today's, and each sentence has left a fact."""
    old, record = json.loads(path.read_bytes()), read_record(path)
    model, protocol = old["operator"], old["protocol"]
    data, scores = protocol["data"], old["scores"] or {}

    for metric in ("rel_l2", "rel_h1", "max_error"):
        assert record.scores.get("test", {}).get(metric, []) == scores.get(metric, [])
    for size, outcome in scores.pop("transfer", {}).items():
        test_set = record.test_sets[f"s={size}"]
        assert test_set.resolution == int(size)
        assert bool(test_set.failure) == isinstance(outcome, str) != test_set.has_means_only
        for metric, mean in () if test_set.failure else outcome.items():
            assert record.scores[f"s={size}"][metric] == [mean]

    facts = {
        "reason": record.failure,
        "outdated": record.outdated,
        "replacement_failure": record.replacement_failure,
        "untimed": record.untimed,
    }
    for name, fact in facts.items():
        assert bool(old.pop(name, None)) == bool(fact)
    assert len(protocol.pop("cuts")) == len(record.protocol.cuts)
    assert len(old.pop("notes")) == len(record.notes) + len(record.untrained)
    own = [
        name for name, value in record.model.recipe if (name, value) not in record.protocol.recipe
    ]
    assert len(old.pop("departures")) == len(record.departures) + len(own)
    assert bool(old["environment"].pop("pace", None)) == bool(record.step_plan)
    timings = zip(
        [old["timing"], *old["earlier_timings"]],
        [record.timing, *record.earlier_timings],
        strict=True,
    )
    for stored, timing in timings:
        if stored:
            assert bool(stored.pop("pace", None)) == bool(timing.step_plan)
            assert bool(stored.pop("fallback")) == bool(timing.fallback)
    if reading := record.protocol.data.reading:
        for name, part in (("train", reading.train), ("test", reading.test)):
            arrays = {"input": part.inputs, "output": part.targets, "points": part.points}
            for side, layouts in arrays.items():
                text = data["recipe"][name].pop(side, "")
                assert len(layouts) == text.count(", axes ")
                assert all(f"{a.key!r} {a.shape}, axes {a.axes}" in text for a in layouts)
    else:
        notes = [note for note in data["notes"] if not note.startswith("The data departs")]
        assert record.protocol.data.notes == tuple(n.replace("rows", "samples") for n in notes)

    # These only named the run, or are in the study file. Format 1's citation is mended.
    for holder, key in [(old, "format"), (old, "harness"), (data, "notes"), (model, "code")]:
        holder.pop(key, None)
    model.pop("given_options", None)
    if "mcno2025" in str(model["citation"]):
        assert "Choutri" in record.model.citation
        del model["citation"]
    for part in ("train", "test") if reading else ():
        data["recipe"][part].pop("points_key", None)
    assert not Counter(leaves(old)) - Counter(leaves(record.model_dump(mode="json")))
