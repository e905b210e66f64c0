"""Running one of NVFlare's job processes so that it ends with its parent.

Usage: python -m fedward.flare.job_process PARENT_PID MODULE [ARGUMENT...]

NVFlare looks up the parent only after its imports, when an orphan has been adopted, and then never stops a job that is
still starting.
"""

import os
import runpy
import shlex
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from threading import Thread

_SECONDS_BETWEEN_LOOKS = 0.2


def command(arguments: Mapping[str, tuple[str, str]], names: Sequence[str]) -> str:
    """Write the command line for a job, from NVFlare's option and value for each name. The first names the module.

    NVFlare's own leaves paths unquoted, and then splits the line at spaces.
    """
    (_, module), *options = (arguments[name] for name in names if arguments.get(name))
    words = [sys.executable, "-m", __name__, str(os.getpid()), module]
    for option, value in options:
        values = value.split() if option == "--set" else [str(value)]
        words += [option, *values]
    return shlex.join(words)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    # NVFlare makes a job the leader of a new process group, which its workers share.
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    _, parent_pid, *sys.argv = sys.argv
    Thread(target=_end_with, args=(int(parent_pid),), daemon=True).start()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
