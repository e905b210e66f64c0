import sys

import numpy as np
import torch
from monai import bundle
from onnxruntime import InferenceSession
from PIL import Image

from fedward import api
from fedward.tasks.pain.clips import read_grey
from fedward.tasks.pain.framing import standardised
from fedward.tasks.pain.models import pain_probabilities
from fedward.tasks.seizure.scoring import window_probabilities
from fedward.use.card import _as_text
from helpers import read_data, read_metrics


def outputs_of(folder, inputs):
    """By ONNX Runtime, and from a bundle by each of MONAI's ways to load it."""
    inputs = np.ascontiguousarray(inputs, np.float32)
    yield InferenceSession(folder / "model.onnx").run(None, {"input": inputs})[0]
    if inputs.ndim == 4:
        built = bundle.load("bundle", bundle_dir=folder, workflow_type="inference", device="cpu")
        traced = bundle.load("bundle", bundle_dir=folder, load_ts_module=True, device="cpu")[0]
        yield from (network(torch.from_numpy(inputs)).detach().numpy() for network in (built, traced))
        np.save(folder / "in.npy", inputs)
        files = {"input": str(folder / "in.npy"), "output": str(folder / "out.npy")}
        bundle.run(
            config_file=str(folder / "bundle/configs/inference.json"), bundle_root=str(folder / "bundle"), **files
        )
        yield np.load(folder / "out.npy")


def test_an_exported_polyp_model_gives_predicts_masks(runs, polyp_sites, fedward, tmp_path):
    assert fedward("export", runs / "polyp", "--out", tmp_path / "out")[0] == 0
    files, model = sorted(polyp_sites["site-1"].glob("images/*"))[:3], api.load_model(runs / "polyp")
    model.predict(polyp_sites["site-1"], tmp_path / "ours")
    masks = np.stack([Image.open(tmp_path / "ours" / "masks" / f"{file.stem}.png") for file in files]) > 0
    images = np.stack([Image.open(file) for file in files]).transpose(0, 3, 1, 2)
    for found in outputs_of(tmp_path / "out", images):
        np.testing.assert_allclose(found, model(images), atol=1e-3)
        assert ((found[:, 0] > 0.5) != masks).sum() < 0.02 * masks.sum()
    card, pooled = (tmp_path / "out" / "model-card.md").read_text(), read_metrics(runs / "polyp")["intervals"]["pooled"]
    assert f"{pooled['dice']['value']:.3f} ({pooled['dice']['low']:.3f} to" in card
    assert all(words in card for words in ("no medical device", "synthetic data", "without differential", "| site-2 |"))


def test_an_exported_pain_model_normalises_faces_as_we_do(runs, pain_sites, fedward, tmp_path):
    assert fedward("export", runs / "pain", "--out", tmp_path)[0] == 0
    files = sorted(pain_sites["site-3"].glob("*_aligned/*000003.bmp"))[:6]
    crops = np.stack([Image.fromarray(read_grey(file)).resize((32, 32)) for file in files])
    ours = pain_probabilities(
        np.stack([standardised(crop, 32) for crop in crops]), api.load_model(runs / "pain").network
    )
    assert np.ptp(ours) > 0.05
    for found in outputs_of(tmp_path, crops[:, None]):
        np.testing.assert_allclose(found, ours, atol=1e-3)


def test_an_exported_seizure_model_takes_raw_features(runs, eeg_sites, fedward, tmp_path):
    assert fedward("export", runs / "seizure", "--out", tmp_path)[0] == 0
    record = read_data("seizure", eeg_sites["site-1"]).records[0]
    with torch.no_grad():
        ours = window_probabilities(record, api.load_model(runs / "seizure").network)
    (found,) = outputs_of(tmp_path, record.rows()[0])
    np.testing.assert_allclose(found.reshape(len(ours), -1).mean(1), ours, atol=1e-4)


def test_without_the_extra_it_gives_the_command(runs, fedward, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    status, _, errors = fedward("export", runs / "seizure", "--out", tmp_path / "out")
    assert (status, "pip install 'fedward[export]'" in errors) == (2, True)


def test_a_name_stays_text_in_the_card():
    assert _as_text("<b>|[a](b)\n#") == r"\<b\>\|\[a\](b) \#"
