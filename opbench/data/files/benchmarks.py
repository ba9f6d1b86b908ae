"""Finds a standard benchmark's files, reads them as published, and says whether they are so."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...config.options import FileOptions, flag_word
from ...core.errors import InputError
from ..standards import Standard, Stored
from .contents import Contents
from .layout import Field, Layout, size_of
from .walking import walk

# A suite with fixed files allows these options, since they change neither keys nor axes.
FREE_OPTIONS = {"data", "title", "shuffle", "periodic", "skip_zero_targets"}


def locate_files(standard: Standard, options: FileOptions) -> tuple[FileOptions, tuple[str, ...]]:
    """The options with the paths of the benchmark's files, and the files to open in a folder."""
    assert options.data
    if standard.is_fixed:
        for name in sorted(options.model_dump(exclude_defaults=True).keys() - FREE_OPTIONS):
            raise InputError(
                f"this suite reads its files as published, so it takes no {flag_word(name)}; "
                "leave out --suite to read them another way"
            )
    path, several = options.data.expanduser(), len(standard.files) > 1
    if not path.exists():
        raise InputError(f"there is no file {path}; for the published files, give {standard.needs}")
    if several and path.name in standard.files and path.is_file():
        path = path.parent
    if not path.is_dir() or options.test_data:
        return options, ()
    # The published archives unpack into folders, so the files may lie some levels down.
    files = (path / name for name in walk(path).files)
    folders = {file.parent for file in files if file.name in standard.names}
    if not (folders or standard.is_fixed):
        return options, ()
    whole = [
        folder for folder in folders if all((folder / name).exists() for name in standard.names)
    ]
    if not whole:
        nearest = min(folders, default=path)
        lacking = ", ".join(name for name in standard.names if not (nearest / name).exists())
        raise InputError(f"{nearest} lacks {lacking}; give {standard.needs}")
    if len(whole) > 1 and path not in whole:
        raise InputError(f"both {min(whole)} and {max(whole)} hold {standard.files[0]}; name one")
    folder = path if path in whole else whole[0]
    paths = {"data": folder if several else folder / standard.files[0]}
    paths |= {"test_data": folder / standard.test_file} if standard.test_file else {}
    return options.model_copy(update=paths), standard.files if several else ()


def prescribed_layout(standard: Standard, contents: Contents) -> Layout:
    """The published keys and axes, on files that may have other numbers of samples or of points."""
    sizes: dict[str, int] = {}

    def field(stored: Stored) -> Field:
        if not (array := contents.exactly(stored.key)):
            raise InputError(f"there is no array {stored.key!r}: {contents}; give {standard.needs}")
        array.require_real()
        found = zip(stored.axes, array.shape, stored.shape, strict=False)
        if len(array.shape) != len(stored.shape) or not all(
            size == (usual if letter == "c" else sizes.setdefault(letter, size)) > 1
            for letter, size, usual in found
        ):
            shapes = " and ".join(f"{wanted.key!r} {wanted.shape}" for wanted in standard.arrays)
            raise InputError(
                f"{contents.path.name}: {array} does not match the published layout, {shapes}"
            )
        return Field(array.key, array.shape, stored.axes, channels=stored.channels)

    inputs, points = (tuple(map(field, side)) for side in (standard.inputs, standard.points))
    targets = (field(standard.target),)
    return Layout(contents.path, inputs, targets, points=points, only=contents.only)


def is_standard(standard: Standard, train: Layout, test: Layout | None) -> bool:
    """Whether these are the benchmark's files, judged by their names or else their arrays."""
    if standard.is_fixed:
        return True
    if bool(test) != bool(standard.test_file):
        return False
    layouts = [layout for layout in (train, test) if layout]
    names = tuple(Path(layout.path).name for layout in layouts)
    if set(names) & set(standard.names):
        return names == standard.names
    return all(has_published_arrays(standard, layout) for layout in layouts)


def has_published_arrays(standard: Standard, layout: Layout) -> bool:
    fields = [Field(*stored[:3], channels=stored.channels) for stored in standard.arrays]
    target = standard.target
    if "t" in target.axes:
        fields[-1] = replace(fields[-1], frames=range(size_of("t", target.axes, target.shape)))
    return list(layout.fields) == fields


def is_published_split(standard: Standard, numbers: Sequence[np.ndarray]) -> bool:
    samples = size_of("n", standard.target.axes, standard.target.shape)
    start = samples - standard.test_size if standard.test_start is None else standard.test_start
    published = np.arange(standard.train_size), start + np.arange(standard.test_size)
    return all(map(np.array_equal, numbers, published))
