"""Where a site finds its settings and keeps what must outlast a process."""

import json
import secrets
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from fedward.core.errors import UserError
from fedward.core.files import RESUME_FOLDER, replacing
from fedward.site.settings import FILE_NAME

SECRET_BYTES = 32


@dataclass(frozen=True)
class Home:
    settings_file: Path
    state: Path
    """Holds the audit log and the error log, and at a provisioned site its secret and splits. The ledgers too."""
    simulated: bool
    sites_at_once: int = 1
    accepts_code: bool = False

    @property
    def is_quick(self) -> bool:
        """Whether this is a simulated site without settings, which makes up its data."""
        return self.simulated and not self.settings_file.exists()

    def splits(self, task: str) -> Path:
        """The folder of a provisioned site's split."""
        return self.state / "splits" / task

    def secret(self) -> bytes:
        """What a provisioned site splits by, so that the server cannot tell or choose who is on which side."""
        path = self.state / "split-secret"
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                with replacing(path) as draft:
                    draft.touch(mode=0o600)
                    draft.write_bytes(secrets.token_bytes(SECRET_BYTES))
        if len(secret := path.read_bytes()) != SECRET_BYTES:
            raise UserError(f"{path} is damaged. Restore it: without it, patients change sides.")
        return secret


def resumable_state(out: Path, site: str) -> Path:
    """Where a simulated site keeps its state, so that it outlasts an interrupted run."""
    return out / RESUME_FOLDER / f"site-{quote(site, safe='')}"


def is_kit(folder: Path) -> bool:
    return (folder / "startup" / "fed_client.json").exists()


def kit_home(kit: Path) -> Home:
    if not is_kit(kit):
        raise UserError(f"{kit} is not a site's kit: it has no startup/fed_client.json. Name the kit's folder.")
    return Home(kit / "local" / FILE_NAME, kit / "fedward", simulated=False, accepts_code=_accepts_code(kit / "local"))


def _accepts_code(local: Path) -> bool:
    """By NVFlare's authorization.json. Without a readable one, assume the worst."""
    files = [path for path in (local / "authorization.json", local / "authorization.json.default") if path.exists()]
    try:
        roles = json.loads(files[0].read_bytes())["permissions"].values()
        return any((rights if isinstance(rights, str) else rights.get("byoc", "none")) != "none" for rights in roles)
    except (IndexError, ValueError, KeyError, AttributeError):
        return True
