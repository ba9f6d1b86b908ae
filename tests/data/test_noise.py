"""Noise is the same for every reader of a test set, and touches only what a model is given."""

from dataclasses import dataclass

import numpy as np
import pytest

from opbench.core.protocol import DataInfo, Geometry
from opbench.data.dataset import Block, Dataset, Pairs
from opbench.data.noise import NoisyDataset

POINTS = 1024


@dataclass(frozen=True)
class Held(Dataset):
    """Six samples in memory, which come `size` at a time and from the last."""

    description: DataInfo
    pairs: Pairs
    size: int = 6
    train_size, test_size, held_out = 0, 6, 0

    @property
    def info(self):
        return self.description

    def prepare(self, parts, on_progress):
        pass

    def blocks(self, part, resolution, count=None):
        for places in np.arange(6).reshape(-1, self.size)[::-1]:
            pairs = Pairs(*(side[places] for side in self.pairs))
            yield Block(places, pairs.strided(POINTS // resolution))


def held(size=6, **facts):
    shape = {"grid": (POINTS,), "in_channels": 2, "out_channels": 1, "periodic": True}
    data = DataInfo(title="", fingerprint="", **(shape | facts))
    draw = np.random.default_rng(0).standard_normal
    inputs, targets = (draw((6, count, POINTS), np.float32) for count in data.stored_channels)
    inputs[:, :1] = 5 + 100 * inputs[:, :1]
    return Held(data, Pairs(inputs, targets), size)


def added(clean, level=0.1, resolution=POINTS, history=0):
    noisy = NoisyDataset(clean, level, history).read("test", resolution)
    return Pairs(*map(np.subtract, noisy, clean.read("test", resolution)))


def test_each_field_gets_the_level_times_its_own_deviation_and_targets_get_none():
    noise = added(clean := held())
    assert noise.inputs.std(2) == pytest.approx(0.1 * clean.pairs.inputs.std(2), 0.1)
    assert not noise.targets.any()
    between = np.corrcoef(noise.inputs.reshape(12, -1)) - np.eye(12)
    assert np.abs(between).max() < 0.15


def test_one_draw_serves_every_resolution_level_and_order_of_reading():
    noise = added(held()).inputs
    assert np.array_equal(added(held(size=2)).inputs, noise)
    assert np.array_equal(added(held(), resolution=64).inputs, noise[..., ::16])
    assert np.allclose(added(held(), 0.5).inputs, 5 * noise, atol=1e-3)


def test_coordinates_a_mask_and_all_outside_it_stay_clean():
    geometry = Geometry(bounds=((0, 1),), sharing="shared")
    clean = held(in_channels=3, has_mask=True, geometry=geometry)
    inside = np.arange(POINTS) < POINTS // 2
    clean.pairs.inputs[:, 0] = (1000 + clean.pairs.inputs[:, 0]) * inside
    clean.pairs.inputs[:, 1] = inside
    noise = added(clean).inputs
    assert not noise[:, 1:].any() and not noise[..., ~inside].any()
    assert noise[:, 0, inside].std() == pytest.approx(10, 0.1)


def test_of_a_trajectory_only_the_given_frames_and_the_forcing_are_noisy():
    clean = held(in_channels=0, out_channels=2, frames=5, forcing_channels=1)
    noise = added(clean, history=2)
    assert noise.targets.any((0, 2)).tolist() == [True] * 4 + [False] * 6
    assert noise.inputs.any(2).all()
