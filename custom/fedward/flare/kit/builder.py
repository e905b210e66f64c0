"""The provisioning step that hardens each kit and makes it ready for fedward."""

import json
import textwrap
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from nvflare.lighter.ctx import ProvisionContext
from nvflare.lighter.entity import Participant, Project
from nvflare.lighter.spec import Builder

from fedward.core.errors import UserError
from fedward.core.files import write_json, write_text
from fedward.core.progress import log
from fedward.core.settings import key_name
from fedward.flare.jobs import CONTROLLER, EXECUTOR, FILTER, built_in_jobs, export_job, find_job
from fedward.flare.kit import release, scripts
from fedward.flare.kit.project_file import check_project
from fedward.site.settings import FILE_NAME

_TEXTS = Environment(
    loader=PackageLoader("fedward.flare.kit", "texts"), undefined=StrictUndefined, keep_trailing_newline=True
)
_LOG_COMPONENTS = ("site_log_streamer", "log_receiver")


class FedwardBuilder(Builder):
    """List it after StaticFileBuilder and before SignatureBuilder.

    A client in the project file may have `fedward`, its first settings, and `accept_code: true`.
    """

    def build(self, project: Project, ctx: ProvisionContext) -> None:
        check_project(project)  # `nvflare provision` comes straight here
        clients, server = project.get_clients(), project.get_server()
        takes_code = any(client.get_prop("accept_code") is True for client in clients)
        self._build_server(server, takes_code, project, ctx)
        for client in clients:
            self._build_site(client, project, ctx)
        for admin in project.get_admins():
            self._build_admin(admin, project, ctx)

    def _build_server(self, server: Participant, takes_code: bool, project: Project, ctx: ProvisionContext) -> None:
        local = Path(ctx.get_local_dir(server))
        resources = _hardened_resources(local, [CONTROLLER])
        resources["snapshot_persistor"]["args"]["storage"]["args"]["root_dir"] = "{$FEDWARD_STATE}/snapshots"
        for component in resources["components"]:
            if component["id"] == "job_manager":
                component["args"]["uri_root"] = "{$FEDWARD_STATE}/jobs"
        write_json(local / "resources.json", resources)
        rights = {"operate": "o:site", "app_command": "any"}  # `fedward submit` reads progress by an app command
        write_json(local / "authorization.json", _authorization(takes_code, rights))
        _write_service(server, project, ctx)

    def _build_site(self, client: Participant, project: Project, ctx: ProvisionContext) -> None:
        local = Path(ctx.get_local_dir(client))
        given = {key_name(key): value for key, value in (client.get_prop("fedward") or {}).items()}
        takes_code = client.get_prop("accept_code") is True
        write_json(
            local / "resources.json", _hardened_resources(local, [EXECUTOR, FILTER]) | {"allow_log_streaming": False}
        )
        write_json(local / "authorization.json", _authorization(takes_code, {"operate": "none"}))
        guard = [{"path": FILTER, "args": {}}]
        scope = {"name": "fedward", "properties": {}, "task_data_filters": guard, "task_result_filters": guard}
        write_json(local / "privacy.json", {"scopes": [scope], "default_scope": "fedward"})
        sections = {
            key: textwrap.indent(yaml.safe_dump(given[key]), "  ") for key in ("data", "policy") if given.get(key)
        }
        others = {key: value for key, value in given.items() if key not in ("data", "policy")}
        _render("settings.yaml", local / FILE_NAME, sections=sections, others=yaml.safe_dump(others) if others else "")
        _write_service(client, project, ctx)

    def _build_admin(self, admin: Participant, project: Project, ctx: ProvisionContext) -> None:
        sites = sorted(client.name for client in project.get_clients())
        for name in built_in_jobs():
            try:
                export_job(find_job(name)[0], Path(ctx.get_transfer_dir(admin), name), about={"members": sites})
            except UserError as error:
                log.warning("%s's kit has no %s. %s", admin.name, name, error)
        kit = Path(ctx.get_ws_dir(admin))
        scripts.amend_console(kit / "startup")
        _write_readme("admin.md", kit, name=admin.name, project=project.name)
        # Only a lead's kit lists the sites, so that adding one leaves the other kits as they are.
        write_json(kit / "startup" / release.FILE_NAME, {"version": version("fedward"), "sites": sites})


def remove_stock_readme(kit: Path) -> None:
    """Delete NVFlare's readme.txt, whose steps are not those for a fedward kit."""
    for folder in (kit, kit / "startup"):
        (folder / "readme.txt").unlink(missing_ok=True)


def _hardened_resources(local: Path, classes: list[str]) -> dict[str, Any]:
    resources = json.loads((local / "resources.json.default").read_text())
    components = [component for component in resources["components"] if component["id"] not in _LOG_COMPONENTS]
    return resources | {"class_list_enforcement_mode": "enforce", "class_allow_list": classes, "components": components}


def _authorization(takes_code: bool, more: dict[str, str]) -> dict[str, Any]:
    """Nobody gets a shell. A right that is not listed is denied."""

    def may_run(whose: str) -> dict[str, str]:
        jobs = dict.fromkeys(("clone_job", "manage_job", "download_job"), whose)
        return {"submit_job": "any", **jobs, "view": "any", **more, "byoc": "any" if takes_code else "none"}

    viewer = {"view": "any", "byoc": "none"}
    roles = {"project_admin": may_run("any"), "lead": may_run("n:submitter"), "org_admin": viewer, "member": viewer}
    return {
        "format_version": "1.0",
        "permissions": {role: rights | {"shell_commands": "none"} for role, rights in roles.items()},
    }


def _write_service(participant: Participant, project: Project, ctx: ProvisionContext) -> None:
    kit = Path(ctx.get_ws_dir(participant))
    scripts.amend_start_and_stop(kit / "startup")
    facts = {"name": participant.name, "project": project.name}
    _render("fedward.service", kit / "fedward.service", **facts)
    _write_readme("server.md" if participant is project.get_server() else "site.md", kit, **facts)
    write_json(kit / "startup" / release.FILE_NAME, {"version": version("fedward")})


def _write_readme(template: str, kit: Path, **values: object) -> None:
    _render(template, kit / "README.md", **values)
    remove_stock_readme(kit)


def _render(template: str, path: Path, **values: object) -> None:
    write_text(path, _TEXTS.get_template(template).render(**values))
