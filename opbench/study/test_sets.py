"""Opens a problem's further test sets and checks its metrics, so that a fault shows in the plan."""

from collections import defaultdict
from dataclasses import replace
from functools import cache, cached_property
from itertools import product
from pathlib import Path

from ..config.study import Experiment, ProblemSpec
from ..config.test_sets import SHIFTED, TestSpec
from ..core.errors import Failure, InputError
from ..core.io import digest
from ..core.protocol import DataInfo, RolloutProtocol, frames_given
from ..core.record import ModelInfo
from ..core.scores import MAIN_METRIC
from ..data.cache import GeneratedDataset
from ..data.dataset import Dataset
from ..data.files.further import further_test_set
from ..data.holding import require_room
from ..data.leaks import Form, Marks, leaked_or_refused, marks_of
from ..data.noise import NOISE_VERSION, NoisyDataset, clean_channels
from ..jobs.calls import CheckMetric
from ..plugins.registry import Plugin
from ..report.wording.phrases import so_many
from ..scoring.metrics import Metric, find_metrics, leading
from ..scoring.test_sets import Scoring, TestData
from ..store import layout
from ..store.records import read_records
from ..store.run import Run
from ..suites import Suite
from .local import Machine
from .plan import Plan
from .pretraining_leaks import refuse_leaks
from .problem import Problem, suite_of
from .progress import data_progress


def scoring_of(experiment: Experiment, problem: Problem, machine: Machine) -> Scoring:
    """All that an experiment's models are scored on and by. Raises `InputError` for a fault."""
    options, opener = experiment.problem.scoring, _Opener(experiment, problem)
    if options.ensemble == "seeds":
        held = read_records(layout.records_directory(problem.folder))[0].values()
        seeds = {seed for model in experiment.models for seed in model.seeds}
        if len(seeds | {record.seed for record in held}) < 2:
            raise InputError("--ensemble seeds needs two seeds or more, as in --seeds 0,1,2")
    scoring = replace(
        problem.scoring,
        tests=(*problem.scoring.tests, *map(opener.open, options.test_sets())),
        ensemble=options.ensemble if isinstance(options.ensemble, int) else 1,
        of_seeds=options.ensemble == "seeds",
    )
    return _with_metrics(scoring, experiment, problem, machine)


def _with_metrics(
    scoring: Scoring, experiment: Experiment, problem: Problem, machine: Machine
) -> Scoring:
    spec, protocol = experiment.problem, problem.protocol
    # No operator is needed to try a metric.
    model = ModelInfo(name="", label="", source="", recipe=protocol.recipe)
    run = Run(protocol, model, Plugin("", "", ""), min(problem.resolutions), seed=0)

    @cache
    def checked(text: str) -> Metric:
        return _checked(find_metrics([text], spec)[0], run, problem.dataset, machine)

    texts = spec.scoring.metric or protocol.data.default_metrics
    # Together they are refused if two have one name.
    find_metrics(texts, spec)
    metrics = tuple(map(checked, dict.fromkeys(texts)))
    chooser = checked(experiment.chosen_by if experiment.chooses else MAIN_METRIC)
    horizon = protocol.rollout.horizon if protocol.rollout else 0
    chosen_by = leading([chooser], run.task, horizon, scoring.ensemble)
    return replace(scoring, metrics=metrics, chosen_by=chosen_by)


def _checked(metric: Metric, run: Run, dataset: Dataset, machine: Machine) -> Metric:
    if metric.is_checked:
        return metric
    found = machine.attempt(CheckMetric(metric, run, dataset))
    if isinstance(found, Failure):
        raise InputError(f"the metric {metric.name} crashed when it was tried: {found.message}")
    return found


def refuse_pretrained_samples(plan: Plan) -> None:
    """Refuse a test set with samples that a fine-tuned model's starting weights have seen."""
    problem, protocol = plan.problem, plan.problem.protocol
    tests = {id(one.clean): one for one in problem.scoring.asked}
    # The plan has compared the usual samples.
    tests.pop(id(problem.dataset), None)
    # By the folder and the model that they start from: the names of the fine-tuned models.
    sources = defaultdict(set)
    for run in (one.run for one in plan.runs if tests and one.run.pretraining):
        if run.start and (owner := plan.starts.owner(run.start)):
            sources[run.start.resolve().parents[1], owner.model.name].add(run.model.name)
        else:
            plan.starts.unchecked.add(run.model.name)
    for test, (folder, model) in product(tests.values(), sorted(sources)):
        rollout = protocol.rollout
        if rollout and test.horizon:
            rollout = rollout.replaced(horizon=test.horizon)
        own = {"data": test.clean.info, "test_size": test.clean.test_size, "rollout": rollout}
        scored = replace(problem, dataset=test.clean, protocol=protocol.replaced(**own))
        try:
            if not refuse_leaks(scored, folder, model, plan.experiment.problem):
                plan.starts.unchecked |= sources[folder, model]
        except InputError as error:
            raise InputError(f"--test {test.name}: {error}") from error


class _Opener:
    """Opens the test sets of one problem."""

    def __init__(self, experiment: Experiment, problem: Problem) -> None:
        self._spec: ProblemSpec = experiment.problem
        self._problem = problem
        self._resolutions = {size for one in experiment.models for size in one.resolutions}
        # The sets of a family of noise levels share their clean samples.
        self._clean: dict[str, Dataset] = {}

    def open(self, test: TestSpec) -> TestData:
        try:
            return self._open(self._with_shift(test))
        except InputError as error:
            raise InputError(f"--test {test.name}: {error}") from error

    def _open(self, test: TestSpec) -> TestData:
        protocol, rollout = self._problem.protocol, self._rollout(test)
        name = digest([test.suite_settings, str(test.data), test.horizon])
        if name not in self._clean:
            self._clean[name] = self._samples(test, rollout)
        dataset = self._clean[name]
        for resolution in sorted(self._resolutions):
            dataset.check_resolution(resolution)
        # A user's suite is also known by its values, which name its place in the cache.
        values = dataset.folder.name if isinstance(dataset, GeneratedDataset) else ""
        settings = dict(test.settings) | ({"data": test.data.name} if test.data else {})
        known = [dataset.info.fingerprint, values, dataset.test_size, settings, test.varied]
        facts = {
            "family": test.family,
            "varied": test.varied,
            "settings": settings,
            "fingerprint": digest([*known, NOISE_VERSION]),
            "repeats_left_out": dataset.info.repeats_left_out,
        }
        if test.noise:
            if not rollout and protocol.data.in_channels == clean_channels(protocol.data):
                raise InputError(
                    f"the inputs of {protocol.data.title} are coordinates or a mask alone, which "
                    "get no noise"
                )
            dataset = NoisyDataset(dataset, test.noise, rollout.history if rollout else 0)
        return TestData(test.name, dataset, horizon=test.horizon, facts=facts)

    @cached_property
    def _suite(self) -> Suite:
        """The suite that generates the problem's data."""
        if self._spec.files.data or not (suite := suite_of(self._spec)):
            raise InputError(
                "this problem is read from files, so it has no suite whose options could be "
                "changed; give another file as NAME.data=FILE"
            )
        return suite

    def _with_shift(self, test: TestSpec) -> TestSpec:
        """A test set with the suite's own shift, if that is what it asks for."""
        if not test.is_standard:
            return test
        suite = self._suite
        if not suite.shifted:
            raise InputError(
                f"the suite {suite.name} has no standard shift; name one of its options, as in "
                f"{SHIFTED}.suite.OPTION=VALUE"
            )
        shift = {f"suite.{name}": value for name, value in suite.shifted.items()}
        if shift.items() <= {(cut.field, cut.value) for cut in suite.changes}:
            listed = ", ".join(f"{key}={value}" for key, value in shift.items())
            raise InputError(
                f"the standard shift is {listed}, which the training data has too; give another "
                f"as {SHIFTED}.suite.OPTION=VALUE"
            )
        return replace(test, settings=shift | dict(test.settings))

    def _rollout(self, test: TestSpec) -> RolloutProtocol | None:
        protocol = self._problem.protocol
        if not protocol.rollout:
            if test.horizon:
                raise InputError(f"a horizon is for rollouts, and {protocol.data.title} is not one")
            return None
        return protocol.rollout.replaced(horizon=test.horizon or protocol.rollout.horizon)

    def _samples(self, test: TestSpec, rollout: RolloutProtocol | None) -> Dataset:
        """A test set's samples without any noise."""
        usual = self._problem.dataset
        if test.data:
            return further_test_set(self._trained_on(test.data), rollout, test.data)
        if not (test.suite_settings or test.horizon):
            return usual
        if not (test.suite_settings or isinstance(usual, GeneratedDataset)):
            return further_test_set(usual, rollout)
        return self._generated(test, rollout)

    def _trained_on(self, file: Path) -> Dataset:
        """The data with whose training samples a file is compared. A dry run generates few."""
        usual = self._problem.dataset
        if not (isinstance(usual, GeneratedDataset) and usual.bytes_to_generate()):
            return usual
        if self._spec.dry_run or not file.exists():
            return replace(usual, train_size=min(usual.train_size, usual.generator.chunk_samples))
        with data_progress() as on_progress:
            usual.prepare(("train",), on_progress)
        return usual

    def _generated(self, test: TestSpec, rollout: RolloutProtocol | None) -> GeneratedDataset:
        """The usual test samples' random draws, under other options. Training never uses those."""
        usual, dataset = self._problem.dataset, self._long_enough(test, rollout)
        ours, theirs = usual.info, dataset.info
        if _fields_of(ours) != _fields_of(theirs):
            raise InputError(
                f"its samples have {_fields_of(theirs)}, and the training samples "
                f"{_fields_of(ours)}"
            )
        for resolution in sorted(self._resolutions):
            dataset.check_resolution(resolution)
        size = dataset.sample_bytes(max(self._resolutions, default=min(dataset.resolutions())))
        require_room(test.name, dataset.test_size, size, dataset.bytes_to_generate())
        is_waiting = self._spec.dry_run and (
            dataset.bytes_to_generate() or usual.bytes_to_generate()
        )
        # A user's function may draw from so few inputs that a test sample meets a training one.
        if ours.is_users_suite and not is_waiting:
            return self._without_leaks(dataset, rollout)
        return dataset

    def _long_enough(self, test: TestSpec, rollout: RolloutProtocol | None) -> GeneratedDataset:
        """The samples under a test set's options, with more frames if its horizon needs them."""
        option = self._suite.frames_option
        dataset = self._under(settings := {**self._spec.suite_settings, **test.suite_settings})
        if not rollout or (frames := rollout.history + rollout.horizon) <= dataset.scored_frames:
            return dataset
        is_free = option and option not in test.suite_settings
        most = self._suite.most_frames if is_free else dataset.scored_frames
        if option and frames <= most:
            return self._under(settings | {option: frames})
        way = "" if option else f", or ask for more frames with {test.family}.suite.OPTION=VALUE"
        raise InputError(
            f"{frames_given(rollout.history)} and {rollout.horizon} scored need {frames}, and the "
            f"trajectories have {most}; give a {test.family}.horizon of at most "
            f"{most - rollout.history}{way}"
        )

    def _under(self, settings: dict[str, object]) -> GeneratedDataset:
        """The problem's test samples under these options of its suite."""
        sizes, options = sorted(self._resolutions), self._spec.options
        usual = self._problem.dataset.needed_at(sizes, sizes)
        suite = suite_of(replace(self._spec, suite_settings=settings))
        assert suite
        assert isinstance(usual, GeneratedDataset)
        data = suite.data_for(quick=options.preset == "quick")
        return replace(
            usual,
            generator=data.generator,
            test_size=usual.test_size + len(usual.left_out),
            left_out=(),
            is_test_only=True,
        )

    def _without_leaks(
        self, dataset: GeneratedDataset, rollout: RolloutProtocol | None
    ) -> GeneratedDataset:
        data = self._problem.protocol.data
        if dataset.bytes_to_generate():
            with data_progress() as on_progress:
                dataset.prepare(("test",), on_progress)
        test = marks_of(dataset.blocks("test", dataset.info.grid[0]), Form.of(data))
        history, horizon = (rollout.history, rollout.horizon) if rollout else (1, None)
        source = f"the suite {self._problem.protocol.suite}"
        repeated = leaked_or_refused(
            self._training_marks, test, history, horizon, source=source, validation=False
        )
        return dataset.without(repeated.nonzero()[0].tolist())

    @cached_property
    def _training_marks(self) -> Marks:
        return self._problem.dataset.training_marks(self._problem.protocol.data.grid[0])


def _fields_of(data: DataInfo) -> str:
    """All of a sample's form that a trained model depends on."""
    mask = " with a mask" if data.has_mask else ""
    forcing = f", {data.forcing_channels} of forcing" if data.forcing_channels else ""
    return (
        f"{so_many(data.in_channels, 'input channel')}{mask}{forcing} and "
        f"{so_many(data.out_channels, 'output channel')} in {data.dimension}-D"
    )
