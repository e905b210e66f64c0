"""What the benchmarks share."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

HERE = Path(__file__).parent


def peer_python(name: str, *requirements: str) -> Path:
    """The Python of an environment that holds only a peer. It is built on first use."""
    folder = HERE / ".peers" / name
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "python", "-m", "pip", "install", "--quiet", *requirements], check=True)
        (folder / "installed").touch()
    return folder / "bin" / "python"


def race(runners: Mapping[str, Callable[[], object]], repeats: int = 5) -> dict[str, float]:
    """Each one's best seconds. They take turns, so that a noisy machine slows them alike."""
    best = dict.fromkeys(runners, float("inf"))
    for _ in range(repeats):
        for name, run in runners.items():
            started = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - started)
    return best


def print_times(title: str, seconds: Mapping[str, float]) -> None:
    """The first entry is the peer."""
    print(title)
    peer = next(iter(seconds.values()))
    for name, own in seconds.items():
        print(f"  {name:<44} {own * 1000:>10.2f} ms {peer / own:>7.2f}×")
