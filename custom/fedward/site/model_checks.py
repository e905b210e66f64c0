"""What a site checks of a job's network before it admits the job."""

from functools import lru_cache

from fedward.core.job import Job
from fedward.tasks import get_task
from fedward.tasks.probing import check_new_model, needs_independent_rows
from fedward.tasks.provenance import is_built_in


def require_independent_rows(job: Job) -> None:
    """Raise UserError if the job clips records or patients, and its network fails or lets one row move another.

    It runs on made-up input alone, once for each job that passes, and builds nothing for a built-in network.
    """
    if needs_independent_rows(job) and not is_built_in(job):
        _check_once(job.task, job.model_dump_json())


@lru_cache(maxsize=16)
def _check_once(task_name: str, job_json: str) -> None:
    check_new_model(get_task(task_name).job_type.model_validate_json(job_json))
