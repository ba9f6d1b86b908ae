"""What holds for every operator on scattered points."""

from dataclasses import replace

import pytest
import torch

from opbench.core.domain import Points
from opbench.training.engine.counter import OperationCounter
from opbench_baselines import deeponet, galerkin, gino, gno, linear, mcno, transolver
from opbench_baselines.layers.scattered import Chart, unit_places, volumes_of
from tests.baselines.helpers import assert_matches, noise, points_task, scrambled, uniform

SMALL = {
    mcno: {"width": 8, "samples": 16, "layers": 2, "head_width": 8},
    gno: {"width": 4, "kernel_width": 4, "head_width": 4, "layers": 2, "nodes": 8, "radius": 0.6},
    deeponet: {"width": 8, "rank": 4, "layers": 1, "harmonics": 2},
    galerkin: {"width": 8, "layers": 1},
    transolver: {"width": 8, "heads": 2, "slices": 4, "layers": 1},
    gino: {"width": 4, "modes": 4, "layers": 1, "kernel_width": 6, "frequencies": 2},
    linear: {},
}


def each_of(*modules):
    return pytest.mark.parametrize("module", modules, ids=lambda module: module.__name__[18:])


def made(module, task, **options):
    """Fitted, with weights large enough for every term to matter. GINO needs float32."""
    torch.manual_seed(0)
    model = module.build(task, **SMALL[module] | options)
    if module not in (gino, linear):
        scrambled(model).float()
    if fit := getattr(model, "fit_training_rows", None):
        inputs, points = samples(task, 12)
        targets = uniform(12, 1, 1).float() + inputs.sum(1, keepdim=True)
        targets = targets + 10 * unit_places(points, task.points).mean((1, 2), keepdim=True)
        fit(inputs, targets.expand(-1, task.out_channels, -1), points)
    return model.eval()


def samples(task, batch, count=None):
    count = count or task.points.count
    low, high = torch.tensor(task.points.bounds).T[..., None]
    points = low + (high - low) * uniform(batch, task.dimension, count).float()
    return noise(batch, task.in_channels, count).float(), points


@each_of(*SMALL)
@pytest.mark.parametrize(("dimension", "channels"), [(1, 2), (2, 0), (2, 1), (3, 1)])
def test_neither_the_order_nor_the_other_samples_matter(module, dimension, channels):
    model = made(module, task := points_task(dimension, channels, 2))
    inputs, points = samples(task, 3, 75)
    # Ties: points on a coarse lattice, some of them twice, and some with the same inputs too.
    points[..., :40] = (3 * points[..., :40]).round() / 3
    inputs[..., :20] = 1
    outputs = model(inputs, points)
    assert outputs.shape == (3, 2, 75)
    order = torch.randperm(75)
    assert_matches(model(inputs[..., order], points[..., order]), outputs[..., order], 1e-5)
    assert_matches(model(inputs[1:2], points[1:2]), outputs[1:2], 1e-5)
    assert (outputs[0] - outputs[1]).abs().max() > 1e-3 * outputs.abs().max()


@each_of(*SMALL)
def test_a_flat_axis_a_stray_point_and_a_single_point_give_numbers(module):
    task = replace(points_task(2), points=Points(((-3.0, 5.0), (2.0, 2.0)), 60))
    model, (inputs, points) = made(module, task), samples(task, 2)
    points[:, :, 0] = 9
    assert model(inputs, points).isfinite().all()
    assert model(inputs[..., :1], points[..., :1]).isfinite().all()


@each_of(mcno, gno, deeponet, galerkin, gino, linear)
def test_the_coordinates_units_do_not_matter(module):
    task = points_task(2)
    other = replace(task, points=Points(((8.0, 12.0), (-0.25, 0.0)), 60))
    assert_matches(*(made(module, given)(*samples(given, 2)) for given in (task, other)), 1e-4)


@each_of(mcno, gno, deeponet, galerkin, transolver, gino)
def test_a_step_needs_no_values_and_reaches_every_weight(module):
    model = module.build(points_task(2, 0), **SMALL[module]).to("meta")
    arguments = torch.empty(2, 0, 60, device="meta"), torch.empty(2, 2, 60, device="meta")
    subset = getattr(model, "forward_subset", None)
    (subset(*arguments)[0] if subset else model(*arguments)).sum().backward()
    assert all(weight.grad is not None for weight in model.parameters())


@each_of(*SMALL)
def test_work_and_memory_grow_in_proportion_to_the_points(module):
    costs = []
    for count in (500, 8000):
        model = made(module, task := points_task(2, count=500 if module is linear else count))
        arguments = samples(task, 1, count)
        with OperationCounter() as counter:
            outputs = model(*arguments)
            if outputs.requires_grad:
                outputs.sum().backward()
        costs.append(torch.tensor([counter.allocated_bytes, counter.peak_bytes, counter.calls]))
    assert (costs[1] <= 16.5 * costs[0]).all()


def graded(count, power):
    """A square lattice of cells' centres, crowded towards the origin if the power is above one."""
    axis = (torch.arange(count) + 0.5) / count
    return torch.cartesian_prod(*[(axis + axis**power) / 2] * 2).T[None]


def test_volumes_integrate_over_the_domain_however_the_points_crowd():
    places = graded(100, 3).mT
    assert places[..., 0].mean() < 0.38
    volumes = volumes_of(places, points_task(2, count=1000).points)[..., 0]
    assert volumes.sum() == pytest.approx(1, abs=0.01)
    assert (volumes * places[..., 0]).sum() == pytest.approx(0.5, abs=0.01)


@each_of(mcno, deeponet, galerkin)
def test_more_points_converge_to_one_function_whatever_their_density(module):
    model = made(module, points_task(2, count=1000))
    probes = uniform(1, 2, 5).float()

    def at_probes(points, amplitude=1):
        points = torch.cat([probes, points], 2)
        inputs = (5 * points[:, :1] + 3 * points[:, 1:]).sin() + points[:, :1]
        inputs[..., 5:] *= amplitude
        return model(inputs, points)[..., :5]

    limit = at_probes(graded(200, 1))
    # In units of what the rest of the field contributes at the probes.
    size = (at_probes(graded(200, 1), 0) - limit).norm()
    for power in (1, 3):
        coarse, fine = ((at_probes(graded(n, power)) - limit).norm() / size for n in (10, 100))
        assert fine < min(coarse / 2, 0.05)


def test_mcno_sees_a_hole_from_afar():
    model, points = made(mcno, points_task(2, 0, count=900)), graded(30, 1)
    outside = (points[0] - 0.6).norm(dim=0) > 0.25
    whole, holed = (model(cloud[:, :0], cloud)[0, 0, 0] for cloud in (points, points[..., outside]))
    assert (whole - holed).abs() > 1e-3 * whole.abs()


def with_far_field(points, reach=40.0):
    """The task and the points after four of them have moved far away, as round an airfoil."""
    corners = torch.tensor([[-1.0, 1, -1, 1], [-1, -1, 1, 1]])
    points = torch.cat([reach * corners.expand(len(points), -1, -1), points[..., 4:]], 2)
    domain = Points(((-reach, reach),) * 2, points.shape[2])
    return replace(points_task(2), points=domain), points


def waves(points):
    sizes = noise(2, len(points), 1, 1).float()
    return sizes[0] * (9 * points[:, :1]).sin() + sizes[1] * (9 * points[:, 1:]).cos()


def test_a_chart_spreads_a_graded_mesh_evenly_and_keeps_the_order():
    points = (8 * uniform(5, 2, 3000) - 4).sinh().float()
    chart = Chart(Points(((-27.3, 27.3),) * 2, 3000))
    chart.fit(list(points[:4]))
    places = chart(points[4:])[0]
    assert_matches(places, (points[4].T.asinh() + 4) / 8, 0.02)
    assert (places.gather(0, points[4].T.argsort(0)).diff(dim=0) > -1e-6).all()


@pytest.mark.parametrize("side", [2, 3, 16, 300])
def test_a_chart_leaves_lattices_and_even_clouds_as_they_are(side):
    domain = points_task(2).points
    lattice = torch.cartesian_prod(*[torch.arange(side) / side] * 2).T[None]
    for points in (lattice, uniform(20, 2, 100).float()):
        (chart := Chart(domain)).fit(points)
        assert torch.equal(chart(points), unit_places(points, domain))


def test_far_nodes_cost_linear_little():
    near = uniform(60, 2, 400).float()
    errors = []
    for task, points in ((points_task(2, count=400), near), with_far_field(near)):
        model, fields = linear.build(task), waves(points)
        model.fit_training_rows(fields[:50], fields[:50], points[:50])
        errors.append((model(fields[50:], points[50:]) - fields[50:]).norm() / fields[50:].norm())
    assert errors[1] < 1.5 * errors[0] < 0.1


@each_of(*SMALL)
def test_how_far_the_far_field_lies_does_not_matter_even_after_loading(module):
    near, outputs = uniform(12, 2, 400).float(), []
    for reach in (10.0, 100.0):
        task, points = with_far_field(near, reach)
        # As the harness does, which `transolver` relies on.
        task, points = replace(task, points=task.points.in_unit_cube()), (points / reach + 1) / 2
        model, fresh = made(module, task), made(module, task)
        with torch.no_grad():
            model.fit_training_rows(waves(near), waves(near), points)
        fresh.load_state_dict(model.state_dict())
        outputs.append(fresh(waves(near), points))
        assert torch.equal(outputs[-1], model(waves(near), points))
    assert (outputs[0] - outputs[1]).norm() < 0.05 * outputs[0].std(2).norm() * 400**0.5
    if module is not linear:
        arguments = (part.to("meta") for part in (waves(near), points))
        getattr(fresh.to("meta"), "forward_subset", fresh)(*arguments)


def test_a_hole_reads_the_same_on_a_finer_mesh():
    def holed(cells):
        lattice = torch.cartesian_prod(*[torch.linspace(0, 1, cells + 1)] * 2)
        angles = torch.arange(0, 2 * torch.pi, 0.5 / cells / 0.2)
        outline = 0.5 + 0.2 * torch.stack([angles.cos(), angles.sin()], 1)
        return torch.cat([outline, lattice[(lattice - 0.5).norm(dim=1) > 0.2 + 0.5 / cells]])[None]

    def change(chart):
        coarse, fine = (
            chart.readings(places.mT[:, :0], places, (9, 9)) for places in map(holed, (16, 64))
        )
        return float((coarse - fine).view(9, 9)[2:-2, 2:-2].abs().max())

    chart = Chart(points_task(2, count=290).points)
    now = change(chart)
    # Weights of 0.2.0 keep their volumes.
    chart.load_state_dict({})
    assert now < change(chart) / 2
