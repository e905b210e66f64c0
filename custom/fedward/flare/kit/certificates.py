"""Telling whose certificate has expired or soon will, and who can renew it."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from cryptography import x509
from cryptography.x509.oid import NameOID

from fedward.core.errors import UserError

NOTICE = timedelta(days=31)

Holder = Literal["site", "server", "lead", "root"]
_RENEW = "`fedward provision PROJECT_YML --out KITS --renew {name}`"
_TITLES = {
    "site": "The certificate of the site {name}",
    "server": "The certificate of the server {name}",
    "lead": "The certificate of the lead {name}",
    "root": "The root CA of the project {name}",
}
_CURES = {
    "site": f"The lead must run {_RENEW} and send the site its new startup/. Then restart the site.",
    "server": f"The lead must run {_RENEW}, give the server its new startup/ and restart it. No other kit changes.",
    "lead": f"Whoever made the kits must run {_RENEW}. Then replace this kit's startup/ with the new one.",
    "root": "It cannot be renewed: the lead must provision into a new folder, and send everyone their new startup/.",
}


class CertificateExpired(UserError):
    """A certificate is past its last day, so trying again cannot help."""


@dataclass(frozen=True)
class Certificate:
    holder: Holder
    x509: x509.Certificate

    @property
    def name(self) -> str:
        return str(self.x509.subject.get_attributes_for_oid(NameOID.COMMON_NAME)[0].value)

    @property
    def expiry(self) -> datetime:
        return self.x509.not_valid_after_utc

    @property
    def time_left(self) -> timedelta:
        return self.expiry - datetime.now(UTC)

    def notice(self) -> str | None:
        """Name the expiry and its cure, from a month before it."""
        if self.time_left > NOTICE:
            return None
        verb = "expires" if self.time_left > timedelta(0) else "expired"
        return f"{self._title} {verb} on {self.expiry:%Y-%m-%d at %H:%M} UTC. {self._cure}"

    def require_valid(self) -> None:
        if self.time_left <= timedelta(0):
            raise CertificateExpired(self.notice())
        start = self.x509.not_valid_before_utc
        if datetime.now(UTC) < start:
            raise UserError(
                f"{self._title} is valid only from {start:%Y-%m-%d at %H:%M} UTC. Set this machine's clock."
            )

    @property
    def _title(self) -> str:
        return _TITLES[self.holder].format(name=self.name)

    @property
    def _cure(self) -> str:
        return _CURES[self.holder].format(name=self.name)


def kit_certificates(kit: Path) -> list[Certificate]:
    """Read the root CA and the holder's certificate, in that order: while the root is expired, no renewal helps."""
    startup = kit / "startup"
    root = _read("root", startup / "rootCA.pem")
    if (startup / "fed_server.json").exists():
        return [root, _read("server", startup / "server.crt")]
    holder: Holder = "lead" if (startup / "fed_admin.json").exists() else "site"
    return [root, _read(holder, startup / "client.crt")]


def first_notice(certificates: list[Certificate]) -> str | None:
    return next(filter(None, map(Certificate.notice, certificates)), None)


def _read(holder: Holder, path: Path) -> Certificate:
    try:
        return Certificate(holder, x509.load_pem_x509_certificate(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise UserError(f"{path} is missing or damaged. Ask the lead for startup/ again.") from error
