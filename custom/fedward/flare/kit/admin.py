"""A lead's session with the server, which outlasts the server's restarts."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from typing import Any, TypeVar

from nvflare.fuel.flare_api import api_spec
from nvflare.fuel.flare_api.flare_api import Session, new_secure_session

from fedward.core.errors import RunFailed, UserError, is_disk_full
from fedward.core.progress import log
from fedward.flare.kit import release
from fedward.flare.kit.certificates import CertificateExpired
from fedward.flare.kit.login import check_login
from fedward.tasks.cache import file_digest

SECONDS_FOR_THE_SERVER_TO_RETURN = 3600
SECONDS_FOR_A_SITE_TO_BE_HEARD = 40
MOST_FAILURES_WHILE_CONNECTED = 3
_MISTAKES = (api_spec.AuthorizationError, api_spec.InvalidJobDefinition)

Answer = TypeVar("Answer")


class Admin:
    def __init__(self, kit: Path) -> None:
        file = kit / "startup" / "fed_admin.json"
        if not file.is_file():
            raise UserError(f"{kit} is not a lead's kit: it has no startup/fed_admin.json. Name the kit's folder.")
        self.kit, self.config = kit.absolute(), json.loads(file.read_text())["admin"]
        self.name: str = self.config["username"]
        facts = file.with_name(release.FILE_NAME)
        self._provisioned_sites: list[str] = json.loads(facts.read_text()).get("sites", []) if facts.exists() else []
        self._session: Session | None = None
        logging.getLogger("nvflare").setLevel(logging.CRITICAL)  # it logs each failed attempt to connect at length

    @property
    def federation_id(self) -> str:
        return file_digest(self.kit / "startup" / "rootCA.pem")

    @property
    def lists_members(self) -> bool:
        """Whether the kit names the federation's sites, as those from fedward 0.3 on do."""
        return bool(self._provisioned_sites)

    def connect(self) -> None:
        check_login(self.kit)
        try:
            with redirect_stdout(StringIO()):  # it prints each attempt
                self._session = new_secure_session(self.name, str(self.kit), timeout=10)
        except Exception as error:  # NVFlare's errors share no base class
            raise UserError(
                f"Cannot log in at {self.config['host']}:{self.config['port']} ({error}). Check that the server is up, "
                "and that this kit is its project's and has not expired."
            ) from error

    def call(self, action: Callable[[Session], Answer]) -> Answer:
        """Run an action in the session. If the connection was lost, log in again, for up to an hour."""
        started, failures_while_connected = time.monotonic(), 0
        is_announced = False
        while True:
            try:
                if self._session is None:
                    self.connect()
                return action(self._session)
            except Exception as error:  # NVFlare's errors share no base class
                _raise_if_lasting(error)
                if self._is_connected():
                    failures_while_connected += 1
                else:
                    self.close()
                    if not is_announced:
                        log.info("Lost the server. Waiting for it to return.")
                    is_announced = True
                if failures_while_connected >= MOST_FAILURES_WHILE_CONNECTED:
                    raise RunFailed(
                        f"The server answers, but fails ({error}). Check whether its disk is full, and see its log."
                    ) from error
                if time.monotonic() - started > SECONDS_FOR_THE_SERVER_TO_RETURN:
                    raise RunFailed(f"The server is out of reach ({error}). Submit again to resume.") from error
                time.sleep(3)

    def _is_connected(self) -> bool:
        with suppress(Exception):
            return bool(self._session and self._session.get_system_info())
        return False

    def has_process(self, job_id: str) -> bool:
        """Whether the server runs this job. After a restart it calls a job RUNNING for ever, with no process."""
        return any(job.job_id == job_id for job in self.call(Session.get_system_info).job_info)

    def members(self) -> set[str]:
        """The sites that the kit names, and any others that the server knows."""
        registered = {client.name for client in self.call(Session.get_system_info).client_info}
        return registered | set(self._provisioned_sites)

    def ask_job(self, job_id: str, topic: str) -> dict[str, Any]:
        """Nothing, while the job is starting or ending."""
        with suppress(Exception):
            return (self._session and self._session.do_app_command(job_id, topic, None)) or {}
        return {}

    def live_sites(self) -> set[str]:
        """Those heard from lately, by the server's clock as far as its latest contact shows it."""
        heard = {c.name: float(c.last_connect_time or 0) for c in self.call(Session.get_system_info).client_info}
        return {name for name, when in heard.items() if when > max(heard.values()) - SECONDS_FOR_A_SITE_TO_BE_HEARD}

    def close(self) -> None:
        with suppress(Exception):
            if self._session:
                self._session.close()
        self._session = None


def _raise_if_lasting(error: Exception) -> None:
    """Raise an error that trying again cannot mend."""
    if isinstance(error, _MISTAKES):
        raise UserError(f"The server refused: {error}") from error
    if isinstance(error, CertificateExpired) or (isinstance(error, OSError) and is_disk_full(error)):
        raise error
