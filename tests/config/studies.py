"""A study file of two problems, and a model with a search space."""

from pathlib import Path

from opbench.study.local import Machine

PAPER = """
seeds = [0, 1]
transfer = "none"

[recipe]
epochs = 2
optimiser = "adamw"

[problems.waves]
data = "../waves.npz"
resolutions = [16]

[problems.kdv]
suite = "kdv"
resolutions = [16]
train_size = 20
test_size = 2
epochs = 1
set = { ours.width = 3 }

[models.linear]

[models.ours]
source = "../net.py:build"
label = "Ours & theirs"
latex = 'Ours ($\\gamma = 1$)'
set = { width = 2, learning_rate = 3e-4 }

[quoted.lsm]
label = "LSM"
cite = "wu2023lsm"
errors = { waves = 0.1535 }
"""

SEARCHED = """
import opbench, torch

@opbench.declare(search={"reach": (1, 3, 9), "width": (2, 4)}, size_option="width")
def build(task, *, reach: int = 1, width: int = 3):
    if reach == 3 and width == 2:
        raise opbench.InputError("those do not go together")
    wide = torch.nn.Conv1d(1, width, reach, padding="same", padding_mode="circular")
    return torch.nn.Sequential(wide, torch.nn.GELU(), torch.nn.Conv1d(width, 1, 1))
"""


def write_paper(text=PAPER, **options):
    Path("paper").mkdir(exist_ok=True)
    Path("paper/paper.toml").write_text(text, **{"encoding": "utf-8", **options})
    return "paper/paper.toml"


def recorded_queues(monkeypatch):
    """A list that gains, for each queue that is trained from now on, the names of its runs."""
    log, train = [], Machine.train

    def logged(machine, jobs, *arguments):
        log.append(sorted(map(str, jobs)))
        return train(machine, jobs, *arguments)

    monkeypatch.setattr(Machine, "train", logged)
    return log
