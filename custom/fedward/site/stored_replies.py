"""Private replies that were already paid for, so that a repeated request costs nothing and reveals nothing new."""

import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError
from safetensors import SafetensorError

from fedward.core.job import Job
from fedward.core.messages import REPLY, Reply, Request
from fedward.core.tensor_files import read_tensors, write_tensors

KEPT_RESULTS = 3
KEPT_DAYS = 30


class StoredReplies:
    """One request's place in the store. Losing a reply is safe: its request is charged again, within the plan."""

    def __init__(self, folder: Path, request: Request, job: Job) -> None:
        asked = request.model_dump(mode="json", exclude={"seconds"}) | {"job": job.identity}
        digest = hashlib.sha256(json.dumps(asked, sort_keys=True).encode())
        for name, array in sorted((request.weights or {}).items()):
            digest.update(name.encode() + array.tobytes())
        self._run = hashlib.sha256(request.run.encode()).hexdigest()[:16]
        kind = "summary" if request.weights is None else "result"
        self.path = folder / f"{self._run}-{kind}-{digest.hexdigest()}.safetensors"

    def get(self) -> Reply | None:
        try:
            weights, text = read_tensors(self.path)
            return REPLY.validate_json(text).model_copy(update={"weights": weights or None})
        except (FileNotFoundError, SafetensorError, ValidationError, KeyError):
            return None

    def put(self, reply: Reply) -> None:
        write_tensors(self.path, reply.weights or {}, reply.model_dump_json())
        with suppress(FileNotFoundError):  # another job is clearing up too
            self._clear_up()

    def _clear_up(self) -> None:
        ages = {path: time.time() - path.stat().st_mtime for path in self.path.parent.glob("*.safetensors")}
        results = sorted((path for path in ages if path.name.startswith(f"{self._run}-result")), key=ages.__getitem__)
        for path in {*results[KEPT_RESULTS:], *(path for path, age in ages.items() if age > KEPT_DAYS * 86_400)}:
            path.unlink()
