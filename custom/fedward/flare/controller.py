"""The NVFlare Controller that carries the round loop's requests to the sites."""

import math
import os
import time
from pathlib import Path
from threading import Condition

from nvflare.apis.client import Client
from nvflare.apis.controller_spec import ClientTask, Task, TaskCompletionStatus
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable, make_reply
from nvflare.apis.signal import Signal
from nvflare.app_common.utils.tensor_disk_offload_context import cleanup_tensor_disk_offload, setup_tensor_disk_offload

from fedward.core.errors import RunFailed, UserError
from fedward.core.progress import log
from fedward.flare import wire
from fedward.flare.aggregator import SITE, FedwardAggregator
from fedward.flare.jobs import RUN_FOLDER_VARIABLE, TASK_NAME, read_app
from fedward.report.run_folder import RunFolder
from fedward.server.inbox import Inbox
from fedward.server.loop import RoundLoop

# A waiting site holds one of the 64 threads that NVFlare also needs for taking in results.
MOST_WAITING_SITES = 48
_SECONDS_BETWEEN_CHECKS = 0.2


class FedwardController(Controller):
    """Takes no arguments: the job is `job.yaml` beside the app's configuration."""

    def __init__(self) -> None:
        super().__init__()
        self._changed = Condition()
        self._posted: set[str] = set()
        self._waiting = 0
        self._over = False

    def start_controller(self, fl_ctx: FLContext) -> None:
        wire.enable_tensor_streaming()
        fl_ctx.get_engine().register_aux_message_handler(wire.WAIT_TOPIC, self._hold_until_task)
        self._offload = setup_tensor_disk_offload(fl_ctx.get_engine(), True, fl_ctx.get_job_id())

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        self._abort_signal, self._context = abort_signal, fl_ctx
        workspace, job_id = fl_ctx.get_workspace(), fl_ctx.get_job_id()
        out = Path(os.environ.get(RUN_FOLDER_VARIABLE) or workspace.get_result_root(job_id))
        try:
            job, backbone_weights = read_app(Path(workspace.get_app_config_dir(job_id)))
            RoundLoop(job, self, RunFolder(out), backbone_weights).run()
            log.info("Completed. The model, metrics and report are in %s", out)
        except (UserError, RunFailed) as error:
            self.system_panic(str(error), fl_ctx)

    def stop_controller(self, fl_ctx: FLContext) -> None:
        with self._changed:
            self._over = True
            self._changed.notify_all()
        cleanup_tensor_disk_offload(fl_ctx.get_engine(), self._offload)

    def site_names(self) -> list[str]:
        return sorted(client.name for client in self._context.get_engine().get_clients())

    def ask(self, inbox: Inbox) -> None:
        """Ends on the last result. NVFlare's own check for finished tasks runs only five times a second."""
        aggregator = FedwardAggregator(inbox)
        tasks = {site: self._post(site, aggregator) for site in inbox.requests}
        ends = time.monotonic() + max((request.seconds for request in inbox.requests.values()), default=0)
        with self._changed:
            self._posted |= {site for site, task in tasks.items() if task.completion_status is None}
            self._changed.notify_all()
            while not (inbox.complete or self._abort_signal.triggered) and (left := ends - time.monotonic()) > 0:
                self._changed.wait(min(left, _SECONDS_BETWEEN_CHECKS))
                for site, task in tasks.items():
                    if task.completion_status in (TaskCompletionStatus.CLIENT_DEAD, TaskCompletionStatus.ERROR):
                        inbox.accept(site, "NVFlare lost contact with it")
            self._posted.clear()
        aggregator.aggregate(self._context)
        for task in tasks.values():
            if task.completion_status is None:
                self.cancel_task(task)
        if self._abort_signal.triggered:
            raise RunFailed("The job was aborted.")

    def _post(self, site: str, aggregator: FedwardAggregator) -> Task:
        def received(client_task: ClientTask, fl_ctx: FLContext) -> None:
            fl_ctx.set_prop(SITE, site, private=True, sticky=False)
            aggregator.accept(client_task.result, fl_ctx)
            client_task.result = client_task.task.data = None  # NVFlare would keep both until it collects the task
            with self._changed:
                self.cancel_task(client_task.task, TaskCompletionStatus.OK)
                self._posted.discard(site)
                self._changed.notify_all()

        request = aggregator.inbox.requests[site]
        task = Task(TASK_NAME, wire.encode(request), timeout=math.ceil(request.seconds), result_received_cb=received)
        self.send(task, self._context, [site])
        return task

    def _hold_until_task(self, topic: str, request: Shareable, fl_ctx: FLContext) -> Shareable:
        """Answer a site once it has a task, so that it neither polls nor sleeps through the start of a round."""
        site = fl_ctx.get_peer_context().get_identity_name()
        with self._changed:
            if self._waiting >= MOST_WAITING_SITES:
                return make_reply(ReturnCode.SERVICE_UNAVAILABLE)
            self._waiting += 1
            ready = self._changed.wait_for(lambda: site in self._posted or self._over, wire.WAIT_SECONDS)
            self._waiting -= 1
        return make_reply(ReturnCode.OK if ready else ReturnCode.EMPTY_RESULT)

    def process_result_of_unknown_task(
        self, client: Client, task_name: str, client_task_id: str, result: Shareable, fl_ctx: FLContext
    ) -> None:
        log.warning("Ignored a result that %s sent after its deadline.", client.name)
