"""What a study says before it trains: how it read the data, and what it will do."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from ..data.files.pairs import FileDataset
from ..store.folder import Folder
from ..store.identity import UNREPEATABLE
from .plan import Plan, Planned
from .problem import Problem
from .progress import say
from .reconciling import reviewed


def announce_problem(problem: Problem) -> None:
    protocol = problem.protocol
    scored = "validation" if protocol.validation else "test"
    say(
        f"{protocol.data.title}: {protocol.train_size} training rows, "
        f"{protocol.test_size} {scored} rows, epochs: {protocol.recipe.epochs}. "
        f"Results go to {problem.folder}"
    )
    if isinstance(problem.dataset, FileDataset):
        normalised = protocol.recipe.normalise
        for line in problem.dataset.understood():
            say(f"  {line}")
        if protocol.validation:
            say(f"  Scored: the last {protocol.test_size} training rows, held out (--validate)")
        say(f"  Normalised: {'yes (--no-normalise)' if normalised else 'no (--normalise)'}")
        say(f"  Resolutions: {_listed(problem.resolutions)} (--resolutions)")


def announce_plan(
    problem: Problem, plan: Plan, folder: Folder, state_of: Callable[[Planned], str]
) -> None:
    say(f"  seeds: {_listed(each.run.seed for each in plan.runs)}")
    grids = [problem.protocol.data.domain.at(size).shape for size in problem.transfer]
    if len({*problem.transfer, *problem.resolutions}) > 1 and grids:
        sizes = ", ".join(" x ".join(map(str, grid)) for grid in grids)
        say(f"  transfer: each model is also scored on {sizes} points (--transfer)")
    rows: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    unrepeatable = set()
    for each in plan.runs:
        run, fingerprint = each.run, each.run.present.fingerprint
        rows[run.info.name][state_of(each)].append(run.resolution)
        if (
            fingerprint
            and fingerprint.probe
            and fingerprint.probe.numbers
            and not fingerprint.probe.repeatable
        ):
            unrepeatable.add(run.info.name)
    for name, states in rows.items():
        for state, resolutions in states.items():
            say(f"  {name} at s={_listed(resolutions)}: {state}")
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


def _listed(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, sorted(set(numbers))))
