"""The NVFlare Controller that carries the round loop's requests to the sites."""

import math
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Any

from filelock import FileLock, Timeout
from nvflare.apis.client import Client
from nvflare.apis.controller_spec import ClientTask, Task, TaskCompletionStatus
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.app_common.utils.tensor_disk_offload_context import cleanup_tensor_disk_offload, setup_tensor_disk_offload

from fedward.core.errors import RunFailed, UserError, is_disk_full
from fedward.core.files import write_text
from fedward.core.progress import log
from fedward.core.scratch import scratch_folder
from fedward.flare import wire
from fedward.flare.aggregator import SITE, FedwardAggregator
from fedward.flare.audit_log import outlast_a_full_disk
from fedward.flare.jobs import REFUSAL_FILE, RUN_FOLDER_VARIABLE, TASK_NAME, read_app
from fedward.flare.membership import membership_of
from fedward.flare.presence import Presence
from fedward.flare.progress_feed import LISTENING_FILE, PROGRESS_TOPIC, ProgressFeed
from fedward.flare.sweeper import Sweeper
from fedward.report.run_folder import RunFolder
from fedward.server.attendance import NOT_CONNECTED
from fedward.server.inbox import Inbox
from fedward.server.loop import RoundLoop, describe_failure
from fedward.server.resuming import simulation_checkpoint
from fedward.server.state import Checkpoint

_SECONDS_BETWEEN_CHECKS = 0.2
_SECONDS_FOR_AN_EARLIER_JOB_TO_END = 60
_LOST = (TaskCompletionStatus.CLIENT_DEAD, TaskCompletionStatus.ERROR)


class FedwardController(Controller):
    """Takes no arguments: the job is `job.yaml` beside the app's configuration."""

    def start_controller(self, fl_ctx: FLContext) -> None:
        wire.enable_tensor_streaming()
        outlast_a_full_disk()
        self._tasks: dict[str, Task] = {}
        self._presence = Presence(fl_ctx, self._has_task)
        self._feed, self._sweeper = ProgressFeed(), Sweeper()
        self._loop: RoundLoop | None = None
        self._root = Path(fl_ctx.get_workspace().get_root_dir()).absolute()
        self._provisioned = (self._root / "startup" / "fed_server.json").exists()
        log.addHandler(self._feed)
        fl_ctx.get_engine().register_app_command(PROGRESS_TOPIC, self._progress)
        self._listening = Path(fl_ctx.get_workspace().get_run_dir(fl_ctx.get_job_id()), LISTENING_FILE)
        self._listening.touch()

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        self._abort_signal, self._context = abort_signal, fl_ctx
        workspace, job_id = fl_ctx.get_workspace(), fl_ctx.get_job_id()
        out = Path(os.environ.get(RUN_FOLDER_VARIABLE) or workspace.get_result_root(job_id))
        failure = None
        try:
            with _offloading_tensors(fl_ctx):
                self._run(Path(workspace.get_app_config_dir(job_id)), out, fl_ctx)
            log.info("Completed.")
        except UserError as error:
            failure = str(error)
            write_text(out / REFUSAL_FILE, f"{error}\n")
        except Exception as error:
            if not (isinstance(error, RunFailed) or is_disk_full(error)):
                raise
            failure = describe_failure(error)
        if self._provisioned and not abort_signal.triggered:
            self._feed.end(failure)
        if failure:
            self.system_panic(failure, fl_ctx)

    def _run(self, config: Path, out: Path, fl_ctx: FLContext) -> None:
        job, weights = read_app(config)
        if not self._provisioned:
            checkpoint = simulation_checkpoint(out, job, weights) if RUN_FOLDER_VARIABLE in os.environ else None
            RoundLoop(job, self, RunFolder(out), weights, checkpoint).run()
            log.info("The model, metrics and report are in %s", out)
            return
        runs = self._root / "fedward" / "runs"
        checkpoint = Checkpoint(runs / f"{job.run_name}.safetensors", job, weights)
        self._loop = RoundLoop(job, self, RunFolder(out), weights, checkpoint, membership_of(fl_ctx, runs.parent))
        with _alone_on(checkpoint.path):
            self._loop.run()

    def stop_controller(self, fl_ctx: FLContext) -> None:
        self._listening.unlink(missing_ok=True)
        self._presence.end()

    def site_names(self) -> list[str]:
        return sorted(client.name for client in self._context.get_engine().get_clients())

    def ask(self, inbox: Inbox) -> None:
        """Ends on the last result. NVFlare's own check for finished tasks runs only five times a second.

        All that a result changes belongs to its own request, so a late one cannot disturb the next.
        """
        aggregator, answered, started = FedwardAggregator(inbox), Event(), time.monotonic()
        joined = self.site_names()
        for site in inbox.requests.keys() - joined:
            inbox.give_up_on(site, NOT_CONNECTED)
        tasks = {site: self._post(site, aggregator, answered) for site in inbox.requests if site in joined}
        self._tasks = tasks
        self._presence.wake()
        while not (inbox.complete or self._abort_signal.triggered):
            self._sweeper.sweep()
            if answered.wait(_SECONDS_BETWEEN_CHECKS):
                break
            for site, task in tasks.items():
                if task.completion_status in _LOST or self._is_gone(site):
                    inbox.give_up_on(site, "it gives no sign of life")
                elif time.monotonic() > started + inbox.requests[site].seconds:
                    inbox.give_up_on(site)
        aggregator.aggregate(self._context)
        for task in tasks.values():
            if task.completion_status is None:
                self.cancel_task(task)
        if self._abort_signal.triggered:
            raise RunFailed("The job was aborted.", resumable=True)

    def _has_task(self, site: str) -> bool:
        task = self._tasks.get(site)
        return task is not None and task.completion_status is None

    def _is_gone(self, site: str) -> bool:
        return self._provisioned and self._presence.is_silent(site)

    def _post(self, site: str, aggregator: FedwardAggregator, answered: Event) -> Task:
        """Give a site its task. `answered` is set by the last result."""

        def received(client_task: ClientTask, fl_ctx: FLContext) -> None:
            fl_ctx.set_prop(SITE, site, private=True, sticky=False)
            aggregator.accept(client_task.result, fl_ctx)
            client_task.result = None
            self.cancel_task(client_task.task, TaskCompletionStatus.OK)
            if aggregator.inbox.complete:
                answered.set()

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
        refused = self._loop.membership.refusals if self._loop and self._loop.membership else {}
        # A site that could not take this job would not take the next either, so it is not waited for.
        sites = [site for site in history.samples if site not in refused] if history else []
        joined = self.site_names() if sites else []
        return self._feed.read() | {
            "rounds": len(history.rounds) if history else 0,
            "missing": [site for site in sites if site not in joined or self._is_gone(site)],
        }

    def process_result_of_unknown_task(
        self, client: Client, task_name: str, client_task_id: str, result: Shareable, fl_ctx: FLContext
    ) -> None:
        log.warning("Ignored a result that %s sent after its deadline.", client.name)


@contextmanager
def _offloading_tensors(fl_ctx: FLContext) -> Iterator[None]:
    """Have NVFlare stream large updates to disk, into a folder that the next job clears if this one is killed."""
    engine, usual = fl_ctx.get_engine(), tempfile.tempdir
    with scratch_folder() as folder:
        tempfile.tempdir = str(folder)  # NVFlare takes no other word for where
        try:
            offload = setup_tensor_disk_offload(engine, True, fl_ctx.get_job_id())
        finally:
            tempfile.tempdir = usual
        try:
            yield
        finally:
            cleanup_tensor_disk_offload(engine, offload)


@contextmanager
def _alone_on(checkpoint: Path) -> Iterator[None]:
    try:
        lock = FileLock(checkpoint.with_suffix(".lock")).acquire(_SECONDS_FOR_AN_EARLIER_JOB_TO_END)
    except Timeout as error:
        raise UserError(f"Another job is running '{checkpoint.stem}'. Abort it, or set `run` to a new name.") from error
    with lock:
        yield
