"""timm backbones and their pretrained weights. timm takes seconds to import, so it is imported late."""

import logging
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import StringConstraints
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from fedward.core.errors import UserError, some_of, suggestion
from fedward.tasks.depthwise import speed_up_depthwise

# No colon or slash: with "hf-hub:" or "local-dir:", timm would make a site fetch or read what a job names.
BackboneName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9_]+(\.[a-z0-9_-]+)?$", max_length=100)]


def fetch_weights(name: str) -> Path:
    """For the server or the project lead. Sites get weights only from the server."""
    import timm
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    _check_known(name)
    repository = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None)
    if not repository:
        raise UserError(f"timm has no pretrained weights for {name}. Pass --weights FILE, or set pretrained=false.")
    if isinstance(cached := try_to_load_from_cache(repository, "model.safetensors"), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub's errors share no base class with its HTTP client's
        raise UserError(
            f"Cannot download the pretrained weights of {name} ({type(error).__name__}). Get model.safetensors from "
            f"https://huggingface.co/{repository} and pass it with --weights to `fedward simulate` or "
            "`fedward job new`, or set pretrained=false."
        ) from error


def create_backbone(name: str, weights: Path | None, **options: Any) -> Any:
    import timm

    _check_known(name)
    if weights is not None:
        logging.getLogger("timm").setLevel(logging.ERROR)  # it lists the unused classifier at length
        options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": str(weights), "custom_load": False}}
    try:
        model = timm.create_model(name, **options)
        if weights is not None:
            _check_loaded(model, weights)
        return speed_up_depthwise(model)
    except (RuntimeError, SafetensorError, KeyError) as error:
        cause = f"{weights} does not hold weights for {name}" if weights else f"{name} cannot serve as this backbone"
        raise UserError(f"{cause}: {' '.join(str(error).split()):.200}") from error


def _check_loaded(model: nn.Module, weights: Path) -> None:
    """timm renames a backbone's tensors, and leaves those that the file lacks random. So compare their values."""

    def signature(tensor: torch.Tensor) -> tuple[int, float, float]:
        return tensor.numel(), tensor.min().item(), tensor.max().item()

    stored = {signature(tensor) for tensor in load_file(weights).values() if tensor.numel()}
    if missing := [name for name, tensor in model.named_parameters() if signature(tensor) not in stored]:
        raise RuntimeError(f"it lacks {some_of(missing, 2)}")


def is_plain_transformer(name: str) -> bool:
    import timm

    return timm.models.is_model_in_modules(name, ["vision_transformer", "deit"])


def _check_known(name: str) -> None:
    import timm

    if not timm.is_model(name):
        raise UserError(f"backbone: timm has no model '{name}'. {suggestion(name, timm.list_models()):.200}")
    if "." in name and name not in (tagged := timm.list_pretrained(name.split(".")[0] + ".*")):
        raise UserError(f"backbone: timm has no weights '{name}'. {suggestion(name, tagged)}")


class Pyramid(nn.Module):
    """A backbone's maps at the given strides."""

    def __init__(self, name: str, strides: tuple[int, ...], weights: Path | None) -> None:
        super().__init__()
        self.net = create_backbone(name, weights, features_only=True)
        offered = self.net.feature_info.reduction()
        if not set(strides) <= set(offered):
            raise UserError(f"backbone: {name} has maps at strides {offered}, and this model needs {list(strides)}.")
        self.levels = [offered.index(stride) for stride in strides]
        self.channels = [self.net.feature_info.channels()[level] for level in self.levels]
        self.channels_last = getattr(self.net, "output_fmt", None) == "NHWC"

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        maps = self.net(images)
        return [maps[level].permute(0, 3, 1, 2) if self.channels_last else maps[level] for level in self.levels]
