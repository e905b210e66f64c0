"""FedBN: normalisation layers that a site trains and keeps."""

from pathlib import Path

from fedward.core.messages import Request, Weights
from fedward.core.model_file import ModelCard, library_versions, write_model
from fedward.core.tensor_files import read_tensors, write_tensors
from fedward.site.workload import Workload
from fedward.tasks import get_task
from fedward.tasks.base import CENTRE
from fedward.tasks.cache import digest


def _path(work: Workload, run: str, number: int) -> Path:
    return work.state / "layers" / digest(run) / f"{number}.safetensors"


def own_model(state: Path, run: str) -> Path:
    return state / "models" / f"{run}.safetensors"


def save_layers(work: Workload, request: Request, layers: Weights) -> None:
    """Every round's, since any may prove the best."""
    write_tensors(_path(work, request.run, request.round), layers, '{"format": 1}')


def with_own_layers(work: Workload, request: Request, weights: Weights) -> Weights:
    """A round's request brings the model of the round before, and the test's that of its own round."""
    latest = request.round if request.is_final else request.round - 1
    paths = (_path(work, request.run, number) for number in range(min(latest, work.job.rounds), 0, -1))
    found = next((path for path in paths if path.exists()), None)
    return {**weights, **read_tensors(found)[0]} if found else weights


def write_own_model(work: Workload, request: Request, weights: Weights) -> None:
    job = work.job
    card = ModelCard(
        status="completed",
        task=job.task,
        job=job.model_dump(mode="json"),
        round=request.round,
        preprocessing=get_task(job.task).preprocessing(job, weights),
        threshold=CENTRE if request.threshold is None else request.threshold,
        privacy={"unit": None, "epsilon": None},
        synthetic_data=work.placement.source.synthetic,
        quick_settings=work.placement.quick,
        versions=library_versions(),
    )
    write_model(own_model(work.state, request.run), weights, card)
