"""What the benchmarks share."""

import json
import re
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

import psutil

HERE = Path(__file__).parent.absolute()
RESULTS = HERE / "results.json"
PEERS = {
    "flower": ["flwr"],
    "nvflare": ["nvflare==2.9.0"],
    "opacus": ["--no-deps", "opacus"],
    "mne-features": ["mne-features==0.3.2", "numpy==2.3.5"],
}


def peer_python(name: str) -> Path:
    """The Python of a peer's own environment, built on first use. What it lacks it takes from ours: the same torch."""
    folder = HERE / ".peers" / name
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "python", "-m", "pip", "install", "--quiet", *PEERS[name]], check=True)
        ours = f"{sysconfig.get_path('purelib')}\n{HERE.parent / 'custom'}\n"
        (next(folder.glob("lib/*/site-packages")) / "ours.pth").write_text(ours)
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


def seconds_text(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def ratio_text(ratio: float) -> str:
    return f"{ratio:.0f}×" if ratio >= 10 else f"{ratio:.2f}×"


@contextmanager
def peak_bytes(
    counts: Callable[[psutil.Process], bool] = lambda process: True, joined: Callable = sum
) -> Iterator[list[int]]:
    """The most resident memory of this process's descendants, together or of the largest, in a list of one."""
    peak, done = [0], Event()

    def watch() -> None:
        while not done.wait(0.1):
            sizes = [0]
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    sizes.append(process.memory_info().rss * counts(process))
            peak[0] = max(peak[0], joined(sizes))

    Thread(target=watch, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()


def has_bf16() -> bool:
    return bool(re.search(r"avx512_bf16|amx_bf16", Path("/proc/cpuinfo").read_text()))


def hardware() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = re.sub(r"\(R\)| Processor| CPU", "", name[1]) if name else "a CPU"
    return f"{len(psutil.Process().cpu_affinity())} cores of {name}, {'with' if has_bf16() else 'without'} bf16"


def publish(
    table: str, part: str, header: Sequence[str], rows: Sequence[Sequence[str]], page: str = "performance.md"
) -> None:
    """Replace one part of a table in the docs. The other parts stay as they were measured."""
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    own = results.setdefault(table, {"parts": {}})
    own["header"], own["parts"][part] = list(header), {"hardware": hardware(), "rows": list(map(list, rows))}
    RESULTS.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n")
    machines: dict[str, list[str]] = {}
    for name, measured in own["parts"].items():
        machines.setdefault(measured["hardware"], []).append(f"`{name}`")
    lines = [header, ["---"] * len(header), *(row for each in own["parts"].values() for row in each["rows"])]
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    text += "".join(f"\nOn {machine}: {', '.join(names)}.\n" for machine, names in machines.items())
    block = re.compile(rf"(?<=<!-- {table} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    file = HERE.parent / "docs" / page
    file.write_text(block.sub(lambda _: f"\n{text}\n", file.read_text(), count=1))
    print(*(" | ".join(row) for row in rows), sep="\n", flush=True)


def publish_speed(command: str, rows: Sequence[tuple[str, str, float, float, str, str]]) -> None:
    """Each row: the work, the peer, its seconds, ours, the target, and what each reached."""
    header = ["Work", "Peer", "Peer's", "fedward's", "Ratio", "Target", "Reached: peer; fedward"]
    cells = [[w, p, seconds_text(a), seconds_text(b), f"**{ratio_text(a / b)}**", t, r] for w, p, a, b, t, r in rows]
    publish("speed", command, header, cells)


def publish_cost(command: str, rows: Sequence[tuple[str, str, float, str]]) -> None:
    """Each row: what is measured, what against, the ratio, and the most that it should be."""
    cells = [[what, against, f"**{ratio_text(ratio)}**", target] for what, against, ratio, target in rows]
    publish("costs", command, ["What", "Against", "It takes", "Target"], cells)


if __name__ == "__main__":
    for peer in PEERS:
        peer_python(peer)
    from fedward.tasks.backbones import fetch_weights

    fetch_weights("resnet50")  # so that all the rest runs without a network
