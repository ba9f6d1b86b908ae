"""How a user's files were read, in words: for the plan, and for the notes under a table."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ...core.protocol import ArrayLayout, DataInfo, FilePart, FileReading
from ...data.files.names import base_name

if TYPE_CHECKING:
    from ...data.files.dataset import FileDataset, PartSummary

MOST_FAMILIES = 3
# Why a file is not used.
_UNUSED = {
    "format": "not a format that opbench reads",
    "hidden": "hidden",
    "link": "a link that leads nowhere, or to a folder that is read anyway",
    "unreadable": "cannot be read",
    "copy": "a file of the same name is read, in another format",
    "arrays": "no input, output or coordinates are read from there",
    "unnamed": "not among this benchmark's files",
}


def reading_lines(dataset: "FileDataset") -> Iterator[str]:
    """The plan's lines on how the files were read, each with the option that changes it."""
    data, summary, validation = dataset.info, dataset.summary, bool(dataset.held_out)
    assert data.reading
    train, test = data.reading.train, data.reading.test
    if data.reading.collection:
        left = f"; {summary.left_over} samples are in neither part" if summary.left_over else ""
        yield f"Layout: that of {data.reading.collection}{left}"
    inputs, targets = ("Static input", "Trajectory") if data.frames else ("Input", "Output")
    yield f"{inputs}: {_arrays_text(train.inputs) or 'none'} (--input-key, --axes)"
    yield f"{targets}: {_arrays_text(train.targets)} (--output-key, --output-axes)"
    if train.forcing:
        yield f"Forcing: {_arrays_text(train.forcing)} (--forcing-key)"
    if train.mask:
        yield f"Mask: {_mask_text(train.mask)} (--mask-key)"
    if unused := ", ".join(f"{key!r} {shape}" for key, shape in summary.unused):
        yield f"Not used, though with values for each sample: {unused} (--input-key A,B)"
    if masks := ", ".join(f"{key!r} {shape}" for key, shape in summary.unused_masks):
        yield f"Not used, so all points are scored: {masks} (--mask-key)"
    yield from unused_lines(dataset)
    yield f"Training samples: {_part_text(summary.train, train)} (--train-size)"
    under = f" under {test.targets[0].key!r}" if summary.has_test_arrays else ""
    yield f"Test samples: {_part_text(summary.test, test)}{under} (--test-size, --test-data)"
    if summary.validation:
        yield f"Validation samples: {_validation_text(dataset)} (--select, --patience)"
    elif summary.validation_fault:
        yield (
            f"Validation samples: the data's own are not used ({summary.validation_fault}), so "
            "--select and --patience would hold out a tenth of the training samples"
        )
    yield from repeats_lines(data, validation)
    yield from _shape_lines(dataset, train)
    yield from _notes_but_order(data, validation)
    for note in _order_notes(data.reading, validation):
        yield note if data.reading.shuffle is not None else f"{note} To mix them, give --shuffle 0."


def unused_lines(dataset: "FileDataset") -> Iterator[str]:
    """The plan's lines on a folder's files that are not read, one for each reason."""
    for unused in dataset.summary.unused_files:
        more = unused.count - len(unused.names)
        names = ", ".join(unused.names) + (f" and {more} more" if more else "")
        yield f"Not used: {names} ({unused.detail or _UNUSED[unused.reason]})"


def repeats_lines(data: DataInfo, validation: bool) -> Iterator[str]:
    """The plan's line on the samples that are left out, of files or of a user's suite."""
    if repeats := data.repeats_left_out:
        yield (
            f"Not scored: {repeats} {_scored(validation)} that repeat training samples, "
            f"in their inputs{' or in single frames' if data.frames else ''}"
        )


def reading_notes(data: DataInfo, validation: bool) -> Iterator[str]:
    """What a reader of the results must know about the files. Generated data gets no notes."""
    if data.reading:
        train, test = data.reading.train.file, data.reading.test.file
        if test != train and not validation:
            yield f"The training samples are from {train}, and the test samples from {test}."
        yield from _notes_but_order(data, validation)
        yield from _order_notes(data.reading, validation)


def _shape_lines(dataset: "FileDataset", train: FilePart) -> Iterator[str]:
    """The plan's lines on a sample's points, channels and times."""
    data, geometry, grid = dataset.info, dataset.info.geometry, _grid_text(dataset.info.grid)
    if geometry:
        yield f"Coordinates: {_arrays_text(train.points)} (--points-key)"
        kind = "scattered points" if data.counts else "nodes of a structured mesh"
        most = "up to " if data.is_unequal else ""
        whose = "the same in every sample" if geometry.sharing == "shared" else "each sample's own"
        yield f"Points: {len(geometry.bounds)}-D, {most}{grid} {kind}, {whose}"
    else:
        yield f"Grid: {len(data.grid)}-D, {grid} points (--axes, --resolutions)"
    channels = "{} static, {} in a frame" if data.frames else "{} in, {} out"
    channels = channels.format(data.in_channels, data.out_channels)
    if data.forcing_channels:
        channels += f", {data.forcing_channels} of forcing"
    has_choice = data.out_channels > 1 or any(array.picked for array in train.targets)
    yield f"Channels: {channels} (--axes, --output-axes{', --channels' if has_choice else ''})"
    if data.frames:
        tested = dataset.summary.test.frames
        others = f" ({tested} in a test sample)" if tested != data.frames else ""
        apart = f", {data.time_step:g} apart" if data.time_step else ""
        least = f"{min(data.frame_counts)} to " if data.frame_counts else ""
        yield f"Frames: {least}{data.frames}{others}{apart} (--times FIRST,LAST,STRIDE)"
    inputs = train.inputs + train.points
    if any(array.time is not None for array in inputs + train.targets):
        first, last = _time_text(inputs), _time_text(train.targets)
        yield f"Times: from {first} to {last} (--times FIRST,LAST)"
    basis = ", judged from the training samples" if dataset.summary.is_periodicity_judged else ""
    if (declared := dataset.summary.declared_periodic) is not None:
        basis = ", as the file says" if declared == data.periodic else ", unlike what the file says"
    if data.lengths:
        sides = " x ".join(f"{length:.4g}" for length in data.lengths)
        yield f"Domain: {sides}, by the file's coordinates"
    if data.periodic:
        yield f"Periodic: yes, with the right end left out{basis} (--no-periodic)"
    elif not geometry:
        yield f"Periodic: no, the grid holds both ends{basis} (--periodic)"


def _notes_but_order(data: DataInfo, validation: bool) -> Iterator[str]:
    """All notes but those on the order of the samples, to which the plan adds some advice."""
    reading = data.reading
    assert reading
    if reading.grids:
        train, test = map(_grid_text, reading.grids)
        if data.counts:
            most = "up to " if data.is_unequal else ""
            yield (
                f"The training samples have {most}{train} points, "
                f"and the test samples {most}{test}."
            )
        else:
            finer = " The test samples' own grid is scored as a transfer."
            yield (
                f"The training and test samples have {train} and {test} points; both are read at "
                f"{_grid_text(data.grid)}, the finest grid that striding gives from both."
                f"{finer if reading.finer_test_grid else ''}"
            )
    if reading.unlike_standard:
        yield "The arrays that were read are not those of the published benchmark in shape."
    if reading.repeats_scored:
        repeats = f"{reading.repeats_scored} of the {_scored(validation)} repeat training samples"
        if reading.standard_split:
            yield f"{repeats}, and are scored."
        else:
            yield (
                f"{repeats}. This folder's protocol scores them, which flatters every model; "
                "a new folder would not."
            )
    for array in reading.train.inputs if data.frames else ():
        if array.is_time_step or base_name(array.key) == "dt":
            yield f"Each sample's own time step is an input, from {array.key!r}."
            break
    if reading.uneven_key:
        yield f"The points of {reading.uneven_key!r} are not evenly spaced, but are treated so."
    if reading.has_uneven_times:
        yield "The frames lie at uneven times, and are taken as they come."
    if data.frame_counts:
        yield (
            f"The training trajectories have {min(data.frame_counts)} to {data.frames} frames, "
            "and each gives the windows that fit in it."
        )
    if not reading.standard_split and any(array.picked for array in reading.train.targets):
        outputs = " and ".join(map(_channels_of_text, reading.train.targets))
        yield f"The outputs are {outputs}."
    if any(reading.zeros_left_out):
        parts = zip(reading.zeros_left_out, ("training", "test"), strict=True)
        counts = " and ".join(f"{count} of the {part} samples" for count, part in parts if count)
        yield f"Left out, because their targets are zero: {counts}."
    if reading.shuffle is not None:
        yield f"The samples were shuffled, with seed {reading.shuffle}, before they were split."


def _order_notes(reading: FileReading, validation: bool) -> Iterator[str]:
    """How the order of the samples has made the scored ones unlike those that train."""
    scored = _scored(validation)
    if reading.lone_families:
        shown = [f"{count} of {name}" for name, count in reading.lone_families[:MOST_FAMILIES]]
        more = len(reading.lone_families) - len(shown)
        families = ", ".join(shown) + (f" and those of {more} more" if more else "")
        yield f"Some {scored} are of a family that is not trained on: {families}."
    if reading.is_sorted:
        key = reading.sorted_by
        order = "seem sorted by some parameter" if key is None else f"are sorted by {key!r}"
        yield f"The samples {order}, so the {scored} measure extrapolation."


def _scored(validation: bool) -> str:
    return "validation samples" if validation else "test samples"


def _part_text(summary: "PartSummary", part: FilePart) -> str:
    runs = " and ".join(f"{first} to {last}" for first, last in summary.runs)
    which = f"samples {runs}" if runs else "drawn out"
    return f"{summary.size}, {which} of the {summary.total} in {part.file}"


def _validation_text(dataset: "FileDataset") -> str:
    summary, reading = dataset.summary.validation, dataset.info.reading
    assert summary and reading
    key = dataset.selections["validation"].layout.targets[0].key
    under = "" if key == reading.train.targets[0].key else f" under {key!r}"
    return _part_text(summary, reading.train) + under


def _mask_text(mask: ArrayLayout) -> str:
    if mask.outside is not None:
        return f"all but the body, which is where the input is {mask.outside:g}"
    whose = "each sample's own" if "n" in mask.axes else "one for all samples"
    return f"{mask.key!r} {mask.shape}, axes {mask.axes}, {whose}"


def _channels_text(array: ArrayLayout) -> str:
    *most, last = array.picked
    return f"channels {', '.join(map(str, most))} and {last}" if most else f"channel {last}"


def _channels_of_text(array: ArrayLayout) -> str:
    return f"{_channels_text(array)} of {array.key!r}" if array.picked else repr(array.key)


def _arrays_text(arrays: Sequence[ArrayLayout]) -> str:
    return "; ".join(
        f"{array.key!r} {array.shape}, axes {array.axes}{_choice_text(array)}"
        + (f", {_channels_text(array)}" if array.picked else "")
        for array in arrays
    )


def _choice_text(array: ArrayLayout) -> str:
    """Which times of an array were read, to follow its axes."""
    if array.is_time_step:
        return ", as each sample's time step"
    times = array.shape[array.axes.index("t")] if "t" in array.axes else 1
    if array.frames:
        first, last, stride = array.frames
        steps = f" in steps of {stride}" if stride > 1 else ""
        return f", times {first} to {last}{steps} of 0 to {times - 1}"
    return "" if array.time is None else f", time {array.time} of 0 to {times - 1}"


def _time_text(arrays: Sequence[ArrayLayout]) -> str:
    """The time at which these arrays were read or, if they have no times, the first one's key."""
    times = (f"index {array.time}" for array in arrays if array.time is not None)
    return next(times, repr(arrays[0].key))


def _grid_text(grid: Sequence[int]) -> str:
    return " x ".join(map(str, grid))
