"""Which sites have a task waiting, and which still show life."""

import time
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
    """`changed` guards it, and is notified whenever a task is posted or answered."""

    def __init__(self, fl_ctx: FLContext) -> None:
        self.changed = Condition()
        self.posted: set[str] = set()
        self._waiting, self._over, self._started = 0, False, time.monotonic()
        self._heard: dict[str, float] = {}
        fl_ctx.get_engine().register_aux_message_handler(wire.WAIT_TOPIC, self._hold_until_task)
        fl_ctx.get_engine().register_aux_message_handler(wire.ALIVE_TOPIC, self._note_life)

    def is_silent(self, site: str) -> bool:
        """NVFlare takes 11 minutes to notice a dead site, and never notices one that restarted."""
        limit = SECONDS_OF_SILENCE if site in self._heard else SECONDS_TO_START
        return time.monotonic() - self._heard.get(site, self._started) > limit

    def end(self) -> None:
        with self.changed:
            self._over = True
            self.changed.notify_all()

    def _note_life(self, topic: str, request: Shareable, fl_ctx: FLContext) -> Shareable:
        self._heard[fl_ctx.get_peer_context().get_identity_name()] = time.monotonic()
        return make_reply(ReturnCode.OK)

    def _hold_until_task(self, topic: str, request: Shareable, fl_ctx: FLContext) -> Shareable:
        """Answer a site once it has a task, so that it neither polls nor sleeps through the start of a round."""
        site = fl_ctx.get_peer_context().get_identity_name()
        with self.changed:
            if self._waiting >= MOST_WAITING_SITES:
                return make_reply(ReturnCode.SERVICE_UNAVAILABLE)
            self._waiting += 1
            ready = self.changed.wait_for(lambda: site in self.posted or self._over, wire.WAIT_SECONDS)
            self._waiting -= 1
        return make_reply(ReturnCode.OK if ready else ReturnCode.EMPTY_RESULT)
