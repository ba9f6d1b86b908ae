"""Notes and flags on the models: how each was set up, and whether all were treated alike."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...core.protocol import differences
from ...core.recipe import ROLLOUT_FIELDS, Recipe
from ...core.record import Record, is_near
from ...core.scores import MAIN_METRIC, TEST
from ..literature import is_reduced
from ..naming import CONTROLS, option_title
from ..results import Cell, ModelResults, Results, own_recipe
from ..sameness import set_by_user, varied
from . import marks
from .facts import (
    departure_text,
    fallback_text,
    missed_size_text,
    origin_phrase,
    own_setting_text,
    pretraining_text,
    untrained_text,
)
from .phrases import capitalised, listed, options_text, sentence, so_many, tuned_value_text

# The fields of a model's own recipe that have flags and notes of their own.
_FLAGGED_APART = {*ROLLOUT_FIELDS, "start_from", "rescale"}
# The fields that say how long a model trains. A flag gives their values.
_BUDGETS = {"epochs": "epoch", "steps": "update"}
# A flag has room for so many characters of options. setup.tex gives them all.
_OPTIONS_WIDTH = 40


@dataclass(frozen=True, order=True)
class TrainingMode:
    """How a model was trained for a rollout."""

    unroll: int = 1
    pushforward: int = 0
    noise: float = 0.0
    bundle: int = 1
    lead_time: bool = False

    @classmethod
    def of(cls, recipe: Recipe) -> "TrainingMode":
        return cls(**recipe.model_dump(include={*ROLLOUT_FIELDS}))

    @property
    def phrase(self) -> str:
        """The words that follow "trained"."""
        if self.lead_time:
            text = "on all pairs of frames, given their lead time,"
        elif self.unroll > 1:
            text = f"unrolled through {self.unroll} steps"
        else:
            text = "on single steps" if self.pushforward else "on single steps from true frames"
        extras = [f"a bundle of {self.bundle} frames for each call"] if self.bundle > 1 else []
        if self.pushforward:
            extras.append(f"pushforward of up to {so_many(self.pushforward, 'step')}")
        if self.noise:
            extras.append(f"input noise {self.noise:.3g}")
        return f"{text} with {' and '.join(extras)}" if extras else text.removesuffix(",")


def mode_of(record: Record) -> TrainingMode | None:
    """A run's training mode. A run that is no rollout has none, nor one that learnt nothing."""
    if not record.protocol.rollout:
        return None
    if record.train_curve:
        return TrainingMode.of(record.model.recipe)
    if record.pretraining:
        return None
    # A fit in closed form is given single steps, whatever the recipe says.
    return TrainingMode() if record.rollout and record.parameters else None


def usual_mode(results: Results) -> TrainingMode:
    """The commonest mode of the models trained in epochs. Captions name it; others are marked."""
    shared = TrainingMode.of(results.protocol.recipe)
    counts = Counter(
        mode
        for model in results.models
        for mode in {mode_of(record) for record in model.records if record.train_curve}
        if mode
    )
    if not counts and any(map(mode_of, results.records)):
        return TrainingMode()
    return min(counts, key=lambda mode: (-counts[mode], mode != shared, mode), default=shared)


def mode_notes(record: Record, results: Results) -> Iterator[str]:
    """A note on a run's training mode, if it is not the one that the caption names."""
    if (mode := mode_of(record)) and mode != usual_mode(results):
        yield f"Trained {mode.phrase}."


def mode_flags(model: ModelResults, results: Results) -> tuple[str, ...]:
    """A flag for each unusual training mode, unless the model's swept value already tells it."""
    swept = {name: value for name, value in model.info.swept.items() if name in ROLLOUT_FIELDS}
    modes = {mode for record in model.records if (mode := mode_of(record))}
    told = replace(usual_mode(results), **swept)
    return tuple(f"Trained {mode.phrase}." for mode in sorted(modes - {told}))


def model_flags(model: ModelResults, results: Results) -> tuple[str, ...]:
    """The flags for each way in which a model was not treated like the others."""
    records = model.records
    tunings = (record.model.tuning for record in records)
    trials = [tuning.trials for tuning in tunings if tuning and not tuning.exhausted]
    needed = {
        marks.OWN_RECIPE: any(map(_is_trained_differently, records)),
        marks.UNTUNED: any(_is_untuned(record, results) for record in records),
        marks.FEWER_TRIALS: any(count < results.budgets[-1] for count in trials),
        marks.UNMATCHED: _is_unmatched(model, results)
        or any(_tuned_apart(record, results) for record in records),
    }
    flags = (flag for flag, raised in needed.items() if raised)
    return (*setup_flags(model, results), *flags, *mode_flags(model, results))


def setup_flags(model: ModelResults, results: Results) -> tuple[str, ...]:
    """The flags for a model's start, size, options and budget, which figures state too."""
    origins = (record.pretraining for record in model.records)
    found = (
        *(f"{capitalised(origin_phrase(origin))}." for origin in origins if origin),
        *size_flags(model, results),
        *(flag for record in model.records for flag in _budget_flags(record)),
    )
    return tuple(dict.fromkeys(found))


def _option_flags(model: ModelResults, results: Results) -> Iterator[str]:
    """A flag for options that a reader would not expect under the model's name."""
    options = model.info.options
    # A model takes its pretraining's options unasked, so they may not be those of its baseline.
    same = (other for other in results.models if other.info.source == model.info.source)
    scratch = [other for other in same if model.is_pretrained and not other.is_pretrained]
    unlike = [set(differences(options, other.info.options)) for other in scratch]
    names = min(unlike, key=len, default=set())
    ending = f", unlike {listed(other.label for other in scratch)}." if names else "."
    # Readers know a baseline by its defaults, and a user's own operator by no such thing.
    if not (names or model.is_users):
        names = set_by_user(model.info)
    if text := options_text({name: options[name] for name in names & options.keys()}):
        yield f"Run with {text if len(text) <= _OPTIONS_WIDTH else 'other options'}{ending}"


def _budget_flags(record: Record) -> Iterator[str]:
    """A flag for a run that was given more or less training than the others."""
    recipe = record.model.recipe
    field = "steps" if recipe.steps else "epochs"
    is_own = (own_recipe(record).keys() - varied(record.model)) & _BUDGETS.keys()
    if is_own and record.parameters != 0 and record.model.source not in CONTROLS:
        count = getattr(recipe, field)
        yield f"Trained for {so_many(count, _BUDGETS[field])}." if count else "Not trained."


def size_flags(model: ModelResults, results: Results) -> tuple[str, ...]:
    """The flags for a reduced size, unless the caption says so of all, and for other options."""
    is_smaller = is_reduced(model.info) and not are_all_reduced(results)
    return (*([marks.REDUCED] if is_smaller else []), *_option_flags(model, results))


def are_all_reduced(results: Results) -> bool:
    reduced = [is_reduced(m.info) for m in results.models if m.info.source not in CONTROLS]
    return bool(reduced) and all(reduced)


def tuning_phrase(results: Results) -> str:
    """A caption's words on which models were tuned and for how long. Empty if none was."""
    if not results.tunings:
        return ""
    some = any(_is_untuned(run, results) for model in results.models for run in model.records)
    budgets = results.budgets
    budget = f"{so_many(budgets[0], 'trial')} each" if budgets else "a trial of every setting"
    if budgets[1:]:
        budget = f"unequal budgets of {budgets[0]} to {budgets[-1]} trials"
    if budgets and any(tuning.exhausted for tuning in results.tunings):
        budget += " or until all settings were tried"
    text = f"{'only some' if some else 'the'} trained models were tuned, with {budget}"
    takers = [
        f"{model.label} takes the settings tuned for {label_of(model.info.like, results)}"
        for model in results.models
        if model.info.tuning and model.info.like
    ]
    return f"{text}, except that {' and '.join(takers)}" if takers else text


def label_of(name: str, results: Results) -> str:
    """The label of the model with this name, or the name if it has no record."""
    models = results.models + results.hidden
    return next((model.label for model in models if model.info.name == name), name)


def size_phrase(results: Results) -> str:
    """A caption's words on --match-parameters. Empty if no model was sized."""
    sizes = " or ".join(f"{size:,}" for size in _matched_sizes(results))
    return f"models were sized to about {sizes} parameters" if sizes else ""


def fairness_notes(record: Record, results: Results) -> Iterator[str]:
    """Notes on how a run's model was tuned and sized."""
    model = record.model
    if tuning := model.tuning:
        winner = sorted(tuning.winner.items())
        chosen = listed(f"{name}={tuned_value_text(value)}" for name, value in winner)
        how = "Tuned"
        if model.like:
            how = f"Not searched itself. It takes the settings of {label_of(model.like, results)}"
            if reset := sorted(tuning.winner.keys() - varied(model)):
                how += f" but for {listed(reset)}"
            how += ", tuned"
        trials = so_many(tuning.trials, "trial")
        if tuning.exhausted:
            trials += ", which tried all its settings"
        yield (
            f"{how} with {trials} ({tuning.pruned} stopped early, "
            f"{tuning.failed} failed) on {tuning.validation_samples} validation samples at "
            f"s={tuning.resolution}{_judged_by(tuning.metric, results)}, which chose "
            f"{chosen or 'the defaults'}."
        )
    for label, other in _tuned_apart(record, results).items():
        yield (
            f"Tuned apart from {label}, which has the same operator, to {record.parameters:,} "
            f"parameters against its {other:,}."
        )
    if _is_untuned(record, results):
        yield "Not tuned, unlike others."
    if model.matched_parameters and record.train_curve:
        wanted = f"about {model.matched_parameters:,} parameters"
        if model.like:
            base = label_of(model.like, results)
            yield f"Not sized itself. It starts from {base}, which was sized to {wanted}."
        else:
            yield missed_size_text(model, record.parameters) or f"Sized to {wanted}."


def model_notes(results: Results, model: ModelResults, timed: bool = True) -> dict[str, str]:
    """A model's notes, each with " at s=256" or the like unless it holds at every resolution."""
    resolutions = defaultdict(set)
    for record in model.records:
        for note in _run_notes(record, results, timed):
            resolutions[sentence(note)].add(record.resolution)
    for resolution, cell in model.cells.items():
        for note in _selection_notes(cell, results):
            resolutions[note].add(resolution)
    finished = {record.resolution for record in model.records if record.scores or record.rollout}
    return {
        note: "" if where >= finished else f" at s={listed(sorted(where))}"
        for note, where in resolutions.items()
    }


def model_remarks(results: Results, models: list[ModelResults], timed: bool = True) -> list[str]:
    """Each note once, after the labels of all the models that it applies to."""
    holders: dict[str, list[str]] = defaultdict(list)
    for model in models:
        for note, where in model_notes(results, model, timed).items():
            holders[note].append(model.label + where)
    notes = defaultdict(list)
    for note, labels in holders.items():
        notes[listed(_with_sweeps_joined(labels, results))].append(note)
    return [f"{labels}: {' '.join(sentences)}" for labels, sentences in notes.items()]


def _with_sweeps_joined(labels: list[str], results: Results) -> list[str]:
    """The labels, with "MCNO (every N)" or the like in place of all the points of a sweep."""
    for sweep in results.sweeps:
        members = {model.label for model in sweep.models}
        if len(members) > 1 and members <= set(labels):
            whole = f"{sweep.label} (every {option_title(sweep.models[0].info, sweep.option)})"
            labels = list(dict.fromkeys(whole if label in members else label for label in labels))
    return labels


def _run_notes(record: Record, results: Results, timed: bool) -> Iterator[str]:
    model, own = record.model, own_recipe(record)
    if kept := {k: v for k, v in model.size_options.items() if model.options.get(k) == v}:
        share = "" if kept == model.size_options else "some of "
        yield f"Run at {share}its {model.sizes} sizes ({options_text(kept)})."
    # The label gives a swept value, and other notes give tuning's winner and the recipe.
    told = {*varied(model), *own.keys() - model.options.keys()}
    if changed := {k: v for k, v in model.changed_options.items() if k not in told}:
        yield f"Run with {options_text(changed)}"
    yield from map(departure_text, record.departures)
    if record.pretraining:
        yield pretraining_text(record.pretraining)
    yield from (own_setting_text(k, v) for k, v in own.items() if k not in _FLAGGED_APART)
    if record.frozen:
        yield f"{record.frozen:,} of its parameters were frozen."
    if any(
        record.test_sets[name].given_equation for name in results.tests.keys() & record.test_sets
    ):
        yield "It is given each test set's own equation."
    yield from mode_notes(record, results)
    yield from fairness_notes(record, results)
    yield from record.notes
    if record.is_reference:
        yield "The errors are opbench's reference results, but any time was taken here."
    yield from map(untrained_text, record.untrained)
    if timed and (timing := record.timing):
        if timing.fast_form:
            yield f"Timed with a specialised kernel ({timing.fast_form})."
        if timing.streamed:
            yield "Its time includes streaming the training samples, which did not fit in memory."
        if timing.fallback:
            yield f"Ran eagerly, not as a CUDA graph ({fallback_text(timing.fallback)})."


def usual_draws(results: Results) -> int:
    """The predictions of each sample whose mean is scored. Runs with another count are marked."""
    counts = (
        record.test_sets[TEST].ensemble
        for record in results.records
        if TEST in record.test_sets and not results.versions.unlike(record)
    )
    return next(counts, 1)


def _judged_by(metric: str, results: Results) -> str:
    is_usual = metric == results.metrics[0] == MAIN_METRIC
    return "" if is_usual else f", judged by {results.measure(metric).label}"


def _selection_notes(cell: Cell, results: Results) -> Iterator[str]:
    """A note on what validation samples decided, with the range over a cell's seeds."""
    if not (selections := [record.selection for record in cell.records if record.selection]):
        return

    def span(epochs: list[int]) -> str:
        return " to ".join(map(str, sorted({min(epochs), max(epochs)})))

    if not all(selection.curve for selection in selections):
        yield "In some run no epoch had a validation score, so its last weights were scored."
    first = selections[0]
    origin = "held out of the training samples" if first.held_out else "of the collection's own"
    yield (
        f"Validated on {so_many(first.validation_samples, 'sample')} {origin}"
        f"{_judged_by(first.metric, results)}: the weights of epoch "
        f"{span([one.epoch for one in selections])} were scored, and training ended after epoch "
        f"{span([one.last_epoch for one in selections])}."
    )


def _is_untuned(record: Record, results: Results) -> bool:
    return bool(results.tunings and record.train_curve and not record.model.tuning)


def _tuned_apart(record: Record, results: Results) -> dict[str, int]:
    """The parameters, by label, of the same operator where another search gave it another size."""
    ours, count = record.model, record.parameters
    if not (ours.tuning and count):
        return {}
    found = {}
    for model in results.models:
        for other in model.at(record.resolution).records:
            theirs, size = other.model, other.parameters
            if not (theirs.tuning and size) or theirs.source != ours.source:
                continue
            # Where the searches chose alike, the sizes differ by what the user has set.
            chosen = {*ours.tuning.winner, *ours.tuning.choices}
            chosen |= {*theirs.tuning.winner, *theirs.tuning.choices}
            differ = any(ours.options.get(name) != theirs.options.get(name) for name in chosen)
            is_apart = theirs.name != ours.name and theirs.tuning != ours.tuning and differ
            if is_apart and not is_near(max(count, size), min(count, size)):
                found[model.label] = size
    return found


def _is_trained_differently(record: Record) -> bool:
    """Whether a run's training differs from the others' in a way that nothing else shows.

    A swept or tuned field is shown by the label or the caption. A rollout's training mode,
    pretraining and the budget have flags of their own.
    """
    if record.parameters == 0:
        return False
    own_fields = own_recipe(record).keys() - varied(record.model) - {*_FLAGGED_APART, *_BUDGETS}
    # Other draws of the same kind are no other training.
    departs = any(departure.field != "draws_by_rank" for departure in record.departures)
    return bool(own_fields or (departs and record.train_curve))


def _matched_sizes(results: Results) -> list[int]:
    return sorted({size for model in results.models if (size := model.info.matched_parameters)})


def _is_unmatched(model: ModelResults, results: Results) -> bool:
    """Whether a model is far from the others' size at every resolution. It is sized at only one."""
    counts = [record.parameters or 0 for record in model.records if record.train_curve]
    sizes = _matched_sizes(results)
    return bool(sizes and counts) and not any(is_near(n, size) for n in counts for size in sizes)
