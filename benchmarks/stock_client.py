"""The plain PyTorch client of NVFlare's stock FedAvg recipe. It notes when each round reaches it."""

import sys
import time
from pathlib import Path

import nvflare.client as flare
import torch
from torch import nn


class Network(nn.Sequential):
    def __init__(self) -> None:
        hidden = [layer for inputs in (53, 64, 64) for layer in (nn.Linear(inputs, 64), nn.ReLU())]
        super().__init__(*hidden, nn.Linear(64, 1))


if __name__ == "__main__":
    torch.set_num_threads(1)
    flare.init()
    model, rows, labels = Network(), torch.randn(40, 53), torch.rand(40, 1).round()
    while flare.is_running():
        model.load_state_dict(flare.receive().params)
        with Path(sys.argv[1], flare.get_site_name()).open("a") as file:
            file.write(f"{time.time()}\n")
        optimizer = torch.optim.Adam(model.parameters())
        model.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(rows), labels).backward()
        optimizer.step()
        flare.send(flare.FLModel(params=model.state_dict(), meta={"NUM_STEPS_CURRENT_ROUND": 1}))
