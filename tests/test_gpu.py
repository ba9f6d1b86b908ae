"""`pytest -m gpu`: all that only a CUDA device can show. Without one, these fail."""

import copy
import time

import pytest
import torch

import opbench
from opbench import Task
from opbench.data.batches import CPU, rows_on
from opbench.objectives.direct import Direct
from opbench.registry import registered
from opbench.suites import SUITES
from opbench.training.checkpoint import load_checkpoint, save_checkpoint
from opbench.training.devices import callers_state_kept, set_up, use_standard_settings
from opbench.training.fit import Position, first_step, fit
from opbench.training.model import build_model
from opbench.training.recipe import Recipe
from opbench.training.rehearsal import Traits
from opbench.training.timer import Timer
from studies import TINY, built_in, only_record, records, waves

pytestmark = pytest.mark.gpu
DEVICE = torch.device("cuda:0")
TRAINED = [name for name in registered() if name not in ("linear", "persistence", "solver")]
PLANAR = ["mcno", "mcno-plus", "fno", "fno-modern", "linear", "deeponet", "unet", "galerkin"]


@pytest.fixture(autouse=True)
def float32():
    set_up(DEVICE, tuned=True)
    with callers_state_kept():
        use_standard_settings()
        yield


def burgers(resolution, count, device=CPU):
    dataset = SUITES["burgers"].dataset(train_size=count, test_size=1)
    dataset.prepare(("train",), lambda *_: None)
    return rows_on(dataset.read("train", resolution), device)


def assert_devices_agree(name, task, rows, **options):
    model = build_model(built_in(name), task, options, seed=0, normalise=False)
    model.fit_to(rows)
    if model.trainable:
        # Spectral weights start too small, and too nearly real, to show cuFFT's fault.
        with torch.no_grad():
            for parameter in model.trainable:
                parameter.add_(0.01 * torch.randn_like(parameter))
    results = []
    for device, each in [("cpu", model), (DEVICE, copy.deepcopy(model).to(DEVICE))]:
        outputs = each.eval()(rows["inputs"].to(device))
        found = [outputs.detach()]
        if each.trainable:
            gradients = torch.autograd.grad(outputs.square().mean(), each.trainable)
            found.append(torch.cat([gradient.flatten() for gradient in gradients]))
        results.append([tensor.cpu() for tensor in found])
    for on_cpu, on_gpu, tolerance in zip(*results, (1e-4, 1e-2), strict=False):
        assert (on_cpu - on_gpu).norm() <= tolerance * on_cpu.norm()


@pytest.mark.parametrize("resolution", [128, *SUITES["burgers"].resolutions])
@pytest.mark.parametrize("name", registered())
def test_cpu_and_gpu_agree(name, resolution):
    task = Task((resolution,), equation=SUITES["burgers"].equation)
    assert_devices_agree(name, task, burgers(resolution, 2))


@pytest.mark.parametrize("name", ["fno", "mwt"])
def test_plain_fft_forms_escape_the_inverse_fft_fault(name):
    assert_devices_agree(name, Task((8192,)), burgers(8192, 2), plain=True)


@pytest.mark.parametrize("size", SUITES["darcy"].resolutions)
@pytest.mark.parametrize("name", PLANAR)
def test_cpu_and_gpu_agree_in_two_dimensions(name, size):
    fields = torch.rand(2, 4, 1, size, size, generator=torch.Generator().manual_seed(0))
    rows = dict(zip(("inputs", "targets"), fields, strict=True))
    assert_devices_agree(name, Task((size, size), periodic=False), rows)


@pytest.mark.parametrize("name", TRAINED)
def test_graph_follows_eager_across_rate_drops_a_short_batch_and_a_resume(tmp_path, name):
    rows, path = burgers(256, 50, DEVICE), tmp_path / "saved"

    def curve(engine, resume=False):
        model = build_model(built_in(name), Task((256,)), {}, seed=0, normalise=False).to(DEVICE)
        step = first_step(model, Direct(), rows, Recipe(epochs=5), engine, Traits())
        position = load_checkpoint(path, step) if resume else Position()
        for _ in fit(step, position, seed=0, scored=rows):
            if position.epoch == 2:
                save_checkpoint(path, step, position)
        assert (step.engine, step.fallback) == ("eager" if engine == "eager" else "graph", None)
        return position.train_curve

    eager, graph = curve("eager"), curve("tuned")
    assert graph == pytest.approx(eager, rel=5e-3)
    assert curve("tuned", resume=True) == pytest.approx(graph, rel=1e-3)


def test_the_timer_agrees_with_a_synchronised_clock():
    matrix, timer = torch.randn(4096, 4096, device=DEVICE), Timer(DEVICE)
    torch.mm(matrix, matrix)
    torch.cuda.synchronize()
    began = time.perf_counter()
    with timer.running():
        for _ in range(100):
            torch.mm(matrix, matrix)
    torch.cuda.synchronize()
    assert timer.seconds == pytest.approx(time.perf_counter() - began, rel=0.05)


def test_a_model_that_cannot_be_captured_is_marked_and_the_next_is_captured(project):
    opbench.run(models="net.py:build,fno", device="cuda", **TINY)
    eager, graph = (records()[name, 16, 0].timing for name in ("net.py:build", "fno"))
    assert (eager.engine, graph.engine) == ("eager", "graph")
    assert eager.fallback
    assert graph.device == torch.cuda.get_device_name(DEVICE)


def test_workers_that_share_a_gpu_are_timed_alone_afterwards(project):
    opbench.run(models="mcno", seeds="0,1", device="cuda", jobs=2, **TINY)
    assert [each.timing.epochs_timed for each in records().values()] == [5, 5]


def test_weights_from_a_gpu_give_their_number_on_the_cpu(project):
    opbench.run(models="fno", device="cuda", **TINY)
    inputs, targets = (torch.tensor(each[-10:, None, ::2]).float() for each in waves().values())
    errors = (opbench.load("out")(inputs).detach() - targets).norm(dim=-1) / targets.norm(dim=-1)
    assert float(errors.mean()) == pytest.approx(only_record().scores.mean(), rel=1e-3)


class Awkward(torch.nn.Conv1d):
    def __init__(self, task, *, habit: str):
        super().__init__(1, 1, 1)
        self.habit = habit
        self.register_buffer("points", torch.arange(task.grid[0]))

    def forward(self, inputs):
        if self.habit == "breaks" and torch.cuda.is_current_stream_capturing():
            inputs.sum().item()
        # Kept with its autograd graph, and indexed by the training grid.
        self.last = super().forward(inputs[..., self.points])
        return self.last


def test_a_failed_capture_and_a_bad_index_on_another_grid_leave_the_device_usable(project):
    models = {"breaks": Awkward, "keeps": Awkward, "gno": "gno"}
    habits = {f"{habit}.habit": habit for habit in ("breaks", "keeps")}
    options = {"epochs": 2, "train_size": 40, "test_size": 2, "out": "out"}
    opbench.run("kdv", models=models, set=habits, resolutions=512, device="cuda", **options)
    assert [records()[name, 512, 0].timing.engine for name in models] == ["eager", "graph", "graph"]
    assert "on that grid" in records()["keeps", 512, 0].scores.transfer[128]


def test_a_device_side_assert_fails_one_run(project):
    def build(task):
        model = torch.nn.Conv1d(1, 1, 1)
        model.register_forward_hook(lambda _, given, out: out.gather(2, given[0].long() + 99))
        return model

    table = opbench.run(models=[build, "fno"], device="cuda", **TINY)
    assert sorted(table.status) == ["failed", "ok"]


@pytest.mark.parametrize(
    "fields",
    [
        {"optimiser": "adamw", "schedule": "one-cycle", "clip": 0.1},
        {"schedule": "cosine", "warmup": 0.2, "loss": "rel_h1"},
        {"loss": "mse", "precision": "tf32"},
        {"precision": "bfloat16"},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["fno", "fno-modern", "mcno", "mwt", "unet"])
def test_every_part_of_the_recipe_is_captured(name, fields):
    recipe, rows = Recipe(epochs=3, **fields), burgers(256, 50, DEVICE)
    curves = []
    for engine in ("eager", "tuned"):
        model = build_model(built_in(name), Task((256,)), {}, seed=0, normalise=False)
        step = first_step(model, Direct(loss=recipe.loss), rows, recipe, engine, Traits())
        list(fit(step, position := Position(), seed=0))
        curves.append(position.train_curve)
    assert (step.engine, curves[1]) == ("graph", pytest.approx(curves[0], rel=2e-2))
