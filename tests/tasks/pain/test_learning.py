import json
import shutil

import numpy as np
import pytest
import torch
from monai.visualize import GradCAM

from fedward.core.model_file import read_model
from fedward.site.scoring import load_model
from fedward.site.training import train_round
from fedward.tasks import get_task, parse_job
from fedward.tasks.base import Batch, Feed
from fedward.tasks.pain.gradcam import evidence_maps
from fedward.tasks.pain.models import face_input
from helpers import read_data, read_metrics, run_loop

TASK = get_task("pain")
MOUTH = np.s_[37:59, 14:50]


def job(**changes):
    return parse_job({"task": "pain"}).quickened().changed({"precision": "fp32"} | changes)


@pytest.fixture(scope="module")
def run(pain_sites, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pain-run")
    run_loop(job(), pain_sites, folder)
    return folder / "run"


@pytest.mark.parametrize(
    ("model", "backbone"), [("cnn", None), ("resnet50", "test_resnet"), ("convnext", "test_convnext")]
)
def test_each_model_learns_from_all_its_parameters_and_can_be_explained(model, backbone):
    network = TASK.build_model(job(model=model, backbone=backbone, image_size=64))
    TASK.loss(network, Batch(torch.randn(2, 1, 64, 64), torch.tensor([0, 1]))).backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
    faces = np.random.default_rng(0).integers(0, 255, (3, 64, 64), np.uint8)
    maps = evidence_maps(network, faces, 0) + evidence_maps(network, faces, 1)
    assert (maps.shape, bool(maps.any())) == ((3, 64, 64), True)


def test_behind_global_pooling_the_maps_are_monais_gradcam():
    network = TASK.build_model(job(model="resnet50", backbone="test_resnet")).eval()
    network.head.weight.data[0] = 0
    network.head.weight.data.abs_()
    faces = np.random.default_rng(0).integers(0, 255, (2, 64, 64), np.uint8)
    reference = GradCAM(network, "backbone.layer4", postprocessing=lambda maps: maps)
    expected = reference(face_input(torch.from_numpy(faces)), class_idx=1)[:, 0].detach()
    assert expected.any()
    np.testing.assert_allclose(evidence_maps(network, faces, 1), expected, atol=1e-6)


def test_sites_are_scored_apart_and_videos_by_clip_too(run):
    test = read_metrics(run)["test"]
    assert all(site[name] > 0.9 for site in test["sites"].values() for name in ("f1", "macro_f1", "recall", "auroc"))
    assert ["clip_f1" in site for site in test["sites"].values()] == [False, True, True]
    assert test["sites"]["site-2"]["clip_samples"] * 51 == test["sites"]["site-2"]["samples"]


def test_the_federated_models_evidence_peaks_at_the_mouth(run, pain_sites):
    records = read_data("pain", pain_sites["site-1"], image_size=64).records
    faces = np.concatenate([record.pixels()[record.labels == 1] for record in records])
    evidence = evidence_maps(load_model(run)[0], faces, 1).mean(0)
    assert evidence[MOUTH].max() == evidence.max()
    assert evidence[MOUTH].mean() > 2 * evidence.mean()


@pytest.mark.parametrize("region", [MOUTH, np.s_[5:27, 14:50]], ids=["mouth", "eyes"])
def test_gradcams_mass_lies_on_the_region_that_carries_the_label(region, pain_sites):
    records = read_data("pain", pain_sites["site-1"], image_size=64).records
    faces = np.concatenate([record.pixels()[record.labels == 0] for record in records])
    labels = np.arange(len(faces)) % 2
    for face in faces[1::2]:
        face[region][7:15:2, 8:-8] = 255  # wrinkles, and nothing else, set the classes apart
    batches = [Batch(face_input(torch.from_numpy(faces[n::7])), torch.from_numpy(labels[n::7])) for n in range(7)]
    torch.manual_seed(0)
    network = TASK.build_model(job())
    train_round(TASK, network, Feed(7, lambda rng: zip(batches), None), job(local_epochs=8), 1, 0, lambda: None, "")
    evidence = evidence_maps(network, faces[1::2], 1).mean(0)
    assert evidence[region].size / evidence.size < 0.2
    assert evidence[region].sum() / evidence.sum() > 0.7


def test_a_site_with_one_class_trains_and_has_no_f1(pain_sites, tmp_path):
    calm = shutil.copytree(pain_sites["site-2"], tmp_path / "calm", ignore=shutil.ignore_patterns("*PA4*"))
    loop = run_loop(job(rounds=2), {"both": pain_sites["site-1"], "calm": calm}, tmp_path)
    scores = loop.history.test.sites["calm"]
    assert (scores["f1"], scores["auroc"], scores["recall"], scores["positives"]) == (None, None, None, 0)
    assert (loop.history.rounds[-1].sites, loop.history.test.pooled["f1"] is None) == (["both", "calm"], False)
    training = [r.labels for site in loop.federation.sites.values() for r in site.workload.parts["train"]]
    weighted = np.bincount(np.concatenate(training)) * read_model(tmp_path / "run")[0]["class_weights"]
    assert weighted[0] == pytest.approx(weighted[1])


def test_explain_writes_a_private_page_of_right_and_wrong_frames(run, pain_sites, fedward, tmp_path):
    site = shutil.copytree(pain_sites["site-3"], tmp_path / "site")
    rows = ["person025_take1.csv,<i>a,0", "person025_take2.csv,<i>a,1", "person026_take2.csv,b,0"]
    (site / "manifest.csv").write_text("\n".join(["path,patient,label", *rows]))
    page = tmp_path / "page.html"
    assert fedward("explain", run, site, "--out", page)[0] == 0
    scores, text = json.loads(fedward("evaluate", run, site, "--json")[1]), page.read_text()
    found = round(scores["recall"] * scores["positives"])
    assert f"Pain, found: {found} frames" in text
    assert f"taken for pain: {round(found / scores['precision']) - found} frames" in text
    assert (text.count("mean face"), "<i>a" in text, page.stat().st_mode & 0o077) == (2, False, 0)
    assert fedward("explain", run, site, "--out", page)[0] == 2
