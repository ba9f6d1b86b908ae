"""What all of a folder's figures share: the results to draw, their styles and their captions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from matplotlib.artist import Artist

from ...core.scores import Diagnostics
from ...scoring.metrics import STORED
from ..results import Cell, ModelResults, Results, blow_up_step
from ..wording.caption import Caption
from ..wording.caveats import caveats_of
from ..wording.errors import direction_phrase, measure_in, scored_samples
from ..wording.notes import setup_flags
from ..wording.phrases import joined, listed
from .canvas import drawable
from .styles import Style, styles_with_sweeps


@dataclass(frozen=True)
class Scene:
    """The up-to-date results of one problem, with the choices that its figures have in common."""

    results: Results
    metric: str
    # Whether the folder also has results that are out of date, which are not drawn.
    omits_outdated: bool = False

    @classmethod
    def of(cls, results: Results, metric: str) -> "Scene | None":
        """The scene of these results, or None if none of them is up to date."""
        current = results.up_to_date()
        omits_outdated = len(current.records) < len(results.records)
        return cls(current, metric, omits_outdated) if current.models else None

    @cached_property
    def styles(self) -> dict[str, Style]:
        return styles_with_sweeps(self.results.models, self.results.sweeps)

    def style(self, model: ModelResults) -> Style:
        return self.styles[model.info.name]

    def legend(self, models: Iterable[ModelResults]) -> list[tuple[Artist, str]]:
        return [(self.style(model).handle(), model.label) for model in models]

    @cached_property
    def resolution(self) -> int:
        """The resolution of figures that show one: the coarsest at which most models finished."""
        return max(
            self.results.resolutions,
            key=lambda s: sum(_has_result(model.at(s)) for model in self.results.models),
        )

    @cached_property
    def finished(self) -> list[ModelResults]:
        """The models that have a mean error at the scene's resolution."""
        return [model for model in self.results.models if model.at(self.resolution).scored]

    def diagnostics(self, model: ModelResults) -> list[Diagnostics]:
        """A model's spectra and examples at the scene's resolution, from its lowest seed on."""
        records = model.at(self.resolution).scored
        return [record.diagnostics for record in records if record.diagnostics]

    @cached_property
    def inside_sweeps(self) -> list[ModelResults]:
        """The models between a sweep's two ends. Fields are drawn only for the ends."""
        sweeps = (
            [model for model in sweep.models if _has_result(model.at(self.resolution))]
            for sweep in self.results.sweeps
        )
        return [model for models in sweeps for model in models[1:-1]]

    @property
    def scored(self) -> str:
        """The word for the samples that were scored: "test" or "validation"."""
        return scored_samples(self.results)

    @property
    def input_name(self) -> str:
        return "Last given" if self.results.protocol.rollout else "Input"

    def drawn_part(self, all_frames: bool = False) -> str:
        """A caption's phrase for the part of a sample that is drawn."""
        phrases = ["first channel"]
        if self.results.protocol.rollout and not all_frames:
            phrases.append("last predicted frame")
        if len(self.results.protocol.data.grid) == 3:
            phrases.append("middle of the first axis")
        return listed(phrases)

    def caption(
        self, subject: str, shown: Sequence[ModelResults] | None = None, *details: str
    ) -> Caption:
        """A figure's caption, which also names the models that are not among `shown`."""
        models = self.results.models
        names = {model.info.name for model in (models if shown is None else shown)}
        drawn = [model for model in models if model.info.name in names]
        missing = [model for model in models if model.info.name not in names]
        blown = [model.label for model in missing if any(map(blow_up_step, model.records))]
        named = {
            "not shown, for want of a result": [m.label for m in missing if m.label not in blown],
            "not shown, having blown up": blown,
            "not one network in all its runs": [m.label for m in drawn if m.differences],
        }
        caveats = [
            *(f"{phrase}: {listed(labels)}" for phrase, labels in named.items() if labels),
            *omission_phrases(models, self.omits_outdated),
            *caveats_of({"": self.results}, more=lambda one: flag_phrases(drawn, one)),
        ]
        return Caption(f"{self.results.title}: {subject}", caveats, details)


def flag_phrases(models: Iterable[ModelResults], results: Results) -> list[str]:
    """A caption's phrases on which models had their own start, size, options or budget."""
    labels: dict[str, dict[str, None]] = defaultdict(dict)
    for model in models:
        for flag in setup_flags(model, results):
            labels[flag[0].lower() + flag[1:-1]][model.label] = None
    return [f"{flag}: {listed(names)}" for flag, names in labels.items()]


def kernel_sentence(models: Iterable[ModelResults]) -> str:
    """A caption's sentence on whose times are of specialised kernels. Empty if nobody's are."""
    labels: dict[bool, dict[str, None]] = {True: {}, False: {}}
    for model in models:
        for timing in (record.timing for record in model.records if record.train_curve):
            if timing:
                labels[bool(timing.fast_form)][model.label] = None
    plain = [label for label in labels[False] if label not in labels[True]]
    if len(labels[True]) <= len(plain):
        return f"Timed with specialised kernels: {listed(labels[True])}." if labels[True] else ""
    return f"Times are of specialised kernels{f', except for {listed(plain)}' if plain else ''}."


def omission_phrases(models: Iterable[ModelResults], omits_outdated: bool) -> Iterator[str]:
    """A caption's phrases on the results that no figure draws."""
    if any(cell.unlike for model in models for cell in model.cells.values()):
        yield "figures from another version of a metric or test set are left out"
    if omits_outdated:
        yield "results that are out of date are left out"


def _has_result(cell: Cell) -> bool:
    return bool(cell.scored or cell.rollouts)


def error_title(metric: str, *problems: Results) -> str:
    """The title of an axis of errors, as "Relative L² error (test)"."""
    scored = " or ".join(sorted(set(map(scored_samples, problems))))
    measure = measure_in(problems, metric)
    # A heading's arrow would point sideways here.
    label, facts = drawable(measure.label, 1.9), joined(scored, direction_phrase(measure), by="; ")
    if metric in STORED and all(results.protocol.rollout for results in problems):
        return f"{label}\nof the trajectory ({scored})"
    return label + (" " if len(label + facts) < 30 else "\n") + f"({facts})"
