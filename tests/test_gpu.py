"""`pytest -m gpu`: all that only a CUDA device can show. Without one, these fail.

Those that are not marked `alone` may run side by side.
With OPBENCH_TEST_DEVICE=cpu they run on the CPU, which tests only the tests.
"""

import copy
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import torch

import opbench
from opbench import Task, Unsupported
from opbench.config.names import registered
from opbench.core.protocol import RolloutProtocol
from opbench.core.recipe import Recipe
from opbench.core.scores import resolution_test
from opbench.data.batches import CPU, samples_on, take
from opbench.objectives.direct import Direct
from opbench.objectives.rollout import Rollout
from opbench.scoring.evaluate import score_test_set
from opbench.scoring.fft_check import TOLERANCE, fft_difference
from opbench.scoring.metrics import METRICS
from opbench.suites import SUITES
from opbench.training.checkpoint import load_checkpoint, save_checkpoint
from opbench.training.devices import callers_state_kept, set_up, use_standard_settings
from opbench.training.fit import Position, first_step, fit
from opbench.training.model import build_model
from opbench.training.selection import Validation
from opbench.training.state.snapshot import preserved
from opbench.training.timing.timer import Timer, is_shared
from opbench.training.traits import Traits
from tests.baselines.small_tasks import PLACES, ROLLOUT, TRAINED, made_up_problem, model_of
from tests.studies import LONGER, TINY, built_in, only_record, records, waves

pytestmark = pytest.mark.gpu
KIND = os.environ.get("OPBENCH_TEST_DEVICE", "cuda")
DEVICE = torch.device("cuda:0" if KIND == "cuda" else KIND)
CAPTURED = "graph" if KIND == "cuda" else "tuned"
only_on_cuda = pytest.mark.skipif(KIND != "cuda", reason="it calls CUDA itself")


@pytest.fixture(autouse=True)
def float32():
    set_up(DEVICE, tuned=True)
    with callers_state_kept():
        use_standard_settings()
        yield


def burgers(resolution, count, device=CPU):
    dataset = SUITES["burgers"].dataset(train_size=count, test_size=1)
    dataset.prepare(("train",), lambda *_: None)
    return samples_on(dataset.read("train", resolution), device)


def assert_graph_follows_eager(build, objective, samples, recipe, path, room=1):
    """Across drops of the rate, a short last batch and a resume."""

    def curve(engine, resume=False):
        try:
            model = build().to(DEVICE)
        except Unsupported as reason:
            pytest.skip(str(reason))
        step = first_step(model, objective, samples, recipe, engine, Traits())
        position = load_checkpoint(path, step) if resume else Position()
        for _ in fit(step, position, seed=0):
            if position.epoch == 2:
                save_checkpoint(path, step, position)
                # Scoring between replays must not disturb the memory that they read.
                with preserved(model), torch.no_grad():
                    model.eval()(take(samples, slice(3))["inputs"])
        assert (step.engine, step.fallback) == ("eager" if engine == "eager" else CAPTURED, None)
        return position.train_curve

    eager, graph = curve("eager"), curve("tuned")
    assert graph == pytest.approx(eager, rel=5e-3 * room)
    assert curve("tuned", resume=True) == pytest.approx(graph, rel=1e-3 * room)


@pytest.mark.parametrize("name", TRAINED)
def test_graph_follows_eager_at_full_size(tmp_path, name):
    build = partial(build_model, built_in(name), Task((256,)), {}, seed=0, normalise=False)
    samples = burgers(256, 50, DEVICE)
    assert_graph_follows_eager(build, Direct(), samples, Recipe(epochs=5), tmp_path / "saved")


@pytest.mark.parametrize(
    "fields",
    [
        {"optimiser": "soap", "schedule": "one-cycle"},
        {"optimiser": "muon", "schedule": "cosine"},
        {"optimiser": "soap-512", "ema": 0.9, "clip": 1.0},
        {"schedule": "one-cycle", "weight_decay": 0.1},
        {"ema": 0.9, "steps": 13},
        {"micro_batch": 8, "clip": 1.0},
    ],
    ids=lambda fields: "-".join(map(str, fields.values())),
)
def test_graph_follows_eager_under_other_recipes(tmp_path, fields):
    build = partial(build_model, built_in("fno"), Task((256,)), {}, seed=0, normalise=False)
    recipe = Recipe(epochs=5, **fields)
    # SOAP's first bases are not unique, and Muon works in bfloat16. Both magnify rounding.
    room = 10 if "optimiser" in fields else 1
    samples = burgers(256, 50, DEVICE)
    assert_graph_follows_eager(build, Direct(), samples, recipe, tmp_path / "saved", room)


def test_a_graph_keeps_the_average_of_the_best_epoch():
    samples, outputs = burgers(256, 50, DEVICE), []
    for engine, fields in [("tuned", {"epochs": 4, "select": "best"}), ("eager", {"epochs": 2})]:
        model = build_model(built_in("fno"), Task((256,)), {}, seed=0, normalise=False)
        recipe = Recipe(ema=0.5, schedule="constant", **fields)
        step = first_step(model, Direct(), samples, recipe, engine, Traits())
        list(fit(step, Position(), seed=0, validation=Validation(iter([2, 1, 3, 4]).__next__)))
        assert step.engine == ("eager" if engine == "eager" else CAPTURED)
        outputs.append(model.eval()(samples["inputs"]).detach())
    assert (outputs[0] - outputs[1]).norm() < 1e-2 * outputs[1].norm()


@only_on_cuda
@pytest.mark.alone
def test_micro_batches_need_less_memory_in_a_graph():
    samples, peaks = burgers(8192, 40, DEVICE), []
    for micro_batch in (2, None):
        model = build_model(built_in("fno"), Task((8192,)), {}, seed=0, normalise=False)
        recipe = Recipe(epochs=1, batch_size=40, micro_batch=micro_batch)
        step = first_step(model, Direct(), samples, recipe, "tuned", Traits())
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        list(fit(step, Position(), seed=0))
        assert step.engine == "graph"
        peaks.append(torch.cuda.max_memory_allocated() - before)
    assert peaks[0] < peaks[1] / 2


class ImaginaryMean(torch.nn.Module):
    def __init__(self, task):
        super().__init__()

    def forward(self, inputs):
        spectrum = torch.fft.rfft(inputs)[..., :16] * (1 + 1j)
        return torch.fft.irfft(spectrum.expand(-1, 64, -1), inputs.shape[-1]).mean(1, keepdim=True)


@pytest.mark.parametrize("size", [256, 8192, 16384])
def test_a_difference_of_ffts_is_reported_wherever_there_is_one(size):
    model = build_model(ImaginaryMean, Task((size,)), {}, seed=0, normalise=False)
    wanted = model(inputs := torch.rand(1, 1, size))
    found = model.to(DEVICE)(inputs.to(DEVICE)).cpu()
    differs = bool((found - wanted).norm() > TOLERANCE * wanted.norm())
    assert bool(fft_difference(model, {"inputs": inputs.to(DEVICE)})) == differs


@only_on_cuda
@pytest.mark.alone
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


@only_on_cuda
@pytest.mark.alone
@pytest.mark.parametrize(
    ("then", "shared"), [("input()", False), ("while True: (x @ x).sum().item()", True)]
)
def test_another_process_spoils_a_time_only_if_it_works(then, shared):
    code = f"import torch; x = torch.ones(2048, 2048, device='cuda'); print(flush=True)\n{then}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as other:
        try:
            other.stdout.readline()
            matrix, end = torch.ones(2048, 2048, device=DEVICE), time.monotonic() + 4
            while time.monotonic() < end:
                (matrix @ matrix).sum().item()
            assert is_shared(DEVICE, 1) is shared
        finally:
            other.kill()


@pytest.mark.alone
def test_a_run_on_the_cpu_sees_no_gpu(project):
    def build(task):
        assert not torch.cuda.is_available()
        return torch.nn.Conv1d(1, 1, 1)

    assert list(opbench.run(models=[build], device="cpu", **TINY).status) == ["ok"]


@pytest.mark.alone
def test_costs_are_counted_after_a_graph_without_any_timing(project):
    opbench.run(models="fno", device=KIND, timing=False, **TINY)
    record = only_record()
    assert (record.timing, record.untimed) == (None, None)
    assert min(record.costs.flops, record.costs.peak_memory_bytes) > 0


@pytest.mark.skipif(KIND != "cuda" or torch.cuda.device_count() < 2, reason="it needs two GPUs")
@pytest.mark.alone
@pytest.mark.parametrize("model", ["fno", "cno"])
def test_two_gpus_train_as_one_does(project, model):
    """Complex weights and batch norm go through NCCL, in uneven and empty shares."""
    recipe = {"epochs": 2, "batch_size": 7, "clip": 0.5}
    study = {**LONGER, **recipe, "models": model, "resolutions": [32], "device": "cuda"}
    opbench.run(**study | {"out": "one"})
    opbench.run(**study, ranks=2)
    one, two = only_record("one"), only_record()
    assert two.environment["ranks"] == "2"
    assert two.train_curve == pytest.approx(one.train_curve, rel=1e-2)
    assert (two.timing.ranks, two.timing.fallback.kind) == (2, "ranks")


@only_on_cuda
@pytest.mark.alone
def test_a_model_that_cannot_be_captured_is_marked_and_the_next_is_captured(project, capfd):
    opbench.run(models="net.py:build,fno", device=KIND, **TINY)
    eager, graph = (records()[name, 16, 0].timing for name in ("net.py:build", "fno"))
    assert (eager.engine, graph.engine) == ("eager", "graph")
    assert eager.fallback
    assert graph.device == torch.cuda.get_device_name(DEVICE)
    assert "capturable" not in capfd.readouterr().err
    assert "only training steps run as a CUDA graph" in Path("out/table-costs.md").read_text()


@pytest.mark.parametrize(
    ("suite", "models"), [("kuramoto", "fno,linear,persistence"), ("plate", "mcno,transolver")]
)
@pytest.mark.alone
def test_a_rollout_and_a_mesh_score_as_on_the_cpu(project, suite, models):
    options = {"preset": "quick", "epochs": 1, "train_size": 4, "test_size": 2, "models": models}
    on_gpu, on_cpu = (
        opbench.run(suite, device=device, out=out, **options)
        for device, out in [(KIND, "gpu"), ("cpu", "cpu")]
    )
    assert set(on_gpu.status) == {"ok"}
    assert list(on_gpu.test_rel_l2) == pytest.approx(list(on_cpu.test_rel_l2), rel=5e-2)


@pytest.mark.alone
def test_a_last_batch_of_one_sample_is_captured_without_a_c_compiler(project, monkeypatch):
    monkeypatch.setenv("CC", "false")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(project / "triton"))
    table = opbench.run(models="fno,mcno,lno", train_size=21, device=KIND, **TINY)
    assert (set(table.status), set(table.engine)) == ({"ok"}, {CAPTURED})


class OnlyOnCuda(torch.nn.Conv1d):
    def __init__(self, task):
        super().__init__(1, 1, 1)

    def forward(self, inputs):
        return super().forward(torch.fft.irfft(torch.fft.rfft(inputs.cuda())))


@only_on_cuda
@pytest.mark.alone
def test_a_model_that_runs_only_on_cuda_keeps_its_transfer_cells(project):
    # The first grid is scored after training, and the second from the weights.
    for transfer in ("8", "8,32"):
        opbench.run(models=[OnlyOnCuda], transfer=transfer, device=KIND, **TINY)
    assert all(only_record().mean(test=resolution_test(size)) > 0 for size in (8, 32))


@pytest.mark.alone
def test_workers_that_share_a_gpu_are_timed_alone_afterwards(project):
    opbench.run(models="mcno", seeds="0,1", device=KIND, jobs=2, **TINY)
    assert [record.timing.epochs_timed for record in records().values()] == [5, 5]


@pytest.mark.alone
def test_weights_from_a_gpu_give_their_number_on_the_cpu(project):
    opbench.run(models="fno", device=KIND, **TINY)
    inputs, targets = (torch.tensor(each[-10:, None, ::2]).float() for each in waves().values())
    errors = (opbench.load("out")(inputs).detach() - targets).norm(dim=-1) / targets.norm(dim=-1)
    assert float(errors.mean()) == pytest.approx(only_record().mean(), rel=1e-3)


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


@only_on_cuda
@pytest.mark.alone
def test_a_failed_capture_and_a_bad_index_on_another_grid_leave_the_device_usable(project):
    models = {"breaks": Awkward, "keeps": Awkward, "gno": "gno"}
    habits = {f"{habit}.habit": habit for habit in ("breaks", "keeps")}
    options = {"epochs": 2, "train_size": 40, "test_size": 2, "out": "out"}
    opbench.run("kdv", models=models, set=habits, resolutions=512, device=KIND, **options)
    assert [records()[name, 512, 0].timing.engine for name in models] == ["eager", "graph", "graph"]
    assert records()["keeps", 512, 0].test_sets[resolution_test(128)].failure.kind == "other_grid"


@pytest.mark.alone
def test_a_device_side_assert_fails_one_run(project):
    def build(task):
        model = torch.nn.Conv1d(1, 1, 1)
        model.register_forward_hook(lambda _, given, out: out.gather(2, given[0].long() + 99))
        return model

    table = opbench.run(models=[build, "fno"], device=KIND, **TINY)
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
    recipe, samples = Recipe(epochs=3, **fields), burgers(256, 50, DEVICE)
    curves = []
    for engine in ("eager", "tuned"):
        model = build_model(built_in(name), Task((256,)), {}, seed=0, normalise=False)
        step = first_step(model, Direct(loss=recipe.loss), samples, recipe, engine, Traits())
        list(fit(step, position := Position(), seed=0))
        curves.append(position.train_curve)
    assert (step.engine, curves[1]) == (CAPTURED, pytest.approx(curves[0], rel=2e-2))


@pytest.mark.parametrize(
    "place", ["2-D", "3-D", "points", "1-D rollout", "2-D rollout", "points rollout"]
)
@pytest.mark.parametrize("name", TRAINED)
def test_graph_follows_eager_elsewhere(tmp_path, name, place):
    recipe = Recipe(epochs=3, batch_size=4, **ROLLOUT if "rollout" in place else {})
    task, objective, stored = made_up_problem(PLACES[place.split()[0]], recipe, 10)
    samples = objective.training_samples({key: values.to(DEVICE) for key, values in stored.items()})
    build = partial(model_of, built_in(name), task)
    assert_graph_follows_eager(build, objective, samples, recipe, tmp_path / "saved")


@pytest.mark.parametrize("feature", ["mask", "bundle"])
def test_masks_and_bundles_are_captured_and_scored_as_on_the_cpu(tmp_path, feature):
    has_mask, bundle = feature == "mask", 2 if feature == "bundle" else 1
    task = Task(
        (32, 32), 1 + has_mask, bundle, history=bundle - 1, bundle=bundle, has_mask=has_mask
    )
    recipe = Recipe(epochs=3, batch_size=4, bundle=bundle)
    objective = Direct(mask_channel=task.mask_channel)
    inputs, targets = torch.rand(10, 2, 32, 32), torch.rand(10, 5, 32, 32)
    if has_mask:
        stored = {"inputs": inputs, "targets": targets[:, :1] * task.mask_of(inputs)}
    else:
        objective = Rollout(objective, RolloutProtocol(history=1, horizon=4), recipe, 1)
        stored = {"inputs": inputs[:, :0], "targets": targets}
    moved = {name: values.to(DEVICE) for name, values in stored.items()}
    build = partial(model_of, built_in("fno"), task)
    samples = objective.training_samples(moved)
    assert_graph_follows_eager(build, objective, samples, recipe, tmp_path / "saved")
    on_cpu, on_gpu = (
        score_test_set(
            build().to(held["targets"].device),
            objective,
            objective.scored_samples(held),
            list(METRICS.values()),
            diagnose=True,
        ).test_set.metrics
        for held in (stored, moved)
    )
    wanted = {name: score.value for name, score in on_cpu.items() if not score.failure}
    assert {name: on_gpu[name].value for name in wanted} == pytest.approx(wanted, rel=1e-3)


def assert_devices_agree(name, task, samples=None, **options):
    samples = samples or made_up_problem(task, Recipe(), 2)[2]
    try:
        model = build_model(built_in(name), task, options, seed=0, normalise=False)
    except Unsupported as reason:
        pytest.skip(str(reason))
    model.fit_to(samples)
    if model.trainable:
        # Spectral weights start too small, and too nearly real, to show cuFFT's fault.
        with torch.no_grad():
            for parameter in model.trainable:
                parameter.add_(0.01 * torch.randn_like(parameter))
    results = []
    for device, moved in [("cpu", model), (DEVICE, copy.deepcopy(model).to(DEVICE))]:
        outputs = moved.eval()(samples["inputs"].to(device))
        found = [outputs.detach()]
        if moved.trainable:
            loss = outputs.square().mean()
            gradients = torch.autograd.grad(loss, moved.trainable, materialize_grads=True)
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


@pytest.mark.parametrize("size", [64, *SUITES["darcy"].resolutions])
@pytest.mark.parametrize("name", registered())
def test_cpu_and_gpu_agree_in_two_dimensions(name, size):
    assert_devices_agree(name, Task((size, size), periodic=size == 64))


@pytest.mark.parametrize("place", ["3-D", "mesh", "points"])
@pytest.mark.parametrize("name", registered())
def test_cpu_and_gpu_agree_elsewhere(name, place):
    assert_devices_agree(name, PLACES[place])
