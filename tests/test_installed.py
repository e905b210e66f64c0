"""fedward and the manual's plugin, installed outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from helpers import ROOT, read_metrics, write_table

pytestmark = pytest.mark.federation
BLOCKS = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.DOTALL)


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *arguments, "-q", "--no-deps", "--no-build-isolation"], check=True)


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Runs a script, in a folder with a space in its name, where a built wheel and the plugin are installed."""
    root = tmp_path_factory.mktemp("installed")
    shutil.copytree(
        ROOT / "custom", root / "source" / "custom", ignore=shutil.ignore_patterns("*.egg-info", "__pycache__")
    )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, root / "source")
    for folder in ("plugin", "my work"):
        (root / folder).mkdir()
    files = {match[1]: block for block in BLOCKS if (match := re.match(r"# (\S+)\n", block))}
    assert sum(block.count("\n") for block in files.values()) < 100
    for name, block in files.items():
        (root / "plugin" / name).write_text(block)
    pip("wheel", root / "source", "-w", root)
    pip("install", *root.glob("*.whl"), root / "plugin", "--target", root / "site")
    environment = os.environ | {
        "PYTHONPATH": str(root / "site"),
        "PATH": f"{root / 'site' / 'bin'}:{os.environ['PATH']}",
    }

    def run(script):
        done = subprocess.run(["sh", "-ec", script], cwd=run.folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run.folder = root / "my work"
    assert run(f"'{sys.executable}' -c 'import fedward; print(fedward.__file__)'").startswith(str(root))
    return run


def test_the_wheel_holds_every_template(shell):
    def others(package):
        return {path.relative_to(package) for path in package.rglob("*.*") if path.suffix not in (".py", ".pyc")}

    assert others(shell.folder.with_name("site") / "fedward") == others(ROOT / "custom" / "fedward")


def test_the_manuals_plugin_runs_as_written(shell):
    shell(BLOCKS[-1].removeprefix("pip install ./fedward-ecg\n"))
    runs = shell.folder / "runs"
    assert read_metrics(runs / "ecg")["test"]["pooled"]["auroc"] > 0.9
    assert 0 < read_metrics(runs / "ecg-dp")["privacy"]["epsilon"] <= 8
    assert len(json.loads((runs / "ecg-study" / "study.json").read_text())["settings"][0]["strategies"]) == 2
    assert len((runs / "ecg-predictions" / "predictions.csv").read_text().splitlines()) == 1 + 240


def test_a_plugins_model_serves_one_of_our_tasks(shell):
    write_table(shell.folder / "t.npz")
    shell(
        "fedward simulate seizure-fedavg --site a=t.npz --set model=linear --set rounds=9 --engine local --out linear"
    )
    assert (shell.folder / "linear" / "model.safetensors").stat().st_size < 9000
    assert read_metrics(shell.folder / "linear")["test"]["pooled"]["auroc"] > 0.8
