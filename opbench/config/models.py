"""From the configuration to the rows of its table, with their names and what was set for each."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import PurePath
from typing import Any

from ..core.errors import InputError
from ..core.flags import values_of
from ..core.recipe import CODE_FIELDS, is_users
from ..core.record import ModelInfo, Tuning
from ..plugins.registry import Operator
from ..store.run import Trial
from .names import Given, file_stem, registered
from .options import Config, ModelEntry


@dataclass
class Row:
    """Values are as the user gave them. Only the operator's own code can tell their types."""

    operator: Operator
    name: str
    # Where the user chose one, or an alias.
    label: str | None = None
    is_relabelled: bool = field(default=False, kw_only=True)
    # What --set, --label and --param may call it besides its name.
    nicknames: frozenset[str] = frozenset()
    settings: dict[str, Any] = field(default_factory=dict)
    # For a sweep: an option, and its values.
    swept: tuple[str, list[Any]] | None = None
    # In place of the problem's.
    resolutions: tuple[int, ...] | None = None
    seeds: tuple[int, ...] | None = None
    # The users' losses and optimisers that it may use, by field and by their names in a recipe.
    recipe_code: dict[tuple[str, str], Operator] = field(default_factory=dict)
    # Its trials, and the count of parameters to size it to. Zero for neither.
    tune: int = 0
    match_parameters: int = 0
    # It is sized at the first of these resolutions that it takes.
    sized_at: tuple[int, ...] = ()
    # Which of its operator's declared sizes it starts from.
    sizes: str = "default"
    # By the name of each row of the table that it gives.
    tuned: dict[str, Tuning] = field(default_factory=dict)
    trial: Trial | None = None

    def code_of(self, info: ModelInfo) -> dict[str, Operator]:
        return {
            name: self.recipe_code[name, text] for name, text in info.recipe.users_code().items()
        }


def rows_of(
    config: Config, default_models: Sequence[str] = (), labels: Mapping[str, str] | None = None
) -> list[Row]:
    """`labels` are those that earlier commands gave, by the rows' names."""
    options = config.rows
    swept = [target.rpartition(".")[0] for target, _ in options.param if "." in target]
    defined = list(dict.fromkeys(name for name, _ in options.entries))
    models = options.models or [(None, name) for name in swept or defined or default_models]
    rows = _named(config, models)
    called = _index(rows)

    def wanted(assignments: Iterable[tuple[str, Any]], suffix: bool) -> Iterable[tuple[str, Any]]:
        """Without those for the suite, and for the study's rows that are not being run."""
        for target, value in assignments:
            name = target.rpartition(".")[0] if suffix else target
            if name in called or not (name in defined or (suffix and name == "suite")):
                yield target, value

    for settings, is_flag in ((options.usual_settings.items(), False), (options.settings, True)):
        given: dict[tuple[str, str], Any] = {}
        for target, value in wanted(settings, suffix=True):
            if is_flag or not options.models or target.rpartition(".")[0] in called:
                found, option, value = _option(target, value, called)
                if given.setdefault((found[0].name, option), value) != value:
                    raise InputError(f"--set gives {found[0].name}.{option} two values")
                for row in found:
                    row.settings[option] = value
    texts: dict[str, str] = {}
    for row in rows:
        if row.label in (None, row.name):
            row.label = (labels or {}).get(row.name, row.label)
        for name in {row.name, *row.nicknames} & options.usual_labels.keys():
            row.label = options.usual_labels[name]
    for target, text in wanted(options.label, suffix=False):
        name, text = next(
            (each for each in _readings(target, text) if each[0] in called), (target, text)
        )
        for row in _rows(name, called):
            row.label, row.is_relabelled = str(text), True
            if texts.setdefault(row.name, row.label) != row.label:
                raise InputError(f"--label gives {row.name} two values")
    for target, values in options.param:
        # A bare option is swept for every row.
        named = "." in target or any(
            each.rpartition(".")[0] in called for each, _ in _readings(target, values)
        )
        found, option, values = _option(target, values, called) if named else (rows, target, values)
        for row in found:
            if any(
                option == _option(*each, called)[1] and row in _option(*each, called)[0]
                for each in wanted(options.settings, suffix=True)
            ):
                raise InputError(f"{row.name}.{option} is given by both --set and --param")
            row.settings.pop(option, None)
            row.swept = option, values_of(f"{row.name}.{option}", values)
    for row in rows:
        _find_recipe_code(row, config)
    return rows


def _named(config: Config, models: Iterable[tuple[str | None, Given]]) -> list[Row]:
    rows: list[Row] = []
    names = [name for name, _ in config.rows.entries]
    for alias, given in models:
        if (
            isinstance(given, str)
            and given not in (*names, *registered())
            and ":" not in given
            and (near := get_close_matches(given, names, 1))
        ):
            raise InputError(f"unknown row {given!r}; did you mean {near[0]}?")
        entries = [entry for name, entry in config.rows.entries if name == given and not alias]
        found = [_defined(config, str(given), entry) for entry in entries] or [
            _plain(config, alias, config.find(given))
        ]
        if not entries:
            # Named by its path, a study's row is still that row.
            same = [
                (name, each)
                for name, each in config.rows.entries
                if name == found[0].name
                and config.find(each.source or name).file == found[0].operator.file is not None
            ]
            found = [_defined(config, *each) for each in same] or found
        if any(row.name == found[0].name for row in rows):
            raise InputError(
                f"two operators are called {found[0].name}; name them, as in "
                f"--models first={found[0].name},second={found[0].name}"
            )
        rows += found
    return rows


def _plain(config: Config, alias: str | None, operator: Operator) -> Row:
    nicknames = frozenset(
        () if alias else {operator.given, operator.attribute, file_stem(operator.name)}
    )
    options = config.rows
    return Row(
        operator,
        alias or operator.name,
        alias,
        nicknames,
        tune=options.tune or 0,
        match_parameters=options.match_parameters or 0,
        sizes=options.sizes or ("quick" if config.problem.preset == "quick" else "default"),
    )


def _defined(config: Config, name: str, entry: ModelEntry) -> Row:
    try:
        operator = config.find(entry.source or name)
    except InputError as error:
        raise InputError(f"models.{name}{'.source' * bool(entry.source)}: {error}") from error
    row = _plain(config, None if PurePath(name).name == operator.name else name, operator)
    row.nicknames |= {name}
    row.label, row.settings = entry.label or row.label, dict(entry.set)
    row.resolutions, row.seeds = entry.resolutions, entry.seeds
    row.tune = row.tune if entry.tune is None else entry.tune
    row.match_parameters = (
        row.match_parameters if entry.match_parameters is None else entry.match_parameters
    )
    row.sizes = entry.sizes or row.sizes
    row.swept = next(iter(entry.param.items()), None)
    return row


def _find_recipe_code(row: Row, config: Config) -> None:
    for name in CODE_FIELDS:
        swept = row.swept[1] if row.swept and row.swept[0] == name else []
        for text in (getattr(config.recipe, name), row.settings.get(name), *swept):
            if isinstance(text, str) and is_users(text):
                found = config.find(text, name)
                if (
                    row.recipe_code.setdefault((name, PurePath(text).name), found).file
                    != found.file
                ):
                    raise InputError(
                        f"two files are both the {name} {PurePath(text).name}; rename one"
                    )


def _index(rows: list[Row]) -> dict[str, list[Row]]:
    """The rows that each name may mean. A row's own name comes before another's nickname."""
    called: dict[str, list[Row]] = {}
    for row in rows:
        for nickname in row.nicknames:
            called.setdefault(nickname, []).append(row)
    named: dict[str, list[Row]] = {}
    for row in rows:
        named.setdefault(row.name, []).append(row)
    return called | named


def _readings(target: str, value: Any) -> Iterable[tuple[str, Any]]:
    """An assignment was split at its first equals sign, which may belong to the name."""
    yield target, value
    while isinstance(value, str) and "=" in value:
        more, _, value = value.partition("=")
        yield (target := f"{target}={more}"), value


def _option(target: str, value: Any, called: dict[str, list[Row]]) -> tuple[list[Row], str, Any]:
    known = (each for each in _readings(target, value) if each[0].rpartition(".")[0] in called)
    target, value = next(known, (target, value))
    name, dot, option = target.rpartition(".")
    if not dot:
        raise InputError(f"{target!r} should have the form operator.option, as in mcno.samples")
    return _rows(name, called), option, value


def _rows(name: str, called: dict[str, list[Row]]) -> list[Row]:
    """One, unless a study file sweeps that operator in several ways."""
    found = called.get(name, [])
    if len({row.name for row in found}) != 1:
        names = dict.fromkeys(row.name for rows in called.values() for row in rows)
        raise InputError(
            f"{name!r} names {'several' if found else 'none'} of the operators being run; "
            f"choose from {', '.join(names)}"
        )
    return found
