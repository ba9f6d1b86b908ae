"""Scores a trained model on what it lacks: right after training, or from its weights."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import groupby

import torch

from ..core.errors import FAULTS, Failed, Failure, InputError, failure_of, traceback_of
from ..core.host import in_callers_process, limit_memory
from ..core.io import locked, write_file
from ..core.record import Record
from ..core.scores import IN_STEPS, MAIN_METRIC
from ..data.batches import Samples, samples_on, take_of
from ..data.dataset import PARTS, Dataset, Pairs
from ..objectives.objective import Objective
from ..objectives.rollout import Rollout
from ..processes.workers import WorkerDied, isolated
from ..scoring.evaluate import figure_of, score_test_set
from ..scoring.fft_check import fft_difference
from ..scoring.metrics import METRICS, Metric
from ..scoring.test_sets import Found, Scoring, TestData, Wanted
from ..scoring.users import check_metric
from ..store.weights import read_weights
from ..training.devices import device_name, is_usable, set_up
from ..training.fit import fit_without_gradients
from ..training.model import Model
from ..training.state.snapshot import preserved
from .build import Builder, builder_of, device_for, objective_of
from .calls import CheckMetric, Lack, Score, Trained, Verify, read_samples

# The share of the free memory that scoring may take. The rest is for other runs and the machine.
MEMORY_SHARE = 0.75
# Test samples are kept from one run of a job to the next while they take no more than this.
KEPT_BYTES = 2**28
# The samples on which the plan tries a user's metric.
CHECKED_SAMPLES = 3


class _Reader:
    """Reads test sets, and keeps the small ones. `jobs` such readers share the memory."""

    def __init__(self, jobs: int, room: int) -> None:
        self._jobs, self._room = jobs, room
        self._kept: dict[tuple[str, int], Pairs] = {}

    def __call__(self, test: TestData, resolution: int) -> Pairs:
        if pairs := self._kept.get((test.name, resolution)):
            return pairs
        pairs = read_samples(test.dataset, "test", resolution, jobs=self._jobs)
        if (size := 4 * sum(math.prod(side.shape) for side in pairs)) <= self._room:
            self._kept[test.name, resolution] = pairs
            self._room -= size
        return pairs


def further_scores(
    builder: Builder, model: Model, record: Record, scoring: Scoring, device: torch.device
) -> Iterator[Record]:
    """The record of a model that has just trained: as it is, and after each test set it lacks."""
    yield (record := scoring.without_stale(record))
    for wanted in scoring.wanted(record):
        found = _score(builder, [model], wanted, _Reader(1, room=0), device)
        yield (record := wanted.added(record, found))
        # A fault may have disabled the GPU for this process. Other workers then score the rest.
        if not is_usable(device):
            return


def score_weights(job: Score) -> None:
    """Leave what is found for each of a job's lacks. A crash costs only the one that it is in."""
    job.directory.mkdir(parents=True, exist_ok=True)
    # A job on a cluster may be working on these very runs.
    with locked(job.work("lock")):
        while job.left():
            try:
                isolated(partial(_score_in_turn, job))
            except WorkerDied as death:
                for number in job.left()[:1]:
                    _leave(job, number, _after_crash(job, job.lacks[number], death.failure))


def _score_in_turn(job: Score) -> None:
    """Score what is left, until that is done or this process can no longer use its GPU."""
    left, read = job.left(), _Reader(job.jobs, KEPT_BYTES)
    lacks = [job.lacks[number] for number in left]
    for number, found in zip(left, _findings(job, lacks, read), strict=False):
        _leave(job, number, found)


def _leave(job: Score, number: int, found: Found) -> None:
    write_file(job.work(f"{number}.json"), found.model_dump_json())


def _after_crash(job: Score, lack: Lack, failure: Failure) -> Found:
    """What can be saved of a lack whose scoring crashed, with each user's metric on its own."""

    def alone(*metrics: Metric) -> Found:
        part = replace(lack, wanted=replace(lack.wanted, metrics=metrics))
        try:
            return isolated(lambda: list(_findings(job, [part], _Reader(job.jobs, room=0))))[0]
        except WorkerDied as death:
            return lack.wanted.failed(death.failure)

    if not (users := [metric for metric in lack.wanted.metrics if metric.plugin]):
        return lack.wanted.failed(failure)
    whole = alone(*(metric for metric in lack.wanted.metrics if not metric.plugin))
    if whole.test_set.failure:
        return whole
    metrics, scores = dict(whole.test_set.metrics), dict(whole.scores)
    for metric in users:
        found = alone(metric)
        lost = found.test_set.failure
        metrics |= {metric.name: metric.score(failure=lost)} if lost else found.test_set.metrics
        scores |= found.scores
    return whole.replaced(test_set=whole.test_set.replaced(metrics=metrics), scores=scores)


def _findings(job: Score, lacks: Sequence[Lack], read: _Reader) -> Iterator[Found]:
    """What is found for each lack. A model is rebuilt once for all those that follow each other."""
    set_up(device := torch.device(job.device), tuned=False)
    for _, group in groupby(lacks, key=lambda lack: [one.weights for one in lack.runs]):
        same = list(group)
        with ExitStack() as stack:
            try:
                rebuilt = [_rebuilt(stack, one, job.dataset, device) for one in same[0].runs]
            except FAULTS as error:
                failure = _why_not_rebuilt(same[0].runs[0], error)
                yield from (lack.wanted.failed(failure) for lack in same)
                continue
            builder, models = rebuilt[0][0], [model for _, model in rebuilt]
            for lack in same:
                yield _score(builder, models, lack.wanted, read, device_for(models[0], device))
                if not is_usable(device):
                    return


def _rebuilt(
    stack: ExitStack, trained: Trained, dataset: Dataset, device: torch.device
) -> tuple[Builder, Model]:
    """A finished run's model, whose code stays imported while the stack is open."""
    builder, record = stack.enter_context(builder_of(trained.run)), trained.record
    model = builder.model()
    device = device_for(model, device)
    if record.weights:
        is_same = read_weights(trained.weights, model, record, device)
    else:
        # Release 0.1.0 stored no checksum of what a model computes.
        is_same = _gives_its_error(builder, model, trained, dataset, device) is not False
    if is_same:
        return builder, model
    trained_on = record.environment.get("device")
    # The model may run on CUDA alone, so that another device can still score it.
    if trained_on not in (None, device_name(device)):
        raise InputError(
            f"its saved weights do not give it back on this device; it trained on {trained_on}"
        )
    raise Failed(Failure(kind="weights"))


def _why_not_rebuilt(trained: Trained, error: BaseException) -> Failure:
    failure = failure_of(error)
    print(traceback_of(trained.run, error), end="", file=sys.stderr)
    return failure.replaced(kind="not_rebuilt") if failure.message else failure


def _score(
    builder: Builder, models: Sequence[Model], wanted: Wanted, read: _Reader, device: torch.device
) -> Found:
    """The scores on one test set, or why there are none. A fault in the data is raised."""
    if device.type == "cpu":
        limit_memory(MEMORY_SHARE)
    run, test, resolution = builder.run, wanted.test, wanted.blank.resolution
    data = test.data_for(run.protocol.data)
    shifted = replace(run, protocol=run.protocol.replaced(data=data))
    names = {metric.name for metric in wanted.metrics}
    try:
        task, objective = shifted.task, _objective_for(test, builder.objective)
        samples = objective.scored_samples(samples_on(read(test, resolution), device))
        is_told = False
        if task != run.task and _learns_nothing(models[0]):
            solver = _built_anew(replace(builder, run=shifted), models[0], device)
            if is_told := _differ(solver, models[0], samples):
                models = [solver] * len(models)
        outcome = score_test_set(
            list(models),
            objective,
            samples,
            # The examples of figures are chosen by the main metric.
            (*wanted.metrics, *([] if MAIN_METRIC in names else [METRICS[MAIN_METRIC]])),
            data=data,
            task=task,
            seed=run.seed,
            draws=wanted.draws,
            diagnose=wanted.diagnose,
            at_once=run.model.recipe.micro_batch,
            triangles=partial(test.dataset.triangles, "test"),
        )
        test_set = wanted.blank.replaced(
            failure=outcome.test_set.failure,
            metrics={name: one for name, one in outcome.test_set.metrics.items() if name in names},
            fft_difference=fft_difference(models[0], samples),
            given_equation=is_told,
        )
    except FAULTS as error:
        failure = failure_of(error)
        if test.resolution and failure.kind == "error" and not isinstance(error, InputError):
            # Most models that are tied to a grid just fail on another.
            failure = Failure(kind="other_grid", message=type(error).__name__)
        if in_callers_process() or not test.resolution:
            print(traceback_of(f"On {test.name}, {run}", error), end="", file=sys.stderr)
        return wanted.failed(failure)
    return Found(
        test_set=test_set,
        scores={name: values for name, values in outcome.scores.items() if name in names},
        diagnostics=outcome.diagnostics,
        rollout=outcome.rollout,
    )


def _objective_for(test: TestData, usual: Objective) -> Objective:
    if test.horizon and isinstance(usual, Rollout):
        return replace(usual, protocol=usual.protocol.replaced(horizon=test.horizon))
    return (usual.in_steps() if test.name == IN_STEPS else None) or usual


def _learns_nothing(model: Model) -> bool:
    """Whether a model is a solver: all that it knows of a problem is what its task told it."""
    is_fitted = model.declared("fit_training_rows") or model.uses_loaded
    return not (is_fitted or list(model.parameters()))


def _built_anew(builder: Builder, trained: Model, device: torch.device) -> Model:
    """A solver for the builder's equation, with the scaling of the training data."""
    model = builder.model().to(device)
    if model.normalised:
        model.input_scale, model.target_scale = trained.input_scale, trained.target_scale
    return model


@torch.no_grad()
def _differ(first: Model, second: Model, samples: Samples) -> bool:
    """Whether two models predict otherwise. A control that ignores the equation does not."""

    def predicted(model: Model) -> torch.Tensor:
        with preserved(model):
            return model.eval()(take_of(samples, "inputs", slice(1)))

    try:
        return not torch.equal(predicted(first), predicted(second))
    except FAULTS:
        return True


def gives_its_error(job: Verify) -> bool | None:
    """Whether a run's weights give its recorded error, or None if that cannot be told."""
    set_up(device := torch.device(job.device), tuned=False)
    try:
        with builder_of(job.run) as builder:
            model = builder.model()
            return _gives_its_error(builder, model, job, job.dataset, device_for(model, device))
    except FAULTS as error:
        failure_of(error)
        return None


def _gives_its_error(
    builder: Builder, model: Model, trained: Trained, dataset: Dataset, device: torch.device
) -> bool | None:
    """As `gives_its_error`, of a new model, which it leaves with those weights."""
    training, test = (read_samples(dataset, part, trained.run.resolution) for part in PARTS)
    # The weights may lack what fitting sets outside the `state_dict`.
    fit_without_gradients(model, builder.objective, builder.training_samples(training, device))
    try:
        read_weights(trained.weights, model, trained.record, device)
    except InputError:
        return False  # They are damaged, or the model's shapes have changed.
    scored = builder.scored_samples(test, device)
    errors = [figure_of(model, builder.objective, scored, seed=seed) for seed in (0, 1)]
    # A model that draws random numbers as it predicts cannot be judged by its error.
    if errors[0] is None or errors[0] != errors[1]:
        return None
    return math.isclose(errors[0], trained.record.mean(), rel_tol=1e-3, abs_tol=1e-5)


def checked_metric(job: CheckMetric) -> Metric:
    """The job's metric as its code declares it. Raises `InputError` if it does not work."""
    objective = objective_of(job.run)
    pairs = read_samples(job.dataset, "test", job.run.resolution, CHECKED_SAMPLES)
    samples = objective.scored_samples(samples_on(pairs))
    return check_metric(job.metric, objective, job.run.task, samples)
