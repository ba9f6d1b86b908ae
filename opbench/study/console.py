"""What a study says before it trains: how it read the data, and what it will do."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ..core.host import free_memory
from ..core.io import cache_folder, file_name
from ..data.files.dataset import FileDataset
from ..data.holding import fits_in_memory, gigabytes
from ..store.folder import Folder, protocol_in
from ..store.reuse import UNREPEATABLE
from ..store.run import Run
from .horizons import frames_given
from .plan import Plan, Planned
from .problem import Problem
from .progress import say
from .reconciling import reviewed

LARGE_BYTES = 10**9


def announce_problem(name: str, problem: Problem, jobs: int) -> None:
    protocol = problem.protocol
    scored = "validation" if protocol.validation else "test"
    say(
        f"[{name}] " * bool(name) + f"{protocol.data.title}: {protocol.train_size} training rows, "
        f"{protocol.test_size} {scored} rows, epochs: {protocol.recipe.epochs}. "
        f"Results go to {problem.folder}"
    )
    if rollout := protocol.rollout:
        windows = protocol.train_size * rollout.windows(protocol.data.frames, protocol.recipe)
        say(
            f"  Rollout: {frames_given(rollout.history)} (--history) and {rollout.horizon} scored "
            f"(--horizon). An epoch has {windows:,} windows"
        )
    if isinstance(problem.dataset, FileDataset):
        normalised = protocol.recipe.normalise
        for line in problem.dataset.printout:
            say(f"  {line}")
        if protocol.validation:
            say(f"  Scored: the last {problem.dataset.held_out} training rows (--validate)")
        say(f"  Normalised: {'yes (--no-normalise)' if normalised else 'no (--normalise)'}")
        if protocol.data.out_channels > 1:
            weighed = protocol.recipe.weigh_channels
            choice = "yes (--no-weigh-channels)" if weighed else "no (--weigh-channels)"
            say(f"  Output channels weighed by their scales: {choice}")
        if earlier := _earlier_folder(problem):
            say(f"  {earlier} has this file under 0.1.0's defaults; to add to it, give it as --out")
        say(f"  Resolutions: {_listed(problem.resolutions)} (--resolutions)")
    if not (protocol.data.counts or all(map(protocol.data.domain.keeps_ends, problem.resolutions))):
        say("  Coarser grids take every k-th point from the first, and so leave out the last")
    for line in _large_sizes(problem, jobs):
        say(f"  {line}")


def _earlier_folder(problem: Problem) -> Path | None:
    """A default folder of the same command, from before the defaults for files changed."""
    if not problem.folder.exists():
        for folder in problem.folder.parent.glob(f"{file_name(problem.protocol.suite)}-*epochs-*"):
            held = protocol_in(folder)
            if (
                held
                and held.data.title == problem.protocol.data.title
                and held.data.is_read_as_released
            ):
                return folder
    return None


def _large_sizes(problem: Problem, jobs: int) -> Iterator[str]:
    dataset = problem.dataset
    if (size := dataset.bytes_to_generate()) > LARGE_BYTES:
        yield f"Generating the data will write {gigabytes(size)} to {cache_folder()}"
    for resolution in problem.resolutions:
        size = dataset.train_size * dataset.sample_bytes(resolution)
        subject = f"At s={resolution} the training rows take {gigabytes(size)}"
        if not fits_in_memory(jobs * size):
            yield (
                f"{subject}, too much to hold in the {gigabytes(free_memory())} of free memory: "
                f"each run will stream them from a scratch file in {cache_folder()}"
            )
        elif size > LARGE_BYTES:
            yield f"{subject} of memory"


def announce_plan(
    problem: Problem, plan: Plan, folder: Folder, state_of: Callable[[Planned], str]
) -> None:
    every_seed = _listed(each.run.seed for each in plan.runs)
    say(f"  seeds: {every_seed}")
    grids = [problem.dataset.shape_at(size) for size in problem.transfer]
    if len({*problem.transfer, *problem.resolutions}) > 1 and grids:
        shapes = ", ".join(" x ".join(map(str, grid)) for grid in grids)
        say(f"  transfer: each model is also scored on {shapes} points (--transfer)")
    rows: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    unrepeatable = set()
    for each in plan.runs:
        run, fingerprint = each.run, each.run.present.fingerprint
        rows[run.info.name][state_of(each)].append(run)
        if (
            fingerprint
            and fingerprint.probe
            and fingerprint.probe.numbers
            and not fingerprint.probe.repeatable
        ):
            unrepeatable.add(run.info.name)
    for name, states in rows.items():
        for state, runs in states.items():
            seeds: dict[int, list[int]] = defaultdict(list)
            for run in runs:
                seeds[run.resolution].append(run.seed)
            sizes = defaultdict(list)
            for resolution, some in seeds.items():
                sizes[_listed(some)].append(resolution)
            for listed, resolutions in sizes.items():
                which = "" if listed == every_seed else f", seed{'s' * (',' in listed)} {listed}"
                say(f"  {name} at s={_listed(resolutions)}{which}: {state}")
    for line in _sizes(plan, folder):
        say(f"  {line}")
    for name in sorted(unrepeatable):
        say(f"  {name} cannot be reused, because {UNREPEATABLE}: does it seed its own generator?")
    records = (
        reviewed(record, plan.present.get((record.operator.name, record.resolution)))
        for record in folder.current.values()
    )
    outdated = Counter((each.operator.name, each.outdated) for each in records if each.outdated)
    for (name, reason), count in outdated.items():
        subject = f"{count} results of {name} are" if count > 1 else f"1 result of {name} is"
        say(f"  {subject} out of date, because {reason}")
    for damage in folder.damaged:
        say(f"  {damage}")


def _sizes(plan: Plan, folder: Folder) -> Iterator[str]:
    counts: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    missed: dict[str, str | None] = {}
    for each in plan.runs:
        run, record = each.run, folder.current.get(each.run.cell)
        if count := each.parameters or (
            record and not each.settled and record.train_curve and record.parameters
        ):
            counts[run.info.name][count].append(run.resolution)
            missed[run.info.name] = missed.get(run.info.name) or run.info.missed_size(count)
    for name, sizes in counts.items():
        parts = (
            f"{count:,} parameters" + f" at s={_listed(where)}" * (len(sizes) > 1)
            for count, where in sizes.items()
        )
        yield f"{name} has {'; '.join(parts)}" + f". {missed[name]}" * bool(missed[name])


def _listed(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, sorted(set(numbers))))
