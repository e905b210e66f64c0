"""A trained model, from its file alone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from fedward.core.files import new_folder
from fedward.core.job import Job
from fedward.core.model_file import ModelCard
from fedward.site.scoring import load_samples, score_records
from fedward.site.settings import read_source
from fedward.tasks import get_task
from fedward.tasks.base import device_of


@dataclass(frozen=True)
class Model:
    network: nn.Module
    job: Job
    card: ModelCard

    @torch.no_grad()
    def __call__(self, inputs: Any) -> np.ndarray:
        """Probabilities for a batch of raw values, as the exported model gives them."""
        portable, device = get_task(self.job.task).portable(self.job, self.network), device_of(self.network)
        return portable.network.to(device)(torch.as_tensor(inputs, dtype=torch.float32, device=device)).cpu().numpy()

    def evaluate(self, data: str | Path) -> dict[str, Any]:
        """The task's metrics over all of `data`, at the model's own threshold."""
        source, records = load_samples(self.job, Path(data))
        scores = score_records(records, self.job, self.network, self.card.threshold)
        return {
            "task": self.job.task,
            **get_task(self.job.task).metrics(scores, self.card.threshold),
            "threshold": self.card.threshold,
            "synthetic_data": source.synthetic,
            "trained_on_synthetic_data": self.card.synthetic_data,
        }

    @torch.no_grad()
    def predict(self, data: str | Path, out: str | Path) -> Path:
        """Write pictures into a new folder, and return the table beside them."""
        source = read_source(self.job.task, data)
        with new_folder(Path(out)) as draft:
            get_task(self.job.task).predict(source, self.job, self.network, self.card.threshold, draft)
        return Path(out, "predictions.csv")
