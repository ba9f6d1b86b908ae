"""What the user asked for: the options of `opbench run` and `opbench sweep`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError

from .errors import InputError
from .store.records import Metric

Item = TypeVar("Item")


def _listed(value: Any) -> Any:
    """A list may also be text with commas, a single item, or a mapping from aliases."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    if isinstance(value, Mapping):
        return list(value.items())
    return [value] if isinstance(value, int) or callable(value) else value


def _assigned(value: Any) -> Any:
    """A mapping may also be "name=value", or a list of those."""
    if isinstance(value, Mapping):
        return value
    assignments: dict[str, str] = {}
    for text in [value] if isinstance(value, str) else value:
        name, equals, rest = str(text).partition("=")
        if not equals:
            raise ValueError(f"should have the form name=value, not {text!r}")
        if assignments.setdefault(name.strip(), rest) != rest:
            raise ValueError(f"gives {name} two values")
    return assignments


Listed = Annotated[tuple[Item, ...], BeforeValidator(_listed), Field(min_length=1)]
Assignments = Annotated[dict[str, Any], BeforeValidator(_assigned)]
GivenOperator = str | Callable[..., Any]


class Request(BaseModel):
    """None leaves the choice to the suite, the preset or the data file."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    suite: str | None = None
    preset: Literal["paper", "quick"] = "paper"
    models: Listed[GivenOperator | tuple[str, GivenOperator]] | None = None
    resolutions: Listed[PositiveInt] | None = None
    seeds: Listed[Annotated[int, Field(ge=0, lt=2**32)]] = (0,)
    epochs: PositiveInt | None = None
    train_size: PositiveInt | None = None
    test_size: PositiveInt | None = None
    validation: bool = Field(default=False, alias="validate")
    normalise: bool | None = None
    settings: Assignments = Field(default={}, alias="set")
    label: Assignments = {}
    # For a sweep: one option, with its values.
    param: Assignments = {}

    data: Path | None = None
    test_data: Path | None = None
    input_key: str | None = None
    output_key: str | None = None
    axes: str | None = None
    output_axes: str | None = None
    times: Annotated[tuple[int, int], BeforeValidator(_listed)] | None = None
    periodic: bool | None = None

    device: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    engine: Literal["tuned", "eager"] = "tuned"
    jobs: Annotated[int, Field(ge=1, le=256)] | None = None
    slurm: bool = False
    partition: str | None = None
    time_limit: PositiveInt = 240
    gpus: Literal[0, 1] = 0
    cpus: PositiveInt = 2

    metric: Metric = "rel_l2"
    out: Path | None = None
    dry_run: bool = False

    def command(self) -> tuple[str, ...]:
        """The command line that asks for the same results, wherever they are computed."""
        words = ["opbench", "sweep" if self.param else "run"]
        placement = {"jobs", "slurm", "partition", "time_limit", "gpus", "cpus", "out", "dry_run"}
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            if value == field.default or name in placement:
                continue
            option = (field.alias or name).replace("_", "-")
            if isinstance(value, bool):
                words.append(f"--{'' if value else 'no-'}{option}")
            elif isinstance(value, dict):
                for key, item in value.items():
                    words += [f"--{option}", f"{key}={_spelled(item)}"]
            elif name == "models":
                words += ["--models", ",".join(_spelled(each, "=") for each in value)]
            else:
                words += [f"--{option}", _spelled(value)]
        return tuple(words)


def _spelled(value: Any, separator: str = ",") -> str:
    if isinstance(value, tuple | list):
        return separator.join(map(_spelled, value))
    if callable(value):
        return f"<{getattr(value, '__name__', 'callable')}>"
    return str(value)


def parse_request(options: Mapping[str, Any]) -> Request:
    try:
        return Request(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
    name = str(first["loc"][0])
    if first["type"] == "extra_forbidden":
        known = (field.alias or key for key, field in Request.model_fields.items())
        raise InputError(f"unknown option {name!r}; choose from {', '.join(known)}")
    problem = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if first["type"] == "too_short":
        problem = "should name at least one"
    elif first["type"] not in ("value_error", "missing"):
        problem += f", not {first['input']!r}"
    raise InputError(f"--{name.replace('_', '-')} {problem}")
