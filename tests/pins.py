"""Short training results of the built-ins, by their version on each suite and that of training.

`python tests/pins.py` pins the versions that have no entry yet, and never rewrites one.
"""

import json
import os
import tempfile
from importlib.metadata import entry_points
from pathlib import Path

import opbench
from opbench.core.contract import declaration_of

FILE = Path(__file__).with_name("pins.json")
BUILT_INS = [
    entry.name
    for entry in entry_points(group="opbench.operators")
    if entry.value.startswith("opbench_baselines.")
]
# Two full batches and a short one, at three rates.
SMALL = {"preset": "quick", "epochs": 3, "train_size": 45, "test_size": 5}
USUAL = {"batch_size": 20, "learning_rate": 1e-3, "schedule": "step"}
GRIDS = {"burgers": 256, "darcy": 15}
# These have another form on scattered points, or other defaults.
ON_POINTS = ("mcno", "gno", "deeponet", "galerkin", "transolver", "gino", "linear")
# WNO's depth is pinned as an option, since a change of default needs no new version.
DEPTHS = {"burgers": 8, "darcy": 4}


def usual_for(model, suite):
    """The usual recipe, less the fields that the model declares, which a stated one would beat."""
    (entry,) = entry_points(group="opbench.operators", name=model)
    declared = declaration_of(entry.load())
    own = {
        *declared.recipe,
        *declared.defaults_for.get("points" if suite == "plate" else suite, ()),
    }
    return {name: value for name, value in USUAL.items() if name not in own}


def short_results(model, folder):
    """Each epoch's loss and the last errors, under names that hold the versions."""
    results = {}
    for suite, resolution in (GRIDS | ({"plate": 16} if model in ON_POINTS else {})).items():
        out = Path(folder, suite)
        options = {
            "resolutions": resolution,
            "transfer": "none",
            **SMALL,
            **usual_for(model, suite),
        }
        options |= {"set": {"wno.level": DEPTHS[suite]}} if model == "wno" else {}
        opbench.run(suite, models=model, out=out, **options)
        (path,) = out.glob("records/*.json")
        record = json.loads(path.read_bytes())
        if record["status"] != "skipped":
            versions = record["operator"]["version"], record["training_version"]
            name = "{} {}, training {}, on {}".format(model, *versions, suite)
            results[name] = record["train_curve"] + record["scores"]["test"]["rel_l2"]
    return results


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    pins = json.loads(FILE.read_text()) if FILE.exists() else {}
    for model in BUILT_INS:
        with tempfile.TemporaryDirectory() as folder:
            pins = short_results(model, folder) | pins
    lines = (
        f" {json.dumps(name)}: {json.dumps([float(f'{value:.6g}') for value in pins[name]])}"
        for name in sorted(pins)
    )
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
