"""Amending the shell scripts that NVFlare puts in a kit's `startup/`."""

import re
from importlib.resources import files
from pathlib import Path

from fedward.core.errors import UserError

DAEMON = "fedward.flare.kit.daemon"
_STATE = 'umask 077\nexport FEDWARD_STATE="$WORKSPACE/fedward"\n'
# Without --once, the script stays to restart the process. It must stop on SIGTERM, and also before the first start.
_RESTART_LOOP = """rm -f "$WORKSPACE/shutdown.fl"
trap 'bash "$DIR/stop_fl.sh"' TERM
while true
do
  sleep 5
  if [[ -f "$WORKSPACE/shutdown.fl" && ! -f "$WORKSPACE/pid.fl" ]]; then
    break
  fi
"""
_CONSOLE = """mkdir -p "$DIR/../transfer"
python3 -m fedward.flare.kit.login "$DIR/.." || exit
python3 -m nvflare.fuel.hci.tools.admin -m "$DIR/.." """


def amend_start_and_stop(startup: Path) -> None:
    """Make a site or the server run under fedward's daemon, from any path."""
    sub_start = startup / "sub_start.sh"
    _replace(sub_start, r'(?<=echo "WORKSPACE set to \$WORKSPACE"\n)', _STATE)
    _replace(sub_start, r"nvflare\.private\.fed\.app\.(client\.client|server\.server)_train", DAEMON)
    _replace(sub_start, r"while true\ndo\n  sleep 5\n", _RESTART_LOOP)
    _replace(startup / "start.sh", r"\$DIR/(?=\w+_start\.sh)", '"$DIR"/')
    stop = files("fedward.flare.kit").joinpath("texts", "stop.sh").read_text()
    _replace(startup / "stop_fl.sh", r'(?s)echo "Please use FL admin console.*', stop)


def amend_console(startup: Path) -> None:
    """Make a lead's console name an expired certificate, and start from any path."""
    stock = "mkdir -p $DIR/../transfer\npython3 -m nvflare.fuel.hci.tools.admin -m $DIR/.. "
    _replace(startup / "fl_admin.sh", re.escape(stock), _CONSOLE)


def _replace(script: Path, pattern: str, replacement: str) -> None:
    amended, count = re.subn(pattern, lambda _: replacement, script.read_text())
    if not count:
        raise UserError(f"This NVFlare's {script.name} is not one that fedward knows. Install nvflare 2.9.")
    script.write_text(amended)
