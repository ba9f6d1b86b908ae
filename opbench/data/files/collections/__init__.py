"""The field's public collections, each read as its own loader reads it.

Each module has a function that takes a file's arrays and its path, and gives the `Collection` with
the arrays that it describes, or None if the file is not from it.
"""

from pathlib import Path

from . import cno, pdearena, pdebench, poseidon, rigno, the_well
from .chunks import join_chunks
from .collection import Arrays, Collection, PublishedSplit, described

__all__ = ["Collection", "PublishedSplit", "join_chunks", "recognise"]

_RECOGNISERS = (
    pdebench.flat,
    pdebench.grouped,
    pdebench.incompressible,
    the_well.recognise,
    pdearena.recognise,
    poseidon.recognise,
    poseidon.helmholtz,
    rigno.recognise,
    cno.recognise,
)
# The Elasticity files, whose shapes would pass for 972 samples of 2000 points.
_SAMPLES_LAST = {"Random_UnitCell_XY_10": "xcn", "Random_UnitCell_sigma_10": "xn"}


def recognise(arrays: Arrays, path: Path) -> tuple[Collection | None, Arrays]:
    """The file's collection, if any, and its arrays, with the axes and uses they have there."""
    for recogniser in _RECOGNISERS:
        if (found := recogniser(arrays, path)) and found[1]:
            collection, known = found
            if all(len(array.axes or "") == len(array.shape) for array in known.values()):
                others = {key: array for key, array in arrays.items() if key not in known}
                return collection, known | others
    if (axes := _SAMPLES_LAST.get(path.stem)) and len(axes) == len(arrays[min(arrays)].shape):
        return None, arrays | described(arrays, path.stem, axes, None)
    return None, arrays
