"""Starting from a model: finetuning, warm starts, evaluation-only jobs, and FedBN's site models."""

import numpy as np
import pytest

from fedward import api
from fedward.core.errors import UserError
from fedward.core.model_file import read_card, read_model
from fedward.privacy.accounting import epsilon
from fedward.privacy.plan import plan_for
from fedward.tasks import parse_job
from fedward.use.finetuning import split_in_time
from helpers import TINY_POLYP, assert_same_weights, first, read_data, run_loop, tiny_job, write_table


def simulate(job, sites, out, start=None, **settings):
    return api.simulate(job, sites, out, settings, engine="local", start=start)


@pytest.fixture
def trained(tmp_path):
    simulate("seizure-fedavg", {"a": write_table(tmp_path / "a.npz", 60)}, tmp_path / "first", rounds=3)
    return tmp_path / "first"


def test_finetuning_at_a_site_that_differs_is_a_clear_gain(trained, fedward, tmp_path):
    other = write_table(tmp_path / "b.npz", 80, seed=1, shift=-2)
    status, output, _ = fedward("finetune", trained, other, "--out", tmp_path / "tuned", "--set", "lr=0.01")
    auroc = next(line for line in output.splitlines() if line.startswith("AUROC")).split()
    assert (status, auroc[-1]) == (0, "better")
    assert float(auroc[1]) < 0.3 < 0.8 < api.load_model(tmp_path / "tuned").evaluate(other)["auroc"]
    scored = simulate("seizure-evaluate", {"b": other}, tmp_path / "scored", tmp_path / "tuned")
    assert scored.test.pooled["samples"] == scored.samples["b"]["test"]
    np.testing.assert_array_equal(*(read_model(run)[0]["mean"] for run in (trained, tmp_path / "tuned")))


def test_one_patient_is_scored_on_their_last_episodes(trained, tmp_path):
    labels = np.tile(np.repeat([0, 1], 20), 7)
    features = np.column_stack([np.arange(280), labels, labels])
    np.savez(tmp_path / "one.npz", patient=["007"] * 280, label=labels, features=features)
    parts, _ = split_in_time(read_data("seizure", tmp_path / "one.npz").records)
    assert [parts[side][0].rows()[0][:, 0].tolist() for side in ("train", "test")] == [
        [*range(200)],
        [*range(200, 280)],
    ]
    history = api.finetune(trained, tmp_path / "one.npz", tmp_path / "tuned", patient="007")
    assert (history.test.pooled["samples"], history.difference.pooled["auroc"].sign) == (80, None)
    with pytest.raises(UserError, match="no patient '7'"):
        api.finetune(trained, tmp_path / "one.npz", tmp_path / "other", patient="7")


def test_a_single_seizure_is_cut_and_the_report_says_that_it_leaks(runs, eeg_sites, tmp_path):
    api.finetune(runs / "seizure", eeg_sites["site-3"], tmp_path, patient="S3P01")
    assert "That leaks" in (tmp_path / "report.html").read_text()


def test_an_evaluation_scores_all_of_a_new_site_and_only_the_test_of_an_old_one(trained, tmp_path):
    sites = {"a": tmp_path / "a.npz", "new": write_table(tmp_path / "new.npz", seed=2)}
    history, model = simulate("seizure-evaluate", sites, tmp_path / "scored", trained), api.load_model(trained)
    assert history.test.sites["new"].items() <= model.evaluate(sites["new"]).items()
    assert history.test.sites["a"] == model.card.test
    assert history.intervals.sites["new"]["auroc"].patients == 30
    assert (history.bytes_sent, (tmp_path / "scored" / "model.safetensors").exists()) == ({"a": 0, "new": 0}, False)
    private = simulate("seizure-evaluate", sites, tmp_path / "private", trained, privacy={"epsilon": 2})
    assert 1.9 < private.privacy["sites"]["new"]["epsilon"] <= 2
    with pytest.raises(UserError, match="--start"):
        simulate("seizure-evaluate", sites, tmp_path / "none")
    with pytest.raises(UserError, match="model to start from is for seizure"):
        simulate("polyp-fedavg", sites, tmp_path / "none", trained)


def test_a_warm_start_begins_at_the_models_weights_and_takes_its_shape(runs, polyp_sites, tmp_path):
    simulate("polyp-fedavg", first(polyp_sites, 1), tmp_path, runs / "polyp", rounds=1, optimizer="sgd", lr=1e-30)
    assert_same_weights(*({k: v + 1 for k, v in read_model(run)[0].items()} for run in (runs / "polyp", tmp_path)))
    assert read_card(tmp_path).earlier_sites == ["site-1", "site-2"]
    with pytest.raises(UserError, match="not that of the model to start from"):
        simulate("polyp-fedavg", first(polyp_sites, 1), tmp_path / "no", runs / "polyp", decoder_width=16)


def test_privacy_spending_is_carried_forward(trained, tmp_path):
    sites, start, spent = {"a": tmp_path / "a.npz"}, None, []
    for number in range(3):
        simulate("seizure-fedavg-dp", sites, tmp_path / str(number), start, rounds=2, **{"privacy.epsilon": 2})
        spent.append(read_card(start := tmp_path / str(number)).privacy["epsilon"])
    charges = plan_for(parse_job(read_card(start).job)).whole_run
    assert spent == pytest.approx([epsilon(charges * count, "patient", 1e-5) for count in (1, 2, 3)])
    after_plain = simulate("seizure-fedavg-dp", sites, tmp_path / "after", trained, rounds=2).privacy
    assert (after_plain["epsilon"], after_plain["run_epsilon"] <= 8) == (None, True)


def test_under_fedbn_normalisation_never_leaves_and_each_site_has_its_own_model(polyp_sites, tmp_path):
    def unchanged(site, request, reply):
        for name in filter(lambda name: ".bn" in name, reply.weights or ()):
            np.testing.assert_array_equal(reply.weights[name], request.weights[name])
            seen.append(name)
        return reply

    seen, sites, changes = [], first(polyp_sites, 2), {"backbone": "test_resnet", "local_norm": True, "rounds": 3}
    loop = run_loop(tiny_job(**changes), sites, tmp_path, unchanged)
    one, two = (read_model(path)[0] for path in sorted(tmp_path.glob("state/*/models/*")))
    assert "backbone.net.bn1.running_mean" in seen
    assert one["backbone.net.bn1.num_batches_tracked"] == 3 * loop.history.best_round
    assert not np.array_equal(one["backbone.net.bn1.weight"], two["backbone.net.bn1.weight"])
    np.testing.assert_array_equal(one["head.weight"], two["head.weight"])
    simulate("polyp-fedavg", sites, tmp_path / "out", **TINY_POLYP | changes)
    assert api.load_model(tmp_path / "out" / "sites" / "site-2.safetensors").evaluate(sites["site-2"])["samples"] == 60
    with pytest.raises(UserError, match="lacks its normalisation layers"):
        api.load_model(tmp_path / "out")
    with pytest.raises(UserError, match="cannot go with privacy"):
        tiny_job(local_norm=True, privacy={"epsilon": 1})
