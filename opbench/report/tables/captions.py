"""In full, what a table says about the protocol and about its rows."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from ...core.recipe import ROLLOUT_FIELDS
from ...core.record import Metric, Record
from ..naming import METRIC_TITLES, counted, listed, option_title, options_text
from ..results import Results, Row, clock_for, own_recipe, varied
from .entries import clock_text, sentence
from .fairness import fairness_notes, tuning_phrase
from .methods import is_usual, method_sentences, training_sentence
from .places import periodicity_phrase, resolution_phrase
from .training_modes import EPOCH, inference_phrase, mode_note, rollout_phrases


def scored_samples(results: Results) -> str:
    return "validation" if results.protocol.validation else "test"


def error_name(parts: Collection[Results], metric: Metric) -> str:
    rollouts = [bool(results.protocol.rollout) for results in parts]
    whole = "of the whole predicted trajectory"
    scope = f" {whole}" if all(rollouts) else f" (in a rollout, {whole})" if any(rollouts) else ""
    return METRIC_TITLES[metric] + scope


def as_sentences(phrases: Iterable[str]) -> str:
    """Each after a space."""
    return "".join(f" {sentence(each[0].upper() + each[1:])}" for each in phrases if each)


def error_sentence(results: Results, metric: Metric) -> str:
    protocol = results.protocol
    rows = f"{protocol.test_size} {scored_samples(results)} rows"
    if protocol.validation:
        rows += " (held out of the training rows; these are not test errors)"
    if repeats := protocol.data.recipe.get("repeats_left_out"):
        rows += f", without {repeats} more that repeat{'s' * (repeats == 1)} a training row"
    if protocol.recipe.weigh_channels:
        rows += ", with each output channel divided by its root mean square in training"
    seeds = counted("seed", results.seeds)
    if len(results.seeds) > 1:
        seeds = f"mean ± standard deviation over {seeds}"
    return f"{error_name([results], metric)} after the last epoch on {rows}; {seeds}."


def protocol_sentences(results: Results, complete: bool = False, transfer: bool = False) -> str:
    """Unless `complete`, the usual optimiser, loss and precision go without saying."""
    protocol, recipe = results.protocol, results.protocol.recipe
    text = training_sentence(recipe, protocol.train_size, windows=bool(protocol.rollout))
    if complete or not is_usual(recipe):
        text += f" {method_sentences(recipe)}"
    text += as_sentences([*rollout_phrases(results), tuning_phrase(results)])
    text += as_sentences([resolution_phrase(results, transfer), periodicity_phrase(protocol.data)])
    if protocol.cuts:
        text += f" Not the full protocol: {sentence('; '.join(protocol.cuts))}"
    return text


def time_phrases(results: Results, field: str = "epoch_seconds") -> list[str]:
    """What this field of the timings is the time of, in a rollout."""
    if not results.protocol.rollout:
        return []
    return [EPOCH if field == "epoch_seconds" else inference_phrase(results)]


def clock_sentence(results: Results, field: str = "epoch_seconds") -> str:
    """For a table that shows this field of the timings."""
    if results.clock and any(getattr(record.timing, field, None) for record in results.records):
        measured = as_sentences(time_phrases(results, field))
        clock = clock_for(field, results.clock)
        but = "; only training steps run as a CUDA graph" * (clock != results.clock)
        return f"Times are medians, on {clock_text(clock)}{but}.{measured}"
    devices = sorted({record.environment.get("device", "") for record in results.records} - {""})
    return f"Run on {listed(devices)}; not timed." if devices else "Not timed."


def remarks(results: Results, rows: list[Row], timed: bool = True) -> list[str]:
    """The data's notes, the rows' notes, and the records left out."""
    return data_notes(results) + row_remarks(results, rows, timed) + damage_notes(results.problems)


def data_notes(results: Results) -> list[str]:
    return [sentence(note) for note in results.protocol.data.notes]


def damage_notes(problems: list[str]) -> list[str]:
    return [f"Left out: {sentence(problem)}" for problem in problems]


def row_notes(results: Results, row: Row, timed: bool = True) -> dict[str, str]:
    """A row's notes, each with " at s=256" or the like unless it holds at every resolution."""
    resolutions = defaultdict(set)
    for record in row.records:
        for note in _notes_of(record, results, timed):
            resolutions[sentence(note)].add(record.resolution)
    finished = {record.resolution for record in row.records if record.scores or record.rollout}
    return {
        note: "" if where >= finished else f" at s={listed(sorted(where))}"
        for note, where in resolutions.items()
    }


def row_remarks(results: Results, rows: list[Row], timed: bool = True) -> list[str]:
    """Each note once, after the names of all the rows that it applies to."""
    subjects: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        for note, suffix in row_notes(results, row, timed).items():
            subjects[note].append(row.label + suffix)
    notes = defaultdict(list)
    for note, labels in subjects.items():
        notes[listed(_with_sweeps_joined(labels, results))].append(note)
    return [f"{subject}: {' '.join(sentences)}" for subject, sentences in notes.items()]


def _with_sweeps_joined(labels: list[str], results: Results) -> list[str]:
    for sweep in results.sweeps:
        members = {row.label for row in sweep.rows}
        if len(members) > 1 and members <= set(labels):
            whole = f"{sweep.label} (every {option_title(sweep.rows[0].operator, sweep.option)})"
            labels = list(dict.fromkeys(whole if label in members else label for label in labels))
    return labels


def _notes_of(record: Record, results: Results, timed: bool) -> Iterator[str]:
    operator = record.operator
    own = own_recipe(record)
    # The row's heading gives a swept value, its search the winner, and the departures its recipe.
    told = {*varied(operator), *own.keys() - operator.options.keys()}
    if kept := {k: v for k, v in operator.size_options.items() if operator.options.get(k) == v}:
        but = "" if kept == operator.size_options else "some of "
        yield f"Run at {but}its {operator.sizes} sizes ({options_text(kept)})"
    if changed := {k: v for k, v in operator.changed_options.items() if k not in told}:
        yield f"Run with {options_text(changed)}"
    # A rollout's training mode is told as a whole.
    yield from (each for each in record.departures if not each.lower().startswith(ROLLOUT_FIELDS))
    own = {name: value for name, value in own.items() if name not in ROLLOUT_FIELDS}
    if not record.departures and own:
        yield f"Departs from the shared recipe with {options_text(own)}"
    yield from filter(None, [mode_note(record, results)])
    yield from fairness_notes(record, results)
    yield from record.notes
    if timed and record.timing:
        if record.timing.fast_form:
            yield f"Timed with a specialised kernel ({record.timing.fast_form})"
        if record.timing.streamed:
            yield "Its time includes streaming the training rows, which did not fit in memory"
        if record.timing.fallback:
            yield f"Ran eagerly, not as a CUDA graph ({record.timing.fallback})"
