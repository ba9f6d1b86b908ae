"""What the tests of several suites share."""

import numpy as np

from opbench.data.cache import sample_streams


def streams(count):
    return sample_streams("tests", "train", range(count))


def distance(values, truth):
    """The relative L2 error over all values."""
    return np.linalg.norm(values - truth) / np.linalg.norm(truth)


def distances(values, truth):
    """The relative L2 error along the last axis."""
    return np.linalg.norm(values - truth, axis=-1) / np.linalg.norm(truth, axis=-1)
