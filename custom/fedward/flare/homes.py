"""Finding a site's home from inside NVFlare."""

import os
from pathlib import Path

from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.fl_context import FLContext

from fedward.flare.jobs import RUN_FOLDER_VARIABLE
from fedward.site.home import Home, kit_home, resumable_state
from fedward.site.settings import FILE_NAME


def is_simulated(fl_ctx: FLContext) -> bool:
    return bool(fl_ctx.get_prop(FLContextKey.SIMULATE_MODE))


def home_of(fl_ctx: FLContext) -> Home:
    root = Path(fl_ctx.get_prop(FLContextKey.WORKSPACE_OBJECT).get_root_dir()).absolute()
    if not is_simulated(fl_ctx):
        return kit_home(root)
    out = os.environ.get(RUN_FOLDER_VARIABLE)
    state = resumable_state(Path(out), root.name) if out else root / "fedward"
    # The user's own folder rather than the simulator's copy of it, so that relative paths hold.
    return Home(root.parent / "local" / FILE_NAME, state, True, fl_ctx.get_prop(FLContextKey.ARGS).threads)
