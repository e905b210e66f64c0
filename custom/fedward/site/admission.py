"""Whether a site takes a job.

Each rule looks at the job and the policy, or at the data and the policy, and never at all three: a lead who could
vary a job and watch the refusals would learn about the data for free.
"""

from fedward.core.job import Job
from fedward.core.messages import FailureCode
from fedward.privacy.accounting import epsilon
from fedward.privacy.plan import Plan
from fedward.privacy.policy import MOST_MEANINGFUL_EPSILON, Policy
from fedward.site.home import Home
from fedward.site.settings import allowed_values
from fedward.site.splits import fractions_file
from fedward.site.units import count_patients
from fedward.tasks.data import Dataset


class Declined(Exception):
    """The site will not answer. Only the code leaves."""

    def __init__(self, code: FailureCode) -> None:
        self.code = code


def check_job(job: Job, plan: Plan | None, policy: Policy, home: Home) -> None:
    """Decline a job that the policy does not allow. It reads no data."""
    if policy.is_closed and not home.simulated:
        raise Declined("closed")
    if policy.tasks is not None and job.task not in policy.tasks:
        raise Declined("task")
    if not policy.accepts(plan.unit if plan else None):
        raise Declined("needs_privacy")
    if policy.unit and home.accepts_code:
        raise Declined("accepts_code")
    if home.simulated:
        return
    if policy.unit:
        _check_labelling(job, policy)
    if plan and policy.least_patients:
        _check_noise(plan, policy)
    if not fractions_file(home.splits(job.task)).exists():
        _check_fractions(job)


def _check_labelling(job: Job, policy: Policy) -> None:
    """Decline a labelling that the admin has not listed.

    It decides how much work there is. With so much noise that requests are all but free, a lead who could vary it
    would find a patient's values from the replies' times.
    """
    default = with_default_labelling(job)
    for key in job.labelling_keys():
        allowed = [getattr(default, key), *allowed_values(type(job), key, policy)]
        if getattr(job, key) not in allowed:
            raise Declined("labelling")


def _check_fractions(job: Job) -> None:
    fractions = (job.validation_fraction, job.test_fraction)
    if not all(0.02 <= fraction <= 0.5 for fraction in fractions) or sum(fractions) > 0.7:
        raise Declined("fractions")


def _check_noise(plan: Plan, policy: Policy) -> None:
    """Decline a private job in which neither noise nor withholding can keep a result from showing one patient."""
    sends_only_whole_updates = plan.unit == "site" and not plan.statistics
    if not (has_meaningful_noise(plan, policy) or sends_only_whole_updates):
        raise Declined("weak_privacy")


def check_data(dataset: Dataset, plan: Plan | None, policy: Policy, home: Home) -> None:
    """Decline where the data cannot honour the policy or the unit. `dataset` must have the default labelling."""
    if plan and plan.unit == "patient" and any(record.patient is None for record in dataset.records):
        raise Declined("no_ids")
    if count_patients(dataset.records) < min_patients(policy, home):
        raise Declined("few_patients")


def with_default_labelling(job: Job) -> Job:
    return job.with_defaults(job.labelling_keys())


def min_patients(policy: Policy, home: Home) -> int:
    """The fewest patients that a result may cover. Whoever runs a simulation holds all its data, so it has none."""
    return 0 if home.simulated else policy.least_patients


def has_meaningful_noise(plan: Plan, policy: Policy) -> bool:
    return epsilon(plan.whole_run, plan.unit, policy.delta) <= MOST_MEANINGFUL_EPSILON


def noise_hides_patients(plan: Plan | None, policy: Policy) -> bool:
    """Whether a job's noise stands in for min_patients. That of `record` does not: a patient has many records."""
    return plan is not None and plan.unit != "record" and has_meaningful_noise(plan, policy)
