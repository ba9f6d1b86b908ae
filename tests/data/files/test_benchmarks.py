"""The standard benchmarks' suites, on made-up files of the published layouts."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import scipy.io
import torch

import opbench
from opbench.config.options import parse_flags
from opbench.config.study import ProblemSpec
from opbench.core.errors import InputError
from opbench.data.standards import STANDARDS
from opbench.jobs.listing import listing
from opbench.plugins.registry import find_plugin
from opbench.study.export import export_suite
from opbench.study.problem import open_problem
from opbench.suites import SUITES
from tests.data.saved_files import assert_holds, noise, notes, printed, save
from tests.studies import CHECKOUT


def problem(suite, data, held=None, **options):
    flags = parse_flags({"suite": suite, "data": data, **options})
    return open_problem(ProblemSpec(flags.problem, flags.files, flags.recipe, {}), held)


def is_published(found):
    return found.protocol.data.reading.published


def write(folder, name, *shapes):
    """A benchmark's files, with these shapes or else its own. Returns the arrays."""
    standard, arrays = STANDARDS[name], []
    folder.mkdir(parents=True, exist_ok=True)
    shapes = shapes or [each.shape for each in standard.arrays]
    for number, file in enumerate(standard.names):
        held = {
            each.key: noise(*shape, seed=10 * number + place)
            for place, (each, shape) in enumerate(zip(standard.arrays, shapes, strict=True))
            if file.endswith(".mat") or file == f"{each.key}.npy"
        }
        arrays += held.values()
        if file.endswith(".mat"):
            scipy.io.savemat(folder / file, held)
        else:
            np.save(folder / file, *held.values())
    return arrays


def shrink(monkeypatch, name, shape):
    """As if the published arrays had this shape."""
    standard = STANDARDS[name]
    inputs = tuple(each._replace(shape=shape) for each in standard.inputs)
    small = replace(standard, inputs=inputs, target=standard.target._replace(shape=shape))
    monkeypatch.setitem(STANDARDS, name, small)


def test_elasticity_has_its_samples_last_and_tests_on_the_last_200(tmp_path):
    xy, sigma = write(tmp_path / "Meshes", "elasticity")
    np.save(tmp_path / "Meshes/Random_UnitCell_rr_10.npy", noise(42, 2000))
    (tmp_path / "Meshes/broken.npy").write_bytes(b"not an array")
    found, samples = problem("elasticity", tmp_path), np.r_[:1000, 1800:2000]
    assert_holds(found.dataset, xy.T[samples], sigma.T[samples, None])
    assert is_published(found) and found.resolutions == (972,)
    assert (found.protocol.cuts, found.protocol.data.title) == ((), "Elasticity")
    one = tmp_path / "Meshes/Random_UnitCell_XY_10.npy"
    assert problem("elasticity", one, found.protocol).protocol == found.protocol
    for options in ({"train_size": 50}, {"validate": True}, {"shuffle": 0}, {"preset": "quick"}):
        assert not is_published(problem("elasticity", tmp_path, **options))


@pytest.mark.parametrize(
    ("name", "samples", "fields", "channel"), [("airfoil", 2490, 5, 4), ("pipe", 2310, 3, 0)]
)
def test_flows_test_on_samples_1000_to_1199(tmp_path, name, samples, fields, channel):
    x, y, q = write(tmp_path, name, (samples, 6, 5), (samples, 6, 5), (samples, fields, 6, 5))

    def assert_samples(numbers, **options):
        found = problem(name, tmp_path, **options)
        assert_holds(found.dataset, np.stack([x, y], 1)[numbers], q[numbers, channel, None])
        return found

    found = assert_samples(np.r_[:1200])
    assert found.protocol.recipe.normalise == (name == "pipe") and not is_published(found)
    assert "not those of the published" in notes(found.dataset)[-1]
    assert found.protocol.data.geometry and not found.protocol.data.counts
    assert_samples(np.r_[:50, 1000:1200], train_size=50)
    assert_samples(np.r_[:100, 1000:1020], preset="quick")
    assert_samples(np.r_[:1000], validate=True)
    found = assert_samples(np.r_[:1000, 1200:1300, 1000:1200], train_size=1100)
    assert "samples 0 to 999 and 1200 to 1299" in printed(found.dataset)


def test_plasticity_is_one_grid_with_four_unweighed_channels(tmp_path):
    die, output = write(tmp_path, "plasticity", (987, 6), (987, 6, 5, 4, 4))
    found, samples = problem("plasticity", tmp_path), np.r_[:900, 907:987]
    inputs = die[samples, None, :, None, None] * np.ones((5, 4))
    assert_holds(found.dataset, inputs, np.moveaxis(output, -1, 1)[samples])
    assert not (found.protocol.recipe.weigh_channels or found.protocol.cuts)


def test_darcy_tests_on_the_first_samples_of_its_second_file(tmp_path, monkeypatch):
    shrink(monkeypatch, "darcy", (1024, 5, 5))
    a, u, test_a, test_u = write(tmp_path, "darcy")
    first, second = (tmp_path / name for name in STANDARDS["darcy"].names)
    found = problem("darcy", tmp_path, test_size=200)
    expected = (
        np.r_[one[:1000], other[:200]][:, None] for one, other in ((a, test_a), (u, test_u))
    )
    assert_holds(found.dataset, *expected)
    assert is_published(found) and not is_published(problem("darcy", tmp_path))
    assert problem("darcy", first, test_data=second, test_size=200).protocol == found.protocol
    assert not is_published(problem("darcy", second, test_data=first, test_size=200))
    # A folder from before these files were known tested on the last samples, and still does.
    with monkeypatch.context() as patch:
        patch.delitem(STANDARDS, "darcy")
        older = problem("darcy", first, test_data=second, test_size=200).protocol
    assert older.data.reading.test.span == (824, 1023)
    assert problem("darcy", first, older, test_data=second, test_size=200).protocol == older


def test_navier_stokes_rolls_out_u_alone(tmp_path, monkeypatch):
    shrink(monkeypatch, "navier-stokes", (1200, 4, 4, 20))
    u, path = noise(1200, 4, 4, 20), tmp_path / STANDARDS["navier-stokes"].files[0]
    scipy.io.savemat(path, {"a": noise(1200, 4, 4), "u": u, "t": np.arange(1.0, 21)})
    found = problem("navier-stokes", path)
    assert_holds(found.dataset, np.zeros((1200, 0, 4, 4)), np.moveaxis(u, -1, 1))
    protocol = found.protocol
    assert (protocol.rollout.history, protocol.rollout.horizon, protocol.test_size) == (10, 10, 200)
    assert is_published(found) and protocol.data.time_step == 1 and not protocol.cuts
    assert problem("navier-stokes", tmp_path).protocol == protocol
    assert not is_published(problem("navier-stokes", path, input_key="u,a"))


@pytest.mark.parametrize("name", ["elasticity", "plasticity", "airfoil", "pipe"])
def test_without_its_files_a_suite_names_them(tmp_path, name):
    other = save(tmp_path, a=noise(9, 8), u=noise(9, 8, seed=1))
    for data in (None, tmp_path, other, tmp_path / "absent"):
        with pytest.raises(InputError) as error:
            problem(name, data)
        assert all(file in str(error.value) for file in STANDARDS[name].files)
    with pytest.raises(InputError, match="generates no data"):
        export_suite(SUITES[name], tmp_path / "samples.npz", train_size=None, test_size=None)


def test_the_listing_names_a_benchmarks_files():
    assert "Pipe_Q.npy" in listing()


def test_files_that_are_not_as_published(tmp_path):
    write(tmp_path, "pipe", (30, 6, 5), (30, 6, 5), (30, 3, 6, 6))
    with pytest.raises(InputError, match=r"'Pipe_Q' .* does not match the published layout"):
        problem("pipe", tmp_path)
    with pytest.raises(InputError, match="takes no --output-key"):
        problem("pipe", tmp_path, output_key="Pipe_X")
    (tmp_path / "Pipe_Y.npy").unlink()
    with pytest.raises(InputError, match=r"lacks Pipe_Y\.npy;"):
        problem("pipe", tmp_path)


def test_darcy_loss_against_numpys_differences():
    predictions, targets = noise(3, 1, 9, 9), noise(3, 1, 9, 9, seed=1)

    def relative(one, other):
        return np.sqrt(((one - other) ** 2).sum((1, 2)) / (other**2).sum((1, 2)))

    def derivatives(fields, border):
        wide = np.pad(fields, [(0, 0), (border, border), (border, border)])
        return [each[:, 1:-1, 1:-1] for each in np.gradient(wide, 1 / 9, axis=(1, 2))]

    pairs = zip(
        derivatives(predictions[:, 0, 1:-1, 1:-1], 2), derivatives(targets[:, 0], 1), strict=True
    )
    expected = (
        relative(predictions[:, 0], targets[:, 0]) + sum(relative(*each) for each in pairs) / 10
    )
    with find_plugin(f"{CHECKOUT}/studies/darcy_loss.py:loss", kind="loss").imported() as code:
        found = code.build(torch.from_numpy(predictions), torch.from_numpy(targets))
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def write_all(folder, samples=14):
    write(folder / "darcy", "darcy", *[(samples, 85, 85)] * 2)
    write(folder, "navier-stokes", (samples, 16, 16, 20))
    write(folder / "elasticity/Meshes", "elasticity", (40, 2, samples), (40, samples))
    write(folder, "plasticity", (samples, 17), (samples, 17, 16, 16, 4))
    for name, fields in {"airfoil": 5, "pipe": 3}.items():
        write(folder / name, name, *[(samples, 21, 17)] * 2, (samples, fields, 21, 17))


def test_the_standard_study_plans_all_six(project):
    shutil.copytree(CHECKOUT / "studies", project / "studies")
    write_all(project / "data")
    options = {"train_size": 10, "test_size": 4, "epochs": 1, "out": "out", "debug": True}
    results = opbench.run("studies/standard.toml", models="linear", dry_run=True, **options)
    assert sorted(results["problem"]) == sorted(STANDARDS)
