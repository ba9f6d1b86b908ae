"""Figures of the leading metric along a family of test sets, as against the inputs' noise."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ...core.io import digest
from ...core.scores import TEST, TestSet
from ..naming import is_number, slug
from ..wording.facts import setting_name, setting_value, settings_text, usual_setting
from .canvas import Picture
from .curves import BANDS
from .scene import Scene, error_title
from .sweeps import Line, draw_lines


def family_figures(scene: Scene) -> Iterator[Picture]:
    """A figure for each family, with a curve for each model."""
    results = scene.results
    families: dict[tuple[str, str], dict[str, TestSet]] = defaultdict(dict)
    for name, test_set in results.tests.items():
        if test_set.family and test_set.varied:
            families[test_set.family, test_set.varied][name] = test_set
    slugs = [slug(family) for family, _ in families]
    for (family, key), members in families.items():
        values = {name: test_set.settings[key] for name, test_set in members.items()}
        fixed = settings_text(next(iter(members.values())), varied=False)
        usual: Any = None if fixed else usual_setting(key, results.protocol)
        if not all(map(is_number, values.values())):
            values = {name: setting_value(key, value) for name, value in values.items()}
        elif is_number(usual) and usual not in values.values():
            values = dict(sorted((values | {TEST: usual}).items(), key=lambda item: item[1]))
        lines: list[Line] = []
        for model in results.models:
            cell = model.at(scene.resolution)
            points = [(value, cell.errors(scene.metric, test)) for test, value in values.items()]
            lines.append((model.label, scene.style(model), points))
        title, is_error = error_title(scene.metric, results), results.measure(scene.metric).is_error
        if not (figure := draw_lines(lines, setting_name(key), title, is_error)):
            continue
        subject = (
            f"the test sets {family}{f' ({fixed})' if fixed else ''} at s={scene.resolution}, "
            "scored without retraining."
        )
        details = [BANDS]
        if TEST in values:
            details.append(f"The point at {usual:g} is the usual {scene.scored} set.")
        shown = [
            model
            for model, (*_, points) in zip(results.models, lines, strict=True)
            if any(seeds for _, seeds in points)
        ]
        is_distinct = slug(family) and slugs.count(slug(family)) == 1
        name = slug(family) if is_distinct else digest([family, key])[:6]
        yield Picture(f"test-{name}", scene.caption(subject, shown, *details), figure)
