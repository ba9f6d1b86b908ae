"""Applies the rules to a file: it has one reading, or there is a reason why it has not."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from ....core.errors import InputError
from ..arrays import Array, chained, is_ragged, ragged
from ..contents import Contents
from ..layout import Field, Layout
from .axes import axes_beside
from .keys import Roles, find_all, roles_of
from .layouts import layout_of
from .request import LETTERS, Request
from .rules import Rules, is_odd_beside


class Unclear(InputError):
    """The file has no reading or several, and other options may settle that."""


class Chooser:
    """Reads one file under any number of requests."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self._loose = replace(contents, arrays=ragged(contents.arrays))

    @cached_property
    def _chained(self) -> Contents:
        return replace(self.contents, arrays=ragged(chained(self.contents.arrays)))

    def rules(self, request: Request) -> Rules:
        return Rules(self._chained if request.is_chained else self._loose, request)

    def layout(self, request: Request) -> Layout:
        """The layout of the only reading that the request leaves. Raises `Unclear` otherwise."""
        rules = self.rules(request)
        all_roles = roles_of(rules.contents, request)
        for array in (one for roles in all_roles for side in roles[:3] for one in side):
            array.require_real()
            if 0 in array.shape:
                raise InputError(f"{array.path.name}: {array} does not hold samples of values")
        possible = rules.readings(all_roles)
        usual = list(filter(rules.is_usual, possible))
        left = rules.narrowed(usual)
        if not all_roles or len({reading.roles[:3] for reading in left}) > 1:
            raise Unclear(
                "cannot tell the input, the output and any coordinates, which --input-key, "
                f"--output-key and --points-key name: {self.contents}"
            )
        if len(left) == 1:
            if not (reason := next(rules.doubts(left[0], usual), None)):
                return layout_of(left[0], rules.contents, request)
        elif len(left) == 2 and left[1].start and not left[0].start:
            reason = f"{left[1].start} may be a static field, or only the start of {left[1].lead}"
        elif left or any(
            one.letters[0] == "n"
            and len(one.fields) == sum("x" in field.axes for field in one.fields.values())
            for one in possible
        ):
            reason = f"cannot tell the axes of {_listed((left or possible)[0].fields)}"
        else:
            reason = self._misfit(all_roles[0], request)
        raise Unclear(f"{self.contents.path.name}: {reason}")

    def _misfit(self, roles: Roles, request: Request) -> str:
        """Why these arrays have no reading with their samples first."""
        data, lead = dict.fromkeys(roles.inputs + roles.outputs), (roles.outputs or roles.inputs)[0]
        if roles.points:
            return (
                f"the number of points or samples in {_listed(roles.points)} does not match that "
                f"of {_listed(data)}. A point has up to three components, and may not move in time"
            )
        for array in filter(is_ragged, data):
            self.contents.arrays[array.key].require_real()
        if lead in roles.inputs and len(lead.long_shape) < 3:
            return (
                f"{lead} has no time axis, so it cannot be both the input and the output, and it "
                f"does not match any coordinates: {self.contents}. Name two arrays with "
                "--input-key and --output-key or, if it is a single trajectory, cut it into samples"
            )
        for array in (one for one in data if one.shape[:1] != lead.shape[:1] and lead.shape):
            return f"{array} has {[*array.shape, 1][0]} samples but {lead} has {lead.shape[0]}"
        if len(data) == 1 and not any(request.axes):
            return f"cannot tell the axes of {lead}"
        if len({array.shape for array in data}) == 1 or any(request.axes):
            return f"the axes that were given do not fit {_listed(data)}, as samples on one grid"
        return f"{_listed(data)} are on different grids, and must share one"


def field_beside(
    contents: Contents, keys: str | Sequence[str], layout: Layout, request: Request
) -> tuple[Field, ...]:
    """The arrays of --mask-key or --forcing-key, on a layout's samples, points and times."""
    lead, fields = max(layout.targets, key=lambda field: len(field.axes)), []
    # A mask, of which there is one, varies in space. A forcing varies in time.
    varying, keys = ("x", [keys]) if isinstance(keys, str) else ("t", keys)
    for array in find_all(layout.arranged(contents), keys):
        array.require_real()
        ways = [Field(array.key, array.shape, axes) for axes in axes_beside(array, lead, request)]
        ways = [way for way in ways if way.size("t") in (1, lead.size("t"))]
        ways = [
            way for way in ways if request.tells(array, way.axes) or not is_odd_beside(way, lead)
        ]
        ways = [way for way in ways if varying in way.axes] or ways
        ways = [way for way in ways if way.axes == lead.axes] or ways
        if len(ways) != 1:
            choices = " or ".join(way.axes for way in ways)
            fault = (
                f"may have the axes {choices}; add one to --axes"
                if ways
                else (f"does not fit {lead.key!r} {lead.shape}, whose axes are {lead.axes}")
            )
            raise InputError(f"{contents.path.name}: {array} {fault} ({LETTERS})")
        times = (lead.time, lead.frames) if "t" in ways[0].axes else (None, None)
        fields.append(Field(array.key, array.shape, ways[0].axes, *times))
    return tuple(fields)


def _listed(arrays: Iterable[Array]) -> str:
    return " and ".join(map(str, arrays))
