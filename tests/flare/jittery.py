"""A Controller that pauses at random between its lines. Tests put it into a job's custom folder."""

import functools
import random
import sys
import time

from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.shareable import make_reply

from fedward.flare import wire
from fedward.flare.controller import FedwardController
from fedward.flare.executor import FedwardExecutor
from fedward.flare.presence import Presence

__all__ = ["FedwardExecutor", "JitteryController"]

WHERE_THREADS_MEET = ("flare/controller.py", "flare/presence.py", "flare/aggregator.py", "server/inbox.py")
wire.WAIT_SECONDS = 1000  # so that a site's own asking cannot hide a lost wake-up
rng = random.Random(0)


def pause(frame, event, argument):
    if not frame.f_code.co_filename.endswith(WHERE_THREADS_MEET):
        return None
    if event == "line" and frame.f_code.co_name == "received" and rng.random() < 0.06:
        time.sleep(0.4)  # long enough for the next request to be posted
    elif event == "line" and rng.random() < 0.03:
        time.sleep(rng.expovariate(1 / 0.02))
    return pause


def jittery(function):
    @functools.wraps(function)
    def traced(*arguments, **options):
        sys.settrace(pause)
        try:
            return function(*arguments, **options)
        finally:
            sys.settrace(None)

    return traced


def hold_until_task(self, topic, request, fl_ctx, hold=jittery(Presence._hold_until_task)):  # noqa: B008
    if fl_ctx.get_peer_context().get_identity_name() == "never-woken":
        time.sleep(0.05)
        return make_reply(ReturnCode.EMPTY_RESULT)
    return hold(self, topic, request, fl_ctx)


Presence._hold_until_task = hold_until_task


class JitteryController(FedwardController):
    ask = jittery(FedwardController.ask)

    def send(self, task, *arguments):
        task.result_received_cb = jittery(task.result_received_cb)
        super().send(task, *arguments)
