"""How a step's cost grows with the number of points. `python -m benchmarks.clouds` prints it."""

import resource
from collections.abc import Callable

# Transolver's layers all cost the same, and the eight of its default need too much memory here.
OPTIONS: dict[str, dict[str, int]] = {"mcno": {}, "transolver": {"layers": 2}}
COUNTS = [1000, 10_000, 100_000]


def training_step(name: str, count: int) -> Callable[[], None]:
    """An Adam step on one sample of random points in a square, at the defaults plus OPTIONS."""
    import torch

    from opbench.core.contract import ScatteredTask, declaration_of
    from opbench.core.domain import Points
    from opbench.objectives.direct import Direct
    from opbench.plugins.registry import find_plugin
    from opbench.plugins.signatures import defaults_of
    from opbench.training.devices import set_up
    from opbench.training.model import build_model

    set_up(torch.device("cpu"), tuned=True)
    torch.set_num_threads(1)
    task = ScatteredTask(in_channels=3, points=Points(((0.0, 1.0),) * 2, count))
    with find_plugin(name).imported() as code:
        declared = declaration_of(code.build).defaults_for.get("points", {})
        options = {key: declared[key] for key in defaults_of(code.parameters) if key in declared}
        model = build_model(code.build, task, options | OPTIONS[name], seed=0, normalise=False)
    batch = {"inputs": torch.rand(1, 3, count), "targets": torch.rand(1, 1, count)}
    adam = torch.optim.Adam(model.parameters(), fused=True)

    def step() -> None:
        adam.zero_grad()
        Direct().losses(model, batch).sum().backward()
        adam.step()

    return step


class ScatteredStep:
    params = (list(OPTIONS), COUNTS)
    param_names = ("operator", "points")
    timeout = 600

    def setup(self, name: str, count: int) -> None:
        self.step = training_step(name, count)

    def seconds(self) -> tuple[float, float]:
        """The CPU time and the user time of the quickest of three steps on one thread."""
        times = []
        for _ in range(3):
            began = resource.getrusage(resource.RUSAGE_SELF)
            self.step()
            ended = resource.getrusage(resource.RUSAGE_SELF)
            user = ended.ru_utime - began.ru_utime
            times.append((user + ended.ru_stime - began.ru_stime, user))
        return min(times)

    def track_cpu_seconds(self, name: str, count: int) -> float:
        return self.seconds()[0]

    def track_peak_megabytes(self, name: str, count: int) -> float:
        """The peak size of the tensors that the step makes, gradients and Adam's state included."""
        from opbench.training.engine.counter import OperationCounter

        with OperationCounter() as counter:
            self.step()
        return counter.peak_bytes / 1e6


if __name__ == "__main__":
    benchmark = ScatteredStep()
    for name in OPTIONS:
        for count in COUNTS:
            benchmark.setup(name, count)
            megabytes = benchmark.track_peak_megabytes(name, count)
            cpu, user = benchmark.seconds()
            print(
                f"{name} on {count:,} points: {cpu:.3g} s ({user:.3g} s user), {megabytes:.0f} MB"
            )
