"""A site's own settings: `local/fedward.yaml` in its kit."""

import os
from pathlib import Path
from typing import Any, Self

import yaml
from platformdirs import user_cache_path
from pydantic import Field, TypeAdapter, ValidationError, field_validator

from fedward.core.errors import UserError, suggestion
from fedward.core.files import write_text
from fedward.core.job import Job
from fedward.core.settings import Settings, parse, read_yaml
from fedward.privacy.policy import Policy
from fedward.tasks import get_task, task_names
from fedward.tasks.data import Source

FILE_NAME = "fedward.yaml"


class SiteSettings(Settings):
    data: dict[str, str | dict[str, Any]] = Field({}, description="For each task: a path, or `path` with options.")
    cache: Path | None = Field(None, description="Where decoded data is kept.")
    threads: int | None = Field(None, ge=1, le=1024, description="CPU threads for decoding and training.")
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    policy: Policy = Policy()
    sites: dict[str, "SiteSettings"] = Field({}, description="In the simulator, what differs for each site.")

    @field_validator("data")
    @classmethod
    def _known_tasks(cls, data: dict[str, Any]) -> dict[str, Any]:
        for task in data:
            if task.strip().lower() not in task_names():
                raise ValueError(f"there is no task '{task}'. {suggestion(task, task_names())}")
        return {task.strip().lower(): source for task, source in data.items()}

    @field_validator("policy", "data", mode="before")
    @classmethod
    def _may_be_empty(cls, section: object) -> object:
        return {} if section is None else section

    @field_validator("policy")
    @classmethod
    def _known_allowed_tasks(cls, policy: Policy) -> Policy:
        cls._known_tasks(dict.fromkeys(policy.tasks or ()))
        return policy

    @property
    def data_by_site(self) -> dict[str, object]:
        return {name: site.data for name, site in self.sites.items()}

    def for_site(self, name: str) -> Self:
        own = self.sites.get(name, SiteSettings())
        return self.model_copy(update={key: getattr(own, key) for key in own.model_fields_set} | {"sites": {}})

    def data_set_names(self, folder: Path) -> list[str]:
        """The names of the ledgers."""
        return sorted({self.source(task, folder).name or task for task in self.data})

    def source(self, task: str, folder: Path) -> Source:
        """Relative paths start from `folder`, which holds the settings file."""
        if task not in self.data:
            raise UserError(f"{folder / FILE_NAME} names no data for this task. Add it as: data: {{{task}: PATH}}")
        return read_source(task, self.data[task], folder)


def read_site_settings(path: Path) -> SiteSettings:
    settings = parse(SiteSettings, read_yaml(path), path)
    if settings.policy.labelling:
        _check_labelling(settings, path)
    return settings


def _check_labelling(settings: SiteSettings, path: Path) -> None:
    job_types = [get_task(task).job_type for task in settings.data]
    owners = {key: job_type for job_type in job_types for key in job_type.labelling_keys()}
    for key in settings.policy.labelling:
        if key not in owners:
            hint = suggestion(key, owners) if owners else "Leave it out."
            raise UserError(f"{path}: policy.labelling: '{key}' labels none of this site's data. {hint}")
        allowed_values(owners[key], key, settings.policy)


def allowed_values(job_type: type[Job], key: str, policy: Policy) -> list[object]:
    """The values that a policy lists for a labelling key, as a job would hold them."""
    kind = TypeAdapter[object](job_type.model_fields[key].rebuild_annotation())
    try:
        return [kind.validate_python(value) for value in policy.labelling.get(key, [])]
    except ValidationError as error:
        raise UserError(f"policy.labelling.{key}: {error.errors()[0]['msg']}.") from error


def write_site_settings(path: Path, settings: SiteSettings) -> None:
    write_text(path, yaml.safe_dump(settings.model_dump(mode="json", exclude_unset=True)))


def read_source(task: str, data: str | Path | dict[str, Any], folder: Path = Path()) -> Source:
    """`data` is a folder or a manifest, or else a mapping, perhaps in a YAML file, of its `path` and options."""
    where: object = f"The {task} data"
    if not isinstance(data, dict) and Path(data).suffix.lower() in (".yaml", ".yml"):
        where = file = folder / Path(data).expanduser()
        data, folder = read_yaml(file), file.parent
    source = parse(get_task(task).source_type, data if isinstance(data, dict) else {"path": data}, where)
    path = Path(os.path.abspath(folder / source.path.expanduser()))  # noqa: PTH100 (a link keeps its own name)
    if not path.exists():
        raise UserError(f"There is no data at {path}. Check the path.")
    return source.model_copy(update={"path": path})


def default_cache() -> Path:
    return Path(os.environ.get("FEDWARD_CACHE") or user_cache_path("fedward")).absolute()
