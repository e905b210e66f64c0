"""ROWS BATCH STEPS: print the best seconds for a DP-SGD step on the seizure network, in each of Opacus's modes."""

import json
import sys
import time
import warnings
from itertools import islice

import torch
from opacus import PrivacyEngine
from plain import Mlp
from torch.utils.data import DataLoader, TensorDataset

ROWS, BATCH, STEPS = map(int, sys.argv[1:])
DATA = TensorDataset(torch.randn(ROWS, 53), (torch.rand(ROWS, 1) < 0.2).float())


def step_seconds(mode: str) -> float:
    model, criterion = Mlp(), torch.nn.BCEWithLogitsLoss()
    options = {"optimizer": torch.optim.Adam(model.parameters()), "data_loader": DataLoader(DATA, BATCH)}
    made = PrivacyEngine().make_private(
        module=model, criterion=criterion, noise_multiplier=1, max_grad_norm=1, grad_sample_mode=mode, **options
    )
    model, optimizer, criterion, loader = made if mode == "ghost" else (*made[:2], criterion, made[2])
    started = time.perf_counter()
    for inputs, targets in islice(loader, STEPS):
        optimizer.zero_grad()
        criterion(model(inputs), targets).backward()
        optimizer.step()
    return (time.perf_counter() - started) / STEPS


warnings.simplefilter("ignore")
names = {"ghost": "ghost clipping", "hooks": "hooks"}
print(json.dumps({name: min(step_seconds(mode) for _ in range(3)) for mode, name in names.items()}))
