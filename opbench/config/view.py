"""How results are shown. Nothing here changes a number."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, Field

from ..core.io import Frozen

Item = TypeVar("Item")
# A user's script may give a list, which is kept as a tuple.
Several = Annotated[Sequence[Item], AfterValidator(tuple)]


class Quoted(Frozen):
    """Another paper's figures. They are marked as quoted, and never ranked."""

    label: str
    # A BibTeX key of the user's own bibliography.
    cite: str | None = None
    # By problem.
    errors: dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]]


class View(Frozen):
    """Which models a report shows, and how.

    Models are named as `--set` names them: in full, by alias, or by their file's stem.
    """

    # Only these models, in this order. Empty for all.
    models: Several[str] = ()
    # Without `models`, these come first, in this order. Names that no model has are passed over.
    order: Several[str] = ()
    labels: dict[str, str] = {}
    # By a model's name: what LaTeX shows in place of its label. The only text that is not escaped.
    latex: dict[str, str] = {}
    highlight: Several[str] = ()
    # Decimals of an error.
    digits: Annotated[int, Field(ge=1, le=12)] | None = None
    # Of the main table. Empty for time and error.
    columns: Several[Literal["error", "time", "plain_time", "parameters"]] = ()
    # By their names in records. The first leads the main table. Empty for rel_l2 alone.
    metrics: Several[str] = ()
    # "paper" keeps the main table to the MCNO paper's operators and the user's, at the lowest seed.
    layout: Literal["all", "paper"] = "all"
    # By problem: the heading of its column in an overview.
    problem_labels: dict[str, str] = {}
    # The model from which every other's difference is given.
    against: str | None = None
    quoted: Several[Quoted] = ()


AS_RECORDED = View()
