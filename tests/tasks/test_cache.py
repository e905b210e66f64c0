import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from fedward.core.errors import UserError
from fedward.tasks.cache import Cache, Decoded


@dataclass(frozen=True)
class Item:
    files: tuple[Path]


@pytest.fixture
def prepare(tmp_path):
    """Returns the cached texts of the named files, and the names that had to be decoded."""
    for name in "abc":
        (tmp_path / name).write_text(name)

    def run(names, recipe=None):
        decoded = []

        def decode(item):
            decoded.append(item.files[0].name)
            if (text := item.files[0].read_bytes()) == b"bad":
                raise UserError(f"{item.files[0].name} is bad")
            return Decoded({"text": np.frombuffer(text, np.uint8)}, {})

        entries = Cache(tmp_path / "cache", 2).prepare([Item((tmp_path / n,)) for n in names], decode, recipe or {})
        return "".join(entry.read("text").tobytes().decode() for entry in entries), "".join(sorted(decoded))

    return run


def test_decodes_once_for_each_recipe(prepare):
    assert [prepare("ab"), prepare("abc"), prepare("abc", {"size": 2}), prepare("abc")] == [
        ("ab", "ab"),
        ("abc", "c"),
        ("abc", "abc"),
        ("abc", ""),
    ]


def test_notices_a_change_that_keeps_size_and_date(prepare, tmp_path):
    prepare("abc")
    before = (tmp_path / "b").stat()
    while (tmp_path / "b").stat().st_ctime_ns == before.st_ctime_ns:
        (tmp_path / "b").write_text("x")
    os.utime(tmp_path / "b", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert prepare("abc") == ("axc", "b")


def test_forgets_what_left_the_data_under_every_recipe(prepare, tmp_path):
    prepare("abc", {"size": 2})
    prepare("a")
    assert len(list(tmp_path.glob("cache/*/*"))) == 2


def test_mends_a_damaged_entry(prepare, tmp_path):
    prepare("a")
    next(tmp_path.glob("cache/*/*")).write_bytes(b"\0")
    assert prepare("a") == ("a", "a")


def test_names_every_fault_and_keeps_the_rest(prepare, tmp_path):
    for name in "ac":
        (tmp_path / name).write_text("bad")
    with pytest.raises(UserError, match="a is bad\nc is bad"):
        prepare("abc")
    assert prepare("b") == ("b", "")
