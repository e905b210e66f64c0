"""Training steps over a site's normalised rows."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from fedward.tasks.base import Batch, Feed, Step, device_of, shuffled_batches, steps_per_epoch
from fedward.tasks.seizure.network import SeizureNetwork
from fedward.tasks.seizure.windows import Windows

# On a CPU, a pass over rows that fit its cache is more than twice as fast as one over all of them.
ROWS_PER_PASS = {"cpu": 4096, "cuda": 2**20}


def normalised_rows(records: Sequence[Windows], model: SeizureNetwork) -> tuple[torch.Tensor, torch.Tensor]:
    count, device = sum(int(record.channels[record.kept].sum()) for record in records), device_of(model)
    inputs = torch.from_numpy(records[0].entry.scratch((count, len(model.mean)), np.float32))
    targets, start = torch.empty(count), 0
    for record in records:
        features, labels = map(torch.from_numpy, record.rows())
        rows = slice(start, start := start + len(labels))
        inputs[rows], targets[rows] = model.normalise(features.to(device)), labels
    if device.type == "cuda" and inputs.nbytes < torch.cuda.mem_get_info(device)[0] / 2:
        return inputs.to(device), targets.to(device)
    return inputs, targets


def row_feed(inputs: torch.Tensor, targets: torch.Tensor, batch_size: int | None, device: torch.device) -> Feed:
    most = ROWS_PER_PASS[device.type]

    def passes(rows: torch.Tensor, labels: torch.Tensor) -> Step:
        for part, own in zip(rows.split(most), labels.split(most), strict=True):
            yield Batch(part.to(device), own.to(device), len(own) / len(labels))

    def take(indices: np.ndarray, rng: np.random.Generator) -> Batch:
        chosen = torch.from_numpy(indices).to(inputs.device)
        return Batch(inputs.index_select(0, chosen).to(device), targets.index_select(0, chosen).to(device))

    def epoch(rng: np.random.Generator) -> Iterator[Step]:
        if batch_size is None:
            yield passes(inputs, targets)
            return
        for indices in shuffled_batches(len(targets), batch_size, rng):
            yield passes(*take(indices, rng)[:2])

    return Feed(steps_per_epoch(len(targets), batch_size), epoch, take, most, is_deterministic=True)
