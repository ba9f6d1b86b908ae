from pathlib import Path

import torch
from slope import SLOPE


class Net(torch.nn.Sequential):
    def __init__(self, task):
        gain = float(Path(__file__).with_name("gain.txt").read_text())
        layers = torch.nn.Conv1d(1, 3, 1), torch.nn.LeakyReLU(SLOPE * gain), torch.nn.Dropout(0.1)
        super().__init__(*layers, torch.nn.Conv1d(3, 1, 1))
