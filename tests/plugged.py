"""Plugins that are installed for the length of a test."""

from importlib.metadata import EntryPoint

import numpy as np
from torch import nn

from fedward.core import plugins
from fedward.core.job import Job, default
from fedward.tasks import get_task
from fedward.tasks.classifier import ClassifierTask


class _Loaded(EntryPoint):
    def load(self):
        return self.target


def _install(patch, group, name, target):
    point = _Loaded(name, f"{target.__module__}:{target.__name__}", group)
    vars(point)["target"] = target
    patch.setitem(plugins.installed(group), name, point)


def plug_model(patch, task, builder):
    """Returns the model's name. It is new for each builder, since sites keep the model of a job that they have seen."""
    name = f"plugged{len(_BUILDERS)}"
    _BUILDERS.append(builder)
    _install(patch, plugins.MODELS, f"{task}.{name}", builder)
    return name


def plug_task(patch, task_type):
    """Returns the task's name."""
    name = task_type.__name__.lower()
    _install(patch, plugins.TASKS, name, task_type)
    get_task(name)
    return name


_BUILDERS = []


class BeatJob(Job):
    MODELS = ("dense",)

    model: str = default("model", "dense")


class Beats(ClassifierTask[BeatJob]):
    """A task as the manual of 0.2.0 has it."""

    job_type = BeatJob
    class_names = ("normal", "ectopic")
    suffixes = (".txt",)

    def shape(self, job):
        return (4,)

    def decode(self, path, job):
        return np.loadtxt(path)

    def network(self, job):
        return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))

    def synthesize(self, folder, site, patients, rng):
        rows = ["path,patient,label"]
        for index in range(3 * patients):
            np.savetxt(folder / f"{index}.txt", rng.normal(index % 2, 1, 4))
            rows.append(f"{index}.txt,p{index // 3},{self.class_names[index % 2]}")
        (folder / "manifest.csv").write_text("\n".join(rows))


class Applies(nn.Module):
    """A network that is `function(self, inputs)`, with the given layers and parameters as its attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, inputs):
        return self.function(self, inputs)
