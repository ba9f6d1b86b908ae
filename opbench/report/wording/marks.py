"""The marks on a table's entries: their flags for a paper, their footnotes, and their rules."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ...core.errors import Failure
from ...core.protocol import Protocol
from ...core.record import Record
from ...scoring.test_sets import ENSEMBLE
from ..results import Cell, Clock, Results, Times, clock_for, start_of, status_of
from ..sameness import Difference
from .facts import changes_text, failure_text
from .phrases import counted, error_text, listed, sentence, so_many

# A footnote, and the flag that stands for it in a paper.
Mark = tuple[str, str]

# A paper's table has little room for flags, so each is a few words.
FEWER_SEEDS = "Fewer seeds."
OTHER_SEEDS = "Other seeds."
REDUCED = "Reduced size."
SPECIALISED = "Specialised kernel."
UNSPECIALISED = "No specialised kernel."
OUT_OF_DATE = "Out of date."
SAME_START = "Same start."
TIMED_OTHERWISE = "Time not comparable."
OTHER_FFT = "FFT differs."
OWN_RECIPE = "Trained differently."
UNTUNED = "Not tuned."
FEWER_TRIALS = "Fewer trials."
UNMATCHED = "Other size."
VARYING = "Model varies."
OTHER_VERSION = "Scored differently."
BLOWS_UP = "Blows up later."
TIED = "Gap not proven."

_DIFFERENCES = {
    "source": "Its code is",
    "code": "Its code is",
    "version": "Its version is",
    "options": "Its options ({names}) are",
    "outside": "What its code read ({names}) is",
    "probe": "The network that it builds is",
    "network": "The network that it builds is",
}

STANDING_RULE = "Bold: the best of a column, and any that prints the same. Underlined: the next."
_TEST = (
    "The test is two-sided, and counts both the seeds and the test samples, paired where models "
    "share them (Banerjee's combination of t intervals). Where only a run's figure is stored, it "
    "counts the seeds alone, and holds for these test samples only."
)
TIE_RULE = (
    "† marks a model that is not shown to differ from the best, at the 5% level for all of its "
    f"column's pairs together. {_TEST} Both models need at least two seeds to be tested, but a "
    "control needs only one."
)
CONTRAST_RULE = (
    "Intervals and p-values are corrected, by Bonferroni's rule, for the number of models that are "
    f"compared on the same test set in the same metric. {_TEST} With one seed there is no test."
)
SEEDS_ALONE = (
    "Counts the seeds alone, since the samples' own values are not stored.",
    "Seeds alone.",
)
DASH_RULE = "A dash: not run, not yet timed alone, or not trained in epochs."
PLAIN_RULE = "Plain: in a plain loop, without any specialised kernel."
COST_RULE = (
    "Parameters are real numbers, so a complex weight counts twice. Inference is timed in batches. "
    "Peak memory is the most that tensors hold during a step. FLOPs are the floating-point "
    "operations of one prediction, and the plain epoch is timed in a plain loop."
)
RANK_RULE = (
    "The mean rank is the mean over problems of a model's mean rank in each problem's columns of "
    "errors, so problems count equally. A column counts only if every ranked model was run there "
    "and not skipped. Equal errors share their ranks. A model that failed, diverged or is out of "
    "date is given the last place. A model without any result has no rank, nor has a control that "
    "lacks one of those columns."
)
_UNRANKED = (
    "They were not measured here, may follow another protocol or resolution, and are not ranked."
)
QUOTED_RULE = f"Figures in italics are quoted from other papers. {_UNRANKED}"
BOUND_RULE = "≥: a lower bound, since the correlation never fell within the horizon."
# A terminal has no bold, underlined or italic type.
ON_A_TERMINAL = {
    STANDING_RULE: "* marks the best of a column, and any that prints the same. + marks the next.",
    TIE_RULE: "† marks a model that is not shown to differ from the best, by a test at 5% over "
    "seeds and samples. One seed is not tested.",
    QUOTED_RULE: f"The figures of quoted models are from other papers. {_UNRANKED}",
}

_ENGINES = {
    "eager": "a plain eager loop",
    "tuned": "an optimised eager loop",
    "graph": "a CUDA graph",
}


def clock_text(clock: Clock) -> str:
    """What times were taken on, as in "H100 with a CUDA graph"."""
    return f"{devices_text(clock)} with {_ENGINES[clock.engine]}"


def devices_text(clock: Clock) -> str:
    """The devices that a time is of, as "H100" or "4 devices (H100)"."""
    return f"{clock.ranks} devices ({clock.device})" if clock.ranks > 1 else clock.device


def difference_notes(differences: Sequence[Difference]) -> tuple[str, ...]:
    """Footnotes on why a model's results are not all of one network."""
    names: dict[str, list[str]] = defaultdict(list)
    for difference in differences:
        names[_DIFFERENCES[difference.kind]].append(difference.name)
    return tuple(
        f"{subject.format(names=listed(found))} not the same in all its runs."
        for subject, found in names.items()
    )


def version_marks(cell: Cell) -> Iterator[Mark]:
    """The mark that every entry of a cell has if the cell is out of date."""
    if not cell.outdated:
        return
    footnote = sentence(f"Out of date: {changes_text(cell.outdated)}")
    if failures := [run.replacement_failure for run in cell.records if run.replacement_failure]:
        reason = failure_text(failures[0], cell.records[0].protocol)
        footnote += f" Training it again failed: {sentence(reason)}"
    yield footnote, OUT_OF_DATE


def scoring_marks(cell: Cell, metric: str, test: str) -> Iterator[Mark]:
    """The marks of a figure from before a blow-up, or from another version of its scoring."""
    failures = (record.test_sets[test].failure for record in cell.holders(test))
    if steps := [failure.step for failure in failures if failure and failure.step]:
        yield f"A rollout blew up at step {min(steps)}, which this metric does not count.", BLOWS_UP
    if (test, metric) in cell.unlike:
        yield (
            "Scored with another version of the metric, test set or ensemble than the others, and "
            "not compared with them. `opbench run` on the folder scores them all alike.",
            OTHER_VERSION,
        )


def seed_marks(cell: Cell, results: Results, test: str) -> Iterator[Mark]:
    """The marks of a mean that has unusual seeds, or whose seeds began with the same weights."""
    seeds = [record.seed for record in cell.records]
    together = cell.holders(test)[0].test_sets.get(test)
    if together and together.family == ENSEMBLE and together.ensemble != len(seeds):
        yield f"An ensemble of {so_many(together.ensemble, 'seed')}.", FEWER_SEEDS
    if seeds != results.seeds and not cell.is_control:
        if len(seeds) < len(results.seeds):
            yield f"Only {counted('seed', seeds)}.", FEWER_SEEDS
        elif len(seeds) > len(results.seeds):
            flag = f"{len(seeds)} seeds, ± SD."
            yield f"Mean ± standard deviation over {counted('seed', seeds)}.", flag
        else:
            yield f"{counted('Seed', seeds)}.", OTHER_SEEDS
    if left_out := [record.seed for record in cell.left_out]:
        yield f"Left out as out of date: {counted('seed', left_out)}.", FEWER_SEEDS
    starts = Counter(map(start_of, cell.records))
    if alike := [run.seed for run in cell.records if start_of(run) and starts[start_of(run)] > 1]:
        yield (
            f"{counted('Seed', alike)} gave the same initial weights, so the deviation does not "
            "show their effect.",
            SAME_START,
        )


def fft_marks(cell: Cell, test: str) -> Iterator[Mark]:
    """The mark of an error on a test set where the GPU's FFT disagreed with the CPU's."""
    test_sets = (record.test_sets[test] for record in cell.scored if test in record.test_sets)
    if difference := max((test_set.fft_difference or 0 for test_set in test_sets), default=0):
        yield (
            f"The GPU's FFT changed a prediction by {difference:g} of its norm, against the CPU's. "
            "Make the zero and Nyquist frequencies real before an inverse real FFT.",
            OTHER_FFT,
        )


def time_marks(times: Times, field: str, results: Results) -> Iterator[Mark]:
    """The marks of a time that cannot be compared with the rest of the table's."""
    if not times.comparable:
        where, flag = clock_text(times.clock), TIMED_OTHERWISE
        if results.clock and times.clock.version != results.clock.version:
            where += " of another version of opbench"
        if results.clock and times.clock.ranks != clock_for(field, results.clock).ranks:
            flag = f"Time not comparable: on {so_many(times.clock.ranks, 'device')}."
        yield f"Timed on {where}: not comparable with unmarked times.", flag
    if field == "epoch_seconds" and times.timings[0].includes_warm_up:
        yield "The time of a lone epoch, which includes warming up.", TIMED_OTHERWISE


def kernel_marks(times: Times, results: Results) -> Iterator[Mark]:
    """The mark of a specialised kernel's time or, where those are the rule, of any other."""
    if times.is_specialised and not results.usually_specialised:
        yield "Timed with a specialised kernel.", SPECIALISED
    elif results.usually_specialised and not times.is_specialised:
        yield "Timed without a specialised kernel, unlike the unmarked times.", UNSPECIALISED


def memory_marks(cell: Cell) -> Iterator[Mark]:
    """The mark of a peak memory that is of one rank, with its share of a batch."""
    counts = (
        run.timing.ranks if run.timing else int(run.environment.get("ranks", 1))
        for run in cell.records
    )
    if (ranks := max(counts)) > 1:
        yield (
            f"Of one of the {ranks} devices that shared each batch.",
            f"On one of {ranks} devices.",
        )


def untimed_notes(cell: Cell) -> tuple[str, ...]:
    """Footnotes on why a cell has no time."""
    reasons = (failure_text(record.untimed) for record in cell.records if record.untimed)
    return tuple(sentence(f"No time: {reason}") for reason in dict.fromkeys(reasons))


def unscored_notes(failures: Sequence[Failure], protocol: Protocol) -> tuple[str, ...]:
    """Footnotes on why runs could not be scored on a test set, or in a metric."""
    reasons = (failure_text(failure, protocol) for failure in failures)
    return tuple(sentence(f"Not scored: {reason}") for reason in dict.fromkeys(reasons))


def unfinished_notes(cell: Cell, metric: str, test: str) -> list[str]:
    """Footnotes on why some of a cell's seeds have no error, and on what the others gave."""
    seeds: dict[tuple[str, str], list[int]] = defaultdict(list)
    for record in cell.records:
        if record.status != "ok":
            seeds[status_of(record), _reason(record)].append(record.seed)
    footnotes = []
    for (status, reason), affected in seeds.items():
        which = "" if len(affected) == len(cell.records) else f" ({counted('seed', affected)})"
        footnotes.append(sentence(f"{status.capitalize()}{which}: {reason}"))
    finished = [
        f"seed {record.seed} gave {error_text(error)}"
        for record in cell.records
        for error in Cell((record,)).errors(metric, test)
    ]
    if finished:
        footnotes[-1] += f" No mean is taken; {listed(finished)}."
    return footnotes


def _reason(record: Record) -> str:
    if record.rollout and (step := record.rollout.blow_up):
        if (count := record.rollout.samples_blown_up) <= 1:
            return f"a rollout did so at step {step}"
        return (
            f"the first rollout did so at step {step}, and {count} of the "
            f"{record.protocol.test_size} had by the last step"
        )
    if not record.failure:
        return "no reason was recorded"
    return failure_text(record.failure, record.protocol)
