"""What a study does about a GPU's faults, which the model's own file plants in its worker."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import opbench
from opbench.core.record import Fallback
from opbench.core.scores import TestSet, resolution_test
from opbench.jobs.calls import Lack, Score, Trained, call
from opbench.processes.workers import Worker
from opbench.scoring.test_sets import Scoring, TestData, Wanted
from opbench.store.layout import weights_path
from opbench.study import slurm
from opbench.study.local import Machine
from opbench.study.timing import time_folder
from tests.studies import CHECKPOINT_EVERY_STEP, NET, NEVER_DISTURBED, TINY, only_record, table

pytestmark = pytest.mark.usefixtures("project")
STUDY = {**TINY, "models": "net.py:build"}

# As on torch 2.11, the process's generator is of no use after the failure.
FAILING_CAPTURE = """
from contextlib import contextmanager
from opbench.jobs import build as building
from opbench.training.engine.cuda_graphs import GraphStep

def spoilt(*_):
    raise RuntimeError("Offset increment outside graph capture")

@contextmanager
def graph(*_, **options):
    with open("captures", "a") as log:
        log.write("x")
    torch.set_rng_state = torch.randn_like = spoilt
    try:
        raise RuntimeError("operation not permitted when stream is capturing")
    finally:
        raise RuntimeError("operation failed due to a previous error during capture")
    yield

def first_step(model, objective, samples, recipe, *_, **options):
    return GraphStep(model, objective, samples, recipe)

if os.environ.get("CAPTURE"):
    torch.cuda.graph = graph
    torch.cuda.set_sync_debug_mode = torch.cuda.CUDAGraph = lambda *_: None
    torch.cuda.current_stream = lambda: None
    building.first_step = first_step
"""
REASON = "its capture failed: RuntimeError: operation not permitted when stream is capturing"


@pytest.fixture
def failing_capture(project):
    Path("net.py").write_text(NET + CHECKPOINT_EVERY_STEP + NEVER_DISTURBED + FAILING_CAPTURE)


def assert_fell_back(captures=1):
    timing = only_record().timing
    assert (timing.engine, timing.fallback) == ("eager", Fallback(kind="capture", message=REASON))
    assert Path("captures").read_text() == "x" * captures


def test_after_a_failed_capture_a_run_goes_on_eagerly_and_so_does_timing(
    failing_capture, monkeypatch
):
    opbench.run(**{**STUDY, "out": "straight"})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("STOP_AT", "5")
        opbench.run(**STUDY)
    monkeypatch.setenv("CAPTURE", "1")
    opbench.run(**STUDY)
    record = only_record()
    assert record.resumed_from_epoch == 1
    assert record.train_curve == pytest.approx(only_record("straight").train_curve, rel=1e-4)
    assert "when stream is capturing" in table()
    captures = len(Path("captures").read_text())
    assert_fell_back(captures)

    assert time_folder(Path("out"), device="cpu", engine="tuned", plain=False, metric="rel_l2")[1]
    assert_fell_back(captures + 1)


class OnANode:
    """A cluster's job for a GPU, without the cluster's signals, and on the CPU after all."""

    def __init__(self, training):
        self.job = slurm.ClusterJob(training, "cuda:0")
        self.job.job = replace(self.job.job, devices=("cpu",), alone=["cpu"])

    def __call__(self):
        slurm._leave_at_once_when_requeued = lambda job: None
        self.job()


def test_after_a_failed_capture_a_job_on_a_cluster_goes_on_eagerly(failing_capture, monkeypatch):
    def train(machine, queue, *_):
        for training in queue:
            Worker(OnANode(training)).result()
            yield training, None

    monkeypatch.setattr(Machine, "train", train)
    monkeypatch.setattr(Worker, "_start", once(Worker._start))
    monkeypatch.setenv("CAPTURE", "1")
    opbench.run(**STUDY)
    assert_fell_back()


def once(start):
    def started(worker, failed_capture):
        assert not failed_capture, "a cluster has no command that could start it again"
        start(worker, failed_capture)

    return started


# Its phase makes the mean imaginary, which this inverse FFT does not ignore at 32 points.
SAWTOOTH = """
from torch.utils._python_dispatch import TorchDispatchMode
from opbench.scoring import fft_check

class Sawtooth(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func is torch.ops.aten._fft_c2r.default and result.dtype == torch.float32:
            if result.shape[-1] == 32:
                result += args[0][..., :1].imag * (-1) ** torch.arange(32)
        return result

def with_sawtooth(model, samples, real=fft_check.fft_difference):
    with Sawtooth():
        return real(model, samples)

from opbench.jobs import score, train
fft_check.TRUSTED_DEVICES = set()
train.fft_difference = score.fft_difference = with_sawtooth
"""


@pytest.mark.parametrize(("trained_at", "later"), [(32, False), (16, False), (16, True)])
def test_a_sawtooth_is_recorded_on_the_grid_that_has_it(hurried, trained_at, later):
    Path("net.py").write_text(NET + SAWTOOTH)
    study = {**STUDY, "epochs": 1, "resolutions": [trained_at]}
    if later:
        opbench.run(**study, transfer="none")
    opbench.run(**study, transfer="16,32")
    record = only_record()
    assert [test.resolution for test in record.test_sets.values() if test.fft_difference] == [32]
    assert record.mean(test=resolution_test(48 - trained_at)) > 0


ONLY_ON_CUDA = """
import opbench.training.devices
forward = Net.forward

def on_cuda(self, inputs):
    if not os.environ.get("HAS_GPU") and not self.training:
        raise RuntimeError("Torch not compiled with CUDA enabled")
    return forward(self, inputs)

Net.forward = on_cuda
if os.environ.get("HAS_GPU"):
    opbench.training.devices.processor = lambda: "A GPU"
"""


def test_a_model_that_needs_its_gpu_is_not_scored_as_unfit_elsewhere(hurried, monkeypatch):
    Path("net.py").write_text(NET + ONLY_ON_CUDA)
    monkeypatch.setenv("HAS_GPU", "1")
    queue, train = [], Machine.train
    monkeypatch.setattr(Machine, "train", lambda *given: queue.extend(given[1]) or train(*given))
    opbench.run(**{**STUDY, "epochs": 1})
    (training,), record = queue, only_record()
    weights = weights_path(training.folder, record.key)
    test, metrics = TestData("s=32", training.dataset, 32), Scoring().all_metrics
    lack = Lack(
        (Trained(training.run, record, weights),), Wanted(test, metrics, TestSet(resolution=32))
    )
    call(job := Score(lacks=(lack,), dataset=training.dataset, folder=training.folder))
    assert min(job.found(0).scores["rel_l2"]) > 0
    monkeypatch.delenv("HAS_GPU")
    shutil.rmtree(job.directory)
    call(job)
    found = job.found(0).test_set.failure
    assert "trained on A GPU" in found.message
