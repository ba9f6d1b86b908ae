"""Train two sizes of the example operator beside FNO, then predict with one. Takes a minute."""

import torch
from my_net import build

import opbench

table = opbench.run(
    suite="burgers",
    models={"small": build, "large": build, "FNO": "fno"},
    set={"small.width": 8, "large.width": 32},
    resolutions=[256],
    epochs=5,
    train_size=200,
    test_size=20,
    out="results/compare",
)
print(table[["model", "test_rel_l2", "epoch_seconds", "parameters"]])

model = opbench.load("results/compare", "large", build=build)
wave = torch.sin(torch.arange(256) * 2 * torch.pi / 256)
with torch.no_grad():
    print("Predicted peak at time 1:", float(model(wave[None, None]).max()))
