"""Opens a problem: its data, its protocol, its resolutions and its folder."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..config.names import registered
from ..config.options import flag_word
from ..config.presets import fast_recipe
from ..config.study import ProblemSpec
from ..core.errors import InputError, require_extra
from ..core.io import digest, file_name
from ..core.protocol import Cut, Protocol, RolloutProtocol, differences, frames_given
from ..core.recipe import Recipe, is_users
from ..core.record import Record
from ..core.scores import IN_STEPS, TEST, resolution_test
from ..data.cache import GeneratedDataset
from ..data.dataset import PARTS, Dataset
from ..data.files.dataset import FileDataset
from ..data.files.opening import Usual, open_files
from ..data.holding import require_room
from ..data.leaks import Form, leaked_or_refused, marks_of
from ..data.values import made_from
from ..jobs.user_suite import user_suite
from ..plugins.registry import study_plugin
from ..scoring.test_sets import Scoring, TestData
from ..store import layout
from ..store.folder import protocol_in
from ..store.records import DamagedRecord, read_record
from ..suites import SUITES, Suite
from .progress import data_progress

# The defaults for a user's files, where no suite gives any.
FILE_MODELS = ("mcno", "fno", "linear")
POINTS_MODELS = ("mcno", "transolver", "linear")
FILE_QUICK_EPOCHS = 20
# The recipe's fields whose defaults depend on the data.
_SWITCHES = ("normalise", "weigh_channels")
# The entries of a protocol's identity that change when samples are left out.
_SCORED_SET = {"data", "test_size"}


@dataclass(frozen=True)
class Problem:
    """One data set with its protocol. It has one results folder."""

    dataset: Dataset
    protocol: Protocol
    # Those that are trained, unless a model has its own.
    resolutions: tuple[int, ...]
    # The resolutions at which every trained model is scored, each as a test set.
    transfer: tuple[int, ...]
    # What is trained where no option says otherwise.
    default_resolutions: tuple[int, ...]
    default_models: tuple[str, ...]
    folder: Path
    # The name that the folder has without --out.
    default_folder: str
    # The built-in suite whose name picks operators' defaults, or nothing.
    suite: str
    # Only the usual metric and the other resolutions, until `study.test_sets` adds what is asked.
    scoring: Scoring


def open_problem(spec: ProblemSpec, held: Protocol | None = None) -> Problem:
    """Check a problem, and read what its files hold. Only a user's suite is generated now.

    A folder of a user's files keeps its protocol, whatever the defaults or the files now suggest.
    `held` is used in place of that protocol, so that --tune reads files as their study does.
    """
    suite, options = suite_of(spec), spec.options
    quick = options.preset == "quick"
    if not held and spec.out and spec.files.data:
        held = protocol_in(spec.out)
    if not (held and held.data.reading):
        held = None
    elif held.data.reading.is_retired:
        raise InputError(
            f"{spec.out} holds results of opbench 0.1.0, whose way of reading data files could "
            "score test samples that were trained on. It can still be reported and loaded, but it "
            "takes no new runs or scores; give --data with another --out"
        )
    dataset = _with_leading_metric(_dataset(spec, suite, held), spec, suite)
    protocol = _protocol(spec, suite, dataset, held)
    protocol.require_usable(protocol.recipe)
    if isinstance(dataset, FileDataset):
        dataset = replace(dataset, rollout=protocol.rollout)

    offered, usual = _resolutions(suite, dataset, quick)
    asked = options.resolutions or (usual[:1] if spec.swept else usual)
    finer = dataset.finer if isinstance(dataset, FileDataset) else ()
    transfer = (*offered, *asked, *finer) if options.transfer is None else options.transfer
    for resolution in {*asked, *({*transfer} - {*finer})}:
        dataset.check_resolution(resolution)
    dataset = dataset.needed_at(asked, transfer)
    if suite and suite.extra and dataset.bytes_to_generate():
        require_extra(suite.extra, f"the suite {suite.name}")
    count, size = dataset.train_size + dataset.test_size, dataset.sample_bytes(max(asked))
    require_room(protocol.suite, count, size, dataset.bytes_to_generate())
    if isinstance(dataset, GeneratedDataset) and _may_leak(spec, dataset, protocol):
        dataset = _without_leaks(dataset, protocol)
        protocol = protocol.replaced(data=dataset.info, test_size=dataset.test_size)
    name = _default_folder(spec, protocol)
    if not spec.out:
        names = (name if number == 1 else f"{name}-{number}" for number in itertools.count(1))
        name = next(one for one in names if _has_values(Path("results", one), protocol, dataset))
    elif not _has_values(spec.out, protocol, dataset):
        raise InputError(
            f"{spec.out} holds another protocol: the suite {protocol.suite} gives other values "
            "than those results were made from. Its code and options are the same, so look for a "
            "file or a variable that it reads; choose another --out"
        )
    folder = spec.out or Path("results", name)
    _refuse_leaked_results(folder, protocol)
    transfer = tuple(sorted(set(transfer)))
    usual_sets = TestData(TEST, dataset), TestData(IN_STEPS, dataset)
    grids = (TestData(resolution_test(size), dataset, size) for size in transfer)
    return Problem(
        dataset=dataset,
        protocol=protocol,
        resolutions=tuple(sorted(set(asked))),
        transfer=transfer,
        default_resolutions=tuple(usual),
        default_models=_default_models(suite, protocol, quick),
        folder=folder,
        default_folder=name,
        suite=suite.name if suite else "",
        scoring=Scoring((*usual_sets, *grids), data=protocol.data),
    )


def _may_leak(spec: ProblemSpec, dataset: GeneratedDataset, protocol: Protocol) -> bool:
    """Whether generated samples are checked: a user's, unless a dry run would wait for them."""
    if not (protocol.data.is_users_suite and spec.dry_run and dataset.bytes_to_generate()):
        return protocol.data.is_users_suite
    # Without the check, such a folder would seem to hold another protocol.
    held = protocol_in(spec.out or Path("results", _default_folder(spec, protocol)))
    return bool(held and held.data.repeats_left_out)


def _without_leaks(dataset: GeneratedDataset, protocol: Protocol) -> GeneratedDataset:
    """Generate a user's suite, and leave out the scored samples that are trained on."""
    if dataset.bytes_to_generate():
        with data_progress() as on_progress:
            dataset.prepare(PARTS, on_progress)
    data, rollout = protocol.data, protocol.rollout
    form = Form(data.out_channels)
    train, test = (marks_of(dataset.blocks(part, data.grid[0]), form) for part in PARTS)
    history, horizon = (rollout.history, rollout.horizon) if rollout else (1, None)
    source = f"the suite {protocol.suite}"
    repeated = leaked_or_refused(
        train, test, history, horizon, source=source, validation=protocol.validation
    )
    return dataset.without(repeated.nonzero()[0].tolist())


def _refuse_leaked_results(folder: Path, protocol: Protocol) -> None:
    """Refuse a folder whose results score the samples that this protocol leaves out."""
    if not (protocol.data.repeats_left_out and (held := protocol_in(folder))):
        return
    more = protocol.data.repeats_left_out - held.data.repeats_left_out
    differing = set(differences(held.identity(), protocol.identity()))
    if more > 0 and held.test_size - more == protocol.test_size and differing <= _SCORED_SET:
        raise InputError(
            f"{folder} holds another protocol, which scores {held.test_size} samples; in this "
            f"data, {more} of those were trained on and are left out. Choose another --out"
        )


def _has_values(folder: Path, protocol: Protocol, dataset: Dataset) -> bool:
    """Whether all that a folder holds of this protocol was made from the values that it has now."""
    return not protocol.data.is_users_suite or all(
        made_from(record, dataset)
        for record in _every_record(folder)
        if record.protocol.identity() == protocol.identity()
    )


def _every_record(folder: Path) -> Iterator[Record]:
    """All records by which a result might be reused or a run resumed."""
    work = layout.work_directory(folder)
    finished = layout.records_directory(folder).rglob("*.json")
    for file in (*finished, *work.glob("*.json"), *work.glob("*.run")):
        with suppress(DamagedRecord):
            yield read_record(file)


def suite_of(spec: ProblemSpec) -> Suite | None:
    """The problem's suite with its options applied, or None for files alone."""
    name, settings = spec.options.suite, spec.suite_settings
    if name is None and spec.files.data is None:
        raise InputError(f"give --suite ({', '.join(SUITES)}), --data FILE or a study file")
    if settings and spec.files.data:
        raise InputError(
            f"suite.{min(settings)} changes generated data, so it does not go with --data"
        )
    if name is None or name in SUITES:
        return SUITES[name].adjusted(settings) if name else None
    if not is_users(name) and name not in registered("suite"):
        names = ", ".join([*SUITES, *registered("suite")])
        raise InputError(f"unknown suite {name!r}; choose from {names}, or give file.py:name")
    return user_suite(study_plugin(name, spec, "suite"), settings, spec.debug)


def _default_models(suite: Suite | None, protocol: Protocol, quick: bool) -> tuple[str, ...]:
    if suite:
        return suite.quick.models if quick else suite.models
    usual = POINTS_MODELS if protocol.data.counts else FILE_MODELS
    return (*usual, "persistence") if protocol.rollout else usual


def _resolutions(suite: Suite | None, dataset: Dataset, quick: bool) -> tuple[list[int], list[int]]:
    """The resolutions that the problem offers, and those that are trained by default."""
    possible = dataset.resolutions()
    offered = [size for size in suite.resolutions if size in possible] if suite else []
    if isinstance(dataset, FileDataset) and not offered:
        offered = list(dataset.default_resolutions())
    if quick and suite and set(suite.quick.resolutions) <= set(possible):
        return sorted({*offered, *suite.quick.resolutions}), list(suite.quick.resolutions)
    return offered, offered[:2] if quick else offered


def _dataset(spec: ProblemSpec, suite: Suite | None, held: Protocol | None) -> Dataset:
    """The user's files if there are any, and otherwise the suite's own data."""
    options, files, quick = spec.options, spec.files, spec.options.preset == "quick"
    train_size, test_size = options.train_size, options.test_size
    trajectories = _rolls_out(spec, suite)
    if suite:
        sizes = suite.quick if quick else suite
        train_size, test_size = train_size or sizes.train_size, test_size or sizes.test_size
        if files.data is None:
            if files.model_fields_set:
                raise InputError(f"{flag_word(min(files.model_fields_set))} needs --data")
            return suite.dataset(
                train_size=train_size,
                test_size=test_size,
                quick=quick,
                validation=options.validation,
            )
    dataset = open_files(
        files,
        _usual(suite, held),
        train_size=train_size,
        test_size=test_size,
        validation=options.validation,
        resolutions=options.resolutions,
        trajectories=trajectories,
        history=_history(spec, suite),
        horizon=options.horizon,
    )
    if suite and suite.data:
        expected = suite.dataset(train_size=1, test_size=1).info.dimension
        if dataset.info.dimension != expected:
            raise InputError(
                f"the suite {suite.name} is {expected}-D, and {dataset.info.title} was read as "
                f"{dataset.info.dimension}-D; give --axes, or leave out --suite"
            )
    return dataset


def _with_leading_metric(dataset: Dataset, spec: ProblemSpec, suite: Suite | None) -> Dataset:
    """The data, led by the correlation time if its rollouts outlast what can be predicted.

    Over such a rollout every model's error nears 1. Over a shorter one, good models all stay
    correlated to the end, and it is their errors that differ.
    """
    if suite and isinstance(dataset, GeneratedDataset):
        rollout, step = _rollout(spec, suite, dataset), dataset.generator.time_step
        if rollout and step and rollout.horizon * step >= suite.predictable_time:
            return replace(dataset, published_metrics=("correlation_time",))
    return dataset


def _usual(suite: Suite | None, held: Protocol | None) -> Usual:
    """How files are read where no option says: as the folder has them, or as the suite expects."""
    if not suite:
        return Usual.of(held.data, published_split=True) if held else Usual()
    usual = Usual.of(held.data, published_split=False) if held else Usual(suite.periodic, False)
    if not suite.data:
        notes, citations = suite.file_notes, suite.file_citations
        usual = replace(usual, title=usual.title or suite.title, notes=notes, citations=citations)
    elif held and held.data.reading and not held.data.reading.standard_split:
        return usual
    return replace(usual, standard=suite.standard)


def _protocol(
    spec: ProblemSpec, suite: Suite | None, dataset: Dataset, held: Protocol | None
) -> Protocol:
    """The protocol. Its recipe is the user's, over the preset's, the folder's and the usual one."""
    info, quick = dataset.info, spec.options.preset == "quick"
    weighable = len(info.target_scales) > 1
    full = Recipe(
        normalise=suite.normalise if suite else True,
        weigh_channels=weighable and (not suite or suite.weigh_channels),
    )
    fields: dict[str, Any] = held.recipe.model_dump(include={*_SWITCHES}) if held else {}
    fields |= _presets_recipe(spec, suite)
    if spec.recipe.steps:
        fields.pop("epochs", None)
    fields |= spec.recipe.without_folders().model_dump(include=spec.recipe.model_fields_set)
    if not weighable:
        fields["weigh_channels"] = False
    protocol = Protocol(
        suite=suite.name if suite else Path(info.reading.train.file if info.reading else "").stem,
        data=info,
        train_size=dataset.train_size,
        test_size=dataset.test_size,
        validation=spec.options.validation,
        rollout=_rollout(spec, suite, dataset),
        recipe=full.replaced(**fields),
    )
    cuts = list(_cuts(protocol, full, suite, dataset.held_out))
    if quick and suite and suite.quick_data and info.generated:
        cuts.append(Cut(field="quick_data", value=True, usual=False))
    return protocol.replaced(cuts=tuple(cuts))


def _presets_recipe(spec: ProblemSpec, suite: Suite | None) -> dict[str, Any]:
    """The fields of the shared recipe that a preset sets."""
    if spec.options.preset == "paper":
        return {}
    if spec.options.preset == "fast":
        return fast_recipe(spec.recipe)
    if not suite:
        return {"epochs": FILE_QUICK_EPOCHS}
    return {"epochs": suite.quick.epochs, **suite.quick.recipe}


def _cuts(protocol: Protocol, full: Recipe, suite: Suite | None, held_out: int) -> Iterator[Cut]:
    """Each way in which a protocol differs from the full one, in the order of a caption."""

    def differing(values: dict[str, Any], usual: object) -> Iterator[Cut]:
        for field, value in values.items():
            if value != getattr(usual, field):
                yield Cut(field=field, value=value, usual=getattr(usual, field))

    recipe = protocol.recipe.model_dump()
    yield from differing({"epochs": recipe.pop("epochs")}, full)
    if suite:
        yield from differing({"train_size": protocol.train_size + held_out}, suite)
        if not protocol.validation:
            yield from differing({"test_size": protocol.test_size}, suite)
        yield from suite.changes
    if suite and suite.rollout and protocol.rollout:
        yield from differing(protocol.rollout.model_dump(), suite.rollout)
    yield from differing({name: recipe.pop(name) for name in _SWITCHES}, full)
    yield from differing(recipe, full)


def _rolls_out(spec: ProblemSpec, suite: Suite | None) -> bool:
    """Whether the problem is a rollout."""
    asked = spec.options.history or spec.options.horizon
    if asked and suite and not suite.rollout:
        raise InputError(
            f"the suite {suite.name} has pairs of fields and no trajectories, "
            "so it takes neither --history nor --horizon"
        )
    return bool(asked or (suite and suite.rollout))


def _history(spec: ProblemSpec, suite: Suite | None) -> int:
    return spec.options.history or (suite.rollout.history if suite and suite.rollout else 1)


def _rollout(spec: ProblemSpec, suite: Suite | None, dataset: Dataset) -> RolloutProtocol | None:
    """The frames that are given and scored, if the problem is a rollout."""
    if not _rolls_out(spec, suite):
        return None
    usual, frames = suite.rollout if suite else None, dataset.scored_frames
    history = _history(spec, suite)
    # A suite's own horizon is not cut short in silence, unless another history has moved it.
    kept = usual and (history == usual.history or history + usual.horizon <= frames)
    horizon = spec.options.horizon or (usual.horizon if usual and kept else frames - history)
    if history + max(horizon, 1) > frames:
        raise InputError(
            f"{dataset.info.title}: {frames_given(history)} and {max(horizon, 1)} scored need "
            f"{history + max(horizon, 1)}, and the scored trajectories have {frames}; "
            "lower --history or --horizon"
        )
    return RolloutProtocol(history=history, horizon=horizon)


def _default_folder(spec: ProblemSpec, protocol: Protocol) -> str:
    """The suite's name, perhaps with its preset's; or a name that no other protocol has."""
    parts, options = [file_name(protocol.suite)], spec.options
    is_plain = protocol.data.generated and not protocol.validation
    is_adjusted = (
        spec.recipe.model_fields_set
        or options.train_size
        or options.test_size
        or any(cut.field.startswith(("suite.", "history", "horizon")) for cut in protocol.cuts)
    )
    if is_plain and options.preset != "paper" and not is_adjusted:
        parts.append(options.preset)
    elif protocol.cuts or not is_plain:
        recipe = protocol.recipe
        budget = f"{recipe.steps}steps" if recipe.steps else f"{recipe.epochs}epochs"
        parts += [budget, f"{protocol.train_size}rows"]
        if protocol.validation:
            parts.append("validation")
        start = recipe.start_from
        parts.append(digest([protocol.identity(), start] if start else protocol.identity())[:6])
    if options.reference:
        parts.append("reference")
    if spec.swept:
        parts.append(f"sweep-{file_name(spec.swept)}")
    return "-".join(parts)
