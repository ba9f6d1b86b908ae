"""report.html: one file with the tables, the figures and what is needed to repeat them."""

import os
import shlex
from base64 import b64encode
from collections import defaultdict
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from urllib.parse import quote

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image

from ...core.record import Record
from ...core.scores import MAIN_METRIC, Example
from ..comparison import Comparison, across
from ..figures.canvas import Picture, house_style
from ..figures.fields import COLOURS, Scale, aspect_of, field_images, is_curve
from ..figures.films import Films, Frames
from ..figures.scene import Scene
from ..results import Results
from ..tables.table import Table
from ..wording.alerts import alert_lines, alerts_of
from ..wording.appendix import placed_footnotes
from ..wording.caption import Caption
from ..wording.data import channels_phrase, domain_phrase, sizes_phrase
from ..wording.notes import model_notes
from ..wording.phrases import options_text, significant, value_text
from ..wording.training import protocol_sentences
from .characters import printable
from .latex import key_phrases, latex

# A bound on the page's size.
_MOST_FRAMES = 24


@dataclass(frozen=True)
class _Animation:
    """A rollout in two dimensions, as film.html.jinja plays it."""

    caption: Caption
    steps: list[int]
    # A panel's width over its height.
    aspect: float
    # Groups of panels under their titles. A panel is its name and its frames, stacked in one PNG.
    groups: list[tuple[str, dict[str, bytes]]]
    # Each colour bar's colours and the values at its two ends, by its name.
    bars: dict[str, tuple[list[str], str, str]]


def page(
    subject: Results | Comparison,
    tables: dict[str, list[Table]],
    pictures: list[Picture],
    texts: dict[str, str],
    directory: Path,
) -> str:
    """The text of report.html. A comparison leaves models and data to its problems' pages."""
    if isinstance(subject, Results):
        results, problems, title, links = subject, {"": subject}, subject.title, {}
    else:
        results, problems, links = None, dict(subject.problems), _links(subject, directory)
        title = f"Sweep over {subject.option}" if subject.series else "Overview"
    records = [record for problem in problems.values() for record in problem.records]
    scene = Scene.of(results, MAIN_METRIC) if results else None
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "base64": lambda content: b64encode(content).decode(),
        "channels": channels_phrase,
        "domain": domain_phrase,
        "footnotes": lambda table: list(placed_footnotes([table])),
        "key": key_phrases,
        "latex": latex,
        "options": lambda options: printable(options_text(options)),
        "printable": printable,
        "sizes": sizes_phrase,
        "value": lambda value: printable(value_text(value)),
    }
    return environment.get_template("page.html.jinja").render(
        results=results,
        title=title,
        summaries=across(problems, lambda problem: [protocol_sentences(problem, complete=True)]),
        validated=[name for name, problem in problems.items() if problem.protocol.validation],
        alerts=alert_lines(alerts_of(problems, subject.damaged)),
        links=links,
        tables=[table for group in tables.values() for table in group],
        pictures=pictures,
        animation=scene and _animation(scene),
        texts=texts,
        model_notes=model_notes,
        commands=sorted({shlex.join(record.command) for record in records} - {""}),
        machines=_environment(records),
    )


def _links(comparison: Comparison, directory: Path) -> dict[str, list[str]]:
    """The addresses of each problem's pages. They are relative, so that the study can be moved."""
    return {
        comparison.title(name): [
            quote(Path(os.path.relpath(folder.resolve(), directory.resolve())).as_posix())
            + "/report.html"
            for folder in held.paths
            if held.records
        ]
        for name, held in comparison.folders.items()
    }


def _environment(records: list[Record]) -> dict[str, list[str]]:
    """Each entry of the runs' environments with all its values, as machines may differ."""
    values = defaultdict(set)
    for record in records:
        for name, value in record.environment.items():
            values[name].add(value)
    return {name: sorted(values[name]) for name in sorted(values)}


def _animation(scene: Scene) -> _Animation | None:
    films = Films.of(scene)
    if not films or is_curve(example := films.longest.example):
        return None
    steps = films.steps(_MOST_FRAMES)
    field, difference = films.field_scale, films.difference_scale
    groups = [("Truth", {"Truth": _stacked(example, films.longest.truth, steps, field)})]
    for film in films.films:
        panels = {
            "Prediction": _stacked(example, film.prediction, steps, field),
            "Difference": _stacked(example, film.difference, steps, difference),
        }
        groups.append((film.title, panels))
    scales = {"Truth and prediction": field, "Difference": difference}
    bars = {
        name: (
            [*map(to_hex, colormaps[colours](np.linspace(0, 1, 9)))],
            significant(low, 2),
            significant(high, 2),
        )
        for name, (colours, low, high) in scales.items()
    }
    caption = films.caption("the rollout", "Grey is outside the domain, or after a blow-up.")
    return _Animation(caption, steps, aspect_of(example), groups, bars)


def _stacked(example: Example, frames: Frames, steps: list[int], scale: Scale) -> bytes:
    """A PNG of the frames, one under another. It is clear in a hole, and after a blow-up."""
    with house_style():
        images = field_images(example, [frames[step] for step in steps if step in frames], scale)
    images = images or [np.full((1, 1), np.nan)]
    images += [np.full_like(images[0], np.nan)] * (len(steps) - len(images))
    levels = np.concatenate(images).clip(0, 1) * (COLOURS - 1)
    image = Image.fromarray(np.nan_to_num(levels.round(), nan=COLOURS).astype(np.uint8))
    palette = colormaps[scale.colours](np.linspace(0, 1, COLOURS), bytes=True)[:, :3]
    image.putpalette(palette.tobytes() + b"\xff\xff\xff")
    png = BytesIO()
    image.save(png, "png", transparency=COLOURS, optimize=True)
    return png.getvalue()
