"""Where the data's values lie, in words: on a grid, on a structured mesh or at points."""

from ...core.protocol import DataInfo
from ..naming import listed
from ..results import Results

_SHARING = {
    "shared": "the same in every sample",
    "own": "each sample's own",
    "unequal": "each sample's own and differing in number",
}


def place_word(data: DataInfo) -> str:
    return "set of points" if data.counts else "mesh" if data.geometry else "grid"


def domain_phrase(data: DataInfo) -> str:
    """At the finest resolution."""
    size = " × ".join(map(str, data.grid))
    if not data.geometry:
        return f"a {'' if data.periodic else 'non-'}periodic grid of {size} points"
    sharing = _SHARING[data.geometry.sharing]
    if not data.counts:
        return f"a structured mesh of {size} nodes, whose positions are {sharing}"
    count = _count(data, max(data.counts))
    return f"{count} scattered points in {data.dimension}-D, which are {sharing}"


def periodicity_phrase(data: DataInfo) -> str:
    """A file does not say whether it is periodic, and scattered points have no such thing."""
    if data.generated or data.counts:
        return ""
    return f"the {place_word(data)} is taken as {'' if data.periodic else 'not '}periodic"


def resolution_phrase(results: Results, transfer: bool = False) -> str:
    """What a resolution is where it is no grid's side. With `transfer`, also those only scored."""
    data, resolutions = results.protocol.data, set(results.resolutions)
    if transfer:
        resolutions.update(*(each.scores.transfer for each in results.records if each.scores))
    if not data.geometry:
        return ""
    if not data.counts:
        return "the resolution s counts the nodes along the mesh's first axis"
    known = sorted(resolutions & data.counts.keys())
    if all(data.counts[s] == s for s in known):
        return f"the resolution s is {'about ' * data.is_unequal}the number of points"
    return "there are " + listed(f"{_count(data, s)} points at s={s}" for s in known)


def _count(data: DataInfo, resolution: int) -> str:
    return f"{'about ' * data.is_unequal}{data.counts[resolution]:,}"
