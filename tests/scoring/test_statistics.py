"""The test of two models' difference: against SciPy's t tests, and by simulation."""

import math

import numpy as np
import pytest
from scipy import stats

from opbench.scoring.statistics import Outcome, Runs, difference, not_separated, resamples

SAMPLES = 40
# The deviations, in the logarithm of an error, that come from the seed, from how a sample suits a
# model, and from one run on one sample. The last mixes are heavily skewed.
MIXES = {
    "seeds": (0.2, 0.0, 0.3),
    "samples": (0.0, 0.3, 0.02),
    "both": (0.05, 0.3, 0.1),
    "skewed samples": (0.02, 1.0, 0.3),
    "skewed seeds": (1.0, 0.3, 0.3),
}
FIGURES = {
    "mean": np.mean,
    "median": np.median,
    "rms": lambda values: np.sqrt(np.mean(values**2)),
    "max": np.max,
}


def runs(values, reduce="mean", first_seed=0, **fields):
    """A model's runs, from (seeds, samples) errors."""
    outcomes = (Outcome(FIGURES[reduce](np.asarray(own)), own, reduce) for own in values)
    return Runs(dict(enumerate(outcomes, first_seed)), **fields)


def draw(generator, seeds, mix, models=2):
    """Errors of equal models, as (models, seeds, samples). All find the same samples hard."""
    shapes = (models, seeds, 1), (models, 1, SAMPLES), (models, seeds, SAMPLES), (SAMPLES,)
    deviations = zip((*mix, 0.5), shapes, strict=True)
    return np.exp(sum(generator.normal(0, one, shape) for one, shape in deviations))


def share(trials, is_called_different):
    generator = np.random.default_rng(0)
    return sum(bool(is_called_different(generator)) for _ in range(trials)) / trials


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_equal_models_are_called_different_at_most_one_time_in_twenty(seeds, mix):
    def trial(generator):
        return difference(*map(runs, draw(generator, seeds, MIXES[mix]))).is_real()

    assert share(1000, trial) <= 0.05


@pytest.mark.parametrize("reduce", ["median", "rms", "max"])
@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_so_are_they_in_a_metric_that_is_no_mean(seeds, reduce):
    def trial(generator):
        errors = draw(generator, seeds, MIXES["both"])
        return difference(*(runs(own, reduce) for own in errors)).is_real()

    assert share(200, trial) <= 0.05


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_so_are_they_against_a_control_with_one_run_and_with_other_seeds(seeds):
    def against_control(generator):
        control, model = generator.lognormal(0, 0.3, (2, 1, SAMPLES))
        model = model * generator.normal(1, 0.1, (seeds, 1))
        return difference(runs(model), runs(control, is_deterministic=True)).is_real()

    def with_other_seeds(generator):
        first, second = draw(generator, seeds, MIXES["seeds"])
        return difference(runs(first), runs(second[:2], first_seed=7)).is_real()

    assert share(400, against_control) <= 0.05
    assert share(400, with_other_seeds) <= 0.05


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_none_of_five_equal_models_is_told_from_the_best_more_often(seeds):
    def trial(generator):
        models = map(runs, draw(generator, seeds, MIXES["seeds"], models=5))
        best, *others = sorted(models, key=lambda model: model.mean)
        return len(not_separated(best, dict(enumerate(others)))) < len(others)

    assert share(200, trial) <= 0.05


@pytest.mark.parametrize(("seeds", "ratio"), [(2, 4), (3, 1.6), (5, 1.35)])
def test_a_real_gap_is_found(seeds, ratio):
    def trial(generator):
        first, second = draw(generator, seeds, (0.04, 0.1, 0.1))
        return difference(runs(ratio * first), runs(second)).is_real()

    assert share(200, trial) >= 0.8


def test_skewed_errors_keep_the_level_and_an_outlier_hides_no_large_gap():
    even = runs([np.ones(100)] * 3)

    def trial(generator):
        return difference(runs([generator.lognormal(-0.5, 1, 100)] * 3), even).is_real()

    assert share(2000, trial) <= 0.05
    assert difference(runs([[5.0] * 99 + [40.0]] * 3), even).p() < 0.001


def test_with_one_source_of_noise_it_is_the_paired_t_test():
    second = np.array([3.0, 1, 4, 1, 5, 9])
    first = second + np.arange(6) / 2
    expected = stats.ttest_rel(first, second)
    by_seed = difference(*(Runs(dict(enumerate(map(Outcome, own)))) for own in (first, second)))
    by_sample = difference(runs([first] * 2), runs([second] * 2))
    assert (by_seed.counts_samples, by_sample.counts_samples) == (False, True)
    for found in (by_seed, by_sample):
        assert found.p() == pytest.approx(expected.pvalue)
        assert found.p(3) == pytest.approx(min(3 * expected.pvalue, 1))
        assert found.value + found.margin() == pytest.approx(expected.confidence_interval().high)
        high = expected.confidence_interval(1 - 0.05 / 3).high
        assert found.value + found.margin(3) == pytest.approx(high)


def test_a_gap_that_rests_on_one_sample_is_not_real_however_well_the_seeds_agree():
    first = np.ones((5, SAMPLES))
    second = first + (np.arange(SAMPLES) == 0)
    assert difference(runs(first), runs(second)).p() > 0.3


def test_stored_resamples_stand_for_the_samples_values():
    errors = draw(np.random.default_rng(0), 3, MIXES["both"])

    def pooled(own):
        figures = (np.sqrt(np.mean(own[rows] ** 2)) for rows in resamples(SAMPLES))
        return Outcome(FIGURES["rms"](own), resampled=list(figures))

    stored = difference(*(Runs(dict(enumerate(map(pooled, model)))) for model in errors))
    direct = difference(*(runs(model, "rms") for model in errors))
    assert stored.counts_samples
    assert [error for error, _ in stored.errors] == pytest.approx([e for e, _ in direct.errors])


def test_one_seed_makes_no_claim_unless_it_is_a_controls():
    one, several = [[9.0, 9.1, 9.2]], [[1.0, 1.1, 1.2], [1.01, 1.1, 1.2], [1.0, 1.12, 1.2]]
    control = runs(one, is_deterministic=True)
    for pair in ((runs(one), runs(several)), (runs(one), runs(several[:1])), (control, control)):
        found = difference(*pair)
        assert math.isnan(found.p()) and math.isnan(found.margin()) and not found.is_real()
    assert difference(control, runs(several)).p() < 0.001


def test_runs_without_any_noise_differ_or_do_not():
    low, high = runs([[1.0, 1.0]] * 2), runs([[2.0, 2.0]] * 2)
    assert (difference(low, low).p(), difference(low, low).is_real()) == (1, False)
    assert difference(low, high).p() < 1e-9
