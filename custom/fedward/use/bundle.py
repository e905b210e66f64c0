"""A MONAI bundle."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fedward.core.files import write_text
from fedward.tasks import get_task, parse_job
from fedward.tasks.base import Portable
from fedward.use.model import Model

_SCHEMA = "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"
_LICENCE = "The federation that trained this model sets its terms. A pretrained backbone keeps its own licence.\n"


def bundle_network(job: str) -> nn.Module:
    """What exported bundles name as their `network_def`, so its name and argument must stay."""
    found = parse_job(json.loads(job))
    task = get_task(found.task)
    return task.portable(found, task.build_model(found)).network.eval()


def write_bundle(portable: Portable, model: Model, card: str, folder: Path) -> None:
    """`model.pt` is for the network that fedward builds. `model.ts` needs no fedward."""
    from monai.data import save_net_with_metadata  # takes seconds to import

    (folder / "models").mkdir(parents=True)
    torch.save(portable.network.state_dict(), folder / "models" / "model.pt")
    with torch.no_grad():
        traced = torch.jit.trace(portable.network, portable.example, check_trace=False)
        metadata = _metadata(portable, model, portable.network(portable.example[:1]))
    save_net_with_metadata(traced, str(folder / "models" / "model.ts"), meta_values=metadata)
    for name, document in {"metadata": metadata, "inference": _inference(model)}.items():
        write_text(folder / "configs" / f"{name}.json", json.dumps(document, indent=2) + "\n")
    write_text(folder / "docs" / "README.md", card)
    write_text(folder / "LICENSE", _LICENCE)


def _inference(model: Model) -> dict[str, Any]:
    # MONAI runs text that starts with $, and follows text that starts with @ or %. As JSON, a job's text does neither.
    job = model.job.model_dump_json(exclude={"sites", "baseline", "run", "quick"})
    return {
        "imports": ["$import numpy", "$import torch"],
        "bundle_root": ".",
        "input": "input.npy",
        "output": "probability.npy",
        "threshold": model.card.threshold,
        "network_def": {"_target_": f"{__name__}.{bundle_network.__name__}", "job": job},
        "run": [
            "$@network_def.load_state_dict(torch.load(@bundle_root + '/models/model.pt', weights_only=True))",
            "$numpy.save(@output, @network_def(torch.from_numpy(numpy.load(@input)).float()).detach().numpy())",
        ],
    }


def _metadata(portable: Portable, model: Model, output: torch.Tensor) -> dict[str, Any]:
    is_map, card = output.dim() == 4, model.card
    shape = ["*", "*"] if len(portable.free_axes) == 4 else list(portable.example.shape[2:])
    channels = ["red", "green", "blue"] if portable.example.shape[1] == 3 else ["grey"] * portable.example.shape[1]

    def tensor(kind: str, names: list[str], spatial: list, top: int) -> dict[str, Any]:
        described = {"type": kind, "format": "magnitude", "modality": "n/a", "dtype": "float32", "is_patch_data": False}
        layout = {"num_channels": len(names), "spatial_shape": spatial, "value_range": [0, top]}
        return described | layout | {"channel_def": {str(index): name for index, name in enumerate(names)}}

    return {
        "schema": _SCHEMA,
        "version": "1.0.0",
        "changelog": {"1.0.0": f"Round {card.round} of {model.job.name}"},
        **{
            f"{name}_version": version(package)
            for name, package in (("monai", "monai"), ("pytorch", "torch"), ("numpy", "numpy"))
        },
        "required_packages_version": {"fedward": version("fedward")},
        "name": f"fedward {card.task}",
        "task": card.task,
        "description": f"It takes {portable.takes}, and gives {portable.gives}.",
        "authors": "The sites that docs/README.md lists",
        "copyright": "See LICENSE",
        "intended_use": "Research only. It is not a medical device.",
        "eval_metrics": {name: own.value for name, own in card.intervals.items()},
        "network_data_format": {
            "inputs": {"image": tensor("image", channels, shape, 255)},
            "outputs": {"pred": tensor("probabilities", [card.task], shape if is_map else [], 1)},
        },
    }
