"""The NVFlare Executor that carries the server's requests to a site."""

import time
from importlib import import_module
from threading import Thread
from typing import Any

from nvflare.apis.event_type import EventType
from nvflare.apis.executor import Executor
from nvflare.apis.fl_constant import FLContextKey, ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.job_def import JobMetaKey
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedward.core.messages import Failure, Request
from fedward.flare import wire
from fedward.flare.audit_log import outlast_a_full_disk
from fedward.flare.filter import mark_released
from fedward.flare.homes import home_of, is_simulated
from fedward.flare.sweeper import Sweeper
from fedward.site.site import Site

_SECONDS_BETWEEN_POLLS = 0.25


class FedwardExecutor(Executor):
    """Takes no arguments: the job comes with each request, and everything else from the site's own settings.

    Its aux messages are empty. They pass no filter, so they must carry no data.
    """

    def __init__(self) -> None:
        super().__init__()
        self._site: Site | None = None
        self._sweeper = Sweeper()
        # Optimizers import this on first use. After the first sweep, every later one would search all its objects.
        import_module("torch._dynamo")
        wire.enable_tensor_streaming()
        outlast_a_full_disk()

    def execute(self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal) -> Shareable:
        self._site = self._site or Site(fl_ctx.get_identity_name(), home_of(fl_ctx), fl_ctx.get_job_id())
        if wire.is_compatible(shareable):
            reply = self._site.answer(wire.decode_request(shareable), lambda: abort_signal.triggered)
        else:
            reply = self._site.gate.release(Request(run="unknown", job={}, seconds=0), Failure(code="version"))
        if abort_signal.triggered and not is_simulated(fl_ctx):
            self._site.leave()  # this request may have reserved again after the run's end
        if not _takes_turns(fl_ctx):  # such a process serves one request
            self._sweeper.sweep()
        return mark_released(wire.encode(reply), fl_ctx)

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.START_RUN and not is_simulated(fl_ctx):
            Thread(target=_show_life, args=(fl_ctx.get_engine(), fl_ctx.get_run_abort_signal()), daemon=True).start()
        elif event_type == EventType.BEFORE_PULL_TASK and not _takes_turns(fl_ctx):
            _wait_for_task(fl_ctx)
        elif event_type == EventType.END_RUN and self._site and not is_simulated(fl_ctx):
            self._site.leave()


def _show_life(engine: Any, ended: Signal) -> None:
    while not ended.triggered:
        with engine.new_context() as fl_ctx:
            engine.send_aux_request(None, wire.ALIVE_TOPIC, Shareable(), 0, fl_ctx, optional=True)
        time.sleep(wire.WAIT_SECONDS)


def _wait_for_task(fl_ctx: FLContext) -> None:
    """Wait until the server has a task, or a few seconds at most. The site then asks for work either way."""
    replies = fl_ctx.get_engine().send_aux_request(
        None, wire.WAIT_TOPIC, Shareable(), 2 * wire.WAIT_SECONDS, fl_ctx, optional=True
    )
    code = next((reply.get_return_code() for reply in replies.values()), None)
    if code not in (ReturnCode.OK, ReturnCode.EMPTY_RESULT):
        time.sleep(_SECONDS_BETWEEN_POLLS)


def _takes_turns(fl_ctx: FLContext) -> bool:
    """With fewer simulator threads than sites, a site that waited would keep the others from running."""
    if not is_simulated(fl_ctx):
        return False
    sites = fl_ctx.get_prop(FLContextKey.JOB_META)[JobMetaKey.JOB_CLIENTS]
    return fl_ctx.get_prop(FLContextKey.ARGS).threads < len(sites)
