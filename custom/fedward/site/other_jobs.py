"""Releasing an update that another NVFlare Executor trained."""

from fedward.core.errors import UserError
from fedward.core.messages import Weights
from fedward.core.progress import log
from fedward.privacy import mechanisms
from fedward.privacy.accounting import Charge, epsilon
from fedward.privacy.ledger import Ledger
from fedward.privacy.policy import OtherJobs
from fedward.site.gate import Gate
from fedward.site.home import Home
from fedward.site.settings import SiteSettings, read_site_settings

_BATCHNORM_STATISTICS = ("running_mean", "running_var")


def release_other_update(
    home: Home, site: str, job_id: str, start: Weights, trained: Weights, asked: OtherJobs | None
) -> Weights:
    """Nothing says which data it used, so every data set of the site is charged."""
    settings = SiteSettings() if home.is_quick else read_site_settings(home.settings_file).for_site(site)
    policy = settings.policy
    mechanism = policy.other_jobs or (asked if home.simulated and policy.tasks is None else None)
    if mechanism is None or (policy.unit and home.accepts_code) or (policy.is_closed and not home.simulated):
        raise UserError("This site's policy lets nothing leave from an Executor that is not fedward's.")
    home.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    names = [
        name for name, array in start.items() if array.dtype.kind == "f" and not name.endswith(_BATCHNORM_STATISTICS)
    ]
    update = mechanisms.noised_update(
        start, {**start, **trained}, names, mechanism.clip, mechanism.noise, mechanisms.secret_generator()
    )
    ledgers = [Ledger(home.state, name) for name in settings.data_set_names(home.settings_file.parent) or ["other"]]
    charges = [Charge("training", "site", mechanism.noise)]
    for ledger in ledgers:
        ledger.check(job_id, charges, policy, None)
    for ledger in ledgers:
        ledger.charge(job_id, charges, policy)
    spent = epsilon(ledgers[0].charges(job_id), "site", policy.delta)
    Gate(home, job_id).audit({"sent": "another Executor's update", "run_epsilon": spent})
    log.info("%s has spent ε = %.4g at δ = %g on this job", site, spent, policy.delta)
    return update
