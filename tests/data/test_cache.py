"""Generated samples: cached in chunks, checked when they are read, and made on all cores."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial, wraps
from time import sleep

import numpy as np
import psutil
import pytest

from opbench import InputError
from opbench.data import chunks
from opbench.data.cache import GeneratedDataset, Generator, sample_streams
from opbench.data.chunks import Chunk, MakeChunks, writing


@dataclass(frozen=True, kw_only=True)
class Noise(Generator):
    factor: float = 2.0

    chunk_samples = 4
    measured_samples = 2

    def generate(self, streams):
        inputs = np.stack([stream.standard_normal(self.grid) for stream in streams])
        return inputs, self.factor * inputs

    def measure(self, streams):
        return {"drift": 0.25}


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("OPBENCH_CACHE", str(tmp_path))
    generator = Noise(version=1, points=16)
    return GeneratedDataset(
        suite="noise", title="Noise", generator=generator, train_size=10, test_size=3
    )


@pytest.fixture
def generated(monkeypatch):
    """The part and first sample of each chunk that is generated."""
    calls = []
    original = GeneratedDataset._generate

    @wraps(original)
    def recording(self, part, samples):
        calls.append((part, samples[0]))
        return original(self, part, samples)

    monkeypatch.setattr(GeneratedDataset, "_generate", recording)
    return calls


def ignore(done, total):
    pass


def test_read_gives_the_generators_samples_strided(dataset):
    expected = dataset.generator.generate(sample_streams("noise", "train", range(10)))
    for values, full in zip(dataset.read("train", 8), expected, strict=True):
        assert values.flags.c_contiguous and values.flags.writeable and values.flags.owndata
        np.testing.assert_array_equal(values, full[:, None, ::2].astype("float32"), strict=True)


def test_samples_do_not_depend_on_the_sizes_and_are_all_different(dataset):
    train, test = (dataset.read(part, 16).inputs for part in ("train", "test"))
    shutil.rmtree(dataset.folder)
    smaller = replace(dataset, train_size=5, test_size=2)
    np.testing.assert_array_equal(smaller.read("test", 16).inputs, test[:2])
    np.testing.assert_array_equal(smaller.read("train", 16).inputs, train[:5])
    assert smaller.info.fingerprint == dataset.info.fingerprint
    assert len(np.unique(np.concatenate([train, test]), axis=0)) == 13


def test_preparing_the_training_samples_leaves_the_test_samples_alone(dataset, generated):
    progress = []
    dataset.prepare(("train",), lambda *counts: progress.append(counts))
    dataset.read("train", 16)
    assert generated == [("train", 0), ("train", 4), ("train", 8)]
    assert progress == [(0, 10), (4, 10), (8, 10), (10, 10)]


def test_an_interrupted_preparation_goes_on_where_it_stopped(dataset, generated):
    def interrupt(done, total):
        if done == 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dataset.prepare(("train", "test"), interrupt)
    generated.clear()
    leftover = dataset.folder / ".train-000008-000011.chunk.0123abcd.partial"
    leftover.touch()
    dataset.prepare(("train", "test"), ignore)
    assert generated == [("train", 8), ("test", 0)]
    assert not leftover.exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda content, other: b"",
        lambda content, other: content[:-8],
        lambda content, other: content[:99] + bytes([content[99] ^ 1]) + content[100:],
        lambda content, other: bytes(len(content)),
        lambda content, other: other,
    ],
    ids=["emptied", "truncated", "flipped", "zeroed", "swapped"],
)
def test_a_damaged_chunk_is_generated_again(dataset, generated, damage):
    before = dataset.read("train", 16)
    first, second, _ = sorted(dataset.folder.glob("*.chunk"))
    second.write_bytes(damage(second.read_bytes(), first.read_bytes()))
    generated.clear()
    for _ in range(2):
        np.testing.assert_array_equal(dataset.read("train", 16), before)
    assert generated == [("train", 4)]


def test_readers_side_by_side_generate_each_chunk_once(dataset, generated):
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: dataset.read("train", 16), range(3))
    assert generated == [("train", 0), ("train", 4), ("train", 8)]
    np.testing.assert_array_equal(others, [first, first])


def test_the_checks_join_the_settings_and_not_the_fingerprint(dataset, tmp_path):
    before = dataset.info
    assert "checks" not in before.generator
    assert not list(tmp_path.iterdir())
    dataset.prepare(("train",), ignore)
    assert dataset.info.fingerprint == before.fingerprint
    assert dataset.info.generator == {
        **before.generator,
        "checks": {"training_rows": 2, "drift": 0.25},
    }


@pytest.mark.parametrize("old", ["0.25", "}"])
def test_damaged_settings_are_measured_again(dataset, old):
    dataset.prepare(("train",), ignore)
    path = dataset.folder / "recipe.json"
    path.write_text(path.read_text().replace(old, "0.5"))
    assert "checks" not in dataset.info.generator
    dataset.prepare(("train",), ignore)
    assert dataset.info.generator["checks"]["drift"] == 0.25


@pytest.mark.parametrize("change", [{"factor": 3.0}, {"version": 2}])
def test_other_settings_do_not_share_the_cache(dataset, generated, change):
    other = replace(dataset, generator=replace(dataset.generator, **change))
    dataset.read("test", 16)
    other.read("test", 16)
    assert other.info.fingerprint != dataset.info.fingerprint
    assert generated == [("test", 0)] * 2


def test_values_that_are_not_finite_are_never_stored(dataset):
    broken = replace(dataset, generator=replace(dataset.generator, factor=np.inf))
    with pytest.raises(FloatingPointError):
        broken.read("test", 16)
    assert not list(broken.folder.glob("*.chunk"))


def test_an_unusable_cache_folder_is_explained(dataset, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("OPBENCH_CACHE", str(tmp_path / "file"))
    with pytest.raises(InputError, match="OPBENCH_CACHE"):
        dataset.prepare(("train",), ignore)


@pytest.mark.parametrize("size", ["train_size", "test_size"])
def test_too_many_samples_are_refused(dataset, size):
    with pytest.raises(InputError, match="limit is 100000"):
        replace(dataset, **{size: 10**9})


@pytest.fixture
def spread(monkeypatch):
    """Workers from the first chunk on."""
    monkeypatch.setattr(chunks, "ALONE_SECONDS", 0)
    monkeypatch.setattr(chunks, "usable_cores", lambda: 3)


def chunks_of(dataset):
    return {path.name: path.read_bytes() for path in dataset.folder.glob("*.chunk")}


def test_workers_write_the_bytes_of_one_process(dataset, generated, spread):
    progress = []
    dataset.prepare(("train", "test"), lambda done, total: progress.append(done))
    assert (generated, progress[-1], progress) == ([], 13, sorted(progress))
    together = chunks_of(dataset)
    shutil.rmtree(dataset.folder)
    for part in ("train", "test"):
        dataset.read(part, 16)
    assert (chunks_of(dataset), len(generated)) == (together, 4)


@dataclass(frozen=True, kw_only=True)
class Troubled(Noise):
    """In workers it dies, or says who it is and hangs."""

    command: int
    folder: str | None = None

    def generate(self, streams):
        if os.getpid() != self.command:
            if self.folder:
                os.mkdir(f"{self.folder}/worker-{os.getpid()}")  # noqa: PTH102
                sleep(100)
            os._exit(1)
        return super().generate(streams)


def test_the_command_makes_what_its_workers_could_not(dataset, generated, spread, capsys):
    dataset = replace(dataset, generator=Troubled(version=1, points=16, command=os.getpid()))
    dataset.prepare(("train",), ignore)
    assert len(generated) == len(chunks_of(dataset)) == 3
    assert capsys.readouterr().out.count("ended with status 1") == 1


def test_an_interruption_ends_the_workers_and_frees_their_chunks(dataset, spread, tmp_path):
    generator = Troubled(version=1, points=16, command=os.getpid(), folder=str(tmp_path))
    dataset = replace(dataset, generator=generator)

    def interrupt(done, total):
        if len(list(tmp_path.glob("worker-*"))) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dataset.prepare(("train",), interrupt)
    numbers = [int(path.name.removeprefix("worker-")) for path in tmp_path.glob("worker-*")]
    assert not any(map(psutil.pid_exists, numbers))
    assert len(dataset.read("train", 16).inputs) == 10


def test_a_chunk_that_another_command_is_making_is_left_to_it(tmp_path):
    wanted = [Chunk(tmp_path / f"{number}.chunk", partial(np.ones, 4)) for number in range(3)]
    with writing(wanted[1].path):
        MakeChunks(wanted)()
    assert [chunk.path.exists() for chunk in wanted] == [True, False, True]
