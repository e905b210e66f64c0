"""EEG features against mne-features: agreement and speed on one core, and memory on 1 and 24 hours.

With FEDWARD_TEST_DATA it compares on the real CHB-MIT clips, and otherwise on noise.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import edfio
import numpy as np
from common import HERE, peer_python, publish_cost, publish_speed, race

from fedward.tasks.seizure.columns import RATE, WINDOW
from fedward.tasks.seizure.extraction import Filters, extract_stretch, stretches_of
from fedward.tasks.seizure.features import extract
from fedward.tasks.seizure.montage import PAIRS, choose_channels
from fedward.tasks.seizure.recordings import Recording

# Runs the command line, and prints its peak memory in kB.
MEASURED = """import atexit, re
atexit.register(lambda: print(re.search(r"VmHWM:.*?([0-9]+)", open("/proc/self/status").read())[1]))
import fedward.__main__"""


def compared_windows() -> np.ndarray:
    if "FEDWARD_TEST_DATA" not in os.environ:
        return np.random.default_rng(0).normal(0, 30, (12, len(PAIRS), WINDOW))
    clips = sorted(Path(os.environ["FEDWARD_TEST_DATA"], "eeg", "chbmit-clips").glob("*.npy"))
    return np.stack([np.load(clip)[:, start : start + WINDOW] for clip in clips for start in (0, WINDOW)])


def write_recording(path: Path, hours: int) -> Path:
    """One hour of noise on the 18 standard pairs, repeated."""
    rng = np.random.default_rng(0)
    signals = [
        edfio.EdfSignal(rng.normal(0, 30, 3600 * RATE), RATE, label="-".join(pair), physical_dimension="uV")
        for pair in PAIRS
    ]
    content, header = edfio.Edf(signals).to_bytes(), 256 * (len(PAIRS) + 1)
    path.parent.mkdir()
    with path.open("wb") as file:
        file.write(content[:236] + str(3600 * hours).ljust(8).encode() + content[244:header])
        file.writelines([content[header:]] * hours)
    return path


def compare(folder: Path, recording: Recording) -> None:
    windows, python = compared_windows(), peer_python("mne-features")
    np.save(folder / "in.npy", windows)
    command = [python, HERE / "peers" / "reference_features.py", folder / "in.npy", folder / "out.npy"]
    peer = min(float(subprocess.run(command, capture_output=True, check=True).stdout) for _ in range(3))
    rows, expected = windows.reshape(-1, WINDOW), np.load(folder / "out.npy").reshape(-1, 53)
    error = np.abs(extract(rows) - expected) / (np.abs(expected) + 0.01 * expected.std(0))
    survey = recording.open().survey()
    stretch = next(stretches_of(recording, choose_channels(survey.signals, None, 0)[0], survey.pieces))
    filters = Filters(0.5, 70, (50, 60))
    ours = race({"features": lambda: extract(rows), "all": lambda: extract_stretch(stretch, filters)})
    theirs, agreement = 20 * peer / windows.shape[1], f"{expected.size:,} values agree to {error.max():.1e}"
    whole = 20 * ours["all"] / stretch.windows / len(stretch.channels)
    publish_speed(
        "eeg_features.py",
        [
            (
                "EEG features of a 20-channel window, on one core",
                "mne-features",
                theirs,
                20 * ours["features"] / len(rows),
                "",
                agreement,
            ),
            ("The same, and ours also reads, filters and checks", "mne-features", theirs, whole, "", ""),
        ],
    )


def peak_megabytes(path: Path) -> float:
    path.with_suffix(".yaml").write_text("path: .\nunlisted_seizure_free: true\n")
    command = [
        sys.executable,
        "-c",
        MEASURED,
        "data",
        "check",
        "seizure",
        path.with_suffix(".yaml"),
    ]
    environment = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
    done = subprocess.run(
        command, capture_output=True, check=True, env=environment | {"FEDWARD_CACHE": f"{path.parent}.cache"}
    )
    return int(done.stdout.split()[-1]) / 1024


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        hour, day = (write_recording(Path(temporary, str(hours), "r.edf"), hours) for hours in (1, 24))
        compare(Path(temporary), Recording(hour))
        short, long = peak_megabytes(hour), peak_megabytes(day)
        what = "The peak memory of `data check` on a 24-hour recording"
        publish_cost("eeg_features.py", [(what, f"A one-hour one, at {short:.0f} MB", long / short, "")])
