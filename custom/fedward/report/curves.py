"""TensorBoard curves: one run for the pooled data, and one for each site."""

import time
from pathlib import Path
from urllib.parse import quote

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from fedward.core.messages import Metrics
from fedward.server.history import Scores


class Curves:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._writers: dict[str, EventFileWriter] = {}

    def add(self, group: str, scores: Scores, step: int) -> None:
        self._write("pooled", group, scores.pooled, step)
        for site, metrics in scores.sites.items():
            self._write(f"sites/{quote(site, safe='').replace('.', '%2E')}", group, metrics, step)

    def _write(self, run: str, group: str, metrics: Metrics, step: int) -> None:
        if run not in self._writers:
            self._writers[run] = EventFileWriter(str(self.folder / run), flush_secs=10)
        values = [
            Summary.Value(tag=f"{group}/{name}", simple_value=value)
            for name, value in metrics.items()
            if value is not None
        ]
        self._writers[run].add_event(Event(wall_time=time.time(), step=step, summary=Summary(value=values)))

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()
