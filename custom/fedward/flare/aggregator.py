"""The NVFlare Aggregator that feeds sites' results to the round loop's inbox."""

from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.app_common.abstract.aggregator import Aggregator

from fedward.flare.wire import VERSION, decode_reply, is_compatible
from fedward.server.inbox import Inbox

SITE = "fedward.site"
"""The context property that names a result's sender, as the server authenticated it."""


class FedwardAggregator(Aggregator):
    """Serves one request. The arithmetic waits for the loop, which sums in site-name order, not as results arrive."""

    def __init__(self, inbox: Inbox) -> None:
        super().__init__()
        self.inbox = inbox

    def accept(self, shareable: Shareable, fl_ctx: FLContext) -> bool:
        site = fl_ctx.get_prop(SITE)
        if (code := shareable.get_return_code()) != ReturnCode.OK:
            return self.inbox.accept(site, f"NVFlare there answered {code}")
        if not is_compatible(shareable):
            theirs = f"{shareable.get('version')!s:.20}"
            return self.inbox.accept(site, f"it runs fedward {theirs}, and the server {VERSION} [version]")
        try:
            return self.inbox.accept(site, decode_reply(shareable))
        except Exception:  # no form of reply may take the run down
            return self.inbox.accept(site, "its reply is not a valid message")

    def aggregate(self, fl_ctx: FLContext) -> Shareable:
        self.inbox.close()
        return Shareable({"dropped": self.inbox.dropped})
