"""The NVFlare Executor that carries the server's requests to a site."""

import time
from pathlib import Path

from nvflare.apis.event_type import EventType
from nvflare.apis.executor import Executor
from nvflare.apis.fl_constant import FLContextKey, ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.job_def import JobMetaKey
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedward.flare import wire
from fedward.site.home import Home
from fedward.site.settings import FILE_NAME
from fedward.site.site import Site

_SECONDS_BETWEEN_POLLS = 0.25


class FedwardExecutor(Executor):
    """Takes no arguments: the job comes with each request, and everything else from the site's own settings."""

    def __init__(self) -> None:
        super().__init__()
        self._site: Site | None = None
        wire.enable_tensor_streaming()

    def execute(self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        self._site = self._site or Site(fl_ctx.get_identity_name(), _home(fl_ctx), fl_ctx.get_job_id())
        return wire.encode(self._site.answer(wire.decode_request(shareable), lambda: abort_signal.triggered))

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.BEFORE_PULL_TASK and not _takes_turns(fl_ctx):
            _wait_for_task(fl_ctx)


def _wait_for_task(fl_ctx: FLContext) -> None:
    """The request is empty: aux messages pass no filter, so they carry no data."""
    code = ReturnCode.EMPTY_RESULT
    while code == ReturnCode.EMPTY_RESULT and not fl_ctx.get_run_abort_signal().triggered:
        replies = fl_ctx.get_engine().send_aux_request(
            None, wire.WAIT_TOPIC, Shareable(), 2 * wire.WAIT_SECONDS, fl_ctx, optional=True
        )
        code = next((reply.get_return_code() for reply in replies.values()), None)
    if code != ReturnCode.OK:
        time.sleep(_SECONDS_BETWEEN_POLLS)


def _simulated(fl_ctx: FLContext) -> bool:
    return bool(fl_ctx.get_prop(FLContextKey.SIMULATE_MODE))


def _takes_turns(fl_ctx: FLContext) -> bool:
    """With fewer simulator threads than sites, a site that waited would keep the others from running."""
    return _simulated(fl_ctx) and _sites_at_once(fl_ctx) < len(
        fl_ctx.get_prop(FLContextKey.JOB_META)[JobMetaKey.JOB_CLIENTS]
    )


def _sites_at_once(fl_ctx: FLContext) -> int:
    return fl_ctx.get_prop(FLContextKey.ARGS).threads if _simulated(fl_ctx) else 1


def _home(fl_ctx: FLContext) -> Home:
    workspace = fl_ctx.get_workspace()
    root, local = Path(workspace.get_root_dir()).absolute(), Path(workspace.get_site_config_dir()).absolute()
    if _simulated(fl_ctx):
        local = root.parent / local.name  # the user's own folder, which the simulator copied, so relative paths hold
    return Home(local / FILE_NAME, root / "fedward", _simulated(fl_ctx), _sites_at_once(fl_ctx))
