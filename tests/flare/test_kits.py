import json
import os
import re
import shutil
import time
from datetime import timedelta
from importlib.metadata import version

import pytest
import yaml
from cryptography import x509

from fedward.core.errors import UserError
from fedward.flare import jobs
from fedward.flare.kit import poc
from fedward.flare.kit.admin import Admin
from fedward.flare.kit.provisioning import provision, read_project
from fedward.site.home import kit_home
from fedward.site.settings import read_site_settings
from fedward.tasks import TASKS
from helpers import ROOT, write_table
from kit_helpers import findings, set_expiry

PRIVATE = {"fedward": {"policy": {"unit": "patient", "epsilon": 8}}}
RELEASED_KIT = ROOT / "tests" / "released" / "0.2.0" / "kit"
RELEASED_SETTINGS = (RELEASED_KIT / "local" / "fedward.yaml").read_text()


@pytest.fixture
def kits(tmp_path):
    """Its server's port is one on which nothing listens."""
    project = poc.project(poc.free_port(), {"a": PRIVATE, "b": {"accept_code": True}})
    provision(project, tmp_path / "kits")
    return tmp_path / "kits", project


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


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


def test_site_check_gives_the_cure_for_each_fault(kits, fedward):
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
    set_expiry(site, timedelta(days=-1))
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


@pytest.mark.parametrize(
    ("participant", "keys", "cure"),
    [
        (2, {"policy": {"unit": "patient", "epsilon": 8}}, "unknown key 'policy'. Put it under a client's `fedward`"),
        (2, {"epsilon": 8}, "Put it in a client's policy"),
        (2, {"fedwrad": {"threads": 1}}, "Did you mean 'fedward'"),
        (3, {"Accept-Code": True}, "Write it as 'accept_code'"),
        (3, {"accept_code": "yes"}, "Write true or false"),
        (3, {"accept_code": 1}, "Write true or false"),
        (3, {"use_aio": "false"}, "Write true or false"),
        (3, {"connect_to": {"host": "localhost", "prot": 1}}, "Did you mean 'port'"),
        (3, {"type": "clinet"}, "Did you mean 'client'"),
        (0, PRIVATE, "Put it under a participant of type client"),
        (0, {"fed_learn_prot": 1}, "Did you mean 'fed_learn_port'"),
        (None, {"policy": {}}, "Put it under a client's `fedward`"),
        (None, {"biulders": []}, "Did you mean 'builders'"),
    ],
)
def test_a_key_that_would_have_no_effect_is_refused_before_anything_is_written(tmp_path, participant, keys, cure):
    project = poc.project(1234, {"a": {}, "b": {}})
    (project if participant is None else project["participants"][participant]).update(keys)
    with pytest.raises(UserError, match=cure):
        provision(project, tmp_path / "kits")
    assert not (tmp_path / "kits").exists()


def test_the_keys_that_nvflare_reads_take_effect(tmp_path):
    site = {"connect_to": {"host": "127.0.0.1", "port": 4321}, "capacity": {"num_of_gpus": 2}, "include": "more.yml"}
    project = poc.project(1234, {"a": site}) | {"description": "A trial", "connection_security": "mtls"}
    project["participants"][0] |= {"admin_port": 1235, "host_names": ["127.0.0.1"], "default_host": "localhost"}
    (tmp_path / "project.yml").write_text(yaml.safe_dump(project))
    (tmp_path / "more.yml").write_text("fedward: {Policy: {allow_without_privacy: true}}")
    provision(read_project(tmp_path / "project.yml"), tmp_path / "kits")
    kit = tmp_path / "kits" / "a"
    assert "127.0.0.1:4321" in (kit / "startup" / "fed_client.json").read_text()
    assert '"num_of_gpus": 2' in (kit / "local" / "resources.json").read_text()
    assert findings(kit)["policy"].ok


def test_provisioning_again_names_what_it_leaves_undone(tmp_path, caplog):
    out = tmp_path / "kits"
    provision(poc.project(1234, {"a": {}, "b": {}, "c": {}}), out)
    assert caplog.text == ""
    set_expiry(out / poc.LEAD, timedelta(days=20))
    provision(poc.project(1234, {"a": PRIVATE, "b": {"accept_code": True}, "renamed": {}}), out)
    assert "a keeps its local/, which differs from the project file in `policy`" in caplog.text
    assert "b keeps its local/, which differs from the project file in `accept_code`" in caplog.text
    assert "The server keeps its local/, which refuses code" in caplog.text
    assert "c has left the project. A site that was only renamed must keep its kit" in caplog.text
    assert f"--renew {poc.LEAD}" in caplog.text


def test_only_a_leads_kit_lists_the_sites(tmp_path):
    provision(poc.project(1234, {"b": {}, "a": {}}), tmp_path)
    listed = {file.parts[-3]: json.loads(file.read_text()) for file in tmp_path.glob("*/startup/fedward.json")}
    made_by = {"version": version("fedward")}
    assert listed == {"a": made_by, "b": made_by, poc.SERVER: made_by, poc.LEAD: made_by | {"sites": ["a", "b"]}}


def test_a_kit_has_one_readme_also_if_an_earlier_release_made_it(kits):
    out, project = kits
    assert not list(out.rglob("readme.txt"))
    (out / "a" / "readme.txt").write_text("Run start.sh to start the client.")
    (out / "a" / "README.md").write_text("Out of date.")
    provision(project, out)
    assert not list(out.rglob("readme.txt"))
    assert "allow_without_privacy" in (out / "a" / "README.md").read_text()


def test_a_renamed_server_keeps_its_state(kits):
    out, project = kits
    state = {"fedward/runs/trial.safetensors": "checkpoint", "fedward/jobs/1/meta": "job", "local/mine.json": "{}"}
    for name, text in state.items():
        (out / "localhost" / name).parent.mkdir(parents=True, exist_ok=True)
        (out / "localhost" / name).write_text(text)
    for former, name in (("localhost", "fl.example.org"), ("fl.example.org", "localhost")):
        project["participants"][0]["name"] = name
        change = provision(project, out)[name]
        assert {file: (out / name / file).read_text() for file in state} == state
        assert change.startswith(f"renamed from {former}")
        assert not (out / former).exists()
        assert all(name in (out / name / file).read_text() for file in ("startup/fed_server.json", "fedward.service"))
        assert name in (out / "a" / "startup" / "fed_client.json").read_text()
    project["participants"][0]["name"] = "taken.example.org"
    (out / "taken.example.org").mkdir()
    with pytest.raises(UserError, match="Move that folder away"):
        provision(project, out)


def test_site_check_warns_a_month_ahead_and_fails_only_on_expiry(kits, fedward):
    out, project = kits
    for days, verdict in ((40, "ok  "), (29, "WARN"), (1, "WARN"), (-1, "FAIL")):
        set_expiry(out / "a", timedelta(days=days))
        line = next(line for line in fedward("site", "check", out / "a")[1].splitlines() if "certificates:" in line)
        assert (line[:4], "--renew a`" in line) == (verdict, days < 40)
        assert findings(out / "a")["certificates"].ok == (days > 0)
    provision(project, out, ["a"])
    assert findings(out / "a")["certificates"].text.startswith("valid until")


def test_a_lead_is_warned_once_and_then_told_that_their_certificate_has_expired(kits, caplog):
    lead, cure = kits[0] / poc.LEAD, f"--renew {poc.LEAD}`"
    set_expiry(lead, timedelta(days=-1))
    with pytest.raises(UserError, match=f"lead {poc.LEAD} expired .*{cure}"):
        Admin(lead).connect()
    with pytest.raises(UserError, match=cure):
        Admin(lead).live_sites()
    set_expiry(lead, timedelta(days=20))
    config = lead / "startup" / "fed_admin.json"
    config.write_text(config.read_text().replace('"client.key"', '"missing.key"'))  # so that NVFlare gives up at once
    for _ in range(2):
        with pytest.raises(UserError, match="Cannot log in"):
            Admin(lead).connect()
    assert caplog.text.count(cure) == 1


def test_an_expired_root_is_not_put_down_to_the_site(kits):
    out, project = kits
    set_expiry(out / "a", timedelta(days=-1), of_root=True)
    assert "provision into a new folder" in findings(out / "a")["certificates"].text
    with pytest.raises(UserError, match="provision into a new folder"):
        provision(project, out, ["all"])


def test_a_kit_of_an_earlier_release_passes_unless_its_scripts_would_split_its_path(kits, tmp_path):
    kit = shutil.copytree(kits[0] / "a", tmp_path / "earlier")
    shutil.copytree(RELEASED_KIT, kit, dirs_exist_ok=True)
    config = kit / "startup" / "fed_client.json"
    config.write_text((kits[0] / "a" / "startup" / config.name).read_text())  # with a port on which nothing listens
    (kit / "startup" / "sub_start.sh").write_text("exec python3 -m nvflare.private.fed.app.client.client_train")
    found = findings(kit)
    assert [name for name, finding in found.items() if not finding.ok] == ["server", "data", "policy"]
    assert "send startup/" in found["versions"].text
    assert "Install" not in found["versions"].text
    assert "or move the kit" in findings(kit.rename(tmp_path / "my kit"))["path"].text


@pytest.mark.parametrize("choice", [0, 1], ids=["budget", "no privacy"])
@pytest.mark.parametrize(
    "settings",
    [None, RELEASED_SETTINGS, "threads: 1", "policy:\n    tasks: [pain]\nthreads: 1\n"],
    ids=["template", "earlier template", "no policy", "indented by four"],
)
def test_doing_what_site_check_says_opens_a_closed_site(tmp_path, settings, choice):
    provision(poc.project(poc.free_port(), {"a": {}}), tmp_path)
    kit = tmp_path / "a"
    file = kit / "local" / "fedward.yaml"
    if settings:
        file.write_text(settings)
    finding = findings(kit)["policy"]
    assert not finding.ok
    advice, *others = finding.text.splitlines()
    assert str(file) in advice
    second = next(index for index, line in enumerate(others) if line.startswith("Or,"))
    lines = file.read_text().splitlines()
    below = len(lines) if "at the end" in advice else int(re.search(r"below line (\d+)", advice)[1])
    lines[below:below] = (others[:second], others[second + 1 :])[choice]
    file.write_text("\n".join(lines))
    policy = read_site_settings(file).policy
    assert (policy.epsilon, policy.allow_without_privacy) == ((8, False), (None, True))[choice]
    assert findings(kit)["policy"].ok


def test_every_line_of_the_template_is_valid_without_its_comment_sign(kits):
    file = kits[0] / "b" / "local" / "fedward.yaml"
    template = file.read_text()
    for left_out, allowed in (("allow_without_privacy", False), ("unit|epsilon", True)):
        file.write_text(re.sub(rf"(?m)^#(?! *({left_out}):)(?= *[a-z_]+:)", "", template))
        settings = read_site_settings(file)
        assert (settings.policy.is_closed, settings.policy.allow_without_privacy) == (False, allowed)
        assert (settings.threads, len(settings.data)) == (8, 3)


def test_poc_up_opens_only_the_sites_of_an_earlier_release_that_have_their_synthetic_data(tmp_path, monkeypatch):
    monkeypatch.setattr(poc, "start_all", lambda folder, sites: None)
    for site in poc.SITES:
        write_table(tmp_path / "data" / "seizure" / site / "table.npz")
    out = tmp_path / "kits"
    provision(poc.project(poc.free_port(), {site: {} for site in poc.SITES}), out)
    (tmp_path / poc.PROCESSES).write_text("{}")
    files = [out / site / "local" / "fedward.yaml" for site in poc.SITES]
    for site, file in zip(poc.SITES, files, strict=True):
        file.write_text(RELEASED_SETTINGS.replace("\ndata:\n", f"\ndata:\n  seizure: ../../../data/seizure/{site}\n"))
    files[1].write_text(files[1].read_text().replace("#  polyp: /data/colonoscopy", "  polyp: /data/colonoscopy"))
    added = write_table(tmp_path / "data" / "seizure" / "site-3" / "ward.npz")
    os.utime(added, (time.time() + 60,) * 2)
    for file in out.glob("*/startup/fedward.json"):
        shutil.copyfile(RELEASED_KIT / "startup" / "fedward.json", file)
    set_expiry(out / poc.SERVER, timedelta(days=-1))
    closed = files[0].read_text()
    poc.up(tmp_path)
    assert ["\n  allow_without_privacy: true" in file.read_text() for file in files] == [True, False, False]
    assert all(findings(out / "site-1")[check].ok for check in ("policy", "seizure data"))
    assert not findings(out / "site-1")["versions"].warning
    server = x509.load_pem_x509_certificate((out / poc.SERVER / "startup" / "server.crt").read_bytes())
    assert server.not_valid_after_utc.timestamp() > time.time()
    files[0].write_text(closed)
    poc.up(tmp_path)
    assert files[0].read_text() == closed, "a site that its user has closed again stays closed"


def test_poc_up_makes_open_sites(tmp_path, monkeypatch):
    monkeypatch.setattr(poc, "start_all", lambda folder, sites: None)
    monkeypatch.setattr("fedward.tasks.TASKS", {"seizure": TASKS["seizure"]})
    poc.up(tmp_path)
    files = [tmp_path / "kits" / site / "local" / "fedward.yaml" for site in poc.SITES]
    assert all(read_site_settings(file).policy.allow_without_privacy for file in files)


def test_export_strips_code_or_bundles_it(fedward, tmp_path):
    for name, options in (("plain", []), ("coded", ["--with-code"])):
        assert fedward("job", "export", ROOT / "jobs" / "pain-fedavg-dp", "--out", tmp_path / name, *options)[0] == 0
    assert not (tmp_path / "plain/app/custom").exists()
    assert (tmp_path / "coded/app/custom/fedward/flare/executor.py").exists()
    assert jobs.FILTER in (tmp_path / "plain/app/config/config_fed_client.json").read_text()
