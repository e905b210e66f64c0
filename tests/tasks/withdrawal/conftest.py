import pytest

from fedward import tasks
from fedward.site import datasets
from fedward.site.settings import read_source
from fedward.tasks.data import Source
from layouts import LAYOUTS, PLUGINS

SMALL = {"polyp": {"image_size": 32}, "pain": {"image_size": 32, "biovid_frames": [1, 2]}}


class Site:
    """One of the layouts in `folder`, with a cache of its own."""

    def __init__(self, layout, folder, cache):
        self.task, write_layout = LAYOUTS[layout]
        self.folder, self.cache = folder, cache
        folder.mkdir(parents=True)
        write_layout(folder)

    def read(self, name=".", options=None, **changes):
        job = tasks.parse_job({"task": self.task, **SMALL.get(self.task, {}), **changes})
        data = {"path": self.folder / name, **(options or {})}
        source = Source(**data) if self.task in PLUGINS else read_source(self.task, data)
        return datasets.open_dataset(job, source, "site", self.cache)

    def patients(self, *arguments, **changes):
        return sorted({record.patient for record in self.read(*arguments, **changes).records})

    def entries(self):
        return set(self.cache.rglob("*.safetensors"))


@pytest.fixture
def make_site(tmp_path, monkeypatch):
    get_task = tasks.get_task
    for module in (tasks, datasets):
        monkeypatch.setattr(module, "get_task", lambda name: PLUGINS.get(name) or get_task(name))
    return lambda layout, name="data": Site(layout, tmp_path / "hospital" / name, tmp_path / "cache")
