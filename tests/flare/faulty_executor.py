"""An Executor whose site misbehaves as its name says. Tests put it into a job's custom folder."""

import os
import signal
import time

from fedward.flare import wire
from fedward.flare.executor import FedwardExecutor


class FaultyExecutor(FedwardExecutor):
    def execute(self, task_name, shareable, fl_ctx, abort_signal):
        request, site = wire.decode_request(shareable), fl_ctx.get_identity_name()
        result = super().execute(task_name, shareable, fl_ctx, abort_signal)
        if site == "nan" and request.train:
            reply = wire.decode_reply(result)
            spoilt = {name: array * float("nan") for name, array in reply.weights.items()}
            return wire.encode(reply.model_copy(update={"weights": spoilt}))
        if site == "nonsense" and request.train:
            result["message"] = '{"kind": "result", "patient": "007"}'
        if site == "newer":
            result["version"] = "9.0.0"
        if site == "slow" and request.round == 2 and request.train:
            time.sleep(request.seconds + 1)
        if site == "dies" and request.train:
            os.kill(os.getpid(), signal.SIGKILL)
        return result
