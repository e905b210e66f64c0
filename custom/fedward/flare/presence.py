"""Which sites have a task waiting, and which still show life."""

import time
from collections.abc import Callable
from threading import Condition

from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable, make_reply

from fedward.flare import wire

# A waiting site holds one of the 64 threads that NVFlare also needs for taking in results.
MOST_WAITING_SITES = 48
SECONDS_OF_SILENCE = 45
SECONDS_TO_START = 180


class Presence:
    """Holds each idle site's request for work until it has a task, and notes the sites' heartbeats.

    Whether a site has a task is asked of `has_task` each time, and never stored, so no late event can erase it.
    """

    def __init__(self, fl_ctx: FLContext, has_task: Callable[[str], bool]) -> None:
        self._has_task = has_task
        self._changed = Condition()
        self._waiting = 0
        self._is_over = False
        self._started = time.monotonic()
        self._heard: dict[str, float] = {}
        fl_ctx.get_engine().register_aux_message_handler(wire.WAIT_TOPIC, self._hold_until_task)
        fl_ctx.get_engine().register_aux_message_handler(wire.ALIVE_TOPIC, self._note_life)

    def is_silent(self, site: str) -> bool:
        """Whether a site's heartbeats have stopped. NVFlare takes 11 minutes to notice, and misses a restart."""
        if (heard := self._heard.get(site)) is None:
            return time.monotonic() - self._started > SECONDS_TO_START
        return time.monotonic() - heard > SECONDS_OF_SILENCE

    def wake(self) -> None:
        """Let the waiting sites look for their tasks. Call it after posting any."""
        with self._changed:
            self._changed.notify_all()

    def end(self) -> None:
        self._is_over = True
        self.wake()

    def _note_life(self, topic: str, request: Shareable, fl_ctx: FLContext) -> Shareable:
        self._heard[fl_ctx.get_peer_context().get_identity_name()] = time.monotonic()
        return make_reply(ReturnCode.OK)

    def _hold_until_task(self, topic: str, request: Shareable, fl_ctx: FLContext) -> Shareable:
        """Answer a site once it has a task, so that it neither polls nor sleeps through the start of a round."""
        site = fl_ctx.get_peer_context().get_identity_name()
        with self._changed:
            if self._waiting >= MOST_WAITING_SITES:
                return make_reply(ReturnCode.SERVICE_UNAVAILABLE)
            self._waiting += 1
            ready = self._changed.wait_for(lambda: self._has_task(site) or self._is_over, wire.WAIT_SECONDS)
            self._waiting -= 1
        return make_reply(ReturnCode.OK if ready else ReturnCode.EMPTY_RESULT)
