"""From the configuration to the rows of its table, with their names and what was set for each."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..config import RowOptions
from ..errors import InputError
from ..registry import Given, Operator, file_stem, find_operator


@dataclass
class Row:
    """Values are as the user gave them. Only the operator's own code can tell their types."""

    operator: Operator
    name: str
    # Where the user chose one, or an alias.
    label: str | None = None
    # What --set, --label and --param may call it besides its name.
    nicknames: frozenset[str] = frozenset()
    settings: dict[str, Any] = field(default_factory=dict)
    # For a sweep: an option, and its values.
    swept: tuple[str, list[Any]] | None = None


def rows_of(options: RowOptions, default_models: Sequence[str] = ()) -> list[Row]:
    swept = [target.rpartition(".")[0] for target, _ in options.param]
    rows = _named(options.models or [(None, name) for name in swept or default_models])
    called = _index(rows)
    for target, value in options.settings:
        row, option, value = _option(target, value, called)
        if row.settings.setdefault(option, value) != value:
            raise InputError(f"--set gives {row.name}.{option} two values")
    labels: dict[str, str] = {}
    for target, text in options.label:
        name, text = next(
            (each for each in _readings(target, text) if each[0] in called), (target, text)
        )
        row = _row(name, called)
        row.label = str(text)
        if labels.setdefault(row.name, row.label) != row.label:
            raise InputError(f"--label gives {row.name} two values")
    for target, values in options.param:
        row, option, values = _option(target, values, called)
        if option in row.settings:
            raise InputError(f"{row.name}.{option} is given by both --set and --param")
        row.swept = option, _values(f"{row.name}.{option}", values)
    return rows


def _named(models: Iterable[tuple[str | None, Given]]) -> list[Row]:
    rows: dict[str, Row] = {}
    for alias, given in models:
        operator = find_operator(given)
        nicknames = frozenset({operator.given, operator.attribute, file_stem(operator.name)})
        row = (
            Row(operator, alias, alias) if alias else Row(operator, operator.name, None, nicknames)
        )
        if rows.setdefault(row.name, row) is not row:
            raise InputError(
                f"two operators are called {row.name}; name them, as in "
                f"--models first={row.name},second={row.name}"
            )
    return list(rows.values())


def _index(rows: list[Row]) -> dict[str, list[Row]]:
    """The rows that each name may mean. A row's own name comes before another's nickname."""
    called: dict[str, list[Row]] = {}
    for row in rows:
        for nickname in row.nicknames:
            called.setdefault(nickname, []).append(row)
    return called | {row.name: [row] for row in rows}


def _readings(target: str, value: Any) -> Iterable[tuple[str, Any]]:
    """An assignment was split at its first equals sign, which may belong to the name."""
    yield target, value
    while isinstance(value, str) and "=" in value:
        more, _, value = value.partition("=")
        yield (target := f"{target}={more}"), value


def _option(target: str, value: Any, called: dict[str, list[Row]]) -> tuple[Row, str, Any]:
    known = (each for each in _readings(target, value) if each[0].rpartition(".")[0] in called)
    target, value = next(known, (target, value))
    name, dot, option = target.rpartition(".")
    if not dot:
        raise InputError(f"{target!r} should have the form operator.option, as in mcno.samples")
    return _row(name, called), option, value


def _row(name: str, called: dict[str, list[Row]]) -> Row:
    found = called.get(name, [])
    if len(found) != 1:
        names = dict.fromkeys(row.name for rows in called.values() for row in rows)
        raise InputError(
            f"{name!r} names {'several' if found else 'none'} of the operators being run; "
            f"choose from {', '.join(names)}"
        )
    return found[0]


def _values(target: str, values: Any) -> list[Any]:
    if isinstance(values, str):
        try:
            # So that a list can be one value, as in [8,16],[4].
            listed = json.loads(f"[{values}]")
        except ValueError:
            return values.split(",")
        values = [each if isinstance(each, str) else json.dumps(each) for each in listed]
    if not (isinstance(values, list) and values):
        raise InputError(f"--param {target} should be a list of values")
    return values
