import json
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from fedward.core.errors import UserError
from fedward.flare import jobs
from fedward.flare.kit import checks, poc
from fedward.flare.kit.provisioning import provision, read_project
from fedward.site.home import kit_home
from fedward.site.settings import read_site_settings
from helpers import ROOT, write_table

PRIVATE = {"fedward": {"policy": {"unit": "patient", "epsilon": 8}}}


@pytest.fixture
def kits(tmp_path):
    """Its server's port is one on which nothing listens."""
    project = poc.project(poc.free_port(), {"a": PRIVATE, "b": {"accept_code": True}})
    provision(project, tmp_path / "kits")
    return tmp_path / "kits", project


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def findings(kit):
    return {finding.check: finding for finding in checks.check_kit(kit)}


def test_the_example_project_gives_private_hardened_kits_with_every_job(fedward, tmp_path):
    assert fedward("provision", ROOT / "provision" / "project.yml", "--out", tmp_path)[0] == 0
    assert not [path for path in tmp_path.rglob("*") if path.stat().st_mode & 0o077]
    site, server = tmp_path / "hospital-a", tmp_path / "server.example.org"
    resources = json.loads((site / "local" / "resources.json").read_text())
    assert (resources["class_allow_list"], resources["allow_log_streaming"]) == ([jobs.EXECUTOR, jobs.FILTER], False)
    assert not kit_home(site).accepts_code
    assert read_site_settings(site / "local" / "fedward.yaml").data == {}
    assert "/tmp" not in (server / "local" / "resources.json").read_text()
    assert all((kit / name).exists() for kit in (site, server) for name in ("README.md", "fedward.service"))
    transfer = tmp_path / "lead@example.org" / "transfer"
    assert {folder.name for folder in transfer.iterdir()} == set(jobs.built_in_jobs())
    assert not list(transfer.rglob("custom"))


def test_adding_a_site_and_renewing_keep_the_root_and_the_other_kits(kits):
    out, project = kits
    (out / "a" / "local" / "fedward.yaml").write_text("threads: 3")
    before = contents(out / "a") | contents(out / "localhost")
    project["participants"].append({"name": "c", "type": "client", "org": "c"})
    changes = provision(project, out, renew=["b"])
    assert (changes["c"], changes["a"], changes["b"][:16]) == ("new", "unchanged", "startup/ changed")
    assert contents(out / "a") | contents(out / "localhost") == before
    assert len({(out / name / "startup" / "rootCA.pem").read_bytes() for name in "abc"}) == 1
    assert all(findings(out / name)["certificates"].ok for name in "bc")


def test_a_servers_new_name_reaches_its_certificate(kits):
    out, project = kits
    project["participants"][0]["host_names"] = ["fl.example.org"]
    provision(project, out)
    certificate = x509.load_pem_x509_certificate((out / "localhost/startup/server.crt").read_bytes())
    assert "fl.example.org" in str(certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName))


def test_mistakes_in_a_project_are_named(kits, tmp_path):
    out, project = kits
    with pytest.raises(UserError, match="new root CA"):
        provision(project | {"name": "renamed"}, out)
    with pytest.raises(UserError, match="--renew names z"):
        provision(project, out, ["z"])
    with pytest.raises(UserError, match="requires privacy, so it cannot accept code"):
        provision(poc.project(1234, {"a": PRIVATE | {"accept_code": True}}), tmp_path / "other")
    stock = read_project(ROOT / "provision" / "project.yml")
    with pytest.raises(UserError, match="would not be hardened"):
        provision(stock | {"builders": stock["builders"][:3]}, tmp_path / "stock")


def test_site_check_gives_the_cure_for_each_fault(kits, fedward, monkeypatch):
    site = kits[0] / "a"
    status, output, _ = fedward("site", "check", site)
    assert (status, output.count("FAIL")) == (2, 2)
    assert "whether the server is up" in output
    assert "Name it under `data`" in output
    with (site / "local" / "fedward.yaml").open("w") as file:
        print(f"data: {{seizure: {write_table(site / 't.npz')}, polyp: nowhere}}", file=file)
        print("policy: {unit: patient, epsilon: 8}\ndevice: cuda:99", file=file)
    (site / "local" / "authorization.json").unlink()
    (site / "startup" / "fedward.json").write_text('{"version": "7.0.0"}')
    later = type("Later", (datetime,), {"now": staticmethod(lambda zone: datetime.now(UTC) + timedelta(days=355))})
    monkeypatch.setattr(checks, "datetime", later)
    found = findings(site)
    cures = {
        "versions": "Install 7.0.0",
        "certificates": "--renew",
        "polyp data": "Check the path",
        "GPU": "driver",
        "policy": "byoc",
    }
    assert all(not found[name].ok and cure in found[name].text for name, cure in cures.items()), found
    assert (found["seizure data"].ok, found["hardening"].ok) == (True, False)


def test_export_strips_code_or_bundles_it(fedward, tmp_path):
    for name, options in (("plain", []), ("coded", ["--with-code"])):
        assert fedward("job", "export", ROOT / "jobs" / "pain-fedavg-dp", "--out", tmp_path / name, *options)[0] == 0
    assert not (tmp_path / "plain/app/custom").exists()
    assert (tmp_path / "coded/app/custom/fedward/flare/executor.py").exists()
    assert jobs.FILTER in (tmp_path / "plain/app/config/config_fed_client.json").read_text()
