import json

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.metrics import roc_auc_score

from fedward.core.errors import UserError
from fedward.core.model_file import read_model
from fedward.site.scoring import load_model
from fedward.tasks import get_task, parse_job
from fedward.tasks.base import Batch
from fedward.tasks.seizure.alarms import Scored, count_events, raise_alarms
from fedward.tasks.seizure.feed import row_feed
from helpers import read_data, read_metrics, run_loop

TASK = get_task("seizure")


def job(**changes):
    return parse_job({"task": "seizure", "rounds": 3, "precision": "fp32"} | changes)


def table(seed=0, rows=600, shift=0.0):
    rng = np.random.default_rng(seed)
    labels = (rng.random(rows) < 0.25).astype(int)
    columns = {"b": rng.normal(shift + 2 * labels), "a": 1e-8 * rng.normal(size=rows), "c": np.full(rows, 5.0)}
    return pl.DataFrame({"patient": [f"{index % 10:03}" for index in range(rows)], **columns, "label": labels})


def write_tables(folder, **frames):
    for name, frame in frames.items():
        frame.write_csv(folder / f"{name}.csv")
    return {name: folder / f"{name}.csv" for name in frames}


def all_rows(records):
    return [np.concatenate(part) for part in zip(*(record.rows() for record in records), strict=True)]


def test_the_network_has_the_published_size():
    assert sum(parameter.numel() for parameter in TASK.build_model(job()).parameters()) == 11_841


@pytest.mark.parametrize("batch_size", [None, 10_000])
def test_a_step_in_chunks_has_the_gradient_of_one_pass(batch_size):
    torch.manual_seed(0)
    model, inputs, targets = TASK.build_model(job()), torch.randn(10_000, 53), (torch.rand(10_000) < 0.2).float()
    model.positive_weight.fill_(4)
    whole = torch.nn.BCEWithLogitsLoss(pos_weight=torch.tensor(4.0))(model.layers(inputs)[:, 0], targets)
    (step,) = row_feed(inputs, targets, batch_size, torch.device("cpu")).epoch(np.random.default_rng(0))
    losses = [TASK.loss(model, batch) * batch.share for batch in step]
    assert len(losses) > 1
    torch.testing.assert_close(*(torch.autograd.grad(loss, list(model.parameters())) for loss in (sum(losses), whole)))


def test_mini_batches_cover_every_row_once():
    feed = row_feed(torch.arange(10.0)[:, None], torch.arange(10.0), 4, torch.device("cpu"))
    batches: list[Batch] = [batch for step in feed.epoch(np.random.default_rng(0)) for batch in step]
    assert [len(batch.targets) for batch in batches] == [4, 3, 3]
    assert sorted(torch.cat([batch.inputs[:, 0] for batch in batches]).tolist()) == list(range(10))
    assert all(torch.equal(batch.inputs[:, 0], batch.targets) for batch in batches)


def test_normalisation_class_weight_and_auroc_are_those_of_the_pooled_data(tmp_path):
    quiet = table(2).with_columns(label=0)
    data = write_tables(
        tmp_path, north=table(0), south=table(1, 900, 1).select(pl.all().reverse())[:, ::-1], quiet=quiet
    )
    loop = run_loop(job(), data, tmp_path)
    parts = [site.workload.parts for site in loop.federation.sites.values()]
    features, labels = all_rows([record for part in parts for record in part["train"]])
    weights, card = read_model(tmp_path / "run")
    assert card.preprocessing["features"] == ["a", "b", "c"]
    compressed = np.arcsinh(features.astype(np.float64))
    np.testing.assert_allclose(card.preprocessing["normalisation"]["mean"], compressed.mean(0), rtol=1e-5)
    np.testing.assert_allclose(weights["deviation"], [*compressed.std(0)[:2], 1], rtol=1e-5)
    assert weights["positive_weight"] == pytest.approx((labels == 0).sum() / labels.sum())
    features, labels = all_rows([record for part in parts for record in part["test"]])
    scores = load_model(tmp_path / "run")[0](torch.from_numpy(features)).detach()
    test = read_metrics(tmp_path / "run")["test"]
    assert test["pooled"]["auroc"] == pytest.approx(roc_auc_score(labels, scores), abs=0.001)
    assert test["pooled"]["auroc"] > 0.8
    assert (test["sites"]["quiet"]["auroc"], test["pooled"]["false_alarms_per_hour"]) == (None, None)
    assert "not defined" in (tmp_path / "run" / "report.html").read_text()


def test_sites_whose_columns_differ_are_told_which(tmp_path):
    data = write_tables(tmp_path, a=table(), b=table(), c=table().rename({"b": "beta"}))
    with pytest.raises(UserError, match="Compared with a, b: c lacks b and also has beta"):
        run_loop(job(), data, tmp_path)
    assert read_metrics(tmp_path / "run")["rounds"] == []


def test_a_federation_without_positives_is_refused(tmp_path):
    with pytest.raises(UserError, match="No site has preictal training data"):
        run_loop(job(), write_tables(tmp_path, a=table().with_columns(label=0)), tmp_path)


def test_every_table_format_gives_the_same_rows(tmp_path):
    frame = table(rows=40)
    frame.write_csv(tmp_path / "plain.csv")
    frame.rename(str.upper).write_csv(tmp_path / "continental.csv", separator=";", decimal_comma=True)
    frame.with_columns(pl.col("label") == 1).write_parquet(tmp_path / "t.parquet")
    ids = {"patient": frame["patient"].to_list(), "label": frame["label"].to_numpy()}
    np.savez(tmp_path / "matrix.npz", **ids, features=frame["b", "a", "c"].to_numpy(), columns=["b", "a", "c"])
    np.savez(tmp_path / "vectors.npz", **ids, **{name: frame[name].to_numpy() for name in "abc"})
    expected = frame.sort("patient", maintain_order=True)
    for path in tmp_path.iterdir():
        dataset = read_data("seizure", path)
        features, labels = all_rows(dataset.records)
        np.testing.assert_allclose(features, expected["a", "b", "c"], rtol=1e-6)
        assert (labels.tolist(), dataset.records[7].patient) == (expected["label"].to_list(), "007")


def test_incomplete_rows_are_counted_and_other_columns_can_be_ignored(tmp_path):
    (tmp_path / "t.csv").write_text("patient,file,x,label\n1,a.edf,1,0\n1,a.edf,,1\n2,b.edf,inf,1\n2,b.edf,3,1\n")
    (tmp_path / "t.yaml").write_text("path: t.csv\nignore_columns: [File]")
    facts = read_data("seizure", tmp_path / "t.yaml").describe()
    assert (facts["samples"], list(facts["skipped"].values())) == (2, [["t.csv: 2"]])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "patient,x,label\n1,1,2\n", "row 1 has a label that is not 0 or 1"),
        ("t.csv", "patient,x,label\n1,1,0\n,1,0\n", "row 2 has no patient"),
        ("t.csv", "patient,x,label\n1,high,0\n", "line 2: 'high'"),
        ("t.csv", "patient,label\n1,0\n", "0 feature columns"),
        ("t.csv", "x,label\n1,0\n", "no column 'patient'"),
        ("t.parquet", "text", "Cannot read"),
        ("t.npz", "text", "Cannot read"),
    ],
)
def test_faults_in_a_feature_table(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        read_data("seizure", tmp_path / name)


def test_alarms_need_a_run_of_windows_and_then_stand():
    settings = job(alarm_minutes=0.25, alarm_share=1, preictal_minutes=0.5)
    flagged = np.array([c == "x" for c in "xx.xxxxxxxxxx..x"])
    assert raise_alarms(5.0 * np.arange(16), flagged, settings) == [5, 11]
    assert raise_alarms(np.array([0, 5, 100.0]), np.ones(3, bool), settings) == []
    instant = job(alarm_minutes=0.1, preictal_minutes=1e-12)
    assert raise_alarms(1e9 + 5.0 * np.arange(3), np.ones(3, bool), instant) == [0, 1, 2]


def test_warned_seizures_and_false_alarms_are_counted_for_each_patient():
    def part(patient, start, marks, label, coming):
        flagged = np.array([mark == "x" for mark in marks])
        count = len(marks)
        return Scored(
            (patient, "dated"), start + 5.0 * np.arange(count), flagged, np.full(count, label), np.full(count, coming)
        )

    parts = [
        part("a", 1010, "x...", 1, 1030),
        part("a", 1000, "xx", 1, 1030),
        part("a", 0, "xxxx........", 0, 1030),
        part("a", 5000, "x.x.x.", 1, 5030),
        part("b", 5000, ".x.x.x", 1, 5030),
    ]
    settings = job(alarm_minutes=0.25, alarm_share=1, preictal_minutes=0.5)
    assert count_events(parts, settings).tolist() == [3, 1, 1, 1 / 60]


def test_a_model_from_synthetic_edf_sites_carries_to_another(eeg_sites, fedward, tmp_path):
    *training, unseen = eeg_sites.items()
    sites = [word for name, path in training for word in ("--site", f"{name}={path}")]
    run = tmp_path / "run"
    assert (
        fedward("simulate", "seizure-fedavg", *sites, "--out", run, "--engine", "local", "--set", "rounds=10")[0] == 0
    )
    scores = json.loads(fedward("evaluate", run, unseen[1], "--json")[1])
    assert (scores["samples"], scores["seizures"]) == (1800, 12)
    assert scores["auroc"] > 0.75
    assert scores["seizures_warned"] > 0
    status, _, errors = fedward("evaluate", run, write_tables(tmp_path, t=table())["t"])
    assert (status, "differ from the model's" in errors) == (2, True)
