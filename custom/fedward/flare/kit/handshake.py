"""Dialling the server as a kit does, to see its certificate and to name what is wrong."""

import json
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from fedward.core.errors import UserError
from fedward.flare.kit.certificates import Certificate, kit_certificates

_SECONDS_TO_CONNECT = 10


class ServerUnreachable(UserError):
    """Nothing answers at the server's address, as while it restarts."""


@dataclass(frozen=True)
class Server:
    """The server as a site's or a lead's kit describes it."""

    host: str
    port: int
    identity: str
    security: str

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def server_of(kit: Path) -> Server:
    lead_file = kit / "startup" / "fed_admin.json"
    if lead_file.exists():
        admin = json.loads(lead_file.read_text())["admin"]
        return Server(admin["host"], int(admin["port"]), admin["server_identity"], admin["connection_security"])
    config = json.loads((kit / "startup" / "fed_client.json").read_text())
    server = config["servers"][0]
    host, port = server["service"]["target"].split(":")[:2]
    return Server(host, int(port), server["identity"], config["client"]["connection_security"])


def server_certificate(kit: Path) -> Certificate | None:
    """Fetch the server's certificate, whether or not it has expired. None where the kit does without mutual TLS.

    Like NVFlare, this knows the server by the root CA and the common name, and not by the host name that was dialled.
    """
    server = server_of(kit)
    try:
        with socket.create_connection((server.host, server.port), _SECONDS_TO_CONNECT) as connection:
            if server.security.lower() != "mtls":  # a proxy may end TLS, with a certificate that is not the project's
                return None
            certificate = _handshake(kit, server, connection)
    except socket.gaierror as error:
        raise ServerUnreachable(
            f"The name {server.host} does not resolve here. Add it to your DNS or to /etc/hosts."
        ) from error
    except OSError as error:
        raise ServerUnreachable(
            f"Cannot reach {server} ({error.strerror or error}). Ask the lead whether the server is up, and allow "
            "outgoing connections to that port."
        ) from error
    _check_identity(kit, server, certificate)
    return certificate


def tls_context(kit: Path) -> ssl.SSLContext:
    """Make a context that presents the kit's certificate. It checks nothing, as that would hide an expired peer's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    try:
        context.load_cert_chain(kit / "startup" / "client.crt", kit / "startup" / "client.key")
    except OSError as error:
        raise UserError("The key is missing, or is not the certificate's. Ask the lead for startup/ again.") from error
    return context


def is_issued_by(certificate: Certificate, root: Certificate) -> bool:
    try:
        certificate.x509.verify_directly_issued_by(root.x509)
    except (InvalidSignature, TypeError, ValueError):
        return False
    return True


def _handshake(kit: Path, server: Server, connection: socket.socket) -> Certificate:
    with tls_context(kit).wrap_socket(connection, server_hostname=server.host) as secured:
        encoded = secured.getpeercert(binary_form=True) or b""
    return Certificate("server", x509.load_der_x509_certificate(encoded))


def _check_identity(kit: Path, server: Server, certificate: Certificate) -> None:
    root, _ = kit_certificates(kit)
    if not is_issued_by(certificate, root):
        raise UserError(
            f"{server} answers, but not as this project's server: its certificate is from another root CA. Check that "
            "no proxy opens the connection, and ask the lead for a startup/ from the server's root CA."
        )
    if certificate.name != server.identity:
        raise UserError(
            f"{server} answers as {certificate.name}, but this kit expects {server.identity}. If the server was "
            "renamed, both it and this kit need their new startup/ from the lead."
        )
