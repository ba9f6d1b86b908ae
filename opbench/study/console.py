"""What a command prints before it trains: how it read the data, and what it will do."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ..config.study import Study
from ..core.errors import going_on
from ..core.host import free_memory
from ..core.io import cache_folder
from ..core.protocol import frames_given
from ..core.scores import MAIN_METRIC
from ..data.files.dataset import FileDataset
from ..data.holding import fits_in_memory, gigabytes
from ..report.wording.facts import changes_text, missed_size_text
from ..report.wording.files import reading_lines, repeats_lines, unused_lines
from ..report.wording.phrases import so_many
from ..scoring.test_sets import TestData
from .cores import expected_seconds
from .local import Machine
from .plan import Plan, Planned
from .problem import Problem
from .progress import duration, outcome, say
from .scoring import lacking
from .slurm import ranks_of

LARGE_BYTES = 10**9
LONG_SECONDS = 60
WORTH_BORROWING_SECONDS = 3600


def heading(name: str, text: str) -> str:
    """A line about one problem, with its name if the study has several."""
    return f"[{name}] {text}" if name else text


def announce(study: Study, plans: Sequence[Plan], machine: Machine, *, trains: bool = True) -> None:
    """Print every plan and, if the command `trains`, a guess at how long that will take."""
    running = study.running
    where = "SLURM" if study.cluster.slurm else " and ".join(machine.names.values())
    ranks = ranks_of(study.cluster, study.measure.ranks)
    if trains and ranks > 1:
        where += f", with each batch split over {ranks} ranks"
    for plan in plans:
        problem, left = plan.problem, plan.left()
        protocol = problem.protocol
        scored = "validation" if protocol.validation else "test"
        recipe = protocol.recipe
        budget = f"steps: {recipe.steps}" if recipe.steps else f"epochs: {recipe.epochs}"
        summary = (
            f"{protocol.data.title}: {protocol.train_size} training samples, {protocol.test_size} "
            f"{scored} samples, {budget}. Results go to {problem.folder}"
        )
        say(heading(plan.experiment.name, summary))
        _indented(_data_lines(problem), _size_lines(problem, running.jobs or len(machine.places)))
        if trains:
            say(f"Plan: {len(left)} of {len(plan.runs)} runs to train, cheapest first, on {where}.")
            _indented(_run_lines(plan), _model_lines(plan), plan.starts.lines())
        else:
            say(f"Plan: 0 of {len(plan.runs)} runs to train. It only scores, on {where}.")
        _indented(_folder_lines(plan), _scoring_lines(plan, left if trains else ()))

    if not trains:
        return
    if len(plans) > 1:
        say(f"In all: {sum(len(plan.left()) for plan in plans)} runs to train, in one queue.")
    estimate(study, plans, machine)


def estimate(study: Study, plans: Sequence[Plan], machine: Machine) -> None:
    """Print a guess at how long the trials and runs that are left will take, if that is long."""
    running = study.running
    trials = [trial for plan in plans for trial in plan.trials_left]
    runs = [planned for plan in plans for planned in plan.left()]
    seconds = sum(expected_seconds(queue, machine, running.jobs) for queue in (trials, runs))
    if seconds > LONG_SECONDS and machine.devices[0] == "cpu" and not study.cluster.slurm:
        tuning = f", with {so_many(len(trials), 'trial')} of --tune" if trials else ""
        say(f"Roughly {duration(seconds)}{tuning}. After Ctrl-C, {going_on(running.retrain)}.")
    _suggest_reference(plans, machine, running.jobs)


def _suggest_reference(plans: Sequence[Plan], machine: Machine, jobs: int | None) -> None:
    """Mention --reference where it would save much time."""
    for plan in plans:
        left = plan.left()
        # Only a long plan is worth reading the reference results for.
        if expected_seconds(left, machine, jobs) > WORTH_BORROWING_SECONDS:
            lent = [planned for planned in left if plan.reference.lent(planned.run)]
            if (seconds := expected_seconds(lent, machine, jobs)) > WORTH_BORROWING_SECONDS:
                saving = f", and save roughly {duration(seconds)}" if "cpu" in machine.names else ""
                text = f"--reference would borrow the errors of {len(lent)} of these runs{saving}."
                say(heading(plan.experiment.name, text))


def _indented(*groups: Iterable[str]) -> None:
    for lines in groups:
        for line in lines:
            say(f"  {line}")


def _data_lines(problem: Problem) -> Iterator[str]:
    """How the data is read and used, each choice with the option that changes it."""
    protocol, dataset = problem.protocol, problem.dataset
    data, recipe = protocol.data, protocol.recipe
    if rollout := protocol.rollout:
        windows = protocol.training_windows(recipe)
        yield (
            f"Rollout: {frames_given(rollout.history)} (--history) and {rollout.horizon} scored "
            f"(--horizon). An epoch has {windows:,} windows"
        )
    if isinstance(dataset, FileDataset):
        yield from reading_lines(dataset)
        if protocol.validation:
            yield f"Scored: the last {dataset.held_out} training samples (--validate)"
        yield f"Normalised: {'yes (--no-normalise)' if recipe.normalise else 'no (--normalise)'}"
        if data.out_channels > 1:
            choice = (
                "yes (--no-weigh-channels)" if recipe.weigh_channels else "no (--weigh-channels)"
            )
            yield f"Output channels weighed by their scales: {choice}"
        yield f"Resolutions: {_listed(problem.resolutions)} (--resolutions)"
    else:
        yield from repeats_lines(data, protocol.validation)
    if not (data.counts or all(map(data.domain.keeps_ends, problem.resolutions))):
        yield "Coarser grids take every k-th point from the first, and so leave out the last"


def _size_lines(problem: Problem, jobs: int) -> Iterator[str]:
    """Warnings about data that takes much of the disk or the memory."""
    dataset = problem.dataset
    if (size := dataset.bytes_to_generate()) > LARGE_BYTES:
        yield f"Generating the data will write {gigabytes(size)} to {cache_folder()}"
    for resolution in problem.resolutions:
        size = dataset.train_size * dataset.sample_bytes(resolution)
        subject = f"At s={resolution} the training samples take {gigabytes(size)}"
        if not fits_in_memory(jobs * size):
            yield (
                f"{subject}, too much to hold in the {gigabytes(free_memory())} of free memory: "
                f"each run will stream them from a scratch file in {cache_folder()}"
            )
        elif size > LARGE_BYTES:
            yield f"{subject} of memory"


def _run_lines(plan: Plan) -> Iterator[str]:
    """The state of every run. Runs of one model that are in one state share a line."""
    problem, every_seed = plan.problem, _listed(planned.run.seed for planned in plan.runs)
    yield f"seeds: {every_seed}"
    grids = [problem.dataset.shape_at(size) for size in problem.transfer]
    if len({*problem.transfer, *problem.resolutions}) > 1 and grids:
        shapes = ", ".join(" x ".join(map(str, grid)) for grid in grids)
        yield f"transfer: each model is also scored on {shapes} points (--transfer)"
    seeds: dict[str, dict[tuple[str, int], list[int]]] = defaultdict(lambda: defaultdict(list))
    for planned in plan.runs:
        run = planned.run
        seeds[run.model.name][_state(plan, planned), run.resolution].append(run.seed)
    for name, cells in seeds.items():
        resolutions = defaultdict(list)
        for (state, resolution), some in cells.items():
            resolutions[state, _listed(some)].append(resolution)
        for (state, listed), sizes in resolutions.items():
            which = (
                "" if listed == every_seed else f", {'seeds' if ',' in listed else 'seed'} {listed}"
            )
            yield f"{name} at s={_listed(sizes)}{which}: {state}"


def _state(plan: Plan, planned: Planned) -> str:
    if record := plan.outcome(planned):
        if record.is_reference:
            return "from the reference results"
        return "done" if record.finished else outcome(record)
    if plan.starts.is_awaited(planned.run):
        return "to train once its starting weights are"
    if (model := planned.run.model).name in plan.untuned:
        return (
            f"to train once {model.like} is tuned" if model.like else "to tune, and then to train"
        )
    return "to resume" if plan.checkpoint(planned) else "to train"


def _model_lines(plan: Plan) -> Iterator[str]:
    """Each model's count of parameters, and whether its results can be reused."""
    counts: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    missed: dict[str, str] = {}
    unrepeatable = set()
    for planned in plan.runs:
        run, name = planned.run, planned.run.model.name
        # The options of a model whose starting weights are yet to be trained are not known.
        if plan.starts.is_awaited(run):
            continue
        if count := planned.inspection.parameters:
            counts[name][count].append(run.resolution)
            if not run.model.like and (text := missed_size_text(run.model, count)):
                missed.setdefault(name, f". {text}")
        probe = run.fingerprint.probe if run.fingerprint else None
        if probe and probe.numbers and not probe.repeatable:
            unrepeatable.add(name)
    for name, sizes in counts.items():
        parts = (
            f"{count:,} parameters" + (f" at s={_listed(where)}" if len(sizes) > 1 else "")
            for count, where in sizes.items()
        )
        yield f"{name} has {'; '.join(parts)}{missed.get(name, '')}"
    for name in sorted(unrepeatable):
        yield (
            f"{name} cannot be reused, because it gave different numbers when it was built twice "
            "from the same seed. Does it make a random generator of its own without seeding it?"
        )


def _folder_lines(plan: Plan) -> Iterator[str]:
    """The folder's results that leave the table, are out of date, or are damaged."""
    dropped = plan.dropped()
    for name, count in Counter(record.model.name for record in dropped.values()).items():
        yield (
            f"{_results(count, name)} no longer in the study file, and will leave the table. "
            "Nothing is deleted: what the file asks for again is reused"
        )
    kept = (
        plan.reviewed(found) for path, found in plan.folder.current.items() if path not in dropped
    )
    outdated = Counter((old.model.name, changes_text(old.outdated)) for old in kept if old.outdated)
    for (name, reason), count in outdated.items():
        yield f"{_results(count, name)} out of date, because {reason}"
    yield from plan.folder.damaged


def _scoring_lines(plan: Plan, trained: Sequence[Planned]) -> Iterator[str]:
    """The metrics and test sets, and what finished runs lack, but for those to be `trained`."""
    scoring = plan.problem.scoring
    if [metric.name for metric in scoring.metrics] != [MAIN_METRIC]:
        yield f"metrics: {', '.join(metric.name for metric in scoring.metrics)} (--metric)"
    for test in scoring.asked:
        yield from _test_lines(test)
    if scoring.of_seeds or scoring.ensemble > 1:
        drawn = f"{scoring.ensemble} predictions of each sample"
        yield f"ensemble: {'the seeds of each model' if scoring.of_seeds else drawn} (--ensemble)"

    cells, dropped = plan.folder.cell, plan.dropped()
    records = {path: plan.reviewed(record) for path, record in plan.folder.current.items()}
    for planned in plan.runs:
        if (done := plan.outcome(planned)) and done.finished:
            records[cells(planned.run)] = done.replaced(model=planned.run.model)
    gone = {*dropped, *(cells(planned.run) for planned in trained)}
    # A reference result has no weights to be scored from.
    kept = (one for path, one in records.items() if path not in gone and not one.is_reference)
    if wants := [wanted for _, wanted in lacking(plan, kept) if wanted]:
        tests = dict.fromkeys(one.test.family or one.test.name for some in wants for one in some)
        runs = so_many(len(wants), "finished run")
        yield f"{runs} to score from the weights; test sets: {', '.join(tests)}"


def _test_lines(test: TestData) -> Iterator[str]:
    """A further test set's samples, and all of its source that is not among them."""
    dataset, reading = test.clean, test.clean.info.reading
    settings = ", ".join(f"{key}={value}" for key, value in test.facts["settings"].items())
    line = f"test set {test.name}: {so_many(dataset.test_size, 'sample')}, {settings}"
    if repeats := test.facts["repeats_left_out"]:
        line += f"; {repeats} left out, as trained on"
    if reading and (zeros := reading.zeros_left_out[1]):
        line += f"; {zeros} left out, whose targets are zero"
    if (size := dataset.bytes_to_generate()) > LARGE_BYTES:
        line += f"; generating it will write {gigabytes(size)}"
    yield line
    if isinstance(dataset, FileDataset) and "data" in test.facts["settings"]:
        yield from (f"  {unused}" for unused in unused_lines(dataset))


def _results(count: int, name: str) -> str:
    return f"{count} results of {name} are" if count > 1 else f"1 result of {name} is"


def _listed(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, sorted(set(numbers))))
