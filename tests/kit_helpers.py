import json
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from fedward.flare.kit import checks


def findings(kit):
    return {finding.check: finding for finding in checks.check_kit(kit)}


def set_expiry(kit, time_left, of_root=False):
    """Sign a kit's certificate again with another last day, in the kit and in the authority's records."""
    records_file = next(kit.parent.glob("authority/*/state/cert.json"))
    records = json.loads(records_file.read_text())
    file = kit / "startup" / "rootCA.pem" if of_root else next(kit.glob("startup/*.crt"))
    current, now = x509.load_pem_x509_certificate(file.read_bytes()), datetime.now(UTC)
    builder = x509.CertificateBuilder(current.issuer, current.subject, current.public_key(), current.serial_number)
    builder = builder.not_valid_before(now - timedelta(days=360)).not_valid_after(now + time_left)
    for extension in current.extensions:
        builder = builder.add_extension(extension.value, extension.critical)
    root_key = serialization.load_pem_private_key(records["root_pri_key"].encode(), None)
    text = builder.sign(root_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()
    file.write_text(text)
    if of_root:
        records["root_cert"] = text
    else:
        records[kit.name]["cert"] = text
    records_file.write_text(json.dumps(records))
