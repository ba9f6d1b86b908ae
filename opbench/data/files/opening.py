"""The way into a user's files: finds their layout, and splits their samples."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path

from ...config.options import FileOptions
from ..holding import require_room
from .benchmarks import (
    is_standard,
    locate_files,
    prescribed_layout,
)
from .contents import Contents, open_contents
from .dataset import FileDataset
from .infer import Request
from .infer.split import Pool, split_samples
from .opened import Opened
from .parts import Reader
from .usual import Usual, refuse_earlier_reading


def open_files(
    options: FileOptions,
    usual: Usual,
    *,
    train_size: int | None,
    test_size: int | None,
    validation: bool = False,
    resolutions: Sequence[int] | None = None,
    trajectories: bool = False,
    history: int = 1,
    horizon: int | None = None,
) -> FileDataset:
    """Find how to read a user's files, choose their samples, and check those samples' values.

    Under `validation`, the fingerprint and the checks cover the training samples alone.
    `resolutions` are those that will be trained, the data's own by default: there must be room for
    the samples at each, and no target may vanish there. `history` and `horizon` say which frames of
    `trajectories` are given and scored, and so must not have been trained on.
    """
    options, only = locate_files(usual.standard, options) if usual.standard else (options, ())
    options = options.replaced(points_key=options.points_key or usual.points)
    request = Request(options, usual.axes, trajectories, fewest_frames=history + (horizon or 1))
    assert options.data
    with ExitStack() as stack:
        contents = test_contents = stack.enter_context(open_given(options.data, request, only))
        if options.test_data:
            test_contents = stack.enter_context(open_given(options.test_data, request))
        # A folder keeps its keys, but a collection's loader knows better than an earlier release.
        if usual.held and usual.held.reading and not contents.collection:
            request = replace(request, stored=usual.held.reading.train)
        if usual.standard and usual.standard.is_fixed:
            fixed = prescribed_layout(usual.standard, contents)
            reader, test = Reader(request, fixed, fixed), None
        else:
            reader = Reader.of(contents, request)
            test = reader.test(contents, test_contents)
        train = reader.train
        if test and test.path.samefile(train.path) and test.fields == train.fields:
            # The test file is the training file, so the two parts must share its samples out.
            test, test_size = None, test_size or train.samples
        if usual.standard and not is_standard(usual.standard, train, test):
            usual = replace(usual, standard=None)
        split = split_samples(
            Pool(train.path.name, train.samples),
            Pool(test.path.name, test.samples) if test else None,
            contents.collection.split if contents.collection and usual.published_split else None,
            train_size,
            test_size,
            options.shuffle,
            usual.standard.test_start if usual.standard else None,
        )
        share = min(1, max(resolutions or train.grid[:1]) / train.grid[0]) ** len(train.grid)
        count = len(split.train) + len(split.test)
        require_room(train.path.name, count, int(4 * train.sample_values * share))
        both = contents, test_contents
        opened = Opened(reader, usual, both, test, split, validation, history, horizon)
        dataset = (opened.without_zeros() if options.skip_zero_targets else opened).dataset()
    if usual.held:
        refuse_earlier_reading(usual.held, dataset.info)
    for resolution in resolutions or dataset.info.grid[:1]:
        dataset.check_resolution(resolution)
    return dataset


def open_given(
    path: Path, request: Request, only: tuple[str, ...] = ()
) -> AbstractContextManager[Contents]:
    """Open a path that the user gave. It is made absolute, since a worker may start elsewhere."""
    path = Path(path).expanduser()
    path = path.resolve() if path.name in ("", "..") else path.absolute()
    return open_contents(path, only, frames=request.is_timed)
