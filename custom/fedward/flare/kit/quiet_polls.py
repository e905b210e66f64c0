"""Keeping a lead's polls from a job that is starting or ending. NVFlare logs an error for each that goes unanswered."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from nvflare.apis.fl_constant import ServerCommandKey
from nvflare.apis.shareable import Shareable
from nvflare.private.fed.server.server_engine import ServerEngine

from fedward.flare.progress_feed import LISTENING_FILE, PROGRESS_TOPIC


def quiet_polls(kit: Path) -> None:
    """Have the server itself answer a poll for progress, with nothing, unless the job is listening."""
    send: Callable[..., Shareable] = ServerEngine.send_app_command

    def send_if_heard(engine: Any, job_id: str, topic: str, *rest: Any) -> Shareable:
        if topic == PROGRESS_TOPIC and not (kit / job_id / LISTENING_FILE).exists():
            return Shareable({ServerCommandKey.DATA: {"lines": []}})
        return send(engine, job_id, topic, *rest)

    ServerEngine.send_app_command = send_if_heard
