import json
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from fedward.report.run_folder import RunFolder
from fedward.server.loop import RoundLoop
from fedward.site.datasets import open_dataset, simulated_sites
from fedward.site.home import Home
from fedward.site.settings import read_source, write_site_settings
from fedward.site.site import Site
from fedward.study.engine import LocalFederation
from fedward.tasks import parse_job

ROOT = Path(__file__).parent.parent
TINY_POLYP = {
    "task": "polyp",
    "backbone": "test_convnext",
    "pretrained": False,
    "image_size": 32,
    "scales": [1],
    "distort": False,
    "batch_size": 16,
    "rounds": 2,
    "precision": "fp32",
}


def tiny_job(**changes):
    return parse_job(TINY_POLYP | changes)


def first(sites, count):
    return dict(islice(sites.items(), count))


def read_data(task, path, **changes):
    return open_dataset(parse_job({"task": task, **changes}), read_source(task, path), "site")


def make_sites(job, data, folder, threads=1):
    write_site_settings(folder / "fedward.yaml", simulated_sites(job, data, threads))
    return [Site(name, Home(folder / "fedward.yaml", folder / "state" / name, True), "test") for name in data]


class Tampered(LocalFederation):
    """Real sites, whose work passes through `tamper(site, request, reply)`. None stands for no reply."""

    def __init__(self, sites, tamper, reverse=False):
        super().__init__(sites)
        self.tamper, self.reverse, self.asked = tamper, reverse, []

    def ask(self, inbox):
        if any(request.stage != "work" for request in inbox.requests.values()):
            return super().ask(inbox)
        self.asked.append(inbox.requests)
        for name, request in sorted(inbox.requests.items(), reverse=self.reverse):
            if reply := self.tamper(name, request, self.sites[name].answer(request)):
                inbox.accept(name, reply)
        return inbox.close()


def make_loop(job, data, folder, tamper=lambda site, request, reply: reply, reverse=False, checkpoint=None):
    federation = Tampered(make_sites(job, data, folder), tamper, reverse)
    return RoundLoop(job, federation, RunFolder(folder / "run"), None, checkpoint)


def run_loop(*arguments, **options):
    loop = make_loop(*arguments, **options)
    loop.run()
    return loop


def last_weights(loop):
    requests = [request for asked in loop.federation.asked for request in asked.values()]
    return [request.weights for request in requests if request.weights and not request.is_final].pop()


def assert_same_weights(left, right):
    assert set(left) == set(right)
    for name in left:
        np.testing.assert_array_equal(left[name], right[name], err_msg=name, strict=True)


def write_table(path, patients=30, rows=10, seed=0, features=3, shift=2):
    """A feature table with `rows` for each patient, whose first feature tells the classes apart."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(patients * rows) < 0.3).astype(int)
    values = rng.normal(size=(len(labels), features))
    values[:, 0] += shift * labels
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, patient=np.repeat(np.arange(patients), rows), label=labels, features=values)
    return path


def table_job(privacy=None, **changes):
    return parse_job({"task": "seizure", "rounds": 3, "precision": "fp32", "privacy": privacy} | changes)


def read_metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def save_image(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path)
    return path


def nvflare_simulator(job, workspace, *options):
    command = [Path(sys.executable).with_name("nvflare"), "simulator", job, "-w", workspace, *options]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600)
