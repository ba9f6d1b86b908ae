"""Grids, and the coarser grids that they hold."""

from hypothesis import given
from hypothesis import strategies as st

from opbench.core.domain import Grid


@given(st.lists(st.integers(4, 60), min_size=1, max_size=2), st.booleans(), st.integers(1, 5))
def test_striding_undoes_refining_and_keeps_the_ends(shape, periodic, factor):
    grid = Grid(tuple(shape), periodic)
    fine = grid.refined(factor)
    assert fine.at(shape[0]) == grid
    assert fine.shared_strides(grid) == (factor, 1)
    for size, stride in fine.strides().items():
        whole = tuple(stride * count for count in fine.at(size).cells) == fine.cells
        assert whole == fine.keeps_ends(size)
        assert whole or (not periodic and stride.bit_count() == 1)
