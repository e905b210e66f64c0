import subprocess
import sys

from helpers import ROOT


def files(root):
    paths = [*root.glob("jobs/**/*.*"), root / "docs" / "settings.md"]
    return {path.relative_to(root): path.read_text() for path in paths if "__pycache__" not in path.parts}


def test_jobs_and_settings_page_are_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts" / "generate.py", tmp_path], check=True)
    assert files(ROOT) == files(tmp_path), "run `make generated`"
