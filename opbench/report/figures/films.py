"""One sample's rollout as every operator predicts it: in space and time, or as strips of frames."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...core.scores import Example
from ..naming import CONTROLS
from ..results import Row, blow_up_step
from ..tables.captions import scored_samples
from .canvas import WIDTH, Picture, colour_bar, drawable, picture, place, write
from .panels import Tiling, difference_scale, draw_field, field_scale, largest, view_sentences
from .raster import along, is_curve, raster_of
from .scene import Scene


@dataclass(frozen=True)
class Film:
    """Of one row's lowest seed."""

    row: Row
    example: Example
    blow_up: int | None
    # Whether any of the row's seeds blew up.
    unstable: bool

    @property
    def remark(self) -> str:
        if self.blow_up:
            return f"blew up at step {self.blow_up}"
        return "another seed blew up" * self.unstable

    @property
    def title(self) -> str:
        return self.row.label + f" ({self.remark})" * bool(self.remark)

    @cached_property
    def truth(self) -> dict[int, np.ndarray]:
        return self._by_step(self.example.truth)

    @cached_property
    def prediction(self) -> dict[int, np.ndarray]:
        return self._by_step(self.example.prediction)

    @cached_property
    def difference(self) -> dict[int, np.ndarray]:
        return {step: frame - self.truth[step] for step, frame in self.prediction.items()}

    def _by_step(self, values: list[float]) -> dict[int, np.ndarray]:
        frames = np.reshape(values, (-1, np.prod(self.example.shape)))
        return dict(zip(self.example.steps, frames, strict=True))


@dataclass(frozen=True)
class Films:
    """On scales that all share, and that no blow-up sets."""

    scene: Scene
    films: list[Film]

    @cached_property
    def longest(self) -> Film:
        """It has the most of the truth."""
        return max(self.films, key=lambda film: len(film.example.steps))

    @cached_property
    def field_scale(self) -> tuple[str, float, float]:
        return field_scale(np.array(self.longest.example.truth))

    @cached_property
    def difference_scale(self) -> tuple[str, float, float]:
        stable = [film for film in self.films if not film.blow_up]
        models = [film for film in stable if film.row.operator.source not in CONTROLS]
        _, low, high = self.field_scale
        reach = max(map(_reach, models or stable), default=high - low)
        return difference_scale(min(reach, high - low or reach) or 1.0)

    def caption(self, subject: str) -> str:
        scene, example = self.scene, self.longest.example
        text = (
            f"{subject} of {scored_samples(scene.results)} sample {example.row} at "
            f"s={scene.resolution} (first channel, {scene.plane}lowest seed), on scales that all "
            f"models share.{view_sentences([example])}"
        )
        if max(map(_reach, self.films)) > self.difference_scale[2]:
            text += " Some differences run off the scale."
        if any(film.blow_up for film in self.films):
            text += " A blow-up's step is the earliest of any sample, which may not be this one."
        return scene.caption(text, [*scene.inner, *(film.row for film in self.films)])


def _reach(film: Film) -> float:
    return largest(np.subtract(film.example.prediction, film.example.truth))


def films_of(scene: Scene) -> Films | None:
    films = []
    for row in (row for row in scene.results.rows if row not in scene.inner):
        cell = row.at(scene.resolution)
        if cell.rollouts and (example := cell.rollouts[0].film):
            unstable = any(map(blow_up_step, cell.records))
            films.append(Film(row, example, cell.rollouts[0].blow_up, unstable))
    films = [film for film in films if film.example.shape == films[0].example.shape]
    return Films(scene, films) if any(film.example.steps for film in films) else None


def film_figures(scene: Scene) -> Iterator[Picture]:
    if not (films := films_of(scene)):
        return
    curves = is_curve(films.longest.example)
    draw, per_figure = (_space_time, 5) if curves else (_strips, 3)
    caption = films.caption("the rollout in space and time" if curves else "frames of the rollout")
    for number, start in enumerate(range(0, len(films.films), per_figure), 1):
        name = "rollout" if number == 1 else f"rollout-{number}"
        yield picture(name, caption, draw(films, films.films[start : start + per_figure]))


def _space_time(films: Films, shown: list[Film]) -> Figure:
    left, width, pitch, height, line = 0.4, 0.94, 1.0, 0.85, 1.18
    figure = Figure(figsize=(WIDTH, line * len(shown) + 0.45))
    places, order = along(films.longest.example)
    steps = np.array(films.longest.example.steps)
    for number, film in enumerate(shown):
        top = number * line + 0.05
        write(figure, 0.07, top, drawable(film.title, 3.2, 8), va="top", fontsize=8)
        panels = {
            "Truth": (films.longest.truth, films.field_scale),
            "Prediction": (film.prediction, films.field_scale),
            "Difference": (film.difference, films.difference_scale),
        }
        for column, (name, (frames, (colours, low, high))) in enumerate(panels.items()):
            axes = place(figure, left + column * pitch, top + 0.27, width, height)
            missing = np.full(len(order), np.nan)
            field = np.array([frames.get(step, missing)[order] for step in steps])
            axes.grid(False)
            axes.pcolormesh(
                _edges(places),
                _edges(steps),
                field,
                cmap=colours,
                vmin=low,
                vmax=high,
                rasterized=True,
            )
            axes.set_title(name, fontsize=6, pad=2)
            axes.set_xticks([])
            axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
            axes.tick_params(labelsize=6, length=2, pad=1, labelleft=not column)
            axes.set_ylabel("Step" * (not column), fontsize=6, labelpad=1)
            axes.set_xlabel("Position" * (film is shown[-1]), fontsize=6, labelpad=2)
    top = line * len(shown) + 0.18
    _bar(figure, films.field_scale, left, top, pitch + width)
    _bar(figure, films.difference_scale, left + 2 * pitch, top, width)
    return figure


def _edges(centres: np.ndarray) -> np.ndarray:
    """Of cells that meet halfway between rising centres."""
    half = np.ptp(centres) / max(len(centres) - 1, 1) / 2 or 0.5
    return np.array([centres[0] - half, *(centres[1:] + centres[:-1]) / 2, centres[-1] + half])


def _strips(films: Films, shown: list[Film]) -> Figure:
    example = films.longest.example
    raster, tiling = raster_of(example), Tiling.of([example], 0.75, gap=0.04)
    chosen = np.linspace(0, len(example.steps) - 1, tiling.across).round().astype(int)
    steps = [example.steps[index] for index in dict.fromkeys(chosen)]
    lines = [("", "Truth", films.longest.truth, films.field_scale)]
    for film in shown:
        lines.append((film.title, "Prediction", film.prediction, films.field_scale))
        lines.append(("", "Difference", film.difference, films.difference_scale))
    left, top, line = 0.22, 0.18, tiling.height + 0.04
    figure = Figure(figsize=(WIDTH, top + line * len(lines) + 0.18 * len(shown) + 0.36))
    for heading, name, frames, scale in lines:
        if heading:
            write(figure, 0.07, top + 0.03, drawable(heading, 3.2, 8), va="top", fontsize=8)
            top += 0.18
        size = 6 if tiling.height > 0.45 else 4.5
        middle = top + tiling.height / 2
        write(figure, 0.13, middle, name, fontsize=size, rotation=90, ha="center", va="center")
        for column, step in enumerate(steps):
            if step in frames:
                axes = place(figure, left + column * tiling.pitch, top, tiling.width, tiling.height)
                title = f"Step {step}" * (name == "Truth")
                draw_field(axes, raster, raster.image(frames[step]), title, scale)
            else:
                centre = left + column * tiling.pitch + tiling.width / 2
                write(figure, centre, middle, "no frame", fontsize=6, color="0.5", ha="center")
        top += line
    for column, (name, scale) in enumerate(
        {"Truth and prediction": films.field_scale, "Difference": films.difference_scale}.items()
    ):
        write(figure, left + column * 1.62, top + 0.02, name, fontsize=6, va="top")
        _bar(figure, scale, left + column * 1.62, top + 0.14, 1.5)
    return figure


def _bar(
    figure: Figure, scale: tuple[str, float, float], left: float, top: float, width: float
) -> None:
    colours, low, high = scale
    colour_bar(figure, ScalarMappable(Normalize(low, high), colours), left, top, width)
