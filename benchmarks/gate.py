"""Fails if a steady figure of an `asv run` has regressed, which `asv run` itself never does.

python -m benchmarks.gate RESULTS.json [--update]
"""

import argparse
import ast
import json
import math
import sys
from importlib.metadata import version
from pathlib import Path

COMMITTED = Path(__file__).with_name("steady.json")
PREFIX = "steady.Steady.track_"
COUNT_TOLERANCE, ERROR_TOLERANCE = 0.02, 0.05

Figures = dict[str, float | None]


def read_figures(path: Path) -> Figures:
    """The steady figures in one of asv's result files, under names such as "fno flops"."""
    content = json.loads(path.read_text())
    figures = {}
    for benchmark, values in content["results"].items():
        if benchmark.startswith(PREFIX):
            columns = dict(zip(content["result_columns"], values, strict=False))
            for name, value in zip(columns["params"][0], columns["result"] or (), strict=False):
                figures[f"{ast.literal_eval(name)} {benchmark.removeprefix(PREFIX)}"] = value
    return figures


def regressions(committed: Figures, found: Figures) -> list[str]:
    """A line for each figure that has grown beyond its tolerance, or is missing on either side."""
    lines = []
    for name in sorted({*committed, *found}):
        before, now = committed.get(name), found.get(name)
        tolerance = ERROR_TOLERANCE if name.endswith(" error") else COUNT_TOLERANCE
        if now is None or not math.isfinite(now):
            lines.append(f"{name}: not measured")
        elif before is None:
            lines.append(f"{name}: not in {COMMITTED.name}")
        elif now > before * (1 + tolerance):
            lines.append(f"{name}: {now:.6g}, was {before:.6g}")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the file that asv wrote under .asv/results")
    parser.add_argument("--update", action="store_true", help="accept these figures")
    arguments = parser.parse_args()
    found, torch = read_figures(arguments.results), version("torch").partition("+")[0]
    if arguments.update:
        content = {"torch": torch, "figures": found}
        COMMITTED.write_text(json.dumps(content, indent=1, sort_keys=True) + "\n")
    committed = json.loads(COMMITTED.read_text())
    if committed["torch"] != torch:
        sys.exit(f"{COMMITTED.name} holds figures for torch {committed['torch']}, not {torch}")
    if lines := regressions(committed["figures"], found):
        sys.exit("\n".join(["Regressions:", *lines]))
    print(f"All {len(found)} steady figures hold.")


if __name__ == "__main__":
    main()
