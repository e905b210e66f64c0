"""The plain client under NVFlare's Client API."""

import sys
from pathlib import Path

import nvflare.client as flare
from plain import Client

flare.init()
own = Client(Path(sys.argv[1]), flare.get_site_name())
while flare.is_running():
    own.model.load_state_dict(flare.receive().params)
    own.run_round()
    flare.send(flare.FLModel(params=own.model.state_dict(), meta={"NUM_STEPS_CURRENT_ROUND": own.samples}))
