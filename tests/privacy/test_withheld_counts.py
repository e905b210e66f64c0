"""Private SGD through the round loop, where no summary tells the server how many units a site has."""

import numpy as np
import pytest

from fedward.core.messages import Request
from fedward.privacy.plan import plan_for
from fedward.tasks import get_task
from fedward.tasks.weights import get_weights
from helpers import make_sites, run_loop, table_job

SGD = {"optimizer": "sgd", "lr": 1, "rounds": 1, "features": ["features_0", "features_1", "features_2"]}
CLIP = 0.01


def job_without_counts(unit, noise, sample_rate):
    privacy = {"unit": unit, "noise": noise, "clip": CLIP, "sample_rate": sample_rate, "steps": 1}
    return table_job(privacy | {"statistics_share": 0}, **SGD)


def alike_table(path, patients):
    np.savez(path, patient=np.arange(patients), label=np.ones(patients, int), features=np.ones((patients, 3)))
    return path


def change(start, update):
    return np.concatenate([(update[name] - start[name]).ravel() for name in start if name.startswith("layers.")])


@pytest.mark.parametrize("patients", [15, 1000])
@pytest.mark.parametrize("unit", ["record", "patient"])
def test_an_sgd_step_is_the_mean_clipped_gradient_at_a_site_of_any_size(unit, patients, tmp_path):
    steps = []

    def note(site, request, reply):
        if request.train:
            steps.append(np.linalg.norm(change(request.weights, reply.weights)))
        return reply

    run_loop(job_without_counts(unit, 0, 1), {"a": alike_table(tmp_path / "t.npz", patients)}, tmp_path, note)
    assert steps == [pytest.approx(CLIP, rel=1e-3)]


def test_the_gradient_takes_the_extra_noise_that_pays_for_the_count(tmp_path):
    job = job_without_counts("record", 30, 1e-7)
    (site,) = make_sites(job, {"a": alike_table(tmp_path / "t.npz", 15)}, tmp_path)
    start, deviations = get_weights(get_task("seizure").build_model(job)), []
    for number in range(40):
        fields = {"run": f"run-{number}", "job": job.model_dump(mode="json"), "seconds": 600, "round": 1}
        reply = site.answer(Request(**fields, weights=start, train=True, units=None))
        deviations.append(change(start, reply.weights).std())
    # Nobody is sampled, so most steps divide by the floor, which is the count's noise. The rest divide by more.
    noise = plan_for(job).training.noise
    assert np.median(deviations) == pytest.approx(CLIP * (noise / np.sqrt(0.9)) / (noise / np.sqrt(0.1)), rel=0.015)
