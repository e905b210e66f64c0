"""Checking a site's kit before it joins, with the cure for each fault."""

import json
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import torch

from fedward.core.errors import UserError
from fedward.flare.jobs import EXECUTOR, FILTER
from fedward.flare.kit import release
from fedward.flare.kit.certificates import first_notice, kit_certificates
from fedward.flare.kit.handshake import is_issued_by, server_certificate, server_of, tls_context
from fedward.flare.kit.opening import how_to_open
from fedward.flare.kit.scripts import DAEMON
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

LEAST_FREE_BYTES = 2 * 2**30


class Finding(NamedTuple):
    check: str
    ok: bool
    text: str
    warning: bool = False


class _Warning(NamedTuple):
    """What a check returns when the site works, but its admin should act."""

    text: str


def check_kit(kit: Path) -> Iterator[Finding]:
    home = kit_home(kit)
    yield _run("versions", partial(_versions, kit))
    yield _run("path", partial(_path, kit))
    yield _run("certificates", partial(_certificates, kit))
    yield _run("server", partial(_server, kit))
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


def _run(name: str, check: Callable[[], str | _Warning]) -> Finding:
    try:
        result = check()
    except UserError as error:
        return Finding(name, False, str(error))
    except (OSError, ValueError, KeyError) as error:
        return Finding(
            name, False, f"A file of the kit is missing or damaged ({error}). Ask the lead for the kit again."
        )
    if isinstance(result, _Warning):
        return Finding(name, True, result.text, warning=True)
    return Finding(name, True, result)


def _versions(kit: Path) -> str | _Warning:
    made_by, installed = release.kit_version(kit), version("fedward")
    if release.is_from_later_release(kit):
        raise UserError(f"The project uses fedward {made_by}, and this is {installed}. Install {made_by}.")
    if release_line(version("nvflare")) != "2.9":
        raise UserError(f"This is nvflare {version('nvflare')}. Install nvflare 2.9.")
    if release.is_from_earlier_release(kit):
        return _Warning(
            f"This kit was made by fedward {made_by}, and works with {installed} once the server has that too. "
            "For this release's start and stop scripts, ask the lead to provision again and send startup/."
        )
    return ", ".join(f"{name} {version(name)}" for name in ("fedward", "nvflare", "torch"))


def _path(kit: Path) -> str:
    """Refuse a path that NVFlare would split, in a kit that starts NVFlare without fedward's daemon."""
    path = str(kit.absolute())
    if re.search(r"""[\s'"\\]""", path) and DAEMON not in (kit / "startup" / "sub_start.sh").read_text():
        raise UserError(
            f"This kit's scripts cannot start a job in {path}, which has a space, a quote or a backslash. Ask the lead "
            "to provision again and send startup/, or move the kit."
        )
    return path


def _certificates(kit: Path) -> str | _Warning:
    certificates = kit_certificates(kit)
    root, site = certificates
    if not is_issued_by(site, root):
        raise UserError("The certificate is not from this kit's root CA. Ask the lead for startup/ again.")
    tls_context(kit)
    for certificate in certificates:
        certificate.require_valid()
    key = kit / "startup" / "client.key"
    if key.stat().st_mode & 0o077:
        raise UserError(f"Other users can read the key. Run: chmod 600 {shlex.quote(str(key))}")
    if notice := first_notice(certificates):
        return _Warning(notice)
    return f"valid until {min(root.expiry, site.expiry):%Y-%m-%d}"


def _server(kit: Path) -> str | _Warning:
    certificate = server_certificate(kit)
    if certificate is None:
        return f"{server_of(kit)} answers; without mutual TLS, its certificate is not checked here"
    certificate.require_valid()
    if notice := certificate.notice():
        return _Warning(notice)
    return f"{server_of(kit)} answers with this project's certificate, valid until {certificate.expiry:%Y-%m-%d}"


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
        or any(FILTER not in [entry.get("path") for entry in scope.get("task_result_filters", [])] for scope in scopes),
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
    if policy.is_closed:
        raise UserError(how_to_open(home.settings_file))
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
