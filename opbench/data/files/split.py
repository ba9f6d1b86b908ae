"""Which rows of a file train, and which test."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError

DEFAULT_TEST_SIZE = 100
MOST_ROWS = 10_000_000


@dataclass(frozen=True)
class Published:
    """The rows that a collection's own loader tests on."""

    # A tenth, if None.
    test_rows: int | None = None
    # Next to the test rows. They are not trained on.
    validation_rows: int = 0
    first: bool = False

    def sizes(self, rows: int) -> tuple[int, int] | None:
        """Its training and test rows in a file of so many, unless that is too small."""
        test = self.test_rows or rows // 10
        train = rows - test - self.validation_rows
        return (train, test) if 0 < test <= train else None


class Pool(NamedTuple):
    name: str
    rows: int


def split_rows(
    train: Pool,
    test: Pool | None,
    published: Published | None,
    train_size: int | None,
    test_size: int | None,
    shuffle: int | None,
    test_from: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the training and the test rows: by default, the first and the last.

    `test_from` is the first test row instead, if enough follow it.
    """
    for option, size in (("--train-size", train_size), ("--test-size", test_size)):
        if size is not None and size < 1:
            raise InputError(f"{option} must be at least 1, not {size}")
    own = published.sizes(train.rows) if published and not test else None
    if test:
        train_size, test_size = train_size or train.rows, test_size or test.rows
        for option, size, pool in (
            ("--train-size", train_size, train),
            ("--test-size", test_size, test),
        ):
            if size > pool.rows:
                raise InputError(
                    f"{pool.name} has {pool.rows} rows, too few for {size}; lower {option}"
                )
    else:
        test_size = test_size or (
            own[1] if own else max(1, min(DEFAULT_TEST_SIZE, train.rows // 5))
        )
        train_size = train_size or max(
            1, min(train.rows - test_size, own[0] if own else train.rows)
        )
        if train_size + test_size > train.rows:
            raise InputError(
                f"{train.name} has {train.rows} rows, too few for {train_size} training and "
                f"{test_size} test rows without overlap; lower --train-size or --test-size"
            )
    is_apart, test = bool(test), test or train
    largest = max(train_size, test_size) if shuffle is None else max(train.rows, test.rows)
    if largest > MOST_ROWS:
        raise InputError(
            f"{train.name}: {largest:,} rows are more than the {MOST_ROWS:,} that can be used or "
            "shuffled; lower --train-size or --test-size"
        )
    start, test_start = 0, test.rows - test_size
    if own and published and published.first:
        start, test_start = min(max(own[1], test_size), train.rows - train_size), 0
    test_start = test_start if test_from is None else min(test_from, test_start)
    numbers = np.arange(start, start + train_size), np.arange(test_start, test_start + test_size)
    if test_from is not None and not is_apart:
        numbers[0][test_start:] += test_size
    if shuffle is None:
        return numbers
    # NumPy promises that this generator's stream never changes.
    orders = [np.random.RandomState(shuffle).permutation(pool.rows) for pool in (train, test)]
    return orders[0][numbers[0]], orders[1][numbers[1]]
