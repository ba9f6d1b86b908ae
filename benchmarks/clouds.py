"""How a step's cost grows with the number of points. `python -m benchmarks.clouds` prints it."""

import time
from collections.abc import Callable


def training_step(name: str, count: int) -> Callable[[], None]:
    """Adam on one row of random points in the unit square, at the operator's defaults there."""
    import torch

    from opbench.contract import ScatteredTask, declaration_of
    from opbench.domain import Points
    from opbench.objectives.direct import Direct
    from opbench.options import defaults_of
    from opbench.registry import find_operator
    from opbench.training.devices import set_up
    from opbench.training.model import build_model

    set_up(torch.device("cpu"), tuned=True)
    torch.set_num_threads(1)
    task = ScatteredTask(in_channels=3, points=Points(((0.0, 1.0),) * 2, count))
    with find_operator(name).imported() as code:
        declared = declaration_of(code.build).defaults_for.get("points", {})
        options = {key: declared[key] for key in defaults_of(code.parameters) if key in declared}
        model = build_model(code.build, task, options, seed=0, normalise=False)
    batch = {"inputs": torch.rand(1, 3, count), "targets": torch.rand(1, 1, count)}
    adam = torch.optim.Adam(model.parameters(), fused=True)

    def step() -> None:
        adam.zero_grad()
        Direct().losses(model, batch).sum().backward()
        adam.step()

    return step


class ScatteredStep:
    params = (["mcno", "transolver"], [1000, 100_000])
    param_names = ("operator", "points")
    timeout = 600

    def setup(self, name: str, count: int) -> None:
        self.step = training_step(name, count)

    def track_cpu_seconds(self, name: str, count: int) -> float:
        """On one thread: the least of three steps."""
        times = []
        for _ in range(3):
            began = time.process_time()
            self.step()
            times.append(time.process_time() - began)
        return min(times)

    def track_peak_megabytes(self, name: str, count: int) -> float:
        """Of the tensors that the step makes, gradients and Adam's state included."""
        from opbench.training.engine.counter import OperationCounter

        with OperationCounter() as counter:
            self.step()
        return counter.peak_bytes / 1e6


if __name__ == "__main__":
    benchmark = ScatteredStep()
    for name in ("mcno", "transolver"):
        for count in (1000, 100_000):
            benchmark.setup(name, count)
            megabytes = benchmark.track_peak_megabytes(name, count)
            seconds = benchmark.track_cpu_seconds(name, count)
            print(f"{name} on {count:,} points: {seconds:.3g} s, {megabytes:.0f} MB")
