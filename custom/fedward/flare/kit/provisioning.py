"""Making kits from a project file, and keeping them when the project changes."""

import json
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from copy import deepcopy
from io import StringIO
from pathlib import Path
from typing import Any

import psutil
import yaml
from nvflare.lighter.constants import CtxKey
from nvflare.lighter.entity import Participant, Project
from nvflare.lighter.prov_utils import prepare_builders
from nvflare.lighter.provision import prepare_project
from nvflare.lighter.provisioner import Provisioner
from nvflare.lighter.utils import load_yaml_include

from fedward.core.errors import UserError, some_of
from fedward.core.files import read_text, require_unused
from fedward.core.progress import log
from fedward.core.settings import MOST_BYTES, read_yaml
from fedward.flare.jobs import BUILDER
from fedward.flare.kit.authority import Authority
from fedward.flare.kit.builder import remove_stock_readme
from fedward.flare.kit.certificates import first_notice, kit_certificates
from fedward.flare.kit.project_file import check_project, first_settings, warn_of_unused_keys
from fedward.site.home import is_kit, kit_home
from fedward.site.settings import read_site_settings

AUTHORITY = "authority"
BUILDERS = [
    {"path": "nvflare.lighter.impl.workspace.WorkspaceBuilder"},
    {"path": "nvflare.lighter.impl.static_file.StaticFileBuilder", "args": {"config_folder": "config"}},
    {"path": "nvflare.lighter.impl.cert.CertBuilder", "args": {"root_valid_days": 3650}},
    {"path": BUILDER},
    {"path": "nvflare.lighter.impl.signature.SignatureBuilder"},
]


def read_project(path: Path) -> dict[str, Any]:
    read_yaml(path)  # for its limits and its messages; NVFlare needs the numbers typed
    project = yaml.safe_load(read_text(path, MOST_BYTES)) or {}
    try:
        return load_yaml_include(str(path.parent), project)
    except (OSError, ValueError, AttributeError, NameError, yaml.YAMLError) as error:
        raise UserError(
            f"{path} has an `include` that cannot be read ({error}). It must name a YAML file in that folder."
        ) from error


def provision(definition: dict[str, Any], out: Path, renew: Collection[str] = ()) -> dict[str, str]:
    """Make or update each participant's kit, and return what became of it. A kit's `local/` and state never change."""
    project, builders = _prepare(definition)
    names = [participant.name for participant in project.get_all_participants()]
    if unknown := sorted(set(renew) - {"all", *names}):
        raise UserError(f"--renew names {some_of(unknown)}, but the participants are {some_of(names)}.")
    if AUTHORITY in names or not project.get_server():
        raise UserError(f"A project needs one server, and no participant named '{AUTHORITY}'.")
    _check_same_project(out, project.name)
    authority = Authority(out / AUTHORITY / project.name / "state")
    server = project.get_server().name
    former_kit = _former_server_kit(out, server, authority.last_participants)
    with _private_files():
        authority.reissue_stale(project, renew)
        built = _build(Provisioner(str(out / AUTHORITY), builders), project)
        if former_kit:
            former_kit.rename(out / server)
        changes = {name: _update_kit(built / name, out / name) for name in names}
        if former_kit:
            (built / server / "fedward.service").replace(out / server / "fedward.service")
            changes[server] = (
                f"renamed from {former_kit.name}, with its checkpoints, jobs and local/. "
                "If the server runs from a copy, replace only its startup/"
            )
        shutil.rmtree(built)
        authority.note_issued(project)
    _warn(project, out, authority.last_participants)
    return changes


def _prepare(definition: dict[str, Any]) -> tuple[Project, list[Any]]:
    definition = deepcopy(definition | {"builders": definition.get("builders") or BUILDERS})  # NVFlare consumes it
    try:
        if BUILDER not in [builder.get("path") for builder in definition["builders"]]:
            raise UserError(
                f"The project's builders lack {BUILDER}, so its kits would not be hardened. Add it, or list none."
            )
        project, builders = prepare_project(definition), prepare_builders(definition)
    except (ValueError, TypeError, KeyError, AttributeError, RuntimeError) as error:
        raise UserError(f"The project file is not valid: {error}") from error
    check_project(project)
    return project, builders


def _check_same_project(out: Path, name: str) -> None:
    earlier = [path.parent.name for path in out.glob(f"{AUTHORITY}/*/state")]
    if not (out / AUTHORITY).exists():
        require_unused(out)
    elif earlier and name not in earlier:
        raise UserError(
            f"{out} holds the project '{earlier[0]}'. Under another name it would get a new root CA, and no "
            "existing kit could connect. Restore the name, or provision into a new folder."
        )


def _former_server_kit(out: Path, server: str, last_participants: Collection[str]) -> Path | None:
    """Find the server's kit under its last name, if the server has been renamed."""
    kits = [out / name for name in last_participants if (out / name / "startup" / "fed_server.json").exists()]
    if not kits or out / server in kits:
        return None
    if (out / server).exists():
        raise UserError(
            f"The server was {kits[0].name}, and its kit cannot take the new name, as {out / server} exists. "
            "Move that folder away."
        )
    if _is_running(kits[0]):
        raise UserError(f"The server is running in {kits[0]}, which must move to the new name. Stop the server first.")
    return kits[0]


def _is_running(server_kit: Path) -> bool:
    """NVFlare's server makes its kit its working directory."""
    folder = str(server_kit.resolve())
    processes = [process.info for process in psutil.process_iter(["cwd", "cmdline"])]
    return any(process["cwd"] == folder and "fed_server.json" in (process["cmdline"] or ()) for process in processes)


@contextmanager
def _private_files() -> Iterator[None]:
    """NVFlare would leave the root CA's key readable by all."""
    earlier = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(earlier)


def _build(provisioner: Provisioner, project: Project) -> Path:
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
    if (built / "README.md").exists():
        (built / "README.md").replace(kit / "README.md")
        remove_stock_readme(kit)
    return "startup/ changed: send it again" if changed else "unchanged"


def _warn(project: Project, out: Path, last_participants: Collection[str]) -> None:
    """Name what the lead may expect of provisioning, but has not happened."""
    warn_of_unused_keys(project)
    names = [participant.name for participant in project.get_all_participants()]
    notices = [first_notice(kit_certificates(out / name)) for name in names]
    for notice in dict.fromkeys(filter(None, notices)):
        log.warning("%s", notice)
    for client in project.get_clients():
        if differences := _unapplied_settings(client, out / client.name):
            log.warning(
                "%s keeps its local/, which differs from the project file in %s. Its admin must change it there.",
                client.name,
                " and ".join(differences),
            )
    server_kit = out / project.get_server().name
    if any(client.get_prop("accept_code") for client in project.get_clients()) and _refuses_code(server_kit):
        log.warning(
            "The server keeps its local/, which refuses code. To accept it, set the leads' byoc to any in %s.",
            server_kit / "local" / "authorization.json",
        )
    gone = [name for name in last_participants if name not in names and is_kit(out / name)]
    if gone and any(client.name not in last_participants for client in project.get_clients()):
        log.warning(
            "%s has left the project. A site that was only renamed must keep its kit, which holds its privacy "
            "ledgers and splits, and take just the new name's startup/.",
            some_of(gone),
        )


def _refuses_code(server_kit: Path) -> bool:
    roles = json.loads((server_kit / "local" / "authorization.json").read_text())["permissions"].values()
    return all(isinstance(rights, dict) and rights.get("byoc", "none") == "none" for rights in roles)


def _unapplied_settings(client: Participant, kit: Path) -> list[str]:
    """List what the project file gives a site that its kit does not have."""
    home, wanted = kit_home(kit), first_settings(client)
    differences = []
    if client.get_prop("accept_code", False) != home.accepts_code:
        differences.append("`accept_code`")
    with suppress(UserError):  # `site check` reports a file that cannot be read
        present = read_site_settings(home.settings_file)
        keys = sorted(wanted.model_fields_set)
        differences += [f"`{key}`" for key in keys if getattr(wanted, key) != getattr(present, key)]
    return differences
