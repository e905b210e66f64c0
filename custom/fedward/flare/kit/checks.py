"""Checking a site's kit before it joins, with the cure for each fault."""

import json
import shutil
import socket
import ssl
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import torch
from cryptography import x509
from cryptography.exceptions import InvalidSignature

from fedward.core.errors import UserError
from fedward.flare.jobs import EXECUTOR, FILTER
from fedward.flare.wire import release_line
from fedward.privacy.accounting import epsilon
from fedward.privacy.ledger import ledgers_in
from fedward.site.datasets import open_dataset
from fedward.site.hardware import choose_device
from fedward.site.home import Home, kit_home
from fedward.site.settings import SiteSettings, read_site_settings
from fedward.site.units import count_patients
from fedward.site.workload import cache_folder
from fedward.tasks import parse_job

LEAST_DAYS_LEFT = 14
LEAST_FREE_BYTES = 2 * 2**30
_CONNECT_SECONDS = 10


class Finding(NamedTuple):
    check: str
    ok: bool
    text: str


def check_kit(kit: Path) -> Iterator[Finding]:
    home = kit_home(kit)
    yield _run("versions", partial(_versions, kit))
    yield _run("certificates", partial(_certificates, kit / "startup"))
    yield _run("server", partial(_server, kit / "startup"))
    yield _run("hardening", partial(_hardening, kit / "local", home))
    try:
        settings = read_site_settings(home.settings_file)
    except UserError as error:
        yield Finding("settings", False, str(error))
        return
    if not settings.data:
        yield Finding("data", False, f"There is none. Name it under `data` in {home.settings_file}.")
    for task in settings.data:
        yield _run(f"{task} data", partial(_data, task, settings, home))
    yield _run("disk", partial(_disk, cache_folder(settings, home)))
    yield _run("GPU", partial(_gpu, settings.device))
    yield _run("policy", partial(_policy, settings, home))


def _run(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, check())
    except UserError as error:
        return Finding(name, False, str(error))
    except (OSError, ValueError, KeyError) as error:
        return Finding(
            name, False, f"A file of the kit is missing or damaged ({error}). Ask the lead for the kit again."
        )


def _versions(kit: Path) -> str:
    wanted = json.loads((kit / "startup" / "fedward.json").read_text())["version"]
    if release_line(wanted) != release_line(version("fedward")):
        raise UserError(f"The project uses fedward {wanted}, and this is {version('fedward')}. Install {wanted}.")
    if release_line(version("nvflare")) != "2.9":
        raise UserError(f"This is nvflare {version('nvflare')}. Install nvflare 2.9.")
    return ", ".join(f"{name} {version(name)}" for name in ("fedward", "nvflare", "torch"))


def _certificates(startup: Path) -> str:
    own, root = (x509.load_pem_x509_certificate((startup / name).read_bytes()) for name in ("client.crt", "rootCA.pem"))
    try:
        own.verify_directly_issued_by(root)
        _tls_context(startup)
    except (InvalidSignature, ValueError, ssl.SSLError) as error:
        raise UserError("The key and certificates do not belong together. Ask the lead for startup/ again.") from error
    if (startup / "client.key").stat().st_mode & 0o077:
        raise UserError(f"Other users can read the key. Run: chmod 600 {startup / 'client.key'}")
    now, expiry = datetime.now(UTC), min(own.not_valid_after_utc, root.not_valid_after_utc)
    if now < own.not_valid_before_utc:
        raise UserError("The certificate is not valid yet. Set this machine's clock.")
    if (expiry - now).days < LEAST_DAYS_LEFT:
        raise UserError(
            f"They are valid only until {expiry:%Y-%m-%d}. Ask the lead to run `fedward provision --renew`."
        )
    return f"valid until {expiry:%Y-%m-%d}"


def _tls_context(startup: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(startup / "rootCA.pem")
    context.load_cert_chain(startup / "client.crt", startup / "client.key")
    return context


def _server(startup: Path) -> str:
    target = json.loads((startup / "fed_client.json").read_text())["servers"][0]["service"]["target"]
    host, port = target.split(":")[:2]
    context = _tls_context(startup)
    try:
        with socket.create_connection((host, int(port)), _CONNECT_SECONDS) as plain:
            context.wrap_socket(plain, server_hostname=host).close()
    except socket.gaierror as error:
        raise UserError(f"The name {host} does not resolve here. Add it to your DNS or to /etc/hosts.") from error
    except ssl.SSLCertVerificationError as error:
        raise UserError(
            f"{target} answers, but not as this project's server ({error.verify_message}). The lead must provision "
            "the server under the name that sites dial, and send kits from the same root CA."
        ) from error
    except OSError as error:
        raise UserError(
            f"Cannot reach {target} ({error.strerror or error}). Ask the lead whether the server is up, and allow "
            "outgoing connections to that port."
        ) from error
    return f"{target} answers with this project's certificate"


def _hardening(local: Path, home: Home) -> str:
    resources = json.loads((local / "resources.json").read_text())
    scopes = json.loads((local / "privacy.json").read_text())["scopes"]
    roles = json.loads((local / "authorization.json").read_text())["permissions"].values()
    allowed = resources.get("class_allow_list", [])
    faults = {
        "its logs can stream to the server": resources.get("allow_log_streaming", True),
        "its class allow list is not exact": "*" in allowed or resources.get("class_list_enforcement_mode") == "warn",
        "its class allow list lacks fedward's classes": not {EXECUTOR, FILTER} <= set(allowed),
        "a privacy scope lacks fedward's filter": not scopes
        or any(FILTER not in [own.get("path") for own in scope.get("task_result_filters", [])] for scope in scopes),
        "admins can open a shell here": any(r == "any" or r.get("shell_commands", "none") != "none" for r in roles),
    }
    if found := [fault for fault, present in faults.items() if present]:
        raise UserError(f"In {local}, {' and '.join(found)}. Restore the kit's own JSON files there.")
    return f"no shell, no log streaming, {'accepts' if home.accepts_code else 'no'} bundled code"


def _data(task: str, settings: SiteSettings, home: Home) -> str:
    source = settings.source(task, home.settings_file.parent)
    dataset = open_dataset(parse_job({"task": task}), source, task, cache_folder(settings, home), settings.threads)
    dataset.require_samples(source)
    patients, least = count_patients(dataset.records), settings.policy.least_patients
    if patients < least:
        raise UserError(
            f"It has {patients} patients, and the policy's min_patients is {least}. Add data, or lower that."
        )
    if settings.policy.unit == "patient" and dataset.records[0].patient is None:
        raise UserError("The policy protects patients, and this data has no patient ids. List them in a manifest.")
    remarks = [f"{dataset.describe()['samples']:,} samples in {patients} groups"]
    remarks += [f"under {3 * least} groups, so some scores will be withheld"] * (patients < 3 * least)
    remarks += ["`fedward data check` lists what is skipped"] * bool(dataset.skipped)
    return "; ".join(remarks)


def _disk(cache: Path) -> str:
    free = shutil.disk_usage(next(folder for folder in (cache, *cache.absolute().parents) if folder.exists())).free
    if free < LEAST_FREE_BYTES:
        raise UserError(f"Only {free / 2**30:.1f} GiB is free for {cache}. Free some, or set `cache` to a larger disk.")
    return f"{free / 2**30:,.0f} GiB free"


def _gpu(name: str) -> str:
    device = choose_device(name)
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "none in use; training runs on the CPU"


def _policy(settings: SiteSettings, home: Home) -> str:
    policy = settings.policy
    ledgers = {ledger.name: ledger.charges() for ledger in ledgers_in(home.state)}
    if not (policy.unit and policy.epsilon):
        return f"jobs need no differential privacy; a result covers {policy.least_patients} patients or more"
    if home.accepts_code:
        raise UserError(
            "It requires privacy, so it must refuse code. In local/authorization.json, set each byoc to none."
        )
    spent = {name: epsilon(charges, policy.unit, policy.delta) for name, charges in ledgers.items()}
    if (
        spent
        and min(spent.values()) >= policy.epsilon
        and set(spent) >= set(settings.data_set_names(home.settings_file.parent))
    ):
        raise UserError("The budget is spent, so every job will be declined. See `fedward privacy status`.")
    return f"each {policy.unit} has a budget of ε = {policy.epsilon:g}" + "".join(
        f"; {n} has spent {v:.3g}" for n, v in spent.items()
    )
