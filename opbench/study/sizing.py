"""--match-parameters: the value of a row's size option that comes nearest to a count."""

import math
from collections.abc import Callable
from functools import cache

from ..core.errors import InputError, Unsupported

LARGEST_SIZE = 2**16
# An operator may take only every so many values, such as multiples of its heads.
WIDEST_GAP = 32


def nearest_size(count_at: Callable[[int], int], wanted: int) -> int | None:
    """`count_at` builds the model, whose count must not fall as its size grows."""

    @cache
    def built(size: int) -> tuple[int, int] | None:
        """The first size from this one up that it takes, and the count there."""
        for each in range(size, size + WIDEST_GAP):
            try:
                return each, count_at(each)
            except Unsupported:
                return None
            except (InputError, ValueError, AssertionError):
                continue
        return None

    def is_short(size: int) -> bool:
        return bool((found := built(size)) and found[1] < wanted)

    low, high = 0, 1
    while is_short(high) and high < LARGEST_SIZE:
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if is_short(middle) else (low, middle)
    found = [each for size in (max(low, 1), high) if (each := built(size))]
    return min(found, key=lambda each: math.fabs(each[1] - wanted))[0] if found else None
