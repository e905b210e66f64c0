"""A model in forms that other software runs, each checked against our own outputs before it is handed over."""

import io
import logging
import warnings
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import torch

from fedward.core.errors import RunFailed, needing_extra
from fedward.core.files import new_folder, write_text
from fedward.tasks import get_task
from fedward.tasks.base import Portable
from fedward.use.bundle import write_bundle
from fedward.use.card import model_card
from fedward.use.model import Model

TOLERANCE = 0.01


def export(model: Model, out: Path) -> None:
    with needing_extra("export", "Export"):
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401
    portable = get_task(model.job.task).portable(model.job, model.network)
    portable.network.cpu().eval().to(memory_format=torch.contiguous_format)
    card = model_card(model, portable)
    with new_folder(out) as draft, warnings.catch_warnings(action="ignore"):
        write_text(draft / "model-card.md", card)
        _write_onnx(portable, model, card, draft / "model.onnx")
        if portable.example.dim() == 4:
            write_bundle(portable, model, card, draft / "bundle")


def _write_onnx(portable: Portable, model: Model, card: str, path: Path) -> None:
    from onnxruntime import InferenceSession

    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    axes = {index: name for index, name in enumerate(portable.free_axes) if name}
    with redirect_stdout(io.StringIO()):
        program = torch.onnx.export(
            portable.network,
            (portable.example,),
            input_names=["input"],
            output_names=["probability"],
            dynamic_shapes=(axes,),
            dynamo=True,
        )
    if program is None:
        raise RunFailed("torch could not export this network.")
    program.model.doc_string = card
    program.model.metadata_props.update(threshold=str(model.card.threshold), fedward=model.card.model_dump_json())
    program.save(path, external_data=False)
    example = portable.example[:1]
    (theirs,) = InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, {"input": example.numpy()})
    with torch.no_grad():
        if not (gap := np.abs(theirs - portable.network(example).numpy()).max()) <= TOLERANCE:
            raise RunFailed(f"ONNX Runtime's output differs from this network's by {gap:.2g}, so nothing was written.")
