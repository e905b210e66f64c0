"""A plain PyTorch client, as the peers' own examples write one. It has fedward's networks, and none of its training.

Its folder has work.json, and each site's split data. It notes when each round reaches it, and how it validated.
"""

import json
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset


def read_work(folder: Path) -> dict:
    return json.loads((folder / "work.json").read_text())


class Mlp(nn.Sequential):
    def __init__(self) -> None:
        hidden = [layer for inputs in (53, 64, 64) for layer in (nn.Linear(inputs, 64), nn.ReLU())]
        super().__init__(*hidden, nn.Linear(64, 1))


class Network(nn.Module):
    """NVFlare builds the server's copy from this class and its argument."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        self.folder, job = folder, read_work(Path(folder))["job"]
        torch.manual_seed(0)
        if job["task"] == "seizure":
            self.net = Mlp()
            return
        from fedward.server.start import find_backbone_weights
        from fedward.tasks import get_task, parse_job

        found = parse_job(job)
        self.net = get_task(found.task).build_model(found, find_backbone_weights(found, None))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.net(inputs)


class Pictures(Dataset):
    def __init__(self, rows: list, job: dict, trains: bool) -> None:
        from torchvision.transforms import v2

        self.rows, side = rows, job["image_size"]
        self.resize = v2.Resize((side, side))
        if job["task"] == "pain":
            self.augment = v2.Compose([v2.RandomCrop(side, padding=4, fill=128), v2.RandomHorizontalFlip()])
        else:
            self.augment = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()])
        self.trains, self.tensor = trains, v2.functional.pil_to_tensor

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple:
        path, target = self.rows[index]
        if isinstance(target, int):
            face = Image.open(path)
            return (self.tensor(self.augment(face) if self.trains else face) - 128.0) / 48, target
        both = torch.cat(
            [self.tensor(self.resize(Image.open(f).convert(m))) for f, m in ((path, "RGB"), (target, "L"))]
        )
        both = (self.augment(both) if self.trains else both) / 255
        mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        return (both[:3] - mean) / deviation, both[3:]


def structure_loss(logits: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    logits = functional.interpolate(logits.float(), mask.shape[-2:], mode="bilinear")
    weight = 1 + 5 * (functional.avg_pool2d(mask, 31, 1, 15) - mask).abs()
    entropy = functional.binary_cross_entropy_with_logits(logits, mask, reduction="none")
    overlap, both = (logits.sigmoid() * mask * weight).sum((2, 3)), ((logits.sigmoid() + mask) * weight).sum((2, 3))
    return ((weight * entropy).sum((2, 3)) / weight.sum((2, 3)) + 1 - (overlap + 1) / (both - overlap + 1)).mean()


def auroc(scores: torch.Tensor, labels: torch.Tensor) -> float:
    positives = labels.sum()
    ranks = scores.argsort().argsort()[labels > 0].double() + 1
    return float((ranks.sum() - positives * (positives + 1) / 2) / (positives * (len(labels) - positives)))


class Client:
    def __init__(self, folder: Path, site: str) -> None:
        work = read_work(folder)
        torch.set_num_threads(work["threads"])
        self.job, self.mixed, self.notes = work["job"], work["mixed"], folder / f"{site}.notes"
        self.model, self.round = Network(str(folder)), 0
        if self.job["task"] == "seizure":
            arrays = {name: torch.from_numpy(own) for name, own in np.load(folder / f"{site}.peer.npz").items()}
            self.train, self.validation = (
                [(arrays[f"{side}_x"], arrays[f"{side}_y"])] for side in ("train", "validation")
            )
            self.samples = len(arrays["train_y"])
        else:
            rows = json.loads((folder / f"{site}.json").read_text())
            self.train = DataLoader(Pictures(rows["train"], self.job, True), self.job["batch_size"], shuffle=True)
            self.validation = DataLoader(Pictures(rows["validation"], self.job, False), self.job["batch_size"])
            self.samples = len(rows["train"])

    def loss(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.mixed):
            outputs = self.model(inputs)
        if self.job["task"] == "polyp":
            return sum(structure_loss(own, targets) for own in outputs)
        if self.job["task"] == "pain":
            return functional.cross_entropy(outputs.float(), targets)
        return functional.binary_cross_entropy_with_logits(outputs[:, 0].float(), targets, pos_weight=torch.tensor(4))

    @torch.no_grad()
    def validate(self) -> float:
        pairs = [(self.model.eval()(inputs), targets) for inputs, targets in self.validation]
        targets = torch.cat([own for _, own in pairs])
        if self.job["task"] != "polyp":
            outputs = torch.cat([own for own, _ in pairs])
            return auroc(outputs[:, 0] if self.job["task"] == "seizure" else outputs[:, 1] - outputs[:, 0], targets)
        found = (
            functional.interpolate(torch.cat([own[-1] for own, _ in pairs]), targets.shape[-2:], mode="bilinear") > 0
        )
        return float((2 * (found * targets).sum((2, 3)) / (found + targets).sum((2, 3)).clamp(min=1)).mean())

    def run_round(self) -> None:
        """It validates the model that came, as fedward does, so a round is one exchange. The last only validates."""
        arrived, self.round = time.time(), self.round + 1
        score = self.validate() if self.round > 1 else None
        with self.notes.open("a") as file:
            file.write(json.dumps([arrived, score]) + "\n")
        if self.round > self.job["rounds"]:
            return
        optimizer = torch.optim.Adam(self.model.train().parameters(), lr=self.job["lr"])
        for _ in range(self.job["local_epochs"]):
            for inputs, targets in self.train:
                optimizer.zero_grad()
                self.loss(inputs, targets).backward()
                optimizer.step()
