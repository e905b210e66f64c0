"""Jobs that earlier releases stored, with what they left to those releases' defaults spelled out."""

from collections.abc import Mapping
from typing import Any

_DEFAULTS_OF_0_1 = {
    "polyp": {"model": "convnext", "rounds": 10, "image_size": 224, "scales": [0.75, 1, 1.25]},
}
_KEYS_ADDED_SINCE_0_1 = {"polyp": {"distort": False, "flips": False}}


def _is_of_0_1(values: Mapping[str, Any]) -> bool:
    return "local_norm" not in values


def as_it_ran(values: Mapping[str, Any]) -> dict[str, Any]:
    """A stored job, in the values that make today's fedward do what its own release did."""
    if not _is_of_0_1(values):
        return dict(values)
    job = _KEYS_ADDED_SINCE_0_1.get(values["task"], {}) | dict(values)
    if job["strategy"] in ("fedadam", "fedadagrad", "fedyogi"):
        if job["beta1"] is None:
            job["beta1"] = 0 if job["strategy"] == "fedadagrad" else 0.9
        if job["server_lr"] is None:
            job["server_lr"] = (6 if job["beta1"] else 2) * job["tau"]
    return job


def defaults_then(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """The defaults that have changed since a job was stored, as they were in its release."""
    return _DEFAULTS_OF_0_1.get(values["task"], {}) if _is_of_0_1(values) else {}
