import json
from pathlib import Path

import numpy as np
import pytest
import torch
from nvflare.apis.dxo import DXO, DataKind, from_shareable
from nvflare.apis.fl_constant import FilterKey, FLContextKey, ReservedKey, ReturnCode
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable, make_reply
from nvflare.apis.workspace import Workspace
from nvflare.app_common.np.np_model_persistor import NPModelPersistor
from nvflare.app_common.np.np_trainer import NPTrainer
from nvflare.app_common.workflows.fedavg import FedAvg
from nvflare.job_config.api import FedJob
from nvflare.job_config.defs import FilterType

from fedward.core.errors import UserError
from fedward.flare.filter import FedwardPrivacyFilter, Withheld, mark_released
from fedward.privacy.ledger import Ledger, OverBudget
from helpers import nvflare_simulator

MODEL = {"w": np.ones(5000, np.float32), "bn.running_var": np.ones(2, np.float32), "count": np.array(3)}
POLICY = (
    "policy: {unit: patient, epsilon: 4, other_jobs: {clip: 0.5, noise: 2}}\ndata: {seizure: {path: ., name: ward}}"
)


@pytest.fixture
def through(tmp_path):
    """Passes a result through the filters of one task at a kit, in NVFlare's order."""
    for name, text in (("startup/fed_client.json", "{}"), ("local/authorization.json", '{"permissions": {}}')):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)

    def run(result, settings=POLICY, filters=({},), gated=False):
        (tmp_path / "local" / "fedward.yaml").write_text(settings)
        context = FLContext()
        context.set_prop(FLContextKey.WORKSPACE_OBJECT, Workspace(str(tmp_path), "site"))
        context.set_prop(ReservedKey.RUN_NUM, "job-1")
        context.set_prop(FLContextKey.FILTER_DIRECTION, FilterKey.IN)
        FedwardPrivacyFilter().process(DXO(DataKind.WEIGHTS, MODEL).to_shareable(), context)
        context.set_prop(FLContextKey.FILTER_DIRECTION, FilterKey.OUT)
        if gated:
            mark_released(result, context)["added later"] = "secret"
        for options in filters:
            result = FedwardPrivacyFilter(**options).process(result, context)
        return result

    return run


def update(kind=DataKind.WEIGHTS, convert=np.asarray):
    data = {name: convert(np.asarray(array + 1000)) for name, array in MODEL.items()} | {"secret": convert(np.ones(1))}
    return DXO(kind, data, {"NUM_STEPS_CURRENT_ROUND": 77, "initial_metrics": 0.9}).to_shareable()


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize(("kind", "base"), [(DataKind.WEIGHTS, 1), (DataKind.WEIGHT_DIFF, 0)])
def test_another_executors_update_is_noised_and_charged_once(kind, base, convert, through, tmp_path):
    sent = from_shareable(through(update(kind, convert), filters=({}, {"clip": 9, "noise": 0.001})))
    assert (set(sent.data), sent.meta) == (set(MODEL), {"NUM_STEPS_CURRENT_ROUND": 1})
    assert type(sent.data["w"]) is type(convert(np.ones(1)))
    change = np.asarray(sent.data["w"]) - base
    assert (change.mean(), change.std()) == pytest.approx((0, 2 * 0.5 * 2), abs=0.15)
    assert (sent.data["bn.running_var"].tolist(), sent.data["count"].item()) == ([base] * 2, 3 * base)
    assert [charge[1:] for charge in Ledger(tmp_path / "fedward", "ward").charges()] == [("site", 2, 1, 1)]


def test_the_budget_holds_whatever_arguments_a_job_names(through):
    lax = {"clip": 1, "noise": 0.01}
    with pytest.raises(UserError, match="lets nothing leave"):
        through(update(), "policy: {unit: record, epsilon: 4}", (lax,))
    assert [through(update()) for _ in range(2)]
    with pytest.raises(OverBudget):
        [through(update()) for _ in range(3)]


def test_what_it_does_not_know_stays(through):
    for result in (DXO(DataKind.METRICS, {"accuracy": 1.0}).to_shareable(), Shareable({"message": "forged"})):
        with pytest.raises(Withheld):
            through(result)
    with pytest.raises(UserError, match="lets nothing leave"):
        through(update(), "policy: {other_jobs: {clip: 1, noise: 1}}")
    failed = make_reply(ReturnCode.EXECUTION_EXCEPTION, {"traceback": "secret"})
    assert "secret" not in str(through(failed))


def test_it_passes_what_the_gate_released_and_no_more(through, tmp_path):
    assert dict(through(Shareable({"message": "released"}), gated=True, filters=({}, {})))["message"] == "released"
    assert "secret" not in str(through(Shareable({"message": "released"}), gated=True))
    assert not Ledger(tmp_path / "fedward", "ward").charges()


@pytest.mark.federation
def test_it_protects_a_stock_job_in_the_simulator(tmp_path):
    job = FedJob("stock")
    job.set_app_packages(["fedward"])
    job.to_server(FedAvg(num_clients=1, num_rounds=2, persistor_id=job.to_server(NPModelPersistor(), "persistor")))
    job.to_clients(NPTrainer(delta=100), tasks=["train"])
    for kind in (FilterType.TASK_DATA, FilterType.TASK_RESULT):
        job.to_clients(FedwardPrivacyFilter(clip=0.3, noise=0.001), filter_type=kind, tasks=["train"])
    job.export_job(str(tmp_path))
    (tmp_path / "stock/app/custom").mkdir(exist_ok=True)
    (tmp_path / "stock/app/custom/classes.py").touch()
    done = nvflare_simulator(tmp_path / "stock", tmp_path / "ws", "-n", 1, "-t", 1)
    assert done.returncode == 0, done.stdout
    (model,) = (tmp_path / "ws" / "server").rglob("*.npy")
    np.testing.assert_allclose(np.load(model) - np.arange(1, 10).reshape(3, 3), 0.2, atol=0.01)
    lines = Path(tmp_path, "ws/site-1/fedward/audit.jsonl").read_text().splitlines()
    assert [json.loads(line)["sent"] for line in lines] == ["another Executor's update"] * 2
