"""Logging, for as long as a site or the server runs, which certificate has expired or soon will."""

import logging
import time
from datetime import timedelta
from pathlib import Path

from fedward.core.errors import UserError
from fedward.core.progress import log
from fedward.flare.kit.certificates import Certificate, kit_certificates
from fedward.flare.kit.handshake import ServerUnreachable, server_certificate

_SECONDS_BETWEEN_CHECKS = 3600
_SECONDS_BETWEEN_CHECKS_IN_TROUBLE = 60
_SECONDS_BETWEEN_REPEATS = {logging.WARNING: 24 * 3600, logging.ERROR: 3600}


class ExpiryWatch:
    """Holds the certificates with which the process started, as new files count only after a restart."""

    def __init__(self, kit: Path) -> None:
        self.kit = kit
        self.certificates = kit_certificates(kit)
        self.is_site = self.certificates[-1].holder == "site"
        self._logged_at: dict[str, float] = {}

    def run(self) -> None:
        while True:
            time.sleep(self._check())

    def _check(self) -> float:
        """Log what is due, and return the seconds until the next check."""
        certificates = list(self.certificates)
        seconds: float = _SECONDS_BETWEEN_CHECKS
        try:
            if self.is_site and (server := server_certificate(self.kit)):
                certificates.append(server)
        except UserError as error:
            level = logging.WARNING if isinstance(error, ServerUnreachable) else logging.ERROR
            self._log(level, str(error))
            seconds = _SECONDS_BETWEEN_CHECKS_IN_TROUBLE
        return min(seconds, *map(self._check_certificate, certificates))

    def _check_certificate(self, certificate: Certificate) -> float:
        time_left = certificate.time_left
        try:
            certificate.require_valid()
        except UserError as error:
            self._log(logging.ERROR, str(error))
            return _SECONDS_BETWEEN_CHECKS_IN_TROUBLE
        if notice := certificate.notice():
            self._log(logging.WARNING, notice)
        return max(time_left, timedelta(seconds=1)).total_seconds()

    def _log(self, level: int, message: str) -> None:
        now = time.monotonic()
        last = self._logged_at.get(message)
        if last is None or now - last >= _SECONDS_BETWEEN_REPEATS[level]:
            self._logged_at[message] = now
            log.log(level, "%s", message)
