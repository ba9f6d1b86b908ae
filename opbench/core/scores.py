"""What scoring a trained model stores beside its scores: test sets, spectra and examples."""

from statistics import fmean
from typing import Any

from .errors import Failure
from .io import Frozen
from .metric import badness

# The name of the test set that every run is scored on, at the resolution of its training.
TEST = "test"
# The same samples, which a model with a lead time predicts a frame at a time.
IN_STEPS = "in steps"
# The metric that leads where no other is asked for.
MAIN_METRIC = "rel_l2"
# A prediction has blown up once it is this many times the largest true value, or is not finite.
BLOW_UP_FACTOR = 100

# One test set's scores: by metric, a value for each sample. A metric that the domain does not
# have, such as `rel_h1` on scattered points, is left out, and so is one that pools the samples.
Scores = dict[str, list[float]]


def resolution_test(resolution: int) -> str:
    """The name of the test set that holds the usual test samples at another resolution."""
    return f"s={resolution}"


def rounded(value: float) -> float:
    """Six digits, for figures that are only drawn. That keeps records small."""
    return float(f"{value:.6g}")


class Score(Frozen):
    """One metric's figure on one test set. The samples' own values are in `Record.scores`."""

    # None if there is a `failure`.
    value: float | None = None
    failure: Failure | None = None
    # The same for each output channel alone, where there are several.
    channels: list[float | None] = []
    label: str
    # How it is reduced over the samples: "mean", "median", "rms", "max", "r2" or "spearman".
    reduce: str = "mean"
    higher_is_better: bool = False
    # If given, the best figure is the one that is nearest to this.
    ideal: float | None = None
    # The samples that a relative error leaves out, in whole or in part, since their target is zero.
    left_out: int = 0
    # Changes with the metric's definition, so that an edited metric is scored again.
    version: str = ""
    # Digests of the files that a user's metric read here, and had not read in the plan.
    files: dict[str, str | None] = {}
    # Where the samples have no values of their own: the figure of each bootstrap draw of them.
    resampled: list[float] = []

    def badness(self, value: float | None) -> float:
        """A number by which this metric's figures sort from the best to the worst."""
        return badness(value, self.higher_is_better, self.ideal)


class TestSet(Frozen):
    """How a run fared on one test set, apart from its scores."""

    # Or pytest would collect it from a test that imports it.
    __test__ = False

    resolution: int
    # Why it has no scores.
    failure: Failure | None = None
    # The share of a prediction's norm that a GPU's FFT changed, if that is more than rounding.
    fft_difference: float | None = None
    # Whether each metric has one value, its mean, because the samples' own were not stored.
    has_means_only: bool = False
    # By metric. Records of earlier releases have none, and their figures are the samples' means.
    metrics: dict[str, Score] = {}
    # Of a set that --test adds: its NAME there, and its keys, as {"suite.viscosity": 0.02}. The
    # sets of one family have the same `family`, and differ in the key `varied`.
    family: str | None = None
    settings: dict[str, Any] = {}
    varied: str | None = None
    # Changes whenever its samples do, so that an edited file is scored again.
    fingerprint: str = ""
    # The predictions that were drawn for each sample. The errors are those of their mean.
    ensemble: int = 1
    # Whether the model, a classical solver, was told this test set's own equation.
    given_equation: bool = False
    # Its samples that are not scored, because they were trained on.
    repeats_left_out: int = 0


class Example(Frozen):
    """The first channel of one test sample, flattened in C order, on a grid thinned for drawing.

    Of a rollout, it has the last frame that was given and the last that was predicted.
    """

    # Its index among the test samples.
    sample: int
    # Of scattered points, their number alone.
    shape: tuple[int, ...]
    # Empty if coordinates are the only input.
    input: list[float]
    truth: list[float]
    prediction: list[float]
    # A list of coordinates for each axis, where the data has them.
    points: list[list[float]] = []
    # In a film, the steps whose frames `truth` and `prediction` hold, one after another.
    steps: list[int] = []
    # Whether each point of a frame counts. Empty if all do.
    mask: list[bool] = []
    # The cells of a 2-D mesh, as indices into the points.
    triangles: list[tuple[int, int, int]] = []


class Diagnostics(Frozen):
    """Where a model's error on the usual test set lies: by channel, frequency and sample."""

    # Each output channel's mean relative L2 error, over the samples in which it is not zero.
    channel_rel_l2: list[float | None] = []
    # Root mean square amplitude at frequency 0, 1, ... (in rings beyond 1-D), for the lowest ones.
    # Both are empty without a uniform grid.
    error_spectrum: list[float]
    target_spectrum: list[float]
    # The samples of median and of largest relative L2 error.
    median: Example
    worst: Example
    # The first sample, on which all models can be drawn side by side.
    first: Example | None = None


class Band(Frozen):
    """The relative L2 error within some frequencies. None if the targets have nothing there."""

    lowest: int
    highest: int
    error: float | None


class RolloutScores(Frozen):
    """How a rollout's error grows. Steps count from 1, and the lists end before any blow-up."""

    # The mean relative L2 error of the same frames, each predicted from true ones.
    one_step: float | None
    # Means over the samples, at each step. None where no sample defines it, as for zero frames.
    rel_l2: list[float | None]
    correlation: list[float | None]
    vrmse: list[float | None]
    # Low, middle and high frequencies, over the whole trajectory. Only on a uniform grid.
    bands: list[Band] = []
    # The first step at which a sample blew up, and how many samples had by the last step.
    blow_up: int | None = None
    samples_blown_up: int = 0
    # The first sample.
    film: Example | None = None
    # Whether `vrmse` is The Well's and `correlation` PDE-Refiner's. Up to release 0.2.0, the first
    # had a floor that shrank with the field, and the second was a mean over the channels.
    as_published: bool = False

    @property
    def mean_vrmse(self) -> float | None:
        known = [value for value in self.vrmse if value is not None]
        return fmean(known) if known and not self.blow_up else None

    def correlation_time(self, threshold: float = 0.8) -> int:
        """The steps whose correlation is above the threshold; of old records, those in a row."""
        if self.as_published:
            return sum(value is not None and value > threshold for value in self.correlation)
        fallen = (value is not None and value < threshold for value in self.correlation)
        return next((step for step, low in enumerate(fallen) if low), len(self.correlation))
