"""Made-up records of rollouts and meshes."""

import numpy as np

from opbench.core.errors import Failure
from opbench.core.protocol import Geometry, RolloutProtocol
from opbench.core.scores import Band, Diagnostics, Example, RolloutScores
from tests.report.synthetic import protocol, record, timing

HORIZON = 8
UNTRAINED = {"train_curve": [], "test_curve": {}, "timing": timing(None)}


def plate(resolution=32, radius=0.16, seed=0, most=1500):
    """(n, 2) nodes of a square with a round hole, on whose rim they are twice as dense."""
    rng, h = np.random.default_rng(seed), 1 / resolution
    nodes = np.indices((resolution + 1,) * 2).reshape(2, -1).T * h
    inside = ((nodes > 0) & (nodes < 1)).all(1)
    nodes[inside] += rng.uniform(-h / 4, h / 4, (inside.sum(), 2))
    nodes = nodes[np.hypot(*(nodes - 0.5).T) > radius + h / 2]
    rim = np.exp(2j * np.pi * np.linspace(0, 1, int(4 * np.pi * radius / h), endpoint=False))
    nodes = np.concatenate([nodes, 0.5 + radius * np.stack([rim.real, rim.imag], 1)])
    return rng.permutation(nodes)[:most]


def airfoil(shape=(45, 26)):
    """(*shape, 2) nodes round a Joukowski profile of chord 1, out to 40 chords."""
    radii = 1.1 + 160 * np.expm1(np.linspace(0, 9, shape[1])) / np.expm1(9)
    circles = np.exp(2j * np.pi * np.linspace(0, 1, shape[0]))[:, None] * radii - 0.1
    nodes = (circles + 1 / circles) / 4
    return np.stack([nodes.real, nodes.imag], -1)


def pipe(shape=(43, 43)):
    along, across = np.meshgrid(*(np.linspace(0, 1, size) for size in shape), indexing="ij")
    return np.stack([10 * along, across + 0.5 * np.sin(6 * along)], -1)


def cloud(dimension, count=400, seed=0):
    return np.random.default_rng(seed).random((count, dimension))


def example(nodes, error, sample=0, steps=(), given=True, placed=True):
    """A wave on (*shape, dimension) nodes, which travels if there are steps."""
    flat = nodes.reshape(-1, nodes.shape[-1])
    truth = np.array([np.sin(6 * flat.sum(1) - step / 2) for step in steps or [0]])
    misses = np.outer([error(step) for step in steps] if steps else error, np.cos(15 * flat[:, 0]))
    return Example(
        sample=sample,
        shape=nodes.shape[:-1],
        input=flat[:, 0].tolist() if given else [],
        truth=truth.ravel().tolist(),
        prediction=(truth + misses).ravel().tolist(),
        points=flat.T.tolist() if placed else [],
        steps=list(steps),
    )


def on_mesh(nodes, counts=None, grid=None, data=None, **fields):
    """A protocol. `grid` is of a structured mesh, of which the nodes are a thinned part."""
    scattered = nodes.ndim == 2
    counts = counts or ({len(nodes): len(nodes)} if scattered else {})
    geometry = Geometry(
        bounds=((0, 1),) * nodes.shape[-1],
        sharing="unequal" if counts.keys() - counts.values() else "own",
        counts=counts,
    )
    grid = grid or ((max(counts.values()),) if scattered else nodes.shape[:-1])
    shared = protocol(
        grid,
        data={"geometry": geometry} | (data or {}),
        **{"suite": "mesh", "title": "a mesh"} | fields,
    )
    info = shared.data.replaced(periodic=False, in_channels=nodes.shape[-1])
    return shared.replaced(data=info)


def meshed(name, shared, nodes, error=0.05, resolution=None, **fields):
    resolution = resolution or shared.data.resolutions()[-1]
    plain = record(name, resolution, error=error, protocol=shared, **fields)
    examples = {
        kind: example(nodes, scale * error, sample, given=False)
        for kind, sample, scale in (("first", 0, 1), ("median", 1, 1), ("worst", 0, 1))
    }
    return plain.replaced(
        diagnostics=Diagnostics(error_spectrum=[], target_spectrum=[], **examples)
    )


def in_time(grid=(64,), history=2, horizon=HORIZON, nodes=None, data=None, **fields):
    data = {"frames": 20, "time_step": 0.25} | (data or {})
    fields = {"suite": "waves", "title": "waves"} | fields
    fields["rollout"] = RolloutProtocol(history=history, horizon=horizon)
    return (
        protocol(grid, data=data, **fields)
        if nodes is None
        else on_mesh(nodes, data=data, **fields)
    )


def rolled(name, shared, rate=0.02, blow_up=None, nodes=None, resolution=64, **fields):
    """Its error is `rate` times the step, and its correlation one less that."""
    if placed := nodes is not None:
        plain = meshed(name, shared, nodes, 5 * rate, **fields)
    else:
        plain = record(name, resolution, error=5 * rate, protocol=shared, **fields)
        nodes = np.moveaxis(np.indices((16,) * len(shared.data.grid)) / 16, 0, -1)
    steps = list(range(1, blow_up or shared.rollout.horizon + 1))

    def error(step):
        return rate * step * (1e5 if step + 1 == blow_up else 1)

    spans = () if placed or blow_up else ((0, 3), (4, 11), (12, 32))
    rollout = RolloutScores(
        as_published=True,
        one_step=rate,
        rel_l2=[error(step) for step in steps],
        correlation=[1 - rate * step for step in steps],
        vrmse=[2 * error(step) for step in steps],
        bands=[Band(lowest=low, highest=high, error=rate * high) for low, high in spans],
        blow_up=blow_up,
        samples_blown_up=3 if blow_up else 0,
        film=example(nodes, error, steps=steps, placed=placed) if steps else None,
    )
    if not blow_up:
        return plain.replaced(rollout=rollout)
    failure = Failure(kind="blow_up", step=blow_up)
    unscored = {"scores": {}, "test_sets": {}, "diagnostics": None, "timing": None}
    return plain.replaced(rollout=rollout, status=failure.status, failure=failure, **unscored)


def rollout_study(grid=(64,), nodes=None):
    """Two seeds. One model has its own mode, one blows up in a seed, and one at once."""
    shared = in_time(grid, nodes=nodes)
    own = {"recipe": shared.recipe.replaced(unroll=4, noise=0.01)}
    records = []
    for seed in (0, 1):
        common = {"seed": seed, "nodes": nodes}
        records += [
            rolled("fno", shared, 0.01 + seed / 500, **common),
            rolled("mcno", shared, 0.045 + seed / 100, model=own, **common),
            rolled("unet", shared, 0.001, blow_up=None if seed else 5, **common),
            rolled("wno", shared, 0.3, blow_up=1 + 2 * seed, **common),
            rolled("persistence", shared, 0.15, parameters=0, **common, **UNTRAINED),
        ]
    return records


def mesh_study(nodes, **fields):
    shared = on_mesh(nodes, **fields)
    return [meshed(name, shared, nodes, len(name) / 50) for name in ("fno", "transolver")]
