"""What tables and figures say about the data: its domain, its sizes and its channels."""

from ...core.protocol import DataInfo
from ..results import Results, other_resolutions
from .facts import cut_text, suite_option
from .files import reading_notes
from .phrases import listed, sentence, so_many

_SHARING = {
    "shared": "the same in every sample",
    "own": "each sample's own",
    "unequal": "each sample's own and differing in number",
}


def place_word(data: DataInfo) -> str:
    """What the data's values lie on."""
    return "set of points" if data.counts else "mesh" if data.geometry else "grid"


def domain_phrase(data: DataInfo) -> str:
    """The kind of the data's grid, mesh or points. Their number depends on the resolution."""
    if not data.geometry:
        return f"a {'' if data.periodic else 'non-'}periodic grid"
    sharing = _SHARING[data.geometry.sharing]
    if not data.counts:
        return f"a structured mesh, whose nodes' positions are {sharing}"
    return f"scattered points in {data.dimension}-D, which are {sharing}"


def sizes_phrase(results: Results) -> str:
    """The points of a training sample at each resolution that was used, and their origin."""
    data = results.protocol.data
    if data.counts:
        known = (s for s in results.trained_at if s in data.counts)
        return listed(f"{_point_count(data, s)} points at s={s}" for s in known)
    noun = "nodes" if data.geometry else "points"
    shapes = {s: data.shape_at(s) for s in results.trained_at if s in data.resolutions()}
    text = listed(f"{_shape_text(shape)} {noun} at s={s}" for s, shape in shapes.items())
    if set(shapes.values()) <= {data.grid}:
        return text
    return f"{text}, taken by striding from the data's {_shape_text(data.grid)}"


def _shape_text(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape))


def channels_phrase(data: DataInfo) -> str:
    """The channels of the data's inputs and outputs, or of its trajectories."""
    axes = len(data.geometry.bounds) if data.geometry else 0
    among = " and ".join(["the mask"] * data.has_mask + ["the coordinates"] * bool(axes))
    if not data.frames:
        text = f"{data.in_channels} input and {so_many(data.out_channels, 'output channel')}"
        verb = "are" if axes + data.has_mask == data.in_channels else "include"
        return f"{text} (the inputs {verb} {among})" if among else text
    text = f"training trajectories of {data.frames} frames"
    if data.time_step:
        text += f", {data.time_step:.4g} apart in time,"
    text += f" of {so_many(data.out_channels, 'channel')}"
    if data.forcing_channels:
        text += f", with a forcing of {so_many(data.forcing_channels, 'channel')},"
    if data.in_channels:
        text += f" and {so_many(data.in_channels, 'static input')}"
    return f"{text} (with {among})" if among else text.removesuffix(",")


def data_notes(results: Results) -> list[str]:
    """The suite's description of its data, what its options changed, and how files were read."""
    protocol = results.protocol
    notes = [*protocol.data.notes, *reading_notes(protocol.data, protocol.validation)]
    changed = [cut_text(cut) for cut in protocol.cuts if suite_option(cut)]
    if changed and protocol.data.generated and protocol.data.notes:
        notes.append(f"The data departs from that description: {'; '.join(changed)}")
    return list(map(sentence, notes))


def _point_count(data: DataInfo, resolution: int) -> str:
    return f"{'about ' if data.is_unequal else ''}{data.counts[resolution]:,}"


def periodicity_phrase(data: DataInfo) -> str:
    """Whether a file's grid was taken as periodic, which the file itself does not say."""
    if data.generated or data.counts:
        return ""
    return f"the {place_word(data)} is taken as {'' if data.periodic else 'not '}periodic"


def resolution_phrase(results: Results, transfer: bool) -> str:
    """What a resolution means on a mesh. With `transfer`, those that were only tested count."""
    data, resolutions = results.protocol.data, set(results.resolutions)
    if not data.geometry:
        return ""
    if not data.counts:
        return "the resolution s counts the nodes along the mesh's first axis"
    if transfer:
        resolutions |= other_resolutions(results.records)
    known = sorted(resolutions & data.counts.keys())
    if all(data.counts[s] == s for s in known):
        return f"the resolution s is {'about ' if data.is_unequal else ''}the number of points"
    return "there are " + listed(f"{_point_count(data, s)} points at s={s}" for s in known)
