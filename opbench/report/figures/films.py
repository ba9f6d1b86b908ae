"""One sample's rollout as every model predicts it: in space and time, or as strips of frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...core.scores import Example
from ..naming import CONTROLS
from ..results import ModelResults, blow_up_step
from ..wording.caption import Caption
from .canvas import Panels, Picture, in_parts
from .fields import (
    TITLED_BAR,
    Scale,
    blanked,
    difference,
    difference_scale,
    draw_colour_bar,
    draw_field,
    field_scale,
    is_curve,
    label_row,
    largest,
    sorted_positions,
    tiling,
    view_sentences,
)
from .scene import Scene

# Flattened fields, by their steps.
Frames = dict[int, np.ndarray]


@dataclass(frozen=True)
class Film:
    """The stored frames of one model's rollout, with its lowest seed."""

    model: ModelResults
    example: Example
    blow_up: int | None
    any_seed_blew_up: bool

    @property
    def title(self) -> str:
        label = self.model.label
        if self.blow_up:
            return f"{label} (blew up at step {self.blow_up})"
        return f"{label} (another seed blew up)" if self.any_seed_blew_up else label

    @cached_property
    def truth(self) -> Frames:
        return self._by_step(self.example.truth)

    @cached_property
    def prediction(self) -> Frames:
        return self._by_step(self.example.prediction)

    @cached_property
    def difference(self) -> Frames:
        return {step: frame - self.truth[step] for step, frame in self.prediction.items()}

    @cached_property
    def reach(self) -> float:
        """The largest difference from the truth."""
        return largest(difference(self.example))

    def _by_step(self, values: list[float]) -> Frames:
        frames = blanked(self.example, values).reshape(-1, np.prod(self.example.shape))
        return dict(zip(self.example.steps, frames, strict=True))


@dataclass(frozen=True)
class Films:
    """All models' films of one sample, and the colour scales that they share."""

    scene: Scene
    films: list[Film]

    @classmethod
    def of(cls, scene: Scene) -> "Films | None":
        """The films that a scene's records hold, or None if they hold no frame."""
        films = []
        for model in (model for model in scene.results.models if model not in scene.inside_sweeps):
            cell = model.at(scene.resolution)
            if cell.rollouts and (example := cell.rollouts[0].film):
                any_blew_up = any(map(blow_up_step, cell.records))
                films.append(Film(model, example, cell.rollouts[0].blow_up, any_blew_up))
        films = [film for film in films if film.example.shape == films[0].example.shape]
        return cls(scene, films) if any(film.example.steps for film in films) else None

    @cached_property
    def longest(self) -> Film:
        """The film with the most frames, from which the truth is drawn."""
        return max(self.films, key=lambda film: len(film.example.steps))

    @cached_property
    def field_scale(self) -> Scale:
        return field_scale(list(self.longest.truth.values()))

    @cached_property
    def difference_scale(self) -> Scale:
        """The scale of the differences, which neither a blow-up nor a control stretches."""
        stable = [film for film in self.films if not film.blow_up]
        learned = [film for film in stable if film.model.info.source not in CONTROLS]
        span = float(np.ptp(np.ma.masked_invalid(list(self.longest.truth.values()))) or 0)
        reach = max((film.reach for film in learned or stable), default=span)
        return difference_scale(min(reach, span or reach))

    def caption(self, subject: str, *more: str) -> Caption:
        scene, example = self.scene, self.longest.example
        text = (
            f"{subject} of {scene.scored} sample {example.sample} at s={scene.resolution} "
            f"({scene.drawn_part(all_frames=True)}, lowest seed)."
        )
        details = ["All models share the scales.", *more, *view_sentences(example)]
        if max(film.reach for film in self.films) > self.difference_scale.high:
            details.append("Some differences run off the scale.")
        if any(film.blow_up for film in self.films):
            details.append(
                "A blow-up's step is the earliest of any sample, which may not be this one."
            )
        shown = [*scene.inside_sweeps, *(film.model for film in self.films)]
        return scene.caption(text, shown, *details)

    def steps(self, most: int) -> list[int]:
        """Up to so many of the stored steps, evenly spread from the first to the last."""
        stored = self.longest.example.steps
        chosen = np.linspace(0, len(stored) - 1, most).round().astype(int)
        return [stored[index] for index in dict.fromkeys(chosen)]


def film_figures(scene: Scene) -> Iterator[Picture]:
    """The figures of the first sample's rollout, a few models to each."""
    if not (films := Films.of(scene)):
        return
    curves = is_curve(films.longest.example)
    draw, per_figure = (_space_time, 5) if curves else (_strips, 3)
    caption = films.caption("the rollout in space and time" if curves else "frames of the rollout")
    for name, shown in in_parts("rollout", films.films, per_figure):
        yield Picture(name, caption, draw(films, shown))


def _space_time(films: Films, shown: list[Film]) -> Figure:
    """For each model, a row of truth, prediction and difference over position and step."""
    panels = Panels([(0.32, 0.85, 0.02)] * len(shown) + [TITLED_BAR], 3, left=0.4)
    positions, order = sorted_positions(films.longest.example)
    steps = np.array(films.longest.example.steps)
    edges, missing = (_edges(positions), _edges(steps)), np.full(len(order), np.nan)
    for row, film in enumerate(shown):
        panels.add_heading(row, film.title)
        fields = {
            "Truth": (films.longest.truth, films.field_scale),
            "Prediction": (film.prediction, films.field_scale),
            "Difference": (film.difference, films.difference_scale),
        }
        for column, (name, (frames, (colours, low, high))) in enumerate(fields.items()):
            axes = panels.add(row, column)
            field = np.array([frames.get(step, missing)[order] for step in steps])
            axes.grid(False)
            axes.pcolormesh(*edges, field, cmap=colours, vmin=low, vmax=high, rasterized=True)
            axes.set_title(name, fontsize=6, pad=2)
            axes.set_xticks([])
            axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
            axes.tick_params(labelsize=6, length=2, pad=1, labelleft=column == 0)
            if column == 0:
                axes.set_ylabel("Step", fontsize=6, labelpad=1)
            if film is shown[-1]:
                axes.set_xlabel("Position", fontsize=6, labelpad=2)
    draw_colour_bar(panels.add(len(shown), slice(2)), films.field_scale)
    draw_colour_bar(panels.add(len(shown), 2), films.difference_scale, narrow=True)
    return panels.figure


def _edges(centres: np.ndarray) -> np.ndarray:
    """The edges of cells around rising centres. matplotlib's own give a lone cell no width."""
    half = np.ptp(centres) / max(len(centres) - 1, 1) / 2 or 0.5
    return np.array([centres[0] - half, *(centres[1:] + centres[:-1]) / 2, centres[-1] + half])


def _strips(films: Films, shown: list[Film]) -> Figure:
    """A row of true frames and, for each model, a row of predictions and one of differences."""
    example = films.longest.example
    columns, height = tiling(example)
    headed = (0.18, height, 0.04)
    rows = [headed, *[headed, (0, height, 0.04)] * len(shown), TITLED_BAR]
    panels = Panels(rows, columns, left=0.22, gap=0.04)

    def draw_strip(row: int, name: str, frames: Frames, scale: Scale) -> None:
        for column, step in enumerate(films.steps(columns)):
            axes = panels.add(row, column)
            if step in frames:
                draw_field(axes, example, frames[step], scale, "" if row else f"Step {step}")
            else:
                axes.set_axis_off()
                axes.text(0.5, 0.5, "no frame", fontsize=6, color="0.5", ha="center")
            if column == 0:
                label_row(axes, name, 6 if height > 0.45 else 4.5)

    draw_strip(0, "Truth", films.longest.truth, films.field_scale)
    for number, film in enumerate(shown):
        panels.add_heading(2 * number + 1, film.title, clearance=0.06)
        draw_strip(2 * number + 1, "Prediction", film.prediction, films.field_scale)
        draw_strip(2 * number + 2, "Difference", film.difference, films.difference_scale)
    last, half = len(rows) - 1, columns // 2
    draw_colour_bar(panels.add(last, slice(half)), films.field_scale, "Truth and prediction")
    draw_colour_bar(panels.add(last, slice(half, None)), films.difference_scale, "Difference")
    return panels.figure
