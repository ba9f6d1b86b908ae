"""Lists a file's readings as options. Each is tried on the first samples before it is offered."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import islice, product
from typing import Any

import numpy as np

from ....config.options import flag_word
from ....core.errors import InputError
from ..arrays import Array
from ..layout import Field, Layout, Mask
from .axes import Reading
from .choice import Chooser, field_beside
from .keys import is_boolean, roles_of
from .layouts import layout_of
from .request import LETTERS, NO_POINTS, Request
from .trajectories import with_time_step

MOST_OFFERED, MOST_TRIED, TRIED_SAMPLES = 8, 40, 4
MOST_DEVICES = 8
OPTIONS = ("points_key", "input_key", "output_key", "mask_key", "axes", "output_axes")


def with_offers(reason: str, chooser: Chooser, request: Request) -> str:
    """The reason why a file was not read, and its readings that work, the likeliest first."""
    found: dict[Layout, list[str]] = {}
    faults, worst = [], np.inf
    for (oddness, *_), reading, variant in sorted(
        _ranked(chooser, request), key=lambda one: one[0]
    )[:MOST_TRIED]:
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
            found[whole], worst = words, min(worst, max(oddness, 1))
    if not found:
        return f"{reason}. The likeliest reading fails: {faults[0]}" if faults else reason
    flags = dict.fromkeys(flag for words in found.values() for flag in words[::2])
    legend = f" ({LETTERS})" if "--axes" in flags else ""
    lines = (f"\n  {_described(one)}\n    {shlex.join(words)}" for one, words in found.items())
    return f"{reason}. Choose a reading with {', '.join(flags)}{legend}:{''.join(lines)}"


def _ranked(chooser: Chooser, request: Request) -> Iterator[tuple[Any, Reading, Request]]:
    """Every reading with its request, behind a sort key that starts with how odd it is."""
    contents = chooser.rules(request).contents
    variants, usual = [request], roles_of(contents, request)
    if not request.options.mask_key:
        unread = (
            one
            for one in contents.main
            if not any(one in roles.inputs + roles.outputs for roles in usual)
        )
        variants += [
            request.with_options(mask_key=one.key) for one in islice(filter(is_boolean, unread), 2)
        ]
    # Samples may lie on two axes: in a few files, or after an axis for the solver's devices.
    may_be_chained = (
        one.members or (one.shape[3:] and one.shape[0] <= MOST_DEVICES)
        for one in contents.main
        if not one.axes
    )
    if not request.is_chained and any(may_be_chained):
        variants.append(request.with_options(axes=("nn",), output_axes=()))
    for variant in variants:
        rules = chooser.rules(variant)
        # Where the user's axes fit no reading, others are offered in their place.
        free = replace(rules, request=variant.with_options(axes=(), output_axes=()))
        for roles in roles_of(rules.contents, variant, widely=True):
            if any(array.fault or 0 in array.shape for side in roles[:3] for array in side):
                continue
            for reading in rules.readings([roles]) or free.readings([roles]):
                faulty, axes = free.objections(reading), reading.field.axes
                oddness = faulty.count(reading.lead) + 2 * sum(
                    reading.all_fields[one].axes != axes for one in faulty
                )
                if roles not in usual:
                    is_shared = any("n" not in field.axes for field in reading.fields.values())
                    oddness += 2 * (is_shared or any(free.strays(reading)))
                used = sum("n" in field.axes for field in reading.all_fields.values())
                is_square = len(reading.grid) > len(set(reading.grid))
                order = variant.is_chained, not variant.options.mask_key, -used, axes[0] != "n"
                yield (oddness, *order, not is_square, -len(reading.grid)), reading, variant


def _tried(layout: Layout, chooser: Chooser, request: Request) -> Layout:
    """The layout with its mask. Refuses it unless its first samples are fit to be trained on."""
    contents, options = chooser.contents, request.options
    if layout.samples < 2 or 0 < layout.frames < request.fewest_frames:
        raise InputError(f"it has too few {'frames' if layout.samples > 1 else 'samples'}")
    if not options.uneven_times:
        with_time_step((contents, contents), layout, None)
    field_beside(contents, options.forcing_key, layout, request)
    for mask in field_beside(contents, options.mask_key or (), layout, request):
        layout = replace(layout, mask=Mask(**asdict(mask)))
    if layout.mask and "x" not in layout.mask.axes:
        raise InputError(f"the mask {layout.mask.key!r} has no value for each point")
    for _, pairs in layout.thinned(3).blocks(
        contents, np.arange(min(layout.samples, TRIED_SAMPLES))
    ):
        if not all(np.isfinite(values).all() for values in pairs):
            raise InputError("its first samples hold NaN, a fill value or infinity")
        if not (options.skip_zero_targets or all(sample.any() for sample in pairs.targets)):
            raise InputError("a target is zero everywhere, which needs --skip-zero-targets")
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
    of_keys = {"input_key": keys(inputs), "output_key": keys(outputs)}
    of_points = {"points_key": keys(roles.points) if roles.points else NO_POINTS}
    for (first, second), one, other in product(
        sides[any(request.axes) :], ({}, of_keys), ({}, of_points)
    ):
        tried = request.with_options(
            axes=letters(first), output_axes=letters(second), **one, **other
        )
        with suppress(InputError):
            if chooser.layout(tried) == layout:
                return [
                    word for name in OPTIONS for word in _words(name, getattr(tried.options, name))
                ]
    return []


def _words(name: str, value: str | tuple[str, ...] | None) -> list[str]:
    texts = [value] if isinstance(value, str) else value or ()
    texts = [",".join(texts)] if texts and name.endswith("axes") else texts
    return [word for text in texts for word in (flag_word(name), text)]


def _described(layout: Layout) -> str:
    def named(fields: Sequence[Field]) -> str:
        return " and ".join(
            repr(field.key)
            + (
                f" in {field.size('c')} channels"
                if field.size("c") > 1 and field not in layout.points
                else ""
            )
            + ("" if field.time is None else f" at time {field.time}")
            for field in fields
        )

    where = f"{layout.samples} samples of {' x '.join(map(str, layout.grid))} points"
    where += f" at {named(layout.points)}" if layout.points else ""
    where += f", scored where {layout.mask.key!r} is true" if layout.mask else ""
    if not layout.frames:
        return f"{where}: from {named(layout.inputs) or 'the points'} to {named(layout.targets)}"
    static = f", given {named(layout.inputs)}" if layout.inputs else ""
    return f"{where}: {layout.frames} frames of {named(layout.targets)}{static}"
