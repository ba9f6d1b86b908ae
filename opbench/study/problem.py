"""From the configuration to the data, protocol, resolutions and folder that all its runs share."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..config.names import registered
from ..config.options import Config, flag_word
from ..core.errors import InputError, require_extra
from ..core.io import digest, file_name
from ..core.protocol import Protocol
from ..core.recipe import Recipe, is_users, phrase
from ..data.dataset import Dataset
from ..data.files.dataset import FileDataset
from ..data.files.opening import Usual, open_files
from ..data.holding import require_room
from ..jobs.user_suite import user_suite
from ..store.folder import protocol_in
from ..suites import SUITES, Suite
from .horizons import require_usable, rollout_cuts, rollout_of, rolls_out

# Where there is no suite to say.
FILE_MODELS = ("mcno", "fno", "linear")
POINTS_MODELS = ("mcno", "transolver", "linear")
FILE_QUICK_EPOCHS = 20
# The recipe's fields whose default depends on the data, as the caption has them off and on.
_SWITCHES = {
    "normalise": ("not normalised", "normalised"),
    "weigh_channels": ("channels not weighed", "channels weighed"),
}


@dataclass(frozen=True)
class Problem:
    dataset: Dataset
    protocol: Protocol
    resolutions: tuple[int, ...]
    # The resolutions at which every trained model is scored.
    transfer: tuple[int, ...]
    default_models: tuple[str, ...]
    folder: Path
    # The built-in suite whose name picks operators' defaults, or nothing.
    suite: str


def problem_of(config: Config, held: Protocol | None = None) -> Problem:
    """`held` stands for the protocol of the results folder."""
    suite = suite_of(config)
    quick = config.problem.preset == "quick"
    # A folder of a user's data keeps its protocol, whatever the defaults or the file now suggest.
    held = held or (
        protocol_in(config.running.out) if config.running.out and config.files.data else None
    )
    held = held if held and not held.data.generated else None
    dataset = _dataset(config, suite, quick, held)
    protocol = _protocol(config, suite, dataset, quick, held)
    require_usable(protocol.recipe, protocol)
    if isinstance(dataset, FileDataset):
        dataset = replace(dataset, rollout=protocol.rollout)

    offered, default = _resolutions(suite, dataset, quick)
    asked = config.problem.resolutions or (
        default[:1] if config.rows.param or config.rows.in_series else default
    )
    finer = dataset.finer if isinstance(dataset, FileDataset) else ()
    transfer = config.problem.transfer
    transfer = (*offered, *asked, *finer) if transfer is None else transfer
    for resolution in {*asked, *({*transfer} - {*finer})}:
        dataset.check_resolution(resolution)
    dataset = dataset.needed_at(asked, transfer)
    if suite and suite.extra and dataset.bytes_to_generate():
        require_extra(suite.extra, f"the suite {suite.name}")
    rows = dataset.train_size + dataset.test_size
    require_room(
        protocol.suite, rows, dataset.sample_bytes(max(asked)), dataset.bytes_to_generate()
    )

    return Problem(
        dataset=dataset,
        protocol=protocol,
        resolutions=tuple(sorted(set(asked))),
        transfer=tuple(sorted(set(transfer))),
        default_models=(suite.quick if quick else suite).models if suite else _models(protocol),
        folder=config.running.out or _default_folder(config, suite, protocol),
        suite=suite.name if suite else "",
    )


def _models(protocol: Protocol) -> tuple[str, ...]:
    usual = POINTS_MODELS if protocol.data.counts else FILE_MODELS
    return (*usual, "persistence") if protocol.rollout else usual


def _resolutions(suite: Suite | None, dataset: Dataset, quick: bool) -> tuple[list[int], list[int]]:
    """Those that the problem offers, and those that are run by default."""
    possible = dataset.resolutions()
    offered = [size for size in suite.resolutions if size in possible] if suite else []
    if isinstance(dataset, FileDataset) and not offered:
        offered = list(dataset.default_resolutions())
    if quick and suite and set(suite.quick.resolutions) <= set(possible):
        return sorted({*offered, *suite.quick.resolutions}), list(suite.quick.resolutions)
    return offered, offered[:2] if quick else offered


def suite_of(config: Config) -> Suite | None:
    if config.problem.suite is None and config.files.data is None:
        raise InputError(f"give --suite ({', '.join(SUITES)}), --data FILE or a study file")
    name, settings = config.problem.suite, config.rows.suite_settings
    if settings and config.files.data:
        raise InputError(
            f"suite.{min(settings)} changes generated data, so it does not go with --data"
        )
    if name is None or name in SUITES:
        return SUITES[name].adjusted(settings) if name else None
    if not is_users(name) and name not in registered("suite"):
        names = ", ".join([*SUITES, *registered("suite")])
        raise InputError(f"unknown suite {name!r}; choose from {names}, or give file.py:name")
    return user_suite(config.find(name, "suite"), settings, config.running.debug)


def _dataset(config: Config, suite: Suite | None, quick: bool, held: Protocol | None) -> Dataset:
    train_size, test_size = config.problem.train_size, config.problem.test_size
    files, validation = config.files, config.problem.validation
    trajectories = rolls_out(config, suite)
    if suite:
        sizes = suite.quick if quick else suite
        train_size, test_size = train_size or sizes.train_size, test_size or sizes.test_size
        if config.files.data is None:
            if files.model_fields_set:
                raise InputError(f"{flag_word(min(files.model_fields_set))} needs --data")
            return suite.dataset(
                train_size=train_size, test_size=test_size, quick=quick, validation=validation
            )
    dataset = open_files(
        files,
        _usual(suite, held),
        train_size=train_size,
        test_size=test_size,
        validation=validation,
        resolutions=config.problem.resolutions,
        trajectories=trajectories,
    )
    if suite and suite.data:
        expected = suite.dataset(train_size=1, test_size=1).info.dimension
        if dataset.info.dimension != expected:
            raise InputError(
                f"the suite {suite.name} is {expected}-D, and {dataset.info.title} was read as "
                f"{dataset.info.dimension}-D; give --axes, or leave out --suite"
            )
    return dataset


def _usual(suite: Suite | None, held: Protocol | None) -> Usual:
    if not suite:
        return Usual.of(held.data, published_split=True) if held else Usual()
    usual = Usual.of(held.data, published_split=False) if held else Usual(suite.periodic, False)
    if not suite.data:
        notes, citations = suite.file_notes, suite.file_citations
        usual = replace(usual, title=usual.title or suite.title, notes=notes, citations=citations)
    elif held and not held.data.recipe.get("standard_split"):
        return usual
    return replace(usual, standard=suite.standard)


def _protocol(
    config: Config, suite: Suite | None, dataset: Dataset, quick: bool, held: Protocol | None
) -> Protocol:
    weighable = len(dataset.info.target_scales) > 1
    full = Recipe(
        normalise=suite.normalise if suite else True,
        weigh_channels=weighable and (not suite or suite.weigh_channels),
    )
    preset = {"epochs": FILE_QUICK_EPOCHS}
    if suite:
        preset = {"epochs": suite.quick.epochs, **suite.quick.recipe}
    recipe = full.model_copy(
        update=(held.recipe.model_dump(include={*_SWITCHES}) if held else {})
        | (preset if quick else {})
        | config.recipe.without_folders().model_dump(include=config.recipe.model_fields_set)
        | ({} if weighable else {"weigh_channels": False})
    )
    counts = [("epochs", recipe.epochs, full.epochs)]
    if suite:
        counts.append(("training rows", dataset.train_size + dataset.held_out, suite.train_size))
        if not config.problem.validation:
            counts.append(("test rows", dataset.test_size, suite.test_size))
    cuts = [
        f"{used} {what.removesuffix('s') if used == 1 else what} instead of {usual}"
        for what, used, usual in counts
        if used != usual
    ]
    rollout = rollout_of(config, suite, dataset)
    cuts += [*(suite.changes if suite else ()), *rollout_cuts(rollout, suite)]
    changed = {name: value for name, value in recipe if value != getattr(full, name)}
    cuts += [phrases[changed[name]] for name, phrases in _SWITCHES.items() if name in changed]
    cuts += [
        f"{phrase(name, value)} instead of {phrase('', getattr(full, name)).strip()}"
        for name, value in changed.items()
        if name not in ("epochs", *_SWITCHES)
    ]
    if quick and suite and suite.quick_data and dataset.info.generated:
        cuts.append("data solved on a small grid")
    return Protocol(
        suite=suite.name if suite else Path(dataset.info.recipe["train"]["file"]).stem,
        data=dataset.info,
        train_size=dataset.train_size,
        test_size=dataset.test_size,
        validation=config.problem.validation,
        rollout=rollout,
        recipe=recipe,
        cuts=tuple(cuts),
    )


def _default_folder(config: Config, suite: Suite | None, protocol: Protocol) -> Path:
    """results/burgers, results/burgers-quick, or a name that no other protocol has."""
    parts = [file_name(protocol.suite)]
    plain = suite and protocol.data.generated and not protocol.validation
    adjusted = (
        config.recipe.model_fields_set
        or (suite and suite.changes)
        or config.problem.train_size
        or config.problem.test_size
        or rollout_cuts(protocol.rollout, suite)
    )
    if plain and config.problem.preset == "quick" and not adjusted:
        parts.append("quick")
    elif protocol.cuts or not plain:
        parts += [f"{protocol.recipe.epochs}epochs", f"{protocol.train_size}rows"]
        parts += ["validation"] * protocol.validation + [digest(protocol.identity())[:6]]
    parts += [f"sweep-{file_name(name)}" for name, _ in config.rows.param]
    return Path("results") / "-".join(parts)
