"""Making kits from a project file, and keeping them when the project changes."""

import json
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from copy import deepcopy
from io import StringIO
from pathlib import Path
from typing import Any

import yaml
from nvflare.lighter.constants import CtxKey
from nvflare.lighter.prov_utils import prepare_builders
from nvflare.lighter.provision import prepare_project
from nvflare.lighter.provisioner import Provisioner

from fedward.core.errors import UserError, some_of
from fedward.core.files import read_text, require_unused, write_text
from fedward.core.settings import MOST_BYTES, read_yaml
from fedward.flare.jobs import BUILDER
from fedward.tasks.cache import digest

AUTHORITY = "authority"
BUILDERS = [
    {"path": "nvflare.lighter.impl.workspace.WorkspaceBuilder"},
    {"path": "nvflare.lighter.impl.static_file.StaticFileBuilder", "args": {"config_folder": "config"}},
    {"path": "nvflare.lighter.impl.cert.CertBuilder", "args": {"root_valid_days": 3650}},
    {"path": BUILDER},
    {"path": "nvflare.lighter.impl.signature.SignatureBuilder"},
]
_IN_A_CERTIFICATE = ("type", "org", "role", "host_names", "default_host")


def read_project(path: Path) -> dict[str, Any]:
    read_yaml(path)  # for its limits and its messages; NVFlare needs the numbers typed
    return yaml.safe_load(read_text(path, MOST_BYTES)) or {}


def provision(project: dict[str, Any], out: Path, renew: Collection[str] = ()) -> dict[str, str]:
    """What became of each participant's kit. Of a kit that exists, only `startup/` can change."""
    project = deepcopy(project | {"builders": project.get("builders") or BUILDERS})  # NVFlare consumes it
    if BUILDER not in [builder.get("path") for builder in project["builders"]]:
        raise UserError(
            f"The project's builders lack {BUILDER}, so its kits would not be hardened. Add it, or list none."
        )
    try:
        prepared, builders = prepare_project(project), prepare_builders(project)
    except (ValueError, TypeError, KeyError, AttributeError, RuntimeError) as error:
        raise UserError(f"The project file is not valid: {error}") from error
    participants = {str(entry["name"]): entry for entry in _with_props(prepared)}
    if unknown := sorted(set(renew) - {"all", *participants}):
        raise UserError(f"--renew names {some_of(unknown)}, but the participants are {some_of(list(participants))}.")
    if AUTHORITY in participants or not prepared.get_server():
        raise UserError(f"A project needs one server, and no participant named '{AUTHORITY}'.")
    _check_same_project(out, prepared.name)
    with _private_files():
        _drop_stale_certificates(out / AUTHORITY / prepared.name / "state", participants, renew)
        built = _build(Provisioner(str(out / AUTHORITY), builders), prepared)
        changes = {name: _update_kit(built / name, out / name) for name in participants}
        shutil.rmtree(built)
        _note_issued(out / AUTHORITY / prepared.name / "state", participants)
    return changes


def _with_props(project: Any) -> Iterator[dict[str, Any]]:
    for participant in project.get_all_participants():
        own = {key: participant.get_prop(key) for key in _IN_A_CERTIFICATE}
        yield own | {"name": participant.name, "type": participant.type, "org": participant.org}


def _check_same_project(out: Path, name: str) -> None:
    earlier = [path.parent.name for path in out.glob(f"{AUTHORITY}/*/state")]
    if not (out / AUTHORITY).exists():
        require_unused(out)
    elif earlier and name not in earlier:
        raise UserError(
            f"{out} holds the project '{earlier[0]}'. Under another name it would get a new root CA, and no "
            "existing kit could connect. Restore the name, or provision into a new folder."
        )


@contextmanager
def _private_files() -> Iterator[None]:
    """NVFlare would leave the root CA's key readable by all."""
    earlier = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(earlier)


def _drop_stale_certificates(state: Path, participants: dict[str, Any], renew: Collection[str]) -> None:
    """NVFlare reuses a certificate even when the host names or the role in it have changed."""
    if not (state / "cert.json").exists():
        return
    certificates = json.loads((state / "cert.json").read_text())
    issued = json.loads((state / "issued.json").read_text()) if (state / "issued.json").exists() else {}
    for name, entry in participants.items():
        if name in renew or "all" in renew or issued.get(name, digest(entry)) != digest(entry):
            certificates.pop(name, None)
    write_text(state / "cert.json", json.dumps(certificates))


def _note_issued(state: Path, participants: dict[str, Any]) -> None:
    write_text(state / "issued.json", json.dumps({name: digest(entry) for name, entry in participants.items()}))


def _build(provisioner: Provisioner, project: Any) -> Path:
    """NVFlare prints a builder's error and carries on."""
    with redirect_stdout(printed := StringIO()), redirect_stderr(printed):
        context = provisioner.provision(project)
    if context.get(CtxKey.BUILD_ERROR):
        raise UserError(f"Provisioning failed: {printed.getvalue().strip().splitlines()[-1].partition(': ')[2]}")
    return Path(context[CtxKey.CURRENT_PROD_DIR])


def _update_kit(built: Path, kit: Path) -> str:
    for path in [built, *built.rglob("*")]:
        path.chmod(path.stat().st_mode & 0o700)
    if not kit.exists():
        built.rename(kit)
        return "new"
    files = [file for file in (built / "startup").iterdir() if file.is_file()]
    changed = [f for f in files if not (old := kit / "startup" / f.name).exists() or old.read_bytes() != f.read_bytes()]
    for file in changed:
        file.replace(kit / "startup" / file.name)
    return "startup/ changed: send it again" if changed else "unchanged"
