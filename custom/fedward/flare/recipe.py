"""fedward's jobs as an NVFlare Recipe."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nvflare.job_config.api import FedJob
from nvflare.job_config.defs import FilterType
from nvflare.recipe import SimEnv
from nvflare.recipe.spec import ExecEnv, Recipe

from fedward.core.errors import UserError
from fedward.flare.controller import FedwardController
from fedward.flare.executor import FedwardExecutor
from fedward.flare.filter import FedwardPrivacyFilter
from fedward.flare.jobs import SERVER_OPTIONS, TASK_NAME, find_job, write_job
from fedward.server.start import check_model
from fedward.site.datasets import simulated_sites
from fedward.site.settings import FILE_NAME, write_site_settings


class FedwardRecipe(Recipe):
    """`job` is a built-in name or a job folder, and `settings` change its keys.

    `sites` gives each simulated site's data. Without it, and without settings in the workspace, the run is a quick
    one on synthetic data.
    """

    def __init__(
        self,
        job: str | Path,
        sites: Mapping[str, str | Path] | None = None,
        weights: str | Path | None = None,
        start: str | Path | None = None,
        **settings: Any,
    ) -> None:
        found, given = find_job(job, settings, Path(weights) if weights else None, Path(start) if start else None)
        check_model(found, given)
        self._sites = simulated_sites(found, sites) if sites else None
        self._folder = TemporaryDirectory(prefix="fedward-job-")  # NVFlare reads the files only when it runs the job
        write_job(found, Path(self._folder.name), given)
        fed_job = FedJob(found.name, min_clients=found.quorum or 1)
        fed_job.set_app_packages(["fedward"])
        fed_job.to_server(FedwardController(), id="fedward")
        fed_job.to_server(SERVER_OPTIONS)
        fed_job.to_clients(FedwardExecutor(), tasks=[TASK_NAME])
        if found.privacy:
            fed_job.to_clients(FedwardPrivacyFilter(), filter_type=FilterType.TASK_RESULT, tasks=[TASK_NAME])
        for file in sorted(Path(self._folder.name, "app").glob("*/*")):
            if file.suffix != ".json":
                fed_job.add_file_to_server(str(file), app_folder_type=file.parent.name)
        super().__init__(fed_job)

    def process_env(self, env: ExecEnv) -> None:
        if not isinstance(env, SimEnv):
            if self._sites:
                raise UserError("`sites` is for SimEnv. A real site names its data in its own local/fedward.yaml.")
            return
        if self._sites:
            names = env.clients or [f"site-{index + 1}" for index in range(env.num_clients)]
            if set(names) != set(self._sites.sites):
                raise UserError(
                    f"The recipe has data for other sites than SimEnv's. Use clients={list(self._sites.sites)}."
                )
            write_site_settings(Path(env.workspace_root, self.name, "local", FILE_NAME), self._sites)
