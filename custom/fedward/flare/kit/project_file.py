"""Refusing the keys and values of a project file that NVFlare would pass over in silence."""

from collections.abc import Collection, Mapping
from typing import Any

from nvflare.lighter.entity import Participant, Project

from fedward.core.errors import UserError, suggestion
from fedward.core.progress import log
from fedward.core.settings import key_name, parse
from fedward.privacy.policy import Policy
from fedward.site.settings import SiteSettings

# The keys that nvflare.lighter reads, and fedward's two.
_CONNECTION_KEYS = {"connection_security", "custom_ca_cert"}
_PROJECT_KEYS = {
    *("api_version", "name", "description", "participants", "builders", "studies"),
    *("allow_log_streaming", "gen_scripts", "packager", "edge"),
    *_CONNECTION_KEYS,
}
_COMMON_KEYS = {
    *("name", "type", "org", "description", "auth_identity"),
    *("cc_config", "cc_config_dict", "cc_enabled", "cc_issuers"),
    *_CONNECTION_KEYS,
}
_KEYS_BY_TYPE = {
    "server": {"fed_learn_port", "admin_port", "host_names", "default_host", "listening_host", "use_aio"},
    "client": {
        *("connect_to", "listening_host", "use_aio", "capacity", "allow_log_streaming", "parent", "edge_service_port"),
        *("fedward", "accept_code"),
    },
    "admin": {"role", "connect_to"},
    "relay": {"connect_to", "listening_host", "use_aio", "parent"},
}
_NESTED_KEYS = {
    "connect_to": {"name", "host", "port", "connection_security", "auth_identity"},
    "listening_host": {"scheme", "host_names", "default_host", "port", "connection_security"},
    "capacity": {"num_of_gpus", "mem_per_gpu_in_GiB"},
}
_BUILDER_KEYS = {"path", "args"}
_SWITCHES = ("accept_code", "use_aio", "allow_log_streaming", "gen_scripts")


def check_project(project: Project) -> None:
    """Refuse whatever in the project would have no effect."""
    builders = project.get_prop("builders") or []
    for builder in builders:
        _check_keys(builder, _BUILDER_KEYS, f"The builder {builder.get('path')}")
    has_custom_builder = any(not builder["path"].startswith(("nvflare.", "fedward.")) for builder in builders)
    _check_entry(project.props, _PROJECT_KEYS, "The project file", has_custom_builder)
    for participant in project.get_all_participants():
        if participant.type not in _KEYS_BY_TYPE:
            cure = suggestion(participant.type, _KEYS_BY_TYPE)
            raise UserError(f"{participant.name} has the unknown type '{participant.type}'. {cure}")
        known = _COMMON_KEYS | _KEYS_BY_TYPE[participant.type]
        _check_entry(participant.props, known, f"The {participant.type} {participant.name}", has_custom_builder)
    for client in project.get_clients():
        if first_settings(client).policy.unit and client.get_prop("accept_code"):
            raise UserError(
                f"{client.name} requires privacy, so it cannot accept code: code could get round the policy."
            )


def first_settings(client: Participant) -> SiteSettings:
    """Parse the settings with which the project seeds a site's kit."""
    return parse(SiteSettings, client.get_prop("fedward") or {}, f"{client.name}'s fedward settings")


def warn_of_unused_keys(project: Project) -> None:
    """Name the keys that NVFlare knows, but that `fedward provision` does not act on."""
    for key in ("packager", "edge"):
        if project.get_prop(key):
            log.warning("The project's `%s` has no effect here: only `nvflare provision` applies it.", key)
    if any(client.get_prop_fb("allow_log_streaming") for client in project.get_clients()):
        log.warning("`allow_log_streaming: true` has no effect: a hardened site never streams its logs.")


def _check_entry(entry: Mapping[str, Any], known: Collection[str], where: str, has_custom_builder: bool) -> None:
    # NVFlare's builders add notes of their own, under names such as __fqcn__.
    unknown = [str(key) for key in entry if key not in known and not str(key).startswith("__")]
    for key in unknown:
        place = _right_place(key_name(key), known)
        message = f"{where} has the unknown key '{key}'. {place or suggestion(key, known)}"
        if place or not has_custom_builder or "Did you mean" in message:
            raise UserError(message)
        log.warning("%s has the key '%s', which has no effect unless your own builder reads it.", where, key)
    for key in _SWITCHES:
        if not isinstance(entry.get(key, False), bool):
            raise UserError(f"{where} has `{key}: {entry[key]!r}`. Write true or false, without quotes.")
    for key, nested_keys in _NESTED_KEYS.items():
        if isinstance(entry.get(key), Mapping):
            _check_keys(entry[key], nested_keys, f"{where}, under `{key}`,")


def _check_keys(entry: Mapping[str, Any], known: Collection[str], where: str) -> None:
    for key in entry:
        if key not in known:
            raise UserError(f"{where} has the unknown key '{key}'. {suggestion(str(key), known)}")


def _right_place(key: str, known: Collection[str]) -> str | None:
    """Say where a key belongs that is right elsewhere in the file."""
    if key in known:
        return f"Write it as '{key}'."
    if key in SiteSettings.model_fields:
        return f"Put it under a client's `fedward`, as in: fedward: {{{key}: ...}}"
    if key in Policy.model_fields:
        return f"Put it in a client's policy, as in: fedward: {{policy: {{{key}: ...}}}}"
    if types := [kind for kind, keys in _KEYS_BY_TYPE.items() if key in keys]:
        return f"Put it under a participant of type {' or '.join(types)}."
    return None
