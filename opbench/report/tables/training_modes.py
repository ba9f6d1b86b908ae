"""A rollout's protocol in words, and how each row was trained for it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...core.recipe import ROLLOUT_FIELDS, Recipe
from ...core.record import Record
from ..naming import so_many
from ..results import Results, Row

EPOCH = "an epoch is a pass over every training window"


@dataclass(frozen=True, order=True)
class Mode:
    unroll: int = 1
    pushforward: int = 0
    noise: float = 0.0

    @classmethod
    def of(cls, recipe: Recipe) -> "Mode":
        return cls(recipe.unroll, recipe.pushforward, recipe.noise)

    @property
    def phrase(self) -> str:
        """What follows "trained"."""
        text = "on single steps" + " from true frames" * (not self.pushforward)
        text = f"unrolled through {self.unroll} steps" if self.unroll > 1 else text
        extras = [f"pushforward of up to {so_many(self.pushforward, 'step')}"] * bool(
            self.pushforward
        ) + [f"input noise {self.noise:.3g}"] * bool(self.noise)
        return f"{text} with {' and '.join(extras)}" if extras else text


def mode_of(record: Record) -> Mode | None:
    """None for a run that learnt nothing, such as a solver's, and for any that is no rollout."""
    if not record.protocol.rollout:
        return None
    if record.train_curve:
        return Mode.of(record.operator.recipe)
    # A fit in closed form is given single steps, whatever the recipe says.
    return Mode() if record.rollout and record.parameters else None


def usual_mode(results: Results) -> Mode:
    """That of the most rows trained in epochs. Captions name it, and the others are marked."""
    shared = Mode.of(results.protocol.recipe)
    counts = Counter(
        mode
        for row in results.rows
        for mode in {mode_of(record) for record in row.records if record.train_curve}
        if mode
    )
    if not counts and any(map(mode_of, results.records)):
        return Mode()
    return min(counts, key=lambda mode: (-counts[mode], mode != shared, mode), default=shared)


def mode_note(record: Record, results: Results) -> str:
    """Empty unless it was trained otherwise than the caption says."""
    mode = mode_of(record)
    return f"Trained {mode.phrase}." if mode and mode != usual_mode(results) else ""


def mode_flags(row: Row, results: Results) -> Iterator[str]:
    """None where the row's name tells the difference, as in a sweep."""
    swept = {name: value for name, value in row.operator.swept.items() if name in ROLLOUT_FIELDS}
    told = replace(usual_mode(results), **swept)
    for mode in sorted({mode for record in row.records if (mode := mode_of(record))} - {told}):
        yield f"Trained {mode.phrase}."


def training_phrase(results: Results) -> str:
    usual = usual_mode(results)
    others = any(mode_of(record) not in (None, usual) for record in results.records)
    return f"models are trained {usual.phrase}{', unless a row says otherwise' * others}"


def rollout_phrases(results: Results) -> list[str]:
    """What every caption of a rollout must say. Empty for any other problem."""
    if not (rollout := results.protocol.rollout):
        return []
    frames = (
        f"rollouts start from {so_many(rollout.history, 'given frame')}, not scored, and are "
        f"scored on the {so_many(rollout.horizon, 'predicted frame')}"
    )
    return [frames, training_phrase(results)]


def inference_phrase(results: Results) -> str:
    assert results.protocol.rollout
    steps = so_many(results.protocol.rollout.horizon, "step")
    return f"inference is of a sample's whole horizon of {steps}"


def window_sentences(results: Results) -> Iterator[str]:
    """For the appendix: what a training window is, and each mode that a row used."""
    if not (rollout := results.protocol.rollout):
        return
    modes = {mode for record in results.records if (mode := mode_of(record))}
    yield (
        f"A model maps {so_many(rollout.history, 'consecutive frame')}, with any static inputs, "
        "to the next frame. A training window is such a history with the frames that its loss "
        f"needs, and one starts at every frame that leaves room for it; {EPOCH}."
    )
    if any(mode.unroll > 1 for mode in modes):
        yield (
            "Unrolled training feeds the model its own predictions, adds their losses, and takes "
            "the gradient through all of them."
        )
    if any(mode.pushforward for mode in modes):
        yield (
            "Under pushforward each window first takes some of the model's own steps without "
            "gradients, drawn evenly from none to the number stated, and is trained on from there."
        )
    if any(mode.noise for mode in modes):
        yield (
            "Input noise is Gaussian, is added to the given frames in training alone, and is "
            "stated as a multiple of each field's standard deviation within the window."
        )
