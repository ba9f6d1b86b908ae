#!/usr/bin/env bash
# Must be run with commit fbc52b0: `python` on PATH imports that commit's opbench. Copy this script
# into an empty folder and run it there. Today, its folders would have other defaults or options.
set -euo pipefail
[ "$(ls -A)" = write.sh ] || { echo "Run this in a folder that holds only write.sh." >&2; exit 2; }
export OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=1 CUDA_VISIBLE_DEVICES=
OPBENCH_CACHE=$(mktemp -d)
export OPBENCH_CACHE
trap 'rm -rf "$OPBENCH_CACHE"' EXIT

python -m opbench run --suite kdv --models wno --resolutions 16 --epochs 2 --train-size 6 \
    --test-size 2 --set wno.width=2 --set wno.layers=2 --set wno.head_width=2 --out wno

# A channel is constant, and the test samples repeat training samples.
python - <<'EOF'
import numpy as np

a = np.tile(np.random.default_rng(0).normal(size=(5, 8)), (2, 1)).astype("f4")
np.savez("constant.npz", a=a, u=np.stack([a**2, np.full_like(a, 7)], 1))
EOF
python -m opbench run --data constant.npz --normalise --models mcno --epochs 2 --set mcno.width=2 \
    --set mcno.samples=4 --set mcno.head_width=4 --out constant

DARCY="run --suite darcy --preset quick --resolutions 15 --train-size 6 --test-size 2 --out darcy
    --set fno.width=2 --set fno.modes=2 --set fno.layers=1 --set fno.head_width=2 --label fno=Tiny"
python -m opbench $DARCY --models fno,solver

# Seed 1 is interrupted after its first checkpoint.
python - $DARCY --models fno --seeds 1 <<'EOF' || true
from opbench import cli
from opbench.training import loop

save = loop.save_checkpoint


def save_and_stop(*arguments):
    save(*arguments)
    raise KeyboardInterrupt


loop.CHECKPOINT_SECONDS, loop.save_checkpoint = 0, save_and_stop
cli.main()
EOF
ls darcy/work/*.checkpoint

find . -depth \( -name figures -o -name report.html -o -name '*.tex' -o -name '*.lock' \
    -o -name lock \) -exec rm -r {} +
find . -type d -empty -delete
