"""Keeping NVFlare's own audit log from hiding a full disk.

NVFlare writes a line before each task and each command of a lead's. Where it cannot, it fails them all without a
cause, so nobody is told. A site's own audit log stays strict: nothing leaves that it has not recorded.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from nvflare.fuel.sec.audit import Auditor

from fedward.core.errors import is_disk_full


@cache
def outlast_a_full_disk() -> None:
    """Let this process go on without NVFlare's audit lines while the disk is full."""
    Auditor.add_event = _unless_disk_is_full(Auditor.add_event)
    Auditor.add_job_event = _unless_disk_is_full(Auditor.add_job_event)


def _unless_disk_is_full(add: Callable[..., str]) -> Callable[..., str]:
    @wraps(add)
    def tolerant(*arguments: Any, **options: Any) -> str:
        try:
            return add(*arguments, **options)
        except OSError as error:
            if not is_disk_full(error):
                raise
            return ""

    return tolerant
