"""Some samples of a file that have been read once, with all that was learnt of them."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from ...core.errors import InputError
from ...core.protocol import FilePart
from ..holding import BLOCK_VALUES
from .accounts import Unused, unused_files
from .contents import Contents
from .dataset import PartSummary, Selection
from .layout import Layout
from .names import names_coordinates
from .parts import cut_to, frame_counts, stored_frames
from .survey import Survey, scales_of, survey

# A published metric's scaling is taken from so many training samples, and frames of each.
SCALED_SAMPLES, SCALED_FRAMES = 1024, 8


@dataclass(frozen=True, eq=False)
class Surveyed:
    """Samples whose values have been checked, in the order of their use."""

    selection: Selection
    survey: Survey
    # Each sample's number of points, if the file's samples differ in that.
    points: np.ndarray | None

    @property
    def frames(self) -> np.ndarray:
        return self.selection.frames

    @classmethod
    def of(
        cls,
        contents: Contents,
        layout: Layout,
        numbers: np.ndarray,
        stride: int,
        coarser: Collection[int],
        marked: int = 1,
    ) -> "Surveyed":
        """Survey the samples with these indices. The other arguments are as in `survey`."""
        latest = max(field.time or 0 for field in layout.targets)
        if latest >= (shortest := stored_frames(contents, layout, numbers).min()):
            raise InputError(
                f"{layout.path.name}: some trajectories have {shortest} times, and so no time "
                f"{latest}; choose earlier ones with --times"
            )
        points, frames = layout.counts(contents), frame_counts(contents, layout, numbers)
        found = survey(layout, contents, numbers, stride, coarser, marked)
        if layout.mask and not found.mean_squares[0][:, -1 - layout.components].any():
            raise InputError(
                f"{layout.path.name}: the mask {layout.mask.key!r} leaves no point of these "
                "samples; it must be true or 1 where the values count"
            )
        selection = Selection(
            layout,
            numbers,
            found.checksums,
            stride,
            found.zeros,
            frames,
            contents.has_cells,
        )
        return cls(selection, found, None if points is None else points[numbers])

    def scales(self, count: int) -> tuple[float, ...]:
        """Each target channel's root mean square in the first `count` samples, where it counts."""
        layout, (inputs, targets) = self.selection.layout, self.survey.mean_squares
        # Zeros stand outside a mask, and after the end of a short trajectory.
        share = self.frames / layout.frames if layout.frames else np.ones(len(inputs))
        if layout.mask:
            share = share * inputs[:, -1 - layout.components]
        squares = [inputs, targets / (share[:count].mean() or 1)]
        return scales_of(layout, replace(self.survey, mean_squares=squares), count)


def scored_layout(contents: Contents, layout: Layout, numbers: np.ndarray) -> Layout:
    """The layout with the frames that all of these samples have."""
    return cut_to(layout, int(frame_counts(contents, layout, numbers).min()))


def published_scaling(
    contents: Contents, layout: Layout, numbers: np.ndarray, groups: tuple[tuple[int, ...], ...]
) -> tuple[tuple[float, float], ...]:
    """Each output channel's shift and scale in its collection's metric, from training samples."""
    if not (contents.collection and contents.collection.scaling):
        return ()
    layout, channels = layout.thinned(SCALED_FRAMES), layout.channels[1]
    most = min(SCALED_SAMPLES, max(2, 64 * BLOCK_VALUES // layout.sample_values))
    rows = []
    for _, (inputs, targets) in layout.blocks(contents, numbers[:most]):
        values = np.moveaxis(targets.reshape(len(targets), -1, channels, *targets.shape[2:]), 2, 0)
        if layout.mask:
            inside = inputs[:, None, -1 - layout.components] > 0
            values = values[:, np.broadcast_to(inside, values.shape[1:])]
        if (values := values.reshape(channels, -1).astype(float)).size:
            size = np.full(channels, values.shape[1])
            rows.append([size, values.mean(1), values.var(1), values.min(1), values.max(1)])
    if not rows:
        return ()
    sizes, means, variances, least, greatest = np.stack(rows, 1)
    shift, scale = least.min(0), greatest.max(0) - least.min(0)
    if contents.collection.scaling == "standard":
        shift = np.average(means, 0, sizes)
        variance = np.average(variances + (means - shift) ** 2, 0, sizes)
        for group in map(list, groups or [range(channels)]):
            scale[group] = np.sqrt(variance[group].mean())
    # Rounded, so that another machine's sums give the same.
    return tuple(
        (float(f"{one:.6g}"), float(f"{other or 1:.6g}"))
        for one, other in zip(shift, scale, strict=True)
    )


def unused_in(contents: Contents, layouts: list[Layout]) -> tuple[Unused, ...]:
    """The files of a folder from which none of these layouts reads."""
    keys = [field.key for layout in layouts for field in layout.fields]
    # A uniform grid's lengths and the time step come from such vectors.
    vectors = (array.key for array in contents.main if len(array.long_shape) == 1)
    return unused_files(contents, keys + list(filter(names_coordinates, vectors)))


def file_part(layout: Layout, numbers: np.ndarray) -> FilePart:
    """Where some samples were found, as a record stores it."""
    return FilePart(
        file=layout.path.name,
        span=(int(numbers.min()), int(numbers.max())),
        inputs=tuple(field.recorded() for field in layout.inputs),
        targets=tuple(field.recorded() for field in layout.targets),
        points=tuple(field.recorded() for field in layout.points),
        mask=layout.mask.recorded() if layout.mask else None,
        forcing=tuple(field.recorded() for field in layout.forcing),
    )


def part_summary(layout: Layout, numbers: np.ndarray, is_shuffled: bool) -> PartSummary:
    runs = [] if is_shuffled else np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    ends = tuple((int(run[0]), int(run[-1])) for run in runs)
    return PartSummary(len(numbers), layout.samples, ends, layout.frames)
