"""From a request to the data, protocol, resolutions and folder that all its runs share."""

from dataclasses import dataclass, fields
from pathlib import Path

from ..config import Request
from ..data.dataset import Dataset, stride_for, strides
from ..data.files.pairs import FileDataset, FileOptions, open_files
from ..errors import InputError
from ..store.layout import file_name
from ..store.protocol import Protocol, Recipe
from ..store.storage import digest
from ..suites import SUITES, Suite, suite_named

# Where there is no suite to say.
FILE_MODELS = ("mcno", "fno", "linear")
FILE_QUICK_EPOCHS = 20


@dataclass(frozen=True)
class Setting:
    source: Dataset
    protocol: Protocol
    resolutions: tuple[int, ...]
    # The resolutions at which every trained model is scored.
    transfer: tuple[int, ...]
    default_models: tuple[str, ...]
    folder: Path


def setting_for(request: Request) -> Setting:
    suite = _suite(request)
    quick = request.preset == "quick"
    source = _source(request, suite, quick)
    protocol = _protocol(request, suite, source, quick)

    possible = strides(source.info)
    offered = [size for size in suite.resolutions if size in possible] if suite else []
    if isinstance(source, FileDataset) and not offered:
        offered = list(source.default_resolutions())
    if quick and suite and set(suite.quick.resolutions) <= set(possible):
        default = list(suite.quick.resolutions)
        offered = sorted({*offered, *default})
    else:
        default = offered[:2] if quick else offered
    resolutions = sorted(set(request.resolutions or (default[:1] if request.param else default)))
    for resolution in resolutions:
        stride_for(source.info, resolution)
        if isinstance(source, FileDataset):
            source.check_resolution(resolution)

    return Setting(
        source=source,
        protocol=protocol,
        resolutions=tuple(resolutions),
        transfer=tuple(offered),
        default_models=(suite.quick if quick else suite).models if suite else FILE_MODELS,
        folder=request.out or _default_folder(request, suite, protocol),
    )


def _suite(request: Request) -> Suite | None:
    if request.suite is None and request.data is None:
        raise InputError(f"give --suite ({', '.join(SUITES)}) or --data FILE")
    return None if request.suite is None else suite_named(request.suite)


def _source(request: Request, suite: Suite | None, quick: bool) -> Dataset:
    train_size, test_size = request.train_size, request.test_size
    file_options = {field.name: getattr(request, field.name) for field in fields(FileOptions)}
    if suite:
        sizes = suite.quick if quick else suite
        train_size, test_size = train_size or sizes.train_size, test_size or sizes.test_size
        if request.data is None:
            for name, value in file_options.items():
                if value is not None:
                    raise InputError(f"--{name.replace('_', '-')} needs --data")
            return suite.source(train_size=train_size, test_size=test_size, quick=quick)
        if request.periodic is None:
            file_options["periodic"] = suite.periodic
    source = open_files(
        FileOptions(**file_options),
        train_size=train_size,
        test_size=test_size,
        read_test=not request.validation,
        resolutions=request.resolutions,
    )
    if suite:
        expected = len(suite.source(train_size=1, test_size=1).info.grid)
        if len(source.info.grid) != expected:
            raise InputError(
                f"the suite {suite.name} is {expected}-D, and {source.info.title} was read as "
                f"{len(source.info.grid)}-D; give --axes, or leave out --suite"
            )
    return source


def _protocol(request: Request, suite: Suite | None, source: Dataset, quick: bool) -> Protocol:
    full = Recipe(normalise=suite.normalise if suite else len(source.info.grid) > 1)
    quick_epochs = suite.quick.epochs if suite else FILE_QUICK_EPOCHS
    recipe = Recipe(
        epochs=request.epochs or (quick_epochs if quick else full.epochs),
        normalise=full.normalise if request.normalise is None else request.normalise,
    )
    counts = [("epochs", recipe.epochs, full.epochs)]
    if suite:
        counts.append(("training rows", source.train_size, suite.train_size))
        if not request.validation:
            counts.append(("test rows", source.test_size, suite.test_size))
    cuts = [
        f"{used} {what.removesuffix('s') if used == 1 else what} instead of {usual}"
        for what, used, usual in counts
        if used != usual
    ]
    if recipe.normalise != full.normalise:
        cuts.append("normalised" if recipe.normalise else "not normalised")
    if quick and suite and suite.quick_data and source.info.generated:
        cuts.append("data solved on a small grid")

    held_out = source.train_size // 10 if request.validation else 0
    if request.validation and not held_out:
        raise InputError(
            "--validate holds out a tenth of the training rows, so it needs 10 or more"
        )
    return Protocol(
        suite=suite.name if suite else Path(source.info.title).stem,
        data=source.info,
        train_size=source.train_size - held_out,
        test_size=held_out or source.test_size,
        validation=request.validation,
        recipe=recipe,
        cuts=tuple(cuts),
    )


def _default_folder(request: Request, suite: Suite | None, protocol: Protocol) -> Path:
    """results/burgers, results/burgers-quick, or a name that no other protocol has."""
    parts = [file_name(protocol.suite)]
    plain = suite and protocol.data.generated and not protocol.validation
    adjusted = request.epochs, request.train_size, request.test_size, request.normalise
    if plain and request.preset == "quick" and adjusted == (None,) * 4:
        parts.append("quick")
    elif protocol.cuts or not plain:
        parts += [f"{protocol.recipe.epochs}epochs", f"{protocol.train_size}rows"]
        parts += ["validation"] * protocol.validation + [digest(protocol.identity())[:6]]
    parts += [f"sweep-{file_name(name)}" for name in request.param]
    return Path("results") / "-".join(parts)
