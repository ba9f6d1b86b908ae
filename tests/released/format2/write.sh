#!/usr/bin/env bash
# Must be run with commit cb32b75: `opbench` and `python` on PATH are that commit's, with the extra
# `tune`. Copy this script into an empty folder and run it there; it writes all the rest.
set -euo pipefail
[ "$(ls -A)" = write.sh ] || { echo "Run this in a folder that holds only write.sh." >&2; exit 2; }
export OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=1 CUDA_VISIBLE_DEVICES=
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export OPBENCH_CACHE=$scratch/cache

# ---- The user's files

cat > net.py <<'EOF'
import torch
from torch import nn

import opbench

RESIDUAL = True


@opbench.declare(search={"width": (3, 4, 6)}, size_option="width")
class Net(nn.Module):
    table_notes = ("Its gain rises with the steps that it has taken.",)

    def __init__(self, task, *, width: int = 4, slope: float = 0.1):
        super().__init__()
        self.lift = nn.Conv1d(task.in_channels, width, 3, padding=1, padding_mode="circular")
        self.head = nn.Conv1d(width, task.out_channels, 1)
        self.slope = slope
        # Neither is in the state_dict, and the output depends on both.
        self.steps = 0
        self.register_buffer("level", torch.zeros(()), persistent=False)

    def forward(self, inputs):
        hidden = nn.functional.leaky_relu(self.lift(inputs), self.slope)
        if self.training:
            self.steps += 1
            self.level.lerp_(hidden.detach().mean(), 0.1)
        outputs = (1 + self.steps / (self.steps + 10)) * self.head(hidden - self.level)
        return outputs + inputs[:, :1] if RESIDUAL else outputs
EOF

cat > odd.py <<'EOF'
"""Models that each give a record a status or a sentence."""

import torch
from torch import nn

import opbench


def failing(task):
    raise RuntimeError("this model cannot be built")


def skipping(task):
    raise opbench.Unsupported("it needs a 3-D grid")


class Plain(nn.Module):
    def __init__(self, task):
        super().__init__()
        self.layer = nn.Conv1d(task.in_channels, task.out_channels, 3, padding=1)

    def forward(self, inputs):
        return self.layer(inputs)


@opbench.declare(recipe={"learning_rate": 1e30})
class Diverging(Plain):
    def forward(self, inputs):
        return self.layer(inputs).exp()


class Exploding(Plain):
    def forward(self, inputs):
        return self.layer(inputs) + 8 * inputs[:, -1:]


@opbench.declare(
    label="Quirky",
    citation="@misc{quirky2024, title={Quirky}, author={Nobody, A.}, year={2024}}",
    recipe={"optimiser": "adamw", "clip": 0.1},
)
class Quirky(Plain):
    def __init__(self, task):
        super().__init__(task)
        self.norm = nn.BatchNorm1d(task.in_channels)
        self.spare = nn.Parameter(torch.zeros(3))
        self.hidden = [nn.Conv1d(task.out_channels, task.out_channels, 1)]

    def forward(self, inputs):
        return self.hidden[0](self.layer(self.norm(inputs)))

    def extra_loss(self):
        return 0.01 * self.layer.weight.square().sum()


class Subset(Plain):
    """Also tied to its grid."""

    def __init__(self, task):
        super().__init__(task)
        self.size = task.grid[0]

    def forward(self, inputs):
        if inputs.shape[-1] != self.size:
            raise opbench.Unsupported("it is tied to its grid")
        return self.layer(inputs)

    def forward_subset(self, inputs):
        indices = torch.arange(0, self.size, 2, device=inputs.device)
        return self(inputs)[..., ::2], indices.expand(len(inputs), -1)
EOF

cat > drift.py <<'EOF'
from torch import nn


def build(task):
    return nn.Sequential(
        nn.Conv1d(task.in_channels, 2, 1), nn.LeakyReLU(0.1), nn.Conv1d(2, task.out_channels, 1)
    )
EOF

cat > fitting.py <<'EOF'
import torch


def loss(predictions, targets):
    return (predictions - targets).abs().mean((1, 2))


def optimiser(parameters, lr):
    return torch.optim.SGD(parameters, lr, momentum=0.9)
EOF

cat > problems.py <<'EOF'
import numpy as np

import opbench


@opbench.suite(resolutions=(16, 32), periodic=True, train_size=20, test_size=4)
def heat(rng, points, *, diffusivity: float = 0.1):
    x, k = 2 * np.pi * np.arange(points) / points, np.arange(1, 4)[:, None]
    modes = rng.normal(size=(3, 1)) * np.sin(k * x + rng.uniform(0, 2 * np.pi, (3, 1)))
    return modes.sum(0), np.tanh((np.exp(-diffusivity * k**2) * modes).sum(0))


@opbench.suite(resolutions=(16,), periodic=True, history=2, train_size=20, test_size=4)
def wave(rng, points, *, time_step: float = 0.1):
    x = 2 * np.pi * np.arange(points) / points
    speed, times = rng.uniform(0.5, 1.5), time_step * np.arange(7)
    return np.sin(x + rng.uniform(0, 2 * np.pi) - speed * times[:, None])
EOF

cat > paper.toml <<'EOF'
resolutions = [16]
transfer = [32]
train_size = 20
test_size = 4

[recipe]
epochs = 3
batch_size = 5

[problems.heat]
suite = "problems.py:heat"
tune = 3

[problems.kdv]
suite = "kdv"
seeds = [0, 1]

[models.fno]
set = { width = 4, modes = 3, head_width = 4 }

[models.linear]

[models.ours]
source = "net.py:Net"
label = "Ours"
latex = 'Ours ($\gamma = 1$)'
set = { slope = 0.2 }

[quoted.other]
label = "Another paper"
cite = "other2023"
errors = { heat = 0.25 }
EOF

python - <<'EOF'
import numpy as np

rng = np.random.default_rng(0)
xy = rng.uniform(size=(24, 20, 2))
a = rng.normal(size=(24, 1)) + np.sin(3 * xy[..., 0])
np.savez("points.npz", xy=xy.astype("f4"), a=a.astype("f4"), u=(a * xy[..., 1] + 1).astype("f4"))

# Rows last, and two output channels of unlike size. Seven rows occur twice.
x = 2 * np.pi * np.arange(16)[:, None] / 16
a = rng.uniform(0.5, 2, 21) * np.sin(x + rng.uniform(0, 2 * np.pi, 21))
a = a[:, [*range(21), *range(7)]]
u = np.stack([np.roll(a, 2, 0), 100 * a**2], 1)
np.savez("grid.npz", a=a.astype("f4"), u=u.astype("f4"))
EOF

# ---- The folders

# write FOLDER STATUS ARGUMENTS...: opbench must end with STATUS.
write() {
    local folder=$1 expected=$2 status=0
    shift 2
    printf '%s\t%s\topbench %s\n' "$folder" "$expected" "$* --out $folder" >> "$scratch/commands"
    opbench "$@" --out "$folder" || status=$?
    [ "$status" = "$expected" ] || { echo "$folder: status $status" >&2; exit 1; }
}
FNO="--set fno.width=4 --set fno.modes=3 --set fno.layers=2 --set fno.head_width=4"
MCNO="--set mcno.width=2 --set mcno.samples=4 --set mcno.layers=2 --set mcno.head_width=4"
SHORT="--epochs 2 --batch-size 5"
HEAT="--suite problems.py:heat --resolutions 16 --transfer none"

write paper 0 run paper.toml
write sweep-option 0 sweep $HEAT $SHORT --models fno --param fno.modes=2,4 \
    --set fno.width=4 --set fno.layers=2 --set fno.head_width=4
write sweep-size 0 sweep $HEAT $SHORT --models net.py:Net,linear --param train_size=10,20
write rollout 1 run --suite problems.py:wave $SHORT --models fno,odd.py:Exploding,persistence $FNO \
    --set fno.unroll=2 --set fno.noise=0.01
write points 0 run --data points.npz --points-key xy $SHORT --models mcno,fno,linear $MCNO \
    --set mcno.knots=2
write grid 0 run --data grid.npz --axes xn --output-axes xcn --shuffle 2 --test-size 6 \
    --resolutions 16 $SHORT --models fno,linear $FNO
grep -q repeat grid/table.md
write matched 0 run $HEAT $SHORT --models fno,net.py:Net,linear --match-parameters 200 \
    --set fno.modes=3 --set fno.layers=2 --set fno.head_width=4 --loss fitting.py:loss

NOTES="--suite burgers --set suite.viscosity=0.2 --resolutions 32 --transfer 16 --train-size 20
    --test-size 4 $SHORT --learning-rate 0.002 --schedule cosine"
ODD=failing=odd.py:failing,skipping=odd.py:skipping,diverging=odd.py:Diverging
ODD+=,quirky=odd.py:Quirky,subset=odd.py:Subset,plain=odd.py:Plain
write notes 1 run $NOTES --models $ODD,wno --set plain.optimiser=fitting.py:optimiser \
    --set subset.precision=tf32 --set wno.width=2 --set wno.layers=2 --set wno.head_width=4
write notes 0 run $NOTES --models drift.py:build --seeds 0,1
# Seed 0 is trained again, which supersedes its record. Seed 1 stays, out of date.
sed -i 's/LeakyReLU(0.1)/LeakyReLU(0.3)/' drift.py
printf 'notes\t0\t%s\n' "sed -i 's/LeakyReLU(0.1)/LeakyReLU(0.3)/' drift.py" >> "$scratch/commands"
write notes 0 run $NOTES --models drift.py:build --seeds 0

# With no option set, its weights are too large to keep.
write wno-default 0 run $HEAT $SHORT --models wno
rm -r wno-default/weights

# Runs this small end too soon to aim a deadline at, so the command's processes are suspended after
# the first epoch, until the deadline has passed.
cat > "$scratch/suspend.py" <<'EOF'
import subprocess
import sys
import time
from pathlib import Path

import psutil

folder, seconds = Path(sys.argv[-1]), 15
command = subprocess.Popen([*sys.argv[1:], "--stop-after", str(seconds / 60)])
while not any(len(each.read_text().splitlines()) > 1 for each in folder.glob("curves/*.csv")):
    assert command.poll() is None
    time.sleep(0.001)
workers = psutil.Process(command.pid).children(recursive=True)
for each in workers:
    each.suspend()
time.sleep(seconds)
for each in workers:
    each.resume()
assert command.wait() == 0 and list(folder.glob("work/*.checkpoint"))
EOF
stop() {
    local folder=$1
    shift
    printf '%s\t0\topbench %s\n' "$folder" "$* --out $folder --stop-after 0.25" >> "$scratch/commands"
    python "$scratch/suspend.py" opbench "$@" --out "$folder"
    opbench "$@" --out "straight-$folder"
    cp -r "$folder" "resumed-$folder"
    opbench "$@" --out "resumed-$folder"
}
stop stopped-fno run $HEAT --epochs 4 --batch-size 1 --models fno $FNO
stop stopped-net run $HEAT --epochs 4 --batch-size 1 --models net.py:Net

# ---- expected.json

cat > "$scratch/expect.py" <<'EOF'
import json
import sys
from pathlib import Path

import safetensors
import torch

import opbench

INPUT = (
    "inputs = torch.sin(0.7 * torch.arange(math.prod(input_shape), dtype=torch.float64))"
    ".float().reshape(input_shape); where points_shape is given, the model is also passed points="
    "(0.37 * torch.arange(math.prod(points_shape), dtype=torch.float64) % 1).float()"
    ".reshape(points_shape). `values` is model(inputs).flatten()[indices], under no_grad, with "
    "model = opbench.load(folder, model, resolution=resolution, seed=seed) called from this folder."
)


def ramp(shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float64).reshape(shape)


def only_record(folder):
    (path,) = Path(folder).glob("records/*.json")
    return json.loads(path.read_text())


commands = {}
for line in Path(sys.argv[1]).read_text().splitlines():
    folder, status, command = line.split("\t")
    commands.setdefault(folder, []).append({"command": command, "status": int(status)})

checkpoints = {}
for folder in ("stopped-fno", "stopped-net"):
    straight, resumed = only_record(f"straight-{folder}"), only_record(f"resumed-{folder}")
    errors = straight["scores"]["rel_l2"]
    assert resumed["resumed_from_epoch"] and resumed["scores"]["rel_l2"] == errors
    (path,) = Path(folder).glob("work/*.checkpoint")
    with safetensors.safe_open(path, framework="pt") as file:
        position = json.loads(file.metadata()["state"])["position"]
    checkpoints[folder] = {
        "file": str(path),
        "epoch": position["epoch"],
        "batch": position["batch"],
        "resume": commands[folder][0]["command"].removesuffix(" --stop-after 0.25"),
        "resumed_from_epoch": resumed["resumed_from_epoch"],
        "final_error": sum(errors) / len(errors),
        "final_rel_l2": errors,
        "train_curve": straight["train_curve"],
    }

outputs, refused = [], []
for path in sorted(each for top in commands for each in Path(top).glob("**/records/*.json")):
    if "tuning" in path.parts:
        continue
    record, folder = json.loads(path.read_text()), str(path.parents[1])
    which = {"resolution": record["resolution"], "seed": record["seed"]}
    entry = {"record": str(path), "folder": folder, "model": record["operator"]["name"], **which}
    try:
        model = opbench.load(folder, entry["model"], **which)
    except opbench.InputError as error:
        refused.append({**entry, "message": str(error).replace(f"{Path.cwd()}/", "")})
        continue
    rollout = record["protocol"].get("rollout")
    shape = [1, rollout["history"] if rollout else 1, record["resolution"]]
    entry["input_shape"], given = shape, {}
    if folder == "points":
        entry["points_shape"] = [1, 2, shape[2]]
        given["points"] = (0.37 * ramp(entry["points_shape"]) % 1).float()
    with torch.no_grad():
        output = model(torch.sin(0.7 * ramp(shape)).float(), **given)
    indices = [0, 5, 10, output.numel() - 1]
    values = output.flatten()[indices].tolist()
    outputs.append({**entry, "output_shape": list(output.shape), "indices": indices, "values": values})

expected = {"commit": "cb32b75", "commands": commands, "checkpoints": checkpoints, "input": INPUT}
expected |= {"outputs": outputs, "not_loadable": refused}
Path("expected.json").write_text(json.dumps(expected, indent=1, allow_nan=False) + "\n")
EOF
python "$scratch/expect.py" "$scratch/commands"

rm -r straight-* resumed-*
find . -depth \( -name figures -o -name curves -o -name __pycache__ -o -name report.html \
    -o -name '*.tex' -o -name '*.lock' -o -name lock -o -name .lock \) -exec rm -r {} +
find . -type d -empty -delete
