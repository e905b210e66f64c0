"""Messages as NVFlare Shareables.

Small weights travel inline, as safetensors bytes: a download transaction would add round trips that cost more than
the rest of a short round. Large weights travel as tensors, which NVFlare streams in chunks and the server puts on disk.
"""

import json
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from nvflare.apis.shareable import Shareable
from nvflare.app_opt.pt.decomposers import TensorDecomposer
from nvflare.fuel.utils import fobs

from fedward.core.messages import REPLY, Message, Reply, Request, Weights
from fedward.server.inbox import is_large

WAIT_TOPIC = "fedward.wait"
ALIVE_TOPIC = "fedward.alive"
WAIT_SECONDS = 5.0
VERSION = version("fedward")


class _OnDisk(Mapping[str, np.ndarray]):
    """Tensors that NVFlare streamed to disk. It deletes their files when the last reference goes."""

    def __init__(self, references: Mapping[str, Any]) -> None:
        self.references = references

    def __getitem__(self, name: str) -> np.ndarray:
        return self.references[name].materialize().numpy()

    def __iter__(self) -> Iterator[str]:
        return iter(self.references)

    def __len__(self) -> int:
        return len(self.references)


def release_line(full: object) -> str:
    """Versions that share their first two numbers work together."""
    return ".".join(str(full).split(".")[:2])


def is_compatible(shareable: Shareable) -> bool:
    return release_line(shareable.get("version")) == release_line(VERSION)


def enable_tensor_streaming() -> None:
    fobs.register(TensorDecomposer)


def _encode_weights(weights: Weights) -> bytes | dict[str, torch.Tensor]:
    if is_large(weights):
        return {name: torch.from_numpy(array) for name, array in weights.items()}
    return safetensors.numpy.save(dict(weights))


def encode(message: Message) -> Shareable:
    weights = None if message.weights is None else _encode_weights(message.weights)
    scores = safetensors.numpy.save(own) if (own := getattr(message, "scores", None)) else None  # slow as JSON
    text = message.model_dump_json(exclude={"scores"})
    return Shareable({"version": VERSION, "message": text, "weights": weights, "scores": scores})


def decode_request(shareable: Shareable) -> Request:
    return Request.model_validate_json(shareable["message"]).model_copy(update={"weights": _weights(shareable)})


def decode_reply(shareable: Shareable) -> Reply:
    values = json.loads(shareable["message"])
    if scores := shareable.get("scores"):
        values["scores"] = safetensors.numpy.load(bytes(scores))
    return REPLY.validate_python(values).model_copy(update={"weights": _weights(shareable)})


def _weights(shareable: Shareable) -> Weights | None:
    weights = shareable["weights"]
    if weights is None:
        return None
    if not isinstance(weights, dict):
        return safetensors.numpy.load(bytes(weights))
    if all(isinstance(tensor, torch.Tensor) for tensor in weights.values()):
        return {name: tensor.numpy() for name, tensor in weights.items()}
    return _OnDisk(weights)
