"""The root CA's records: which certificates it has issued, and which are due again."""

import json
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from nvflare.lighter.constants import CtxKey
from nvflare.lighter.entity import Participant, Project
from nvflare.lighter.impl.cert import DEFAULT_CERT_VALID_DAYS
from nvflare.lighter.utils import Identity, generate_cert, serialize_cert

from fedward.core.files import write_text
from fedward.flare.kit.certificates import Certificate
from fedward.tasks.cache import digest


class Authority:
    """Keeps NVFlare's `cert.json`, and beside it `issued.json`: a digest of what each certificate says."""

    def __init__(self, state: Path) -> None:
        self._certificates_file = state / "cert.json"
        self._issued_file = state / "issued.json"
        self.last_participants = _read(self._issued_file)

    def reissue_stale(self, project: Project, renew: Collection[str]) -> None:
        """Have these and the changed participants certified anew. NVFlare reuses a certificate whatever has changed."""
        records = _read(self._certificates_file)
        if not records:
            return
        root = Certificate("root", x509.load_pem_x509_certificate(records[CtxKey.ROOT_CERT].encode()))
        root.require_valid()
        for participant in project.get_all_participants():
            name, current = participant.name, _digest(participant)
            has_changed = self.last_participants.get(name, current) != current
            if name not in records or not (has_changed or name in renew or "all" in renew):
                continue
            if participant is project.get_server():
                records[name]["cert"] = _recertify(participant, records, root)
            else:
                del records[name]
        write_text(self._certificates_file, json.dumps(records))

    def note_issued(self, project: Project) -> None:
        issued = {participant.name: _digest(participant) for participant in project.get_all_participants()}
        write_text(self._issued_file, json.dumps(issued))


def _recertify(server: Participant, records: dict[str, Any], root: Certificate) -> str:
    """Certify the key that the server has. It signed each running site's token, and no site asks for a new one."""
    server_key = load_pem_private_key(records[server.name]["pri_key"].encode(), password=None)
    root_key = load_pem_private_key(records[CtxKey.ROOT_PRI_KEY].encode(), password=None)
    expiry = datetime.now(UTC) + timedelta(days=DEFAULT_CERT_VALID_DAYS)
    certificate = generate_cert(
        subject=Identity(server.subject, server.org),
        issuer=Identity(root.name),
        signing_pri_key=root_key,
        subject_pub_key=server_key.public_key(),
        server_default_host=server.get_default_host(),
        server_additional_hosts=server.get_prop("host_names"),
        not_valid_after=min(expiry, root.expiry),
    )
    return serialize_cert(certificate).decode()


def _digest(participant: Participant) -> str:
    facts = {"type": participant.type, "org": participant.org}
    facts |= {key: participant.get_prop(key) for key in ("role", "host_names", "default_host")}
    return digest(facts | {"name": participant.name})


def _read(file: Path) -> dict[str, Any]:
    return json.loads(file.read_text()) if file.exists() else {}
