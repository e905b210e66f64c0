import shutil

import numpy as np
import polars as pl
import pytest
from PIL import Image
from sklearn.metrics import f1_score, recall_score, roc_auc_score

from fedward import api
from fedward.core.errors import UserError
from fedward.tasks.pain.synthetic import write_video
from fedward.tasks.polyp.data import read_mask
from helpers import write_table


@pytest.mark.parametrize(("site", "truth"), [("site-1", "masks/{}.jpg"), ("site-3", "p{}.tiff")])
def test_polyp_masks_give_evaluates_dice(site, truth, runs, polyp_sites, tmp_path):
    model, dice = api.load_model(runs / "polyp"), []
    table = pl.read_csv(model.predict(polyp_sites[site], tmp_path / "out"), infer_schema=False)
    for name in table["file"]:
        ours, theirs = (
            read_mask(tmp_path / "out" / "masks" / f"{name}.png"),
            read_mask(polyp_sites[site] / truth.format(name)),
        )
        dice.append(2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()))
        assert Image.open(tmp_path / "out" / "overlays" / f"{name}.jpg").size == theirs.shape[::-1]
    assert len(dice) == 60
    assert np.mean(dice) == pytest.approx(model.evaluate(polyp_sites[site])["dice"], abs=1e-5)
    assert np.mean(dice) > 0.3


def test_a_colonoscopy_video_gives_a_mask_for_each_frame_and_a_cut_one_nothing(runs, tmp_path):
    write_video(
        tmp_path / "in" / "=clip.mp4",
        np.random.default_rng(0).integers(255, size=(11, 48, 64), dtype=np.uint8),
        (64, 48),
    )
    model = api.load_model(runs / "polyp")
    table = pl.read_csv(model.predict(tmp_path / "in", tmp_path / "out"))
    assert table.row(-1)[:3] == ("'=clip", 11, 0.4)
    assert len(list(tmp_path.glob("out/masks/=clip/*.png"))) == 11
    assert (tmp_path / "out" / "curves" / "=clip.png").exists()
    (tmp_path / "in" / "z.mp4").write_bytes((tmp_path / "in" / "=clip.mp4").read_bytes()[:-4000])
    with pytest.raises(UserError, match=r"z\.mp4: truncated"):
        model.predict(tmp_path / "in", tmp_path / "second")
    assert {path.name for path in tmp_path.iterdir()} == {"in", "out"}


def test_eeg_risks_give_evaluates_scores_without_a_seizure_list(runs, eeg_sites, tmp_path):
    unlabelled = shutil.copytree(eeg_sites["site-1"], tmp_path / "in", ignore=shutil.ignore_patterns("*.txt"))
    model = api.load_model(runs / "seizure")
    table, scores = pl.read_csv(model.predict(unlabelled, tmp_path / "out")), model.evaluate(eeg_sites["site-1"])
    table = table.with_columns(label=pl.col("file").str.ends_with("_02")).filter(
        ~pl.col("label") | (pl.col("seconds") < 360)
    )
    assert len(table) == scores["samples"]
    assert roc_auc_score(table["label"], table["risk"]) == pytest.approx(scores["auroc"], abs=1e-3)
    assert recall_score(table["label"], table["over_threshold"]) == pytest.approx(scores["sensitivity"])
    assert table.filter("label")["alarm"].sum() == round(scores["seizures_warned"] * scores["seizures"]) > 0
    assert len(list(tmp_path.glob("out/curves/*/*.png"))) == 24


def test_a_model_of_a_table_takes_an_unlabelled_table_and_no_recording(eeg_sites, tmp_path):
    table = write_table(tmp_path / "t.npz")
    api.simulate("seizure-fedavg", {"a": table}, tmp_path / "run", {"rounds": 2}, engine="local")
    model, arrays = api.load_model(tmp_path / "run"), np.load(table)
    pl.DataFrame(arrays["features"], [f"Features {n}" for n in range(3)]).write_csv(tmp_path / "t.csv", separator=";")
    risks = pl.read_csv(model.predict(tmp_path / "t.csv", tmp_path / "out"))["risk"]
    assert roc_auc_score(arrays["label"], risks) == pytest.approx(model.evaluate(table)["auroc"], abs=1e-3)
    with pytest.raises(UserError, match="takes a table with the columns features_0"):
        model.predict(eeg_sites["site-1"], tmp_path / "second")


def test_pain_curves_give_evaluates_scores(runs, pain_sites, tmp_path):
    videos = sorted(pain_sites["site-2"].glob("video/*/*.mp4"))[:4]
    rows = [f"{video},{video.parent.name},{int('PA4' in video.name)}\n" for video in videos]
    (tmp_path / "list.csv").write_text("path,patient,label\n" + "".join(rows))
    model = api.load_model(runs / "pain")
    table, scores = (
        pl.read_csv(model.predict(tmp_path / "list.csv", tmp_path / "out")),
        model.evaluate(tmp_path / "list.csv"),
    )
    assert len(table) == 4 * 138
    table = table.drop_nulls()
    assert f1_score(table["file"].str.contains("PA4"), table["over_threshold"]) == pytest.approx(scores["f1"])
    assert roc_auc_score(table["file"].str.contains("PA4"), table["pain"]) == pytest.approx(scores["auroc"], abs=1e-3)
    assert len(list(tmp_path.glob("out/curves/*/*.png"))) == 4


@pytest.mark.parametrize("kept", [0, 7, 500, -1])
def test_a_truncated_model_is_named(kept, runs, fedward, eeg_sites, tmp_path):
    (tmp_path / "cut.safetensors").write_bytes((runs / "seizure" / "model.safetensors").read_bytes()[:kept])
    status, _, errors = fedward("predict", tmp_path / "cut.safetensors", eeg_sites["site-1"], "--out", tmp_path / "out")
    assert (status, "cut.safetensors is damaged" in errors, (tmp_path / "out").exists()) == (2, True, False)
