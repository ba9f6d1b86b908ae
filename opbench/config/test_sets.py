"""The further test sets that `--test NAME.KEY=VALUE` asks for."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from ..core.flags import listed
from ..core.scores import TEST

# The name of a suite's standard shifted set, and the word that asks for no further sets.
SHIFTED, NONE = "shifted", "none"
KEYS = "suite.OPTION, data, noise or horizon"
MOST_IN_FAMILY = 100

# By a test set's name, each of its keys with a list of values. Several values make a family.
Tests = dict[str, dict[str, list[Any]]]


@dataclass(frozen=True)
class TestSpec:
    """One further test set, as it was asked for."""

    # Or pytest would collect it from a test that imports it.
    __test__ = False

    # The NAME of --test, which all sets of a family share.
    family: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    # The key in which the sets of its family differ, if there are several.
    varied: str | None = None

    @property
    def name(self) -> str:
        """Its name in records: "noisy", or "noisy[noise=0.01]" in a family."""
        if not self.varied:
            return self.family
        value = self.settings[self.varied]
        return (
            f"{self.family}[{self.varied}={Path(value).name if self.varied == 'data' else value}]"
        )

    @property
    def is_standard(self) -> bool:
        """Whether it is the suite's own shifted set, with any noise or horizon on top."""
        return self.family == SHIFTED and not (self.suite_settings or self.data)

    @property
    def suite_settings(self) -> dict[str, Any]:
        own = (pair for pair in self.settings.items() if pair[0].startswith("suite."))
        return {key.removeprefix("suite."): value for key, value in own}

    @property
    def data(self) -> Path | None:
        return Path(self.settings["data"]) if "data" in self.settings else None

    @property
    def noise(self) -> float:
        return self.settings.get("noise", 0.0)

    @property
    def horizon(self) -> int | None:
        return self.settings.get("horizon")


def specs_of(tests: Tests) -> Iterator[TestSpec]:
    """Each test set, with a family's in the order of its values."""
    for name, keys in tests.items():
        if name == NONE:
            continue
        settings = {key: values[0] for key, values in keys.items()}
        if varied := next((key for key, values in keys.items() if len(values) > 1), None):
            yield from (TestSpec(name, settings | {varied: one}, varied) for one in keys[varied])
        else:
            yield TestSpec(name, settings)


def joined(earlier: Tests, later: Tests) -> Tests:
    """The sets of both. A later set replaces one of its name, and "none" all the earlier ones."""
    return later if NONE in later else earlier | later


def parsed_tests(given: Any) -> Tests:
    """Test sets from texts of the form NAME.KEY=VALUE, or from tables. Raises `ValueError`."""
    tests: Tests = {}
    for target, value in _assignments(given):
        name, _, key = target.partition(".")
        if name in (TEST, "ensemble", "in steps", "") or set(name) & set("=[/"):
            raise ValueError(f"cannot call a test set {name!r}; choose another name")
        keys = tests.setdefault(name, {})
        if name in (SHIFTED, NONE) and not key and value in (None, True):
            continue
        if not key or value is None or name == NONE:
            raise ValueError(
                f"should be {SHIFTED}, {NONE} or NAME.KEY=VALUE, as in noisy.noise=0.01, "
                f"not {target!r}"
            )
        values = _values(target, key, value)
        if keys.setdefault(key, values) != values:
            raise ValueError(f"gives {target} twice; for a family, write {target}=A,B")
    for name, keys in tests.items():
        _check(name, keys)
    return tests


def _assignments(given: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted target with its value, or with None if it has none."""
    if isinstance(given, Mapping):
        for name, value in given.items():
            if isinstance(value, Mapping) and value:
                yield from _assignments(value, f"{prefix}{name}.")
            else:
                yield f"{prefix}{name}", None if isinstance(value, Mapping) else value
    elif isinstance(given, list | tuple):
        for item in given:
            yield from _assignments(item)
    else:
        target, equals, value = str(given).partition("=")
        yield target.strip(), value if equals else None


def _values(target: str, key: str, value: Any) -> list[Any]:
    """A key's values, each once and in its proper type."""
    value = to_jsonable_python(value, fallback=lambda array: array.tolist())
    if key == "data":
        is_one = isinstance(value, str) and Path(value).expanduser().exists()
        values = [value] if is_one else value if isinstance(value, list) else listed(str(value))
        values = [str(Path(str(one)).expanduser()) for one in values]
    elif key in ("noise", "horizon") or (key.startswith("suite.") and key != "suite."):
        values = _typed(value) if isinstance(value, str) else value
        values = values if isinstance(values, list) else [values]
    else:
        raise ValueError(f"{target} has no such key; KEY is {KEYS}")
    if key == "noise":
        if not all(type(one) in (int, float) and 0 <= one < math.inf for one in values):
            raise ValueError(f"{target} should be a number of 0 or more, not {value!r}")
        values = list(map(float, values))
    if key == "horizon" and not all(type(one) is int and one > 0 for one in values):
        raise ValueError(f"{target} should be a whole number of 1 or more, not {value!r}")
    if not 0 < len(values) <= MOST_IN_FAMILY:
        raise ValueError(f"{target} should have from 1 to {MOST_IN_FAMILY} values")
    return [one for place, one in enumerate(values) if one not in values[:place]]


def _typed(text: str) -> list[Any]:
    """The values between a text's commas. A list in brackets is one value."""
    with suppress(ValueError):
        return json.loads(f"[{text}]")
    return [_number_or_text(item) for item in listed(text)]


def _number_or_text(text: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _check(name: str, keys: dict[str, list[Any]]) -> None:
    """Refuse keys that do not go together."""
    if len(varied := [key for key, values in keys.items() if len(values) > 1]) > 1:
        raise ValueError(
            f"{name} has several values of both {varied[0]} and {varied[1]}; a family varies one "
            "key, so give each value of the other its own NAME"
        )
    if "data" in keys and (options := [key for key in keys if key.startswith("suite.")]):
        raise ValueError(
            f"{name}.{options[0]} changes generated data, so it does not go with {name}.data"
        )
    files = [Path(file).name for file in keys.get("data", ())]
    if len(set(files)) < len(files):
        raise ValueError(f"{name}.data has two files of one name; give each its own NAME")
