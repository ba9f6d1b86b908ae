"""Lists a file's readings as options. Each is tried on the first samples before it is offered."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from operator import itemgetter
from typing import Any

import numpy as np

from ....config.options import flag_word
from ....core.errors import InputError
from ..arrays import Array
from ..contents import Contents
from ..layout import Field, Layout
from .axes import Reading
from .choice import Chooser, with_aside
from .keys import is_boolean, roles_of
from .layouts import layout_of
from .request import LETTERS, NO_POINTS, Request
from .rules import Rules
from .trajectories import with_time_step

MOST_OFFERED, MOST_TRIED, TRIED_SAMPLES = 8, 40, 4
MOST_TRIED_VALUES, MOST_DEVICES = 2**22, 8
OPTIONS = ("points_key", "input_key", "output_key", "mask_key", "axes", "output_axes")


def with_offers(reason: str, chooser: Chooser, request: Request) -> str:
    """The reason why a file was not read, and its readings that work, the likeliest first."""
    found: dict[Layout, list[str]] = {}
    faults, worst = [], np.inf
    ranked = sorted(_ranked(chooser, request), key=itemgetter(0))
    for (oddness, *_), reading, variant in ranked[:MOST_TRIED]:
        if oddness > worst or len(found) == MOST_OFFERED:
            break
        try:
            layout = layout_of(reading, chooser.rules(variant).contents, variant)
            whole = _tried(layout, chooser, variant)
        except InputError as error:
            faults += [error] if oddness < 2 else []
            # Odd readings would only hide why a usual one fails.
            worst = min(worst, 1) if faults else worst
            continue
        if whole not in found and (words := _selecting(layout, reading, chooser, variant)):
            found[whole] = words
            # Odd axes are worth listing only as long as the axes are all that is unclear.
            keys = {(one.is_chained, *(field.key for field in one.fields)) for one in found}
            worst = min(worst, max(oddness, len(keys) == 1))
    if not found:
        return f"{reason}. The likeliest reading fails: {faults[0]}" if faults else reason
    flags = dict.fromkeys(flag for words in found.values() for flag in words[::2])
    legend = f" ({LETTERS})" if "--axes" in flags else ""
    lines = (f"\n  {_described(one)}\n    {shlex.join(words)}" for one, words in found.items())
    return f"{reason}. Choose a reading with {', '.join(flags)}{legend}:{''.join(lines)}"


def _variants(contents: Contents, request: Request) -> Iterator[Request]:
    """The request as it is, with a boolean array as its mask, and with two axes of samples."""
    yield request
    chosen = {array for roles in roles_of(contents, request) for array in roles.arrays}
    if not request.options.mask_key:
        masks = [array for array in contents.main if is_boolean(array) and array not in chosen]
        yield from (request.with_options(mask_key=array.key) for array in masks[:2])
    # Files may hold several samples each, and a solver may keep an axis for its devices.
    may_be_chained = any(
        array.members
        or (array.shape[3:] and array.shape[0] <= MOST_DEVICES and "t" not in array.hints[:2])
        for array in contents.main
        if not array.axes
    )
    # A key that names one member of a stack is gone once the members are joined.
    if may_be_chained and not request.is_chained and chosen <= set(contents.arrays.values()):
        yield request.with_options(axes=("nn",), output_axes=())


def _ranked(chooser: Chooser, request: Request) -> Iterator[tuple[Any, Reading, Request]]:
    """Every reading with its request, behind a sort key that starts with how odd it is."""
    for variant in _variants(chooser.rules(request).contents, request):
        rules = chooser.rules(variant)
        usual = roles_of(rules.contents, variant)
        # Where the user's axes fit no reading, others are offered in their place.
        free = replace(rules, request=variant.with_options(axes=(), output_axes=()))
        for roles in roles_of(rules.contents, variant, widely=True):
            if any(array.fault or 0 in array.shape for array in roles.arrays):
                continue
            for reading in rules.readings([roles]) or free.readings([roles]):
                used = sum("n" in field.axes for field in reading.all_fields.values())
                grid, is_turned = reading.grid, reading.is_turned
                order = variant.is_chained, not variant.options.mask_key, -used, is_turned
                shape = len(set(grid)) - len(grid), -len(grid)
                yield (_oddness(reading, free, roles in usual), *order, *shape), reading, variant


def _oddness(reading: Reading, rules: Rules, has_usual_keys: bool) -> int:
    """One for each convention that the output breaks, and two for anything more far-fetched."""
    faulty, fields = rules.objections(reading), reading.all_fields
    unlike = [array for array in faulty if fields[array].axes != reading.field.axes]
    oddness = faulty.count(reading.lead) + 2 * len(unlike)
    if has_usual_keys:
        return oddness + 2 * (oddness > 0 and any(rules.strays(reading)))
    lacks_samples = any("n" not in field.axes for field in reading.fields.values())
    return oddness + 2 * (lacks_samples or any(rules.strays(reading)))


def _tried(layout: Layout, chooser: Chooser, request: Request) -> Layout:
    """The layout with its mask and forcing. Refuses it unless its first samples can be used."""
    contents, options = chooser.contents, request.options
    if layout.samples < 2 or 0 < layout.frames < request.fewest_frames:
        raise InputError(f"it has too few {'frames' if layout.samples > 1 else 'samples'}")
    if not options.uneven_times:
        with_time_step((contents, contents), layout, None)
    layout = with_aside(contents, layout, request, options.mask_key, options.forcing_key)
    # The caller chooses the channels, and refuses samples that are too large.
    short, numbers = layout.thinned(3), np.arange(min(layout.samples, TRIED_SAMPLES))
    if options.channels or short.sample_values > MOST_TRIED_VALUES:
        return layout
    inputs = set()
    for _, pairs in short.blocks(contents, numbers):
        inputs |= {sample.tobytes() for sample in pairs.inputs}
        if not all(np.isfinite(values).all() for values in pairs):
            raise InputError("its first samples hold NaN, a fill value or infinity")
        if not (options.skip_zero_targets or all(sample.any() for sample in pairs.targets)):
            raise InputError("a target is zero everywhere, which needs --skip-zero-targets")
    if layout.has_only_points and len(inputs) == 1:
        raise InputError("the points are its only input, and are the same in its first samples")
    return layout


def _selecting(layout: Layout, reading: Reading, chooser: Chooser, request: Request) -> list[str]:
    """The fewest options under which the file is read with this layout. Empty if none do that."""
    roles, outputs, joined = reading.roles, reading.outputs, "n" if request.is_chained else ""
    inputs = outputs if reading.start else roles.inputs or roles.points
    given = [array for array in inputs + roles.points if array not in outputs]

    def letters(arrays: Sequence[Array]) -> tuple[str, ...]:
        found = (reading.all_fields[array].axes for array in arrays)
        return tuple(dict.fromkeys(joined + axes if axes[:1] == "n" else axes for axes in found))

    def keys(arrays: Sequence[Array]) -> tuple[str, ...]:
        found = tuple(array.key for array in arrays)
        # A key with a comma needs an option to itself.
        return found if any("," in key for key in found) else (",".join(found),)

    sides = [((), ()), ([reading.lead], ()), ([*outputs, *given], ()), (given, outputs)]
    of_axes = [{"axes": letters(one), "output_axes": letters(other)} for one, other in sides]
    of_keys = [{}, {"input_key": keys(inputs), "output_key": keys(outputs)}]
    of_points = [{}, {"points_key": keys(roles.points) if roles.points else NO_POINTS}]
    # Axes that the user gave must be replaced, and not merely left out.
    for axes, named, points in product(of_axes[any(request.axes) :], of_keys, of_points):
        tried = request.with_options(**axes, **named, **points)
        with suppress(InputError):
            if chooser.layout(tried) == layout:
                return list(_words(tried))
    return []


def _words(request: Request) -> Iterator[str]:
    for name in OPTIONS:
        value = getattr(request.options, name) or ()
        value = ",".join(value) if value and name.endswith("axes") else value
        for text in [value] if isinstance(value, str) else value:
            yield from (flag_word(name), text)


def _described(layout: Layout) -> str:
    def one(field: Field) -> str:
        has_channels = field.size("c") > 1 and field not in layout.points
        channels = f" in {field.size('c')} channels" if has_channels else ""
        return f"{field.key!r}{channels}{'' if field.time is None else f' at time {field.time}'}"

    def named(fields: Sequence[Field]) -> str:
        return " and ".join(map(one, fields))

    where = f"{layout.samples} samples of {' x '.join(map(str, layout.grid))} points"
    where += f" at {named(layout.points)}" if layout.points else ""
    where += f", scored where {layout.mask.key!r} is true" if layout.mask else ""
    if not layout.frames:
        return f"{where}: from {named(layout.inputs) or 'these points'} to {named(layout.targets)}"
    static = f", given {named(layout.inputs)}" if layout.inputs else ""
    return f"{where}: {layout.frames} frames of {named(layout.targets)}{static}"
