"""Checking the certificates before a lead logs in. The console's script runs this as a program."""

import sys
from functools import cache
from pathlib import Path

from fedward.core.errors import UserError
from fedward.core.progress import log
from fedward.flare.kit.certificates import Certificate, first_notice, kit_certificates
from fedward.flare.kit.handshake import ServerUnreachable, server_certificate


def check_login(kit: Path) -> None:
    """Refuse if the lead's or the server's certificate has expired, and warn once in the month before."""
    _check(kit_certificates(kit))
    try:
        server = server_certificate(kit)
    except ServerUnreachable:
        return  # the login itself reports a server that it cannot reach
    if server:
        _check([server])


def _check(certificates: list[Certificate]) -> None:
    for certificate in certificates:
        certificate.require_valid()
    if notice := first_notice(certificates):
        _warn_once(notice)


@cache
def _warn_once(notice: str) -> None:
    log.warning("%s", notice)


if __name__ == "__main__":
    try:
        check_login(Path(sys.argv[1]))
    except UserError as error:
        sys.exit(f"Error: {error}")
