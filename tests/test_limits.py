"""What is past a stated limit is refused without being loaded."""

import os
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import polars as pl

CAPPED = """
import resource, sys
from pathlib import Path
import psutil
from fedward.core.errors import UserError
from fedward.core.model_file import read_model
from fedward.core.settings import read_yaml
from fedward.core.tables import read_table
from fedward.tasks.images import read_rgb
from fedward.tasks.seizure.feature_tables import read_unlabelled
read_unlabelled(Path(sys.argv[1]), ["x"])
cap = psutil.Process().memory_info().data + 400 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
readers = {".png": read_rgb, ".yaml": read_yaml, ".safetensors": read_model}
for path in map(Path, sys.argv[2:]):
    try:
        readers.get(path.suffix, lambda path: read_unlabelled(path, ["x"]))(path)
    except UserError as error:
        print(error)
"""


def png(side):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(99))) + chunk(b"IEND", b"")


def test_each_limit_refuses_within_400_megabytes(tmp_path):
    contents = {
        "large.png": (png(12_000), "limit of 64 megapixels"),
        "huge.png": (png(100_000), "limit of 64 megapixels"),
        "deep.yaml": (b"a: " + b"[" * 200_000, "limit of 16 levels"),
        "aliases.yaml": (b"a: &a [1, 1]\nb: [*a, *a]", "alias"),
        "long.yaml": (b"#" * 2**21, "limit of 1,048,576 bytes"),
        "wide.csv": (b"x," + b",".join(b"c%d" % n for n in range(20_000)), "limit is 10,000"),
        "long.csv": (b"x\n", "limit of 8 GiB"),
        "boast.safetensors": (struct.pack("<Q", 2**40) + b"{}", "damaged"),
        "packed.xlsx": (b"", "limit of 1 GiB"),
        "packed.npz": (b"", "limit of 8 GiB"),
    }
    for name, (content, _) in contents.items():
        (tmp_path / name).write_bytes(content)
    os.truncate(tmp_path / "long.csv", 9 * 2**30)
    for name in ("packed.xlsx", "packed.npz"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("x.npy", "")
            archive.filelist[0].file_size = 9 * 2**30
    pl.DataFrame({"x": np.zeros(3)}).write_parquet(tmp_path / "fine.parquet")
    done = subprocess.run([sys.executable, "-c", CAPPED, "fine.parquet", *contents], cwd=tmp_path, capture_output=True)
    assert done.stderr == b""
    for line, (name, (_, message)) in zip(done.stdout.decode().splitlines(), contents.items(), strict=True):
        assert line.startswith(name)
        assert message in line
