"""The NVFlare Controller that carries the round loop's requests to the sites."""

import logging
import math
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from nvflare.apis.client import Client
from nvflare.apis.controller_spec import ClientTask, Task, TaskCompletionStatus
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.app_common.utils.tensor_disk_offload_context import cleanup_tensor_disk_offload, setup_tensor_disk_offload

from fedward.core.errors import RunFailed, UserError
from fedward.core.files import write_text
from fedward.core.progress import log
from fedward.flare import wire
from fedward.flare.aggregator import SITE, FedwardAggregator
from fedward.flare.jobs import PROGRESS_TOPIC, REFUSAL_FILE, RUN_FOLDER_VARIABLE, TASK_NAME, checkpoint_for, read_app
from fedward.flare.presence import Presence
from fedward.flare.sweeper import Sweeper
from fedward.report.run_folder import RunFolder
from fedward.server.inbox import Inbox
from fedward.server.loop import RoundLoop

_SECONDS_BETWEEN_CHECKS = 0.2
_SECONDS_FOR_AN_EARLIER_JOB_TO_END = 60
_LOST = (TaskCompletionStatus.CLIENT_DEAD, TaskCompletionStatus.ERROR)


class _RecentLines(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: deque[tuple[float, str]] = deque(maxlen=100)

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append((record.created, record.getMessage()))


class FedwardController(Controller):
    """Takes no arguments: the job is `job.yaml` beside the app's configuration."""

    def start_controller(self, fl_ctx: FLContext) -> None:
        wire.enable_tensor_streaming()
        self._presence, self._recent, self._sweeper = Presence(fl_ctx), _RecentLines(), Sweeper()
        self._loop: RoundLoop | None = None
        self._root = Path(fl_ctx.get_workspace().get_root_dir()).absolute()
        self._provisioned = (self._root / "startup" / "fed_server.json").exists()
        self._offload = setup_tensor_disk_offload(fl_ctx.get_engine(), True, fl_ctx.get_job_id())
        log.addHandler(self._recent)
        fl_ctx.get_engine().register_app_command(PROGRESS_TOPIC, self._progress)

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        self._abort_signal, self._context = abort_signal, fl_ctx
        workspace, job_id = fl_ctx.get_workspace(), fl_ctx.get_job_id()
        out = Path(os.environ.get(RUN_FOLDER_VARIABLE) or workspace.get_result_root(job_id))
        config = Path(workspace.get_app_config_dir(job_id))
        try:
            job, weights = read_app(config)
            checkpoint = checkpoint_for(config, self._root / "fedward" / "runs") if self._provisioned else None
            self._loop = RoundLoop(job, self, RunFolder(out), weights, checkpoint)
            with _alone_on(checkpoint.path if checkpoint else None):
                self._loop.run()
            log.info("Completed. The model, metrics and report are in %s", out)
        except (UserError, RunFailed) as error:
            if isinstance(error, UserError):
                write_text(out / REFUSAL_FILE, f"{error}\n")
            self.system_panic(str(error), fl_ctx)

    def stop_controller(self, fl_ctx: FLContext) -> None:
        self._presence.end()
        cleanup_tensor_disk_offload(fl_ctx.get_engine(), self._offload)

    def site_names(self) -> list[str]:
        return sorted(client.name for client in self._context.get_engine().get_clients())

    def ask(self, inbox: Inbox) -> None:
        """Ends on the last result. NVFlare's own check for finished tasks runs only five times a second."""
        aggregator, presence, started = FedwardAggregator(inbox), self._presence, time.monotonic()
        joined = self.site_names()
        for site in inbox.requests.keys() - joined:
            inbox.give_up_on(site, "it is not connected")
        tasks = {site: self._post(site, aggregator) for site in inbox.requests if site in joined}
        with presence.changed:
            presence.posted |= {site for site, task in tasks.items() if task.completion_status is None}
            presence.changed.notify_all()
            while not self._abort_signal.triggered:
                self._sweeper.sweep()
                for site, task in tasks.items():
                    if task.completion_status in _LOST or self._is_gone(site):
                        inbox.give_up_on(site, "it gives no sign of life")
                    elif time.monotonic() > started + inbox.requests[site].seconds:
                        inbox.give_up_on(site)
                if inbox.complete:
                    break
                presence.changed.wait(_SECONDS_BETWEEN_CHECKS)
            presence.posted.clear()
        aggregator.aggregate(self._context)
        for task in tasks.values():
            if task.completion_status is None:
                self.cancel_task(task)
        if self._abort_signal.triggered:
            raise RunFailed("The job was aborted.", resumable=True)

    def _is_gone(self, site: str) -> bool:
        return self._provisioned and self._presence.is_silent(site)

    def _post(self, site: str, aggregator: FedwardAggregator) -> Task:
        def received(client_task: ClientTask, fl_ctx: FLContext) -> None:
            fl_ctx.set_prop(SITE, site, private=True, sticky=False)
            aggregator.accept(client_task.result, fl_ctx)
            client_task.result = None
            with self._presence.changed:
                self.cancel_task(client_task.task, TaskCompletionStatus.OK)
                self._presence.posted.discard(site)
                self._presence.changed.notify_all()

        def done(task: Task, fl_ctx: FLContext) -> None:
            task.data = task.result_received_cb = None  # a task is in a reference cycle, which would keep the model

        request = aggregator.inbox.requests[site]
        timeout = math.ceil(request.seconds)
        task = Task(TASK_NAME, wire.encode(request), timeout=timeout, result_received_cb=received, task_done_cb=done)
        self.send(task, self._context, [site])
        return task

    def _progress(self, topic: str, data: Any, fl_ctx: FLContext) -> dict[str, Any]:
        """For `fedward submit`."""
        history = self._loop and self._loop.history
        sites = list(history.samples) if history else []
        joined = self.site_names() if sites else []
        return {
            "lines": list(self._recent.lines),
            "rounds": len(history.rounds) if history else 0,
            "sites": sites,
            "missing": [site for site in sites if site not in joined or self._is_gone(site)],
        }

    def process_result_of_unknown_task(
        self, client: Client, task_name: str, client_task_id: str, result: Shareable, fl_ctx: FLContext
    ) -> None:
        log.warning("Ignored a result that %s sent after its deadline.", client.name)


@contextmanager
def _alone_on(checkpoint: Path | None) -> Iterator[None]:
    if checkpoint is None:
        yield
        return
    try:
        with FileLock(checkpoint.with_suffix(".lock"), _SECONDS_FOR_AN_EARLIER_JOB_TO_END):
            yield
    except Timeout as error:
        raise UserError(f"Another job is running '{checkpoint.stem}'. Abort it, or set `run` to a new name.") from error
