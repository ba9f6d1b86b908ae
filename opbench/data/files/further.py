"""Further test sets from files: another file's samples, or the usual ones to a later time."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ...config.options import FileOptions
from ...core.domain import Grid
from ...core.errors import InputError
from ...core.io import digest
from ...core.protocol import DataInfo, FileReading, RolloutProtocol, frames_given
from ..dataset import Dataset
from ..leaks import leaked_or_refused
from .contents import Contents
from .dataset import FileDataset, ReadingSummary, contents_of
from .infer import Request
from .infer.coordinates import lengths_of
from .layout import Layout
from .opened import shared_strides
from .opening import open_given
from .parts import Reader, stored_frames
from .surveyed import Surveyed, file_part, part_summary, unused_in

# Two time steps that differ by less than this share are one.
SAME_STEP = 1e-3


def further_test_set(
    dataset: Dataset, rollout: RolloutProtocol | None, path: Path | None = None
) -> FileDataset:
    """Samples for a problem's trained models, as a dataset that has the part "test" alone.

    They are the samples of the file at `path`, or its test samples if it sets any aside. Without a
    path they are the problem's own. Trajectories have just the frames that `rollout` gives and
    scores. Samples that were trained on are left out.
    """
    data = dataset.info
    with ExitStack() as stack:
        reader, contents, layout, numbers = _chosen(dataset, rollout, path, stack)
        _refuse_unlike(data, layout)
        _, stride = shared_strides(data.title, data.grid, layout, data.periodic)
        lengths = lengths_of(contents, layout, data.periodic) or data.lengths
        domain = Grid(layout.grid, data.periodic, lengths).strided(stride)
        domain = data.domain if data.counts else domain
        coarser = [1] if data.counts else domain.strides().values()
        found = Surveyed.of(contents, layout, numbers, stride, coarser)
        unused = unused_in(contents, [layout]) if path else ()
    history, horizon = (rollout.history, rollout.horizon) if rollout else (1, None)
    repeated = leaked_or_refused(
        dataset.training_marks(domain.shape[0]),
        found.survey.marks,
        history,
        horizon,
        source=layout.path.name,
        validation=False,
    )
    zeros = found.selection.zero_targets(slice(history if rollout else 0, None)) & ~repeated
    zeros &= reader.request.options.skip_zero_targets and not (zeros | repeated).all()
    selection = found.selection.only(~(repeated | zeros))
    part, geometry = file_part(layout, selection.numbers), data.geometry
    if geometry and found.points is not None:
        geometry = geometry.replaced(sharing="unequal")
    summary = part_summary(layout, selection.numbers, is_shuffled=False)
    further = FileDataset(
        train_size=0,
        test_size=len(selection.numbers),
        held_out=0,
        description=data.replaced(
            title=layout.path.name,
            fingerprint=digest([domain.shape, domain.lengths, selection.checksums.tolist()]),
            grid=domain.shape,
            lengths=domain.lengths,
            geometry=geometry,
            frames=layout.frames,
            frame_counts=(),
            validation_size=0,
            reading=FileReading(
                train=data.reading.train if data.reading else part,
                test=part,
                repeats_left_out=int(repeated.sum()),
                zeros_left_out=(0, int(zeros.sum())),
            ),
        ),
        summary=ReadingSummary(summary, summary, unused_files=unused),
        selections={"test": selection},
        reader=reader,
        rollout=rollout,
    )
    further.check_resolution(domain.shape[0])
    if data.geometry and data.geometry.sharing == "shared":
        _refuse_other_points(dataset, further, found)
    return further


def _chosen(
    dataset: Dataset, rollout: RolloutProtocol | None, path: Path | None, stack: ExitStack
) -> tuple[Reader, Contents, Layout, np.ndarray]:
    """How the samples are read, from what, and their indices."""
    if isinstance(dataset, FileDataset):
        reader = dataset.reader
        trained = stack.enter_context(contents_of(reader.train))
        if path:
            contents = stack.enter_context(open_given(path, reader.request))
            layout = reader.further(trained, contents)
        else:
            usual = dataset.selections["test"]
            layout, contents = usual.layout, stack.enter_context(contents_of(usual.layout))
    else:
        assert path
        # Under the keys that `opbench data` gives them.
        options = FileOptions(
            mask_key="mask" if dataset.info.has_mask else None,
            forcing_key=("forcing",) if dataset.info.forcing_channels else (),
        )
        request = Request(options, {}, bool(rollout))
        trained = contents = stack.enter_context(open_given(path, request))
        reader = Reader.of(contents, request)
        layout = reader.test(contents, contents) or reader.train
        _refuse_other_step(dataset.info, reader)
    split = contents.collection.split if contents.collection else None
    published = split.test(layout.samples) if split else None
    numbers = np.array(published or range(layout.samples)) if path else usual.numbers
    if rollout:
        layout = _to_horizon(contents, layout, numbers, rollout)
        reader.check_times((trained, contents), layout)
    return reader, contents, layout, numbers


def _to_horizon(
    contents: Contents, layout: Layout, numbers: np.ndarray, rollout: RolloutProtocol
) -> Layout:
    """The layout with the frames of this rollout, which may go on beyond the end of --times."""
    frames, needed = layout.targets[0].frames, rollout.history + rollout.horizon
    assert frames
    held = range(frames.start, int(stored_frames(contents, layout, numbers).min()), frames.step)
    if len(held) < needed:
        raise InputError(
            f"{layout.path.name}: {frames_given(rollout.history)} and {rollout.horizon} scored "
            f"need {needed}, and its trajectories have {len(held)}; lower the test set's horizon"
        )
    return layout.at_frames(held[:needed])


def _refuse_unlike(data: DataInfo, layout: Layout) -> None:
    for what, wanted, found in (
        ("dimensions", len(data.grid), len(layout.grid)),
        ("coordinates", len(data.geometry.bounds) if data.geometry else 0, layout.components),
        ("input channels", data.in_channels, layout.channels[0]),
        ("forcing channels", data.forcing_channels, layout.forcing_channels),
        ("output channels", data.out_channels, layout.channels[1]),
    ):
        if wanted != found:
            raise InputError(
                f"the number of {what} is {wanted} for the training samples of {data.title}, "
                f"but {found} for the test samples in {layout.path.name}"
            )


def _refuse_other_step(data: DataInfo, reader: Reader) -> None:
    ours, theirs = data.time_step, reader.time_step
    if ours and theirs and abs(theirs - ours) > SAME_STEP * ours:
        raise InputError(
            f"the time step is {ours:.4g} for the training samples of {data.title}, "
            f"but {theirs:.4g} for the test samples in {reader.train.path.name}"
        )


def _refuse_other_points(dataset: Dataset, further: FileDataset, found: Surveyed) -> None:
    """Refuse other points than those that all training samples share. A model may rely on them."""
    count, resolution = found.selection.layout.components, further.info.grid[0]
    trained = dataset.read("train", resolution, count=1).inputs[:1][:, -count:]
    tested = further.read("test", resolution, count=1).inputs[:1][:, -count:]
    if np.ptp(found.survey.point_checksums) or not np.array_equal(trained, tested):
        raise InputError(
            f"the samples of {dataset.info.title} all have the same points, and its models were "
            f"built for those; {further.info.title} has others. Give it as --test-data, in a new "
            "folder, so that the models are built for any points"
        )
