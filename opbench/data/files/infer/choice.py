"""Applies the rules to a file: it has one reading, or there is a reason why it has not."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from functools import cached_property

from ....core.errors import InputError
from ..arrays import Array, chained, is_ragged, ragged
from ..contents import Contents
from ..formats import is_table
from ..layout import Field, Layout, Mask
from ..names import names_only_places
from .axes import Reading, fields_aside
from .keys import Roles, find_all, is_boolean, roles_of
from .layouts import layout_of
from .request import LETTERS, Request
from .rules import Rules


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
        for array in (one for roles in all_roles for one in roles.arrays):
            array.require_real()
            if 0 in array.shape:
                raise InputError(f"{array.path.name}: {array} does not hold samples of values")
        possible = rules.readings(all_roles)
        usual = list(filter(rules.is_usual, possible))
        left = rules.narrowed(usual)
        if not all_roles and (key := request.options.mask_key):
            (mask,) = find_all(rules.contents, [key])[:1]
            if not is_boolean(mask):
                raise Unclear(
                    f"--mask-key takes an array of true and false beside the data, and {mask} is "
                    f"none; save one, such as np.isfinite of a frame: {self.contents}"
                )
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
        elif near := left or [one for one in possible if _is_near(one)]:
            reason = f"cannot tell the axes of {_listed(near[0].fields)}"
            if near[0].lead.members:
                reason = next(rules.doubts(near[0], usual), reason)
        else:
            reason = self._misfit(all_roles[0], request)
        if any(is_table(one) and one.members and one.shape[2:] for one in all_roles[0].arrays):
            reason += ". If its columns are coordinates and fields, add a header such as `x y p`"
        raise Unclear(f"{self.contents.path.name}: {reason}")

    def _misfit(self, roles: Roles, request: Request) -> str:
        """Why these arrays have no reading with their samples first."""
        data, lead = dict.fromkeys(roles.inputs + roles.outputs), (roles.outputs or roles.inputs)[0]
        places = (one for one in self.contents.main if names_only_places(one.key))
        clouds = [one for one in places if {2, 3} & set(one.shape) and one not in data]
        clouds = [one for one in clouds if max(one.shape) not in lead.shape]
        if points := roles.points or (clouds if len(data) == 1 else ()):
            return (
                f"the number of points or samples in {_listed(points)} does not match that "
                f"of {_listed(data)}. A point has up to three components, and may not move in time"
            )
        for array in filter(is_ragged, data):
            self.contents.arrays[array.key].require_real()
        if lead.shape[:1] == (1,):
            return f"{lead} holds one sample, too few to train and to test on without overlap"
        if lead.mesh and not self.contents.files:
            return "a mesh file is one sample; give the folder that holds all the samples"
        if lead in roles.inputs and lead.hints.strip("cxyz") == "t":
            return (
                f"{lead} is a single trajectory, by the names of its dimensions; cut it into "
                "samples, since training and testing need separate ones"
            )
        if lead in roles.inputs and len(lead.long_shape) < 3:
            return (
                f"{lead} has no time axis, so it cannot be both the input and the output; name "
                "two arrays with --input-key and --output-key. If it is a single trajectory, cut "
                "it into samples, since training and testing need separate ones"
            )
        for array in (one for one in data if one.shape[:1] != lead.shape[:1] and lead.shape):
            return f"{array} has {[*array.shape, 1][0]} samples but {lead} has {lead.shape[0]}"
        if len(data) == 1 and not any(request.axes):
            return f"cannot tell the axes of {lead}"
        if len({array.shape for array in data}) == 1 or any(request.axes):
            return f"the axes that were given do not fit {_listed(data)}, as samples on one grid"
        return f"{_listed(data)} are on different grids, and must share one"


def with_aside(
    contents: Contents,
    layout: Layout,
    request: Request,
    mask_key: str | None,
    forcing_keys: Sequence[str],
) -> Layout:
    """The layout with the mask and the forcing of these keys."""
    masks = _beside(contents, [mask_key] if mask_key else (), "x", layout, request)
    if len(masks) > 1:
        raise InputError(f"--mask-key takes one array, and {mask_key} names {len(masks)}")
    for mask in (field for field in masks if "x" not in field.axes and "y" not in field.axes):
        raise InputError(
            f"{layout.path.name}: the mask {mask.key!r} {mask.shape} must have a value for each "
            f"of the {' x '.join(map(str, layout.grid))} points"
        )
    forcing = _beside(contents, forcing_keys, "t", layout, request)
    for field in (field for field in forcing if not field.frames):
        raise InputError(
            f"{layout.path.name}: the forcing {field.key!r} {field.shape} has no axis of "
            f"{layout.targets[0].size('t')} times; if it does not change, name it in --input-key"
        )
    return replace(layout, mask=Mask(**asdict(masks[0])) if masks else None, forcing=forcing)


def _beside(
    contents: Contents, keys: Sequence[str], varying: str, layout: Layout, request: Request
) -> tuple[Field, ...]:
    """These arrays on a layout's samples, points and times. They vary along one letter's axis."""
    lead, fields = max(layout.targets, key=lambda field: len(field.axes)), []
    for array in find_all(layout.arranged(contents), keys) if keys else ():
        array.require_real()
        ways = fields_aside(array, varying, lead, request)
        if len(ways) != 1:
            choices = " or ".join(way.axes for way in ways)
            fault = f"does not fit {lead.key!r} {lead.shape}, whose axes are {lead.axes}"
            fault = f"may have the axes {choices}; add one to --axes" if ways else fault
            raise InputError(f"{contents.path.name}: {array} {fault} ({LETTERS})")
        times = (lead.time, lead.frames) if "t" in ways[0].axes else (None, None)
        fields.append(Field(array.key, array.shape, ways[0].axes, *times))
    return tuple(fields)


def _is_near(reading: Reading) -> bool:
    """Whether its arrays are samples on one grid. Nearly any would pass for mere numbers."""
    return reading.letters[0] == "n" and all("x" in one.axes for one in reading.fields.values())


def _listed(arrays: Iterable[Array]) -> str:
    return " and ".join(map(str, arrays))
