"""Choosing a site's device, precision and share of the cores."""

import os

import torch
from torch import nn

from fedward.core.errors import UserError
from fedward.tasks.layout import to_channels_last

# Read before anything sets it: torch starts from the physical cores, or from OMP_NUM_THREADS.
_CORES = torch.get_num_threads()


def share_of_cores(sites_at_once: int = 1) -> int:
    if "OMP_NUM_THREADS" in os.environ:
        return _CORES
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else _CORES
    return max(1, min(_CORES, allowed) // sites_at_once)


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"device: torch finds no {name} here. Install the GPU's driver, or set device to auto.")
    return device


def training_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        return torch.bfloat16 if precision == "bf16" else torch.float32
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    # Without these instructions bf16 is emulated, and slower than fp32.
    features = torch.cpu.get_capabilities()
    return torch.bfloat16 if features.get("avx512_bf16") or features.get("amx_bf16") else torch.float32


def place(model: nn.Module, device: torch.device) -> nn.Module:
    return to_channels_last(model.to(device))
