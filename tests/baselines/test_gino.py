import pytest
import torch
from neuralop.models import GINO

from opbench import InputError
from opbench.core.domain import Grid
from opbench_baselines.gino import build
from tests.baselines.helpers import assert_forms_agree, assert_matches, noise, points_task, uniform

SMALL = {"width": 6, "modes": 4, "layers": 2, "kernel_width": 10, "frequencies": 3, "latent": 6}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("dimension", "channels", "sharing", "weighting", "radii"),
    [
        (1, 1, "shared", "none", (2.3, 0.7)),
        (2, 2, "shared", "half_cos", (1.0, 1.5)),
        (2, 0, "own", "none", (1.2, 2.0)),
        (3, 1, "own", "quartic", (1.0, 1.5)),
    ],
)
@pytest.mark.parametrize("plain", [False, True])
def test_equals_the_librarys_model(dimension, channels, sharing, weighting, radii, plain):
    task = points_task(dimension, channels, 2, sharing=sharing)
    options = {"weighting": weighting, "input_radius": radii[0], "output_radius": radii[1]}
    model = build(task, plain=plain, **options, **SMALL)
    library = GINO(
        channels + model.ones,
        2,
        fno_in_channels=channels + model.ones,
        gno_coord_dim=dimension,
        in_gno_radius=radii[0],
        out_gno_radius=radii[1],
        gno_weighting_function=None if weighting == "none" else weighting,
        gno_embed_channels=3,
        in_gno_channel_mlp_hidden_layers=[10] * 3,
        out_gno_channel_mlp_hidden_layers=[10, 5],
        gno_use_open3d=False,
        gno_use_torch_scatter=False,
        fno_n_modes=(4,) * dimension,
        fno_hidden_channels=6,
        fno_n_layers=2,
    )
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight *= 0.1 if name.endswith("bias") else 2
    library.load_state_dict(model.state_dict())

    inputs = noise(2, channels, 30).float()
    points = uniform(1 if sharing == "shared" else 2, dimension, 30).float().expand(2, -1, -1)
    latent = 5 * Grid((6,) * dimension, False).coordinates(inputs).T.reshape(
        1, *[6] * dimension, -1
    )
    values = torch.cat([inputs, torch.ones(2, model.ones, 30)], 1).mT
    samples = zip((5 * points).mT.contiguous().split(1), values.split(1), strict=True)
    expected = torch.cat(
        [library(at, latent.contiguous(), at, x=given).mT for at, given in samples]
    )
    outputs = model(inputs, points)
    assert_matches(outputs, expected, 1e-5)
    assert (expected[0] - expected[1]).abs().max() > 1e-2 * expected.abs().max()
    for result in (outputs, expected):
        result.square().sum().backward()
    theirs = dict(library.named_parameters())
    for name, weight in model.named_parameters():
        assert_matches(weight.grad, theirs[name].grad, 1e-3)


@pytest.mark.parametrize("sharing", ["shared", "own"])
@pytest.mark.parametrize(("dimension", "latent"), [(1, 2), (2, 7), (3, 3)])
def test_the_forms_agree(dimension, latent, sharing):
    task = points_task(dimension, 2, 3, sharing=sharing)
    given = noise(3, 2, 19), uniform(3, dimension, 19)
    assert_forms_agree(build, task, *given, **SMALL | {"latent": latent})


@pytest.mark.parametrize(("grid", "count"), [((64,), 591_170), ((16, 16), 5_090_626)])
def test_defaults_have_the_librarys_parameter_counts(grid, count):
    model = build(points_task(len(grid), sharing="shared", grid=grid))
    assert (
        sum(weight.numel() * (2 if weight.is_complex() else 1) for weight in model.parameters())
        == count
    )


@pytest.mark.parametrize(("dimension", "radius"), [(1, 0.51), (2, 0.72), (3, 0.88)])
def test_every_point_has_a_node_in_reach_or_the_radius_is_refused(dimension, radius):
    task = points_task(dimension)
    model = build(task, output_radius=radius, weighting="none", **SMALL)
    # The centre of a cell, and a point beyond the bounds.
    points = torch.tensor([0.5, 1.7]).expand(1, dimension, 2)
    inputs = torch.ones(1, 1, 2, requires_grad=True)
    for output in model(inputs, points).flatten():
        assert torch.autograd.grad(output, inputs, retain_graph=True)[0].any()
    with pytest.raises(InputError, match="no node in reach"):
        build(task, output_radius=radius - 0.02)


def test_a_model_of_shared_points_still_tells_other_geometries_apart():
    model = build(points_task(2, sharing="shared"), **SMALL).eval()
    inputs, points = noise(2, 1, 30).float(), uniform(2, 2, 30).float()
    torch.testing.assert_close(model(inputs, points)[1:], model(inputs[1:], points[1:]))
