"""A full-batch epoch on 330,000 rows, against plain PyTorch in fp32, and the difference in their gradients."""

import copy

import torch
from common import print_times, race

from fedward.site.training import train_round
from fedward.tasks import get_task, parse_job
from fedward.tasks.seizure.feed import row_feed

ROWS, EPOCHS = 330_000, 3
TASK, JOB = get_task("seizure"), parse_job({"task": "seizure", "local_epochs": EPOCHS})
torch.manual_seed(0)
INPUTS, TARGETS = torch.randn(ROWS, 53), (torch.rand(ROWS) < 0.2).float()
START = TASK.build_model(JOB)
START.positive_weight.fill_(4)


def plain(optimizer_type: type = torch.optim.Adam, lr: float = 0.01, epochs: int = EPOCHS) -> torch.nn.Module:
    model = copy.deepcopy(START)
    optimizer = optimizer_type(model.parameters(), lr=lr)
    loss = torch.nn.BCEWithLogitsLoss(pos_weight=model.positive_weight)
    for _ in range(epochs):
        optimizer.zero_grad()
        loss(model.layers(INPUTS)[:, 0], TARGETS).backward()
        optimizer.step()
    return model


def ours(**changes: object) -> torch.nn.Module:
    model, feed = copy.deepcopy(START), row_feed(INPUTS, TARGETS, None, torch.device("cpu"))
    train_round(TASK, model, feed, JOB.changed(changes), 1, 0, lambda: None, "")
    return model


def gradient(stepped: torch.nn.Module) -> torch.Tensor:
    """One SGD step at lr 1 moves the weights by the gradient."""
    return torch.cat([(a - b).flatten() for a, b in zip(START.parameters(), stepped.parameters(), strict=True)])


if __name__ == "__main__":
    expected = gradient(plain(torch.optim.SGD, 1, 1))
    for precision in ("fp32", "auto"):
        error = gradient(ours(optimizer="sgd", lr=1, local_epochs=1, precision=precision)) - expected
        print(f"Relative difference of the gradient, {precision}: {error.norm() / expected.norm():.1e}")
    for threads in dict.fromkeys((1, torch.get_num_threads())):
        torch.set_num_threads(threads)
        runners = {"plain PyTorch, fp32": plain, "fedward, fp32": lambda: ours(precision="fp32"), "fedward, auto": ours}
        print_times(f"An epoch, threads: {threads}", {name: own / EPOCHS for name, own in race(runners).items()})
