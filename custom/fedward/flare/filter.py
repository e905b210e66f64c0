"""The NVFlare filter that stands behind every Executor at a site."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from nvflare.apis.dxo import DXO, DataKind, MetaKey, from_shareable
from nvflare.apis.filter import Filter
from nvflare.apis.fl_constant import FilterKey, FLContextKey, ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable, make_reply

from fedward.flare.homes import home_of
from fedward.flare.jobs import TASK_NAME
from fedward.privacy.policy import OtherJobs
from fedward.site.other_jobs import release_other_update

_RELEASED, _MODEL = "fedward.released", "fedward.incoming_model"
_FAILURES = frozenset(code for name, code in vars(ReturnCode).items() if name.isupper()) - {ReturnCode.OK}


class Withheld(Exception):
    """NVFlare sends nothing but an error code when a filter raises."""


def mark_released(result: Shareable, fl_ctx: FLContext) -> Shareable:
    """For the rest of this task, in this process only."""
    fl_ctx.set_prop(_RELEASED, dict(result), private=True, sticky=False)
    return result


class FedwardPrivacyFilter(Filter):
    """Passes what the site's gate released. Another Executor's update gets the `site` mechanism, and is charged.

    List it among both the task data filters and the task result filters: an update is measured against the model that
    came in. `clip` and `noise` apply in a simulation. A real site takes them from its policy's `other_jobs`.
    """

    def __init__(self, clip: float | None = None, noise: float | None = None) -> None:
        super().__init__()
        self.clip, self.noise = clip, noise

    def process(self, shareable: Shareable, fl_ctx: FLContext) -> Shareable:
        if fl_ctx.get_prop(FLContextKey.FILTER_DIRECTION) == FilterKey.IN:
            if fl_ctx.get_prop(FLContextKey.TASK_NAME) != TASK_NAME and "DXO" in shareable:
                model = {name: _array(value).copy() for name, value in from_shareable(shareable).data.items()}
                fl_ctx.set_prop(_MODEL, model, private=True, sticky=False)
            return shareable
        if (released := fl_ctx.get_prop(_RELEASED)) is not None:
            shareable.clear()  # of anything that was added or changed since
            shareable.update(released)
            return shareable
        if (code := shareable.get_return_code()) in _FAILURES:
            return make_reply(code)
        return mark_released(self._noised(shareable, fl_ctx), fl_ctx)

    def _noised(self, shareable: Shareable, fl_ctx: FLContext) -> Shareable:
        model: Mapping[str, np.ndarray] | None = fl_ctx.get_prop(_MODEL)
        result = from_shareable(shareable) if "DXO" in shareable else None
        if not (model and result and result.data_kind in (DataKind.WEIGHTS, DataKind.WEIGHT_DIFF)):
            raise Withheld("Only an update of the model that the server sent may leave this site")
        is_change = result.data_kind == DataKind.WEIGHT_DIFF
        sent = {name: _array(result.data[name]) for name in model if name in result.data}
        trained = {
            name: start + sent[name] if is_change else sent[name]
            for name, start in model.items()
            if name in sent and sent[name].shape == start.shape
        }
        own = OtherJobs(clip=self.clip, noise=self.noise) if self.clip is not None and self.noise is not None else None
        update = release_other_update(
            home_of(fl_ctx), fl_ctx.get_identity_name(), fl_ctx.get_job_id(), model, trained, own
        )
        as_tensors = any(isinstance(value, torch.Tensor) for value in result.data.values())
        arrays = {name: np.asarray(array - model[name]) if is_change else array for name, array in update.items()}
        data = {name: torch.from_numpy(array) for name, array in arrays.items()} if as_tensors else arrays
        # Its metrics and its count of steps depend on the data too, so they stay behind.
        return DXO(result.data_kind, data, {MetaKey.NUM_STEPS_CURRENT_ROUND: 1}).to_shareable()


def _array(value: Any) -> np.ndarray:
    return value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else np.asarray(value)
