"""Adds to a layout what inference leaves out: the mask, the forcing and the choice of channels."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import groupby

from ...core.errors import InputError
from .collections import Collection
from .contents import Contents
from .infer import Request, with_aside
from .infer.split import counterparts
from .layout import Field, Layout, Mask


def with_extras(contents: Contents, layout: Layout, request: Request, has_body: bool) -> Layout:
    """The training samples' layout with the mask, forcing and channels that are asked for.

    Where the options are silent, those of the file's collection are taken; but not its mask of a
    solid body, unless `has_body`.
    """
    options, collection = request.options, contents.collection
    if options.forcing_key and not layout.frames:
        raise InputError(
            "--forcing-key is for rollouts; add --history or --horizon, or name the array in "
            "--input-key"
        )
    layout = with_aside(contents, layout, request, options.mask_key, options.forcing_key)
    if has_body and collection and not layout.mask and layout.inputs:
        layout = _with_body(layout, collection.body)
    channels = _own_channels(layout, collection) if options.channels is None else options.channels
    return _with_channels(layout, tuple(channels))


def with_same_extras(
    contents: Contents, layout: Layout, request: Request, train: Layout, part: str, own_file: bool
) -> Layout:
    """The layout of test or validation samples, with the extras that those for training have."""

    def key_for(field: Field) -> str:
        is_shared = own_file or "n" not in field.axes
        if found := counterparts(layout.arranged(contents), [field], is_shared, part):
            return found[0].key
        kind = "test" if part == "test" else "validation"
        raise InputError(
            f"the {kind} samples need an array such as {field.key!r} too: {contents}; "
            f"save theirs under the same key{'' if own_file else f', with _{part} added'}"
        )

    body = train.mask.outside if train.mask else None
    mask_key = key_for(train.mask) if train.mask and body is None else None
    forcing_keys = [key_for(field) for field in train.forcing]
    layout = _with_body(with_aside(contents, layout, request, mask_key, forcing_keys), body)
    layout = _with_channels(layout, train.picked)
    if layout.forcing_channels != train.forcing_channels:
        raise InputError(
            f"the forcing has {train.forcing_channels} channels in {train.path.name}, "
            f"but {layout.forcing_channels} in {layout.path.name}"
        )
    return layout


def channel_groups(layout: Layout, collection: Collection | None) -> tuple[tuple[int, ...], ...]:
    """The output channels of each physical quantity: as a collection groups them, or by array."""
    places: dict[object, list[int]] = {}
    channels = ((field, own) for field in layout.targets for own in _channels_of(field))
    for place, (field, own) in enumerate(channels):
        known = collection.groups if collection and _is_solution(field, collection) else ()
        group = next((group for group in known if own in group), None)
        places.setdefault((field.key, group), []).append(place)
    return tuple(map(tuple, places.values())) if len(places) > 1 else ()


def _with_body(layout: Layout, value: float | None) -> Layout:
    """The layout with a mask that leaves out the points at which its first input has this value."""
    if value is None:
        return layout
    return replace(layout, mask=Mask(**asdict(layout.inputs[0]), outside=value))


def _is_solution(field: Field, collection: Collection) -> bool:
    return field.key.rpartition("/")[2] == collection.solution


def _own_channels(layout: Layout, collection: Collection | None) -> tuple[int, ...]:
    """The channels that a collection's loader takes, if the outputs are its solution."""
    field, *others = layout.targets
    if not collection or others or not _is_solution(field, collection):
        return ()
    return tuple(channel for channel in collection.channels if channel < field.size("c"))


def _channels_of(field: Field) -> Sequence[int]:
    return field.channels or range(field.size("c"))


def _with_channels(layout: Layout, picked: tuple[int, ...]) -> Layout:
    """The layout with these of its output channels, which are counted over all the arrays.

    An array that is also an input, at an earlier time, has the same channels there.
    """
    every = [(field, own) for field in layout.targets for own in _channels_of(field)]
    if not picked or picked == tuple(range(len(every))):
        return layout
    if max(picked) >= len(every) or len(set(picked)) < len(picked):
        keys = " and ".join(f"{field.key!r} {field.shape}" for field in layout.targets)
        held = "the one channel 0" if len(every) == 1 else f"the channels 0 to {len(every) - 1}"
        raise InputError(
            f"--channels {','.join(map(str, picked))}: the outputs in {layout.path.name}, {keys}, "
            f"have {held}; name each of those at most once"
        )
    runs = groupby((every[channel] for channel in picked), key=lambda entry: entry[0])
    targets = [_cut(field, [own for _, own in run]) for field, run in runs]
    outputs, inputs = {field.key for field in layout.targets}, []
    for field in layout.inputs:
        kept = [
            own for target in targets if target.key == field.key for own in _channels_of(target)
        ]
        if kept or field.key not in outputs:
            inputs.append(_cut(field, kept) if kept else field)
    return replace(layout, inputs=tuple(inputs), targets=tuple(targets), picked=picked)


def _cut(field: Field, channels: list[int]) -> Field:
    is_whole = channels == list(_channels_of(field))
    return field if is_whole else replace(field, channels=tuple(channels))
