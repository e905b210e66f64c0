"""Where a site finds its settings and keeps what must outlast a process."""

import secrets
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from fedward.core.errors import UserError
from fedward.core.files import replacing

SECRET_BYTES = 32


@dataclass(frozen=True)
class Home:
    settings_file: Path
    state: Path
    """Holds the audit log and the error log, and at a provisioned site its secret and splits."""
    simulated: bool
    sites_at_once: int = 1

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
