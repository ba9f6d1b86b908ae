"""No table shows two networks as one model unmarked, and none marks one network."""

import pytest

from opbench.core.record import Fingerprint, Probe, Reads, SourceFile
from opbench.report import write_tables
from tests.report.shapes import cloud, in_time, on_mesh
from tests.report.synthetic import folders_of, protocol, record, save, tuned

OTHER_DATA = protocol(suite="other")
OTHER_GRID = protocol((64, 64), suite="square")
# Where the second run is, beside a first at s=256 with seed 0.
PLACES = {
    "resolution": {"resolution": 512},
    "data": {"protocol": OTHER_DATA},
    "data and resolution": {"protocol": OTHER_DATA, "resolution": 512},
    "dimension": {"protocol": OTHER_GRID, "resolution": 64},
}
everywhere = pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)


def known(early=None, late=None, files=None, output=1.0, weights=1.0, **probe):
    """A fingerprint. `early` and `late` are the variables that were read in build and training."""
    numbers = {"initial weights": (1.0, weights), "output": (1.0, output)}
    usual = {"shapes": "s", "settings": {"Dropout.p": "0"}, "numbers": numbers, "repeatable": True}
    return Fingerprint(
        sources={"net": SourceFile(path="net.py", syntax="a")},
        probe=Probe(**usual | probe),
        reads=Reads(variables=late or {}),
        early_reads=Reads(variables=early or {}, files=files or {}),
    )


def is_marked(directory, first, second):
    write_tables(folders_of(directory, [first], [second]), out=directory / "out")
    marks = [
        phrase in (directory / "out" / name).read_text("utf-8")
        for name, phrase in (
            ("table.tex", "Model varies"),
            ("table.md", "MCNO<sup>a</sup>"),
            ("setup.tex", "not the same in all"),
        )
    ]
    assert len(set(marks)) == 1
    return marks[0]


@everywhere
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (known({"WIDTH": "4"}), known({"WIDTH": "64"}, shapes="wide")),
        (known({"P": None}), known({"P": "0.5"}, settings={"Dropout.p": "5"})),
        (known(files={"net.toml": "a"}), known(files={"net.toml": "b"}, weights=2.0)),
        (known(given={"args.width": "4"}), known(given={"args.width": "64"}, shapes="wide")),
        (known(late={"RATE": "1"}), known(late={"RATE": "2"})),
    ],
)
def test_code_that_was_given_another_setting_is_marked(tmp_path, place, first, second):
    assert is_marked(tmp_path, record(fingerprint=first), record(fingerprint=second, **place))


@everywhere
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (known(), known(output=2.0)),
        (known({"VERBOSE": "0"}), known({"VERBOSE": "1"}, output=2.0)),
        (known(late={"SLURM_JOB_ID": "1"}), known(late={"SLURM_JOB_ID": "2"})),
        (known(global_texts={"DEVICE": "cpu"}), known(global_texts={"DEVICE": "cuda"}, gpus=1)),
        (known(fitted=True), known(fitted=True, shapes="more modes")),
        (known(files={"basis_256.npy": "a"}), known(files={"basis_512.npy": "b"})),
    ],
)
def test_one_network_is_not_marked_for_its_data_or_machine(tmp_path, place, first, second):
    assert not is_marked(tmp_path, record(fingerprint=first), record(fingerprint=second, **place))


@pytest.mark.parametrize("place", PLACES)
def test_another_size_is_another_network_only_if_the_task_is_the_same(tmp_path, place):
    first = record(fingerprint=known({"WIDTH": "4", "CUDA_VISIBLE_DEVICES": "0"}))
    wider = known({"WIDTH": "4", "CUDA_VISIBLE_DEVICES": "1"}, shapes="wide")
    second = record(fingerprint=wider, **PLACES[place])
    assert is_marked(tmp_path, first, second) == (place == "data")


def test_seeds_of_two_networks_are_marked_in_one_folder_and_in_its_costs(tmp_path):
    records = [record(fingerprint=known()), record(seed=1, fingerprint=known(output=2.0))]
    write_tables(save(tmp_path, records))
    for name in ("table.tex", "table-costs.tex"):
        assert "Model varies" in (tmp_path / name).read_text()


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (record(protocol=OTHER_DATA, model={"options": {"width": 8}}), False),
        (tuned("mcno", protocol=protocol(train_size=9)), False),
        (
            record(
                protocol=OTHER_DATA,
                model={"options": {"width": 8}, "changed_options": {"width": 8}},
            ),
            True,
        ),
    ],
    ids=["declared for the suite", "tuned", "set by the user"],
)
def test_options_may_follow_the_problem_unless_the_user_set_them(tmp_path, second, expected):
    assert is_marked(tmp_path, record(model={"options": {"width": 4}}), second) == expected


@pytest.mark.parametrize(
    ("shared", "resolution", "is_older"),
    [
        (OTHER_DATA, 256, True),
        (OTHER_GRID, 64, False),
        (on_mesh(cloud(1)), 400, False),
        (in_time(), 64, False),
    ],
)
def test_versions_are_compared_on_like_domains_alone(tmp_path, shared, resolution, is_older):
    newer = record(resolution=resolution, protocol=shared, model={"version": 2})
    assert not is_marked(tmp_path, record(), newer)
    assert ("Out of date" in (tmp_path / "out/table.tex").read_text()) == is_older
