"""What a report calls things: the labels and the order of its models, and its LaTeX labels."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config.names import nicknames
from ..config.view import View
from ..core.errors import InputError
from ..core.io import digest
from ..core.record import ModelInfo
from ..core.scores import MAIN_METRIC
from ..scoring.metrics import METRICS
from .render.characters import escape_latex, printable
from .wording.phrases import listed, value_text

CONTROLS = ("persistence", "linear", "solver")
# The order of the MCNO paper's Table 1, and what that paper calls an operator's option.
_TABLE_ORDER = ("gno", "lno", "mgno", "wno", "fno", "mcno", "mwt")
_SYMBOLS = {("mcno", "samples"): "N", ("mcno-plus", "samples"): "N"}


@dataclass(frozen=True)
class Heading:
    """How a model appears in every table and figure of one report."""

    # With the view's label, if it gives one.
    info: ModelInfo
    # Unlike `info.label`, it is unique among the models that are shown.
    label: str
    shown: bool
    highlighted: bool
    # The user's own LaTeX source for the label.
    latex: str | None


@dataclass(frozen=True)
class Anchor:
    """The maker of a report's LaTeX labels.

    Labels differ between folders, and stay the same as models and seeds are added.
    """

    prefix: str
    identity: tuple[Any, ...] = ()
    # The folder's name, after its study's. Empty for a default folder, which `identity` tells.
    place: tuple[str, ...] = ()

    def label(self, kind: str, metric: str = MAIN_METRIC, topic: str = "") -> str:
        mark = digest([*self.identity, topic, *self.place])[:6]
        parts = [self.prefix, kind, topic, "" if metric == MAIN_METRIC else metric, *self.place]
        return "-".join(filter(None, map(slug, [*parts, mark])))


def place_of(out: Path) -> tuple[str, ...]:
    """A folder's name, after that of its parent if it holds one problem of a study."""
    out = out.resolve()
    try:
        study = tomllib.loads((out.parent / "study.toml").read_text("utf-8-sig"))
    except (OSError, ValueError):
        return (out.name,)
    return (out.parent.name, out.name) if "problems" in study else (out.name,)


def slug(text: str) -> str:
    """The part of a text that is safe in a file name or a LaTeX label."""
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:40]


def metric_title(metric: str) -> str:
    """The label of a built-in metric."""
    return METRICS[metric].label


def swept_option(model: ModelInfo) -> tuple[str, Any] | None:
    """The option that a sweep set for this model, with its value."""
    return next(iter(model.swept.items()), None)


def option_title(model: ModelInfo, option: str) -> str:
    return _SYMBOLS.get((model.source, option), option)


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def base_label(model: ModelInfo) -> str:
    """A model's label without any swept value."""
    return printable(model.label) or printable(model.name)


def model_order(model: ModelInfo) -> tuple[Any, ...]:
    """A key that sorts the MCNO paper's models first, then others by name, then the controls."""
    name = model.swept_from or model.name
    if model.source in CONTROLS:
        rank = len(_TABLE_ORDER) + 1
    else:
        rank = _TABLE_ORDER.index(name) if name in _TABLE_ORDER else len(_TABLE_ORDER)
    option, value = swept_option(model) or ("", "")
    position = (0, value) if is_number(value) else (1, value_text(value))
    return rank, name.casefold(), name, option, position, model.name


def headings_of(models: Iterable[ModelInfo], view: View) -> list[Heading]:
    """The headings of the models that a view shows, in its order, and then those of the rest."""
    models = sorted(models, key=model_order)
    labels = _by_model(view.labels, models, strict=True)
    sources = _by_model(view.latex, models, strict=False)
    highlighted = _selected(view.highlight, models, strict=True)
    first = _selected(view.models or view.order, models, strict=bool(view.models))
    by_name = {model.name: model for model in models}
    models = [
        by_name[name].replaced(label=labels.get(name, by_name[name].label))
        for name in dict.fromkeys([*first, *by_name])
    ]
    count = len(first) if view.models else len(models)
    distinct = _distinct_labels(models[:count]) + _distinct_labels(models[count:])
    headings = []
    for number, (model, label) in enumerate(zip(models, distinct, strict=True)):
        latex = sources.get(model.name)
        if latex and model.swept:
            latex += f" {escape_latex(label.removeprefix(base_label(model)))}"
        headings.append(Heading(model, label, number < count, model.name in highlighted, latex))
    return headings


def chosen_model(name: str, models: list[ModelInfo], strict: bool) -> str | None:
    """The full name of the one model that `--against` names. Unless `strict`, there may be none."""
    found = _called(name, models, strict)
    if len(found) > 1 and strict:
        raise InputError(f"--against {name} names a whole sweep; choose from {listed(found)}")
    return found[0] if len(found) == 1 else None


def _distinct_labels(models: list[ModelInfo]) -> list[str]:
    """Labels with a sweep's value added, and the model's name wherever two would be equal."""
    labels = []
    for model in models:
        label = base_label(model)
        if swept := swept_option(model):
            label = printable(f"{label} ({option_title(model, swept[0])}={value_text(swept[1])})")
        labels.append(label)
    counts = Counter(labels)
    labels = [
        label if counts[label] == 1 else f"{label} ({printable(model.name)})"
        for label, model in zip(labels, models, strict=True)
    ]
    while len(counts := Counter(labels)) < len(labels):
        labels = [
            label if counts[label] == 1 else f"{label} #{number}"
            for number, label in enumerate(labels, 1)
        ]
    return labels


def _selected(names: Iterable[str], models: list[ModelInfo], strict: bool) -> list[str]:
    return list(dict.fromkeys(full for name in names for full in _called(name, models, strict)))


def _by_model(texts: Mapping[str, str], models: list[ModelInfo], strict: bool) -> dict[str, str]:
    """Texts by the models' full names. One for a point of a sweep overrides the whole sweep's."""
    named = {full: text for name, text in texts.items() for full in _called(name, models, strict)}
    return named | {name: text for name, text in texts.items() if name in named}


def _called(name: str, models: list[ModelInfo], strict: bool) -> list[str]:
    """The full names of the models that a name selects. Own names come before nicknames."""
    found = [model for model in models if name in (model.name, model.swept_from)] or [
        model for model in models if name in nicknames(model.swept_from or model.name, model.source)
    ]
    if len({model.swept_from or model.name for model in found}) == 1:
        return [model.name for model in found]
    if not strict:
        return []
    choices = (choice for model in models for choice in (model.swept_from, model.name) if choice)
    raise InputError(
        f"{name!r} names {'several' if found else 'none'} of the models; "
        f"choose from {listed(dict.fromkeys(choices))}"
    )
