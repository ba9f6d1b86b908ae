"""From the configuration to the data, protocol, resolutions and folder that all its runs share."""

from dataclasses import dataclass
from pathlib import Path

from ..config import Config, flag_word
from ..data.dataset import Dataset
from ..data.files.pairs import FileDataset, open_files
from ..errors import InputError
from ..store.layout import file_name
from ..store.protocol import Protocol
from ..store.storage import digest
from ..suites import SUITES, Suite, suite_named
from ..training.recipe import Recipe

# Where there is no suite to say.
FILE_MODELS = ("mcno", "fno", "linear")
FILE_QUICK_EPOCHS = 20


@dataclass(frozen=True)
class Problem:
    dataset: Dataset
    protocol: Protocol
    resolutions: tuple[int, ...]
    # The resolutions at which every trained model is scored.
    transfer: tuple[int, ...]
    default_models: tuple[str, ...]
    folder: Path


def problem_of(config: Config) -> Problem:
    suite = _suite(config)
    quick = config.problem.preset == "quick"
    dataset = _dataset(config, suite, quick)
    protocol = _protocol(config, suite, dataset, quick)

    offered, default = _resolutions(suite, dataset, quick)
    asked = config.problem.resolutions or (default[:1] if config.rows.param else default)
    transfer = offered if config.problem.transfer is None else config.problem.transfer
    for resolution in {*asked, *transfer}:
        dataset.check_resolution(resolution)

    return Problem(
        dataset=dataset,
        protocol=protocol,
        resolutions=tuple(sorted(set(asked))),
        transfer=tuple(sorted(set(transfer))),
        default_models=(suite.quick if quick else suite).models if suite else FILE_MODELS,
        folder=config.running.out or _default_folder(config, suite, protocol),
    )


def _resolutions(suite: Suite | None, dataset: Dataset, quick: bool) -> tuple[list[int], list[int]]:
    """Those that the problem offers, and those that are run by default."""
    possible = dataset.resolutions()
    offered = [size for size in suite.resolutions if size in possible] if suite else []
    if isinstance(dataset, FileDataset) and not offered:
        offered = list(dataset.default_resolutions())
    if quick and suite and set(suite.quick.resolutions) <= set(possible):
        return sorted({*offered, *suite.quick.resolutions}), list(suite.quick.resolutions)
    return offered, offered[:2] if quick else offered


def _suite(config: Config) -> Suite | None:
    if config.problem.suite is None and config.files.data is None:
        raise InputError(f"give --suite ({', '.join(SUITES)}) or --data FILE")
    return None if config.problem.suite is None else suite_named(config.problem.suite)


def _dataset(config: Config, suite: Suite | None, quick: bool) -> Dataset:
    train_size, test_size = config.problem.train_size, config.problem.test_size
    files = config.files
    if suite:
        sizes = suite.quick if quick else suite
        train_size, test_size = train_size or sizes.train_size, test_size or sizes.test_size
        if config.files.data is None:
            if files.model_fields_set:
                raise InputError(f"{flag_word(min(files.model_fields_set))} needs --data")
            return suite.dataset(train_size=train_size, test_size=test_size, quick=quick)
        if files.periodic is None:
            files = files.model_copy(update={"periodic": suite.periodic})
    dataset = open_files(
        files,
        train_size=train_size,
        test_size=test_size,
        read_test=not config.problem.validation,
        resolutions=config.problem.resolutions,
    )
    if suite:
        expected = len(suite.dataset(train_size=1, test_size=1).info.grid)
        if len(dataset.info.grid) != expected:
            raise InputError(
                f"the suite {suite.name} is {expected}-D, and {dataset.info.title} was read as "
                f"{len(dataset.info.grid)}-D; give --axes, or leave out --suite"
            )
    return dataset


def _protocol(config: Config, suite: Suite | None, dataset: Dataset, quick: bool) -> Protocol:
    full = Recipe(normalise=suite.normalise if suite else len(dataset.info.grid) > 1)
    quick_epochs = suite.quick.epochs if suite else FILE_QUICK_EPOCHS
    preset = {"epochs": quick_epochs} if quick else {}
    recipe = full.model_copy(update=preset | config.recipe.model_dump(exclude_unset=True))
    counts = [("epochs", recipe.epochs, full.epochs)]
    if suite:
        counts.append(("training rows", dataset.train_size, suite.train_size))
        if not config.problem.validation:
            counts.append(("test rows", dataset.test_size, suite.test_size))
    cuts = [
        f"{used} {what.removesuffix('s') if used == 1 else what} instead of {usual}"
        for what, used, usual in counts
        if used != usual
    ]
    if recipe.normalise != full.normalise:
        cuts.append("normalised" if recipe.normalise else "not normalised")
    cuts += [
        f"{name.replace('_', ' ')} {value} instead of {getattr(full, name)}"
        for name, value in recipe
        if value != getattr(full, name) and name not in ("epochs", "normalise")
    ]
    if quick and suite and suite.quick_data and dataset.info.generated:
        cuts.append("data solved on a small grid")

    held_out = dataset.train_size // 10 if config.problem.validation else 0
    if config.problem.validation and not held_out:
        raise InputError(
            "--validate holds out a tenth of the training rows, so it needs 10 or more"
        )
    return Protocol(
        suite=suite.name if suite else Path(dataset.info.title).stem,
        data=dataset.info,
        train_size=dataset.train_size - held_out,
        test_size=held_out or dataset.test_size,
        validation=config.problem.validation,
        recipe=recipe,
        cuts=tuple(cuts),
    )


def _default_folder(config: Config, suite: Suite | None, protocol: Protocol) -> Path:
    """results/burgers, results/burgers-quick, or a name that no other protocol has."""
    parts = [file_name(protocol.suite)]
    plain = suite and protocol.data.generated and not protocol.validation
    adjusted = (
        config.recipe.model_fields_set or config.problem.train_size or config.problem.test_size
    )
    if plain and config.problem.preset == "quick" and not adjusted:
        parts.append("quick")
    elif protocol.cuts or not plain:
        parts += [f"{protocol.recipe.epochs}epochs", f"{protocol.train_size}rows"]
        parts += ["validation"] * protocol.validation + [digest(protocol.identity())[:6]]
    parts += [f"sweep-{file_name(name)}" for name, _ in config.rows.param]
    return Path("results") / "-".join(parts)
