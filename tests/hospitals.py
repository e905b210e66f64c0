"""Provisioned sites in this process, with their policies, ledgers and splits."""

import json

import yaml

from fedward.core.messages import Request
from fedward.privacy.accounting import epsilon
from fedward.privacy.ledger import Ledger
from fedward.report.run_folder import RunFolder
from fedward.server.loop import RoundLoop
from fedward.site.home import Home
from fedward.site.site import Site
from fedward.tasks import get_task
from fedward.tasks.weights import get_weights
from helpers import Tampered, write_table

PRIVATE = {"unit": "patient", "epsilon": 3, "sample_rate": 0.5, "steps": 2}
BUDGET = {"unit": "patient", "epsilon": 4}
OPEN = {"allow_without_privacy": True}
COLUMNS = ["features_0", "features_1", "features_2"]


def hospital(folder, policy=OPEN, data=None, accepts_code=False, name="hospital", job_id="job"):
    """A provisioned site, in a new process as far as it can tell."""
    if not (folder / "t.npz").exists():
        write_table(folder / "t.npz")
    (folder / "fedward.yaml").write_text(yaml.safe_dump({"data": data or {"seizure": "t.npz"}, "policy": policy}))
    return Site(name, Home(folder / "fedward.yaml", folder / "state", False, accepts_code=accepts_code), job_id)


def request(job, run="run", **fields):
    return Request(run=run, job=job.model_dump(mode="json"), seconds=600, **fields)


def with_weights(job, run="run", **fields):
    job = job.changed({"features": COLUMNS})
    weights = {name: array * 0 + 0.1 for name, array in get_weights(get_task("seizure").build_model(job)).items()}
    return request(job, run, weights=weights, **fields)


def training(job, number, run="run"):
    return with_weights(job, run, train=True, round=number)


def code_of(reply):
    return getattr(reply, "code", None)


def spent(folder, name="seizure"):
    return epsilon(Ledger(folder / "state", name).charges(), "patient", 1e-5)


def audit_of(folder):
    return [json.loads(line) for line in (folder / "state" / "audit.jsonl").read_text().splitlines()]


def sides_of(site):
    return {side: sorted({record.patient for record in part}) for side, part in site.workload.parts.items()}


def federate(job, sites, out, tamper=lambda site, request, reply: reply, checkpoint=None, **options):
    sites = sites if isinstance(sites, list) else [sites]
    return RoundLoop(job, Tampered(sites, tamper), RunFolder(out), None, checkpoint, **options).run()
