"""`pytest -m gpu`: all that only a CUDA device can show. Without one, these fail."""

import copy
import time

import pytest
import torch
from studies import TINY, only_record, records, waves

import opbench
from opbench import Task
from opbench.operators.registry import Operator, registered
from opbench.store.protocol import Recipe
from opbench.suites import SUITES
from opbench.training.checkpoint import Position, load_checkpoint, save_checkpoint
from opbench.training.devices import configured
from opbench.training.engine.cuda_graphs import make_step
from opbench.training.fit import train
from opbench.training.model import Rows, build_model
from opbench.training.timer import Timer

pytestmark = pytest.mark.gpu
DEVICE = torch.device("cuda:0")
TRAINED = [name for name in registered() if name not in ("linear", "solver")]
PLANAR = ["mcno", "mcno-plus", "fno", "fno-modern", "linear", "deeponet", "unet", "galerkin"]


@pytest.fixture(autouse=True)
def float32():
    with configured(DEVICE, tuned=True):
        yield


def burgers(resolution, count):
    source = SUITES["burgers"].source(train_size=count, test_size=1)
    source.prepare(("train",), lambda *_: None)
    return Rows(*map(torch.from_numpy, source.read("train", resolution)))


def assert_devices_agree(name, task, rows, **options):
    model = build_model(Operator(name), task, options, seed=0, normalise=False)
    model.fit(rows)
    if model.trainable:
        # Spectral weights start too small, and too nearly real, to show cuFFT's fault.
        with torch.no_grad():
            for parameter in model.trainable:
                parameter.add_(0.01 * torch.randn_like(parameter))
    results = []
    for device, each in [("cpu", model), (DEVICE, copy.deepcopy(model).to(DEVICE))]:
        outputs = each.eval()(rows.inputs.to(device))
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
    rows = Rows(*torch.rand(2, 4, 1, size, size, generator=torch.Generator().manual_seed(0)))
    assert_devices_agree(name, Task((size, size), periodic=False), rows)


@pytest.mark.parametrize("name", TRAINED)
def test_graph_follows_eager_across_rate_drops_a_short_batch_and_a_resume(tmp_path, name):
    rows, path = Rows(*(each.to(DEVICE) for each in burgers(256, 50))), tmp_path / "saved"

    def curve(engine, resume=False):
        model = build_model(Operator(name), Task((256,)), {}, seed=0, normalise=False).to(DEVICE)
        model.fit(rows)
        step = make_step(model, rows, Recipe(epochs=5), engine)
        position = load_checkpoint(path, step) if resume else Position()
        step.prepare()
        assert (step.engine, step.fallback) == ("eager" if engine == "eager" else "graph", None)

        def save_halfway(epoch):
            if epoch == 2:
                save_checkpoint(path, step, position)

        options = {"checkpoint": tmp_path / "unused", "on_progress": save_halfway}
        train(step, position, seed=0, scored=rows, **options)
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
    assert "IndexError" in records()["keeps", 512, 0].scores.transfer[128]
