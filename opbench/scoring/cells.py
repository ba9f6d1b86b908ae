"""One metric on one test set, while it is scored. Whatever goes wrong with it stays in its cell."""

import sys
from collections.abc import Sequence
from contextlib import suppress

from torch import Tensor

from ..core.contract import Task
from ..core.errors import FAULTS, Failure, failure_of, traceback_of
from ..core.protocol import DataInfo
from ..core.scores import Score
from .fields import Fields
from .metrics import Metric
from .tally import Tally
from .users import imported_metric


class Cell:
    """Gathers a metric's `Score` on `count` samples. Outside a rollout, `horizon` is zero."""

    def __init__(
        self, metric: Metric, task: Task, count: int, horizon: int, members: int, in_full: bool
    ) -> None:
        self.metric, self.failure = metric, metric.obstacle(task, horizon, members)
        self._last_step = range(horizon or 1)[metric.frames].stop
        # Each step of a trajectory is a sample of its own in the one-step pass.
        steps = horizon if metric.one_step and horizon else 1
        self._whole = Tally(metric, count, steps, resampling=in_full)
        has_channels = in_full and metric.by_channel and task.frame_channels > 1
        channels = range(task.frame_channels if has_channels else 0)
        self.channels = {channel: Tally(metric, count, steps) for channel in channels}
        self._channel_count = len(channels)

    def lose_to(self, failure: Failure) -> None:
        """Give up the figure, unless the predictions failed only after the steps that it takes."""
        is_late = failure.step and (self.metric.outlasts_blow_up or failure.step > self._last_step)
        if not is_late and (self.failure is None or self.failure.kind == "blow_up"):
            self.failure = failure

    def add(self, fields: Fields) -> None:
        try:
            self._whole.add(self._table(fields))
        except FAULTS as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        self.failure = failure_of(error)
        if self.failure.kind == "error":
            self.failure = self.failure.replaced(kind="metric_error")
        print(traceback_of(f"The metric {self.metric.name}", error), end="", file=sys.stderr)

    def add_channel(self, channel: int, fields: Fields) -> None:
        try:
            self.channels[channel].add(self._table(fields))
        except FAULTS as error:
            failure_of(error)
            del self.channels[channel]

    def _table(self, fields: Fields) -> Tensor:
        if self.metric.formula:
            return self.metric.formula(fields.during(self.metric.frames))
        return imported_metric(self.metric).table(fields)

    @property
    def values(self) -> list[float] | None:
        """Each sample's value, if the figure follows from those. Ask for the `score` first."""
        return None if self.failure else self._whole.values

    def score(self, data: DataInfo | None) -> Score:
        found = {}
        if not self.failure:
            try:
                found = self._whole.result()
                found["channels"] = list(map(self._channel_figure, range(self._channel_count)))
            except FAULTS as error:
                self._fail(error)
        return self.metric.score(data, **found, failure=self.failure, files=self._files())

    def _channel_figure(self, channel: int) -> float | None:
        with suppress(*FAULTS):
            return self.channels[channel].result()["value"]
        return None

    def _files(self) -> dict[str, str | None]:
        if self.metric.code:
            with suppress(*FAULTS):
                return imported_metric(self.metric).files_beyond(self.metric.code)
        return {}


def add_to(cells: Sequence[Cell], fields: Fields, failure: Failure | None) -> None:
    """Score a batch in each cell. `failure` is the earliest that the predictions have had."""
    for cell in cells:
        if failure:
            cell.lose_to(failure)
        if not cell.failure:
            cell.add(fields)
    # The metrics share each channel's fields, with what has been worked out from them.
    for channel in range(fields.targets.shape[2]):
        if wanting := [cell for cell in cells if channel in cell.channels and not cell.failure]:
            alone = fields.alone(channel)
            for cell in wanting:
                cell.add_channel(channel, alone)
