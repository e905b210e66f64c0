"""What NVFlare knows of the sites that do not run a job."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext

from fedward.core.errors import is_disk_full
from fedward.core.messages import CAUSES
from fedward.flare.jobs import META_KEY
from fedward.flare.presence import SECONDS_TO_START
from fedward.server.attendance import Membership


def membership_of(fl_ctx: FLContext, state: Path) -> Membership:
    """From the job's meta data. `state` is the server's `fedward/`."""
    members = fl_ctx.get_prop(FLContextKey.JOB_META).get(META_KEY, {}).get("members", [])
    # Only the job store's copy says how deploying went.
    stored = state / "jobs" / fl_ctx.get_job_id() / "meta"
    refusals = deploy_refusals(json.loads(stored.read_bytes())) if stored.exists() else {}
    return Membership(members, refusals, partial(_turn_to_admit, state / "admitting.lock"))


def deploy_refusals(meta: Mapping[str, Any]) -> dict[str, str]:
    """The sites that answered NVFlare, and did not take the job, each with the cause."""
    refusals = {}
    for detail in meta.get("job_deploy_detail") or []:
        site, colon, answer = detail.partition(": ")
        if colon and answer != "OK" and not answer.startswith("no reply"):
            refusals[site] = _in_plain_words(answer)
    return refusals


def _in_plain_words(answer: str) -> str:
    if "BYOC not permitted" in answer:
        return "it does not accept bundled code"
    return CAUSES["disk"] if is_disk_full(OSError(answer)) else f"NVFlare there refused the job ({answer})"


@contextmanager
def _turn_to_admit(lock: Path) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(Timeout):  # going on is safe: at worst both runs are declined
            stack.enter_context(FileLock(lock, timeout=SECONDS_TO_START))
        yield
