import os
import pickle
import shutil
from functools import partial
from pathlib import Path

import pytest

from eeg import write_edf
from layouts import LAYOUTS, BeatTask, write


def rewrite(path):
    """Keeps the size and the modification time."""
    status = path.stat()
    path.write_bytes(path.read_bytes())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_goes_stale_when_any_file_changes_or_comes_or_goes(layout, make_site):
    site = make_site(layout)
    files = sorted(filter(Path.is_file, site.folder.rglob("*")))
    for change in (
        lambda: rewrite(files[0]),
        lambda: rewrite(files[-1]),
        lambda: write(site.folder / "withdrawn.txt", "p01"),
        lambda: write(site.folder / "withdrawn.txt", "p02"),
        lambda: shutil.copy(files[-1], files[-1].with_suffix(".bak")),
        files[-1].unlink,
    ):
        dataset = pickle.loads(pickle.dumps(site.read()))
        assert dataset.is_current()
        change()
        assert not dataset.is_current()


@pytest.mark.parametrize(
    ("layout", "source", "touched"),
    [
        ("csv", "features.csv", "features.csv"),
        ("csv", "features.csv", "withdrawn.txt"),
        ("csv", "features.csv", "Withdrawn (1).xlsx"),
        ("csv", "features.csv", "../withdrawn.txt"),
        ("csv", "features.csv", "consent/withdrawn.txt"),
        ("csv", ".", "../withdrawals.csv"),
        ("polyps", "manifest.csv", "masks/p03.png"),
        ("polyps", "manifest.csv", "images/withdrawn.csv"),
        ("clips", "manifest.csv", "p02.edf"),
        ("seizure table", "seizures.csv", "p04/night.edf"),
        ("chbmit", "p01/p01_1.edf", "p01/p01-summary.txt"),
        ("chbmit", "p01/p01_1.edf", "p01/seizures.csv"),
    ],
)
def test_one_file_goes_stale_with_what_it_draws_in(layout, source, touched, make_site):
    site = make_site(layout)
    dataset = site.read(source)
    assert dataset.is_current()
    write(site.folder / touched, "")
    assert not dataset.is_current()


@pytest.mark.parametrize(
    ("layout", "source"),
    [("csv", "features.csv"), ("polyps", "manifest.csv"), ("clips", "manifest.csv"), ("seizure table", "seizures.csv")],
)
def test_one_file_stays_current_in_a_busy_folder(layout, source, make_site):
    site = make_site(layout)
    site.cache = site.folder / "cache"
    dataset = site.read(source)
    for name in ("audit.jsonl", "state/ledger.json", "run/model.safetensors", "../notes.txt"):
        write(site.folder / name, "")
    assert dataset.is_current()


def test_a_cache_inside_the_data_does_not_make_it_stale(make_site):
    site = make_site("polyps")
    site.cache = site.folder / "cache"
    dataset = site.read()
    site.read(image_size=64)
    assert dataset.is_current()


def test_files_that_a_manifest_names_elsewhere_are_watched(make_site, tmp_path):
    site, far = make_site("clips"), write_edf(tmp_path / "archive" / "far.edf", 10)
    write(site.folder / "manifest.csv", f"path,patient,label\n{far},p09,0")
    dataset = site.read()
    write(far.with_name("other.edf"), "")
    assert dataset.is_current()
    rewrite(far)
    assert not dataset.is_current()


def test_a_new_crop_of_a_listed_openface_table_is_noticed(make_site):
    site = make_site("openface")
    dataset = site.read(write(site.folder / "list.csv", "path,patient,label\np01-PA4-1.csv,p01,1"))
    write(site.folder / "p01-PA4-1_aligned" / "frame_det_00_000003.bmp", "")
    assert not dataset.is_current()


@pytest.mark.parametrize("source", [".", "manifest.csv"])
@pytest.mark.parametrize("touched", ["withdrawn.txt", "manifest.csv", "p01.txt"])
def test_a_change_during_the_read_is_noticed(source, touched, make_site, monkeypatch):
    site, decode = make_site("beats"), BeatTask.decode

    def decode_and_change(task, path, job):
        sample = decode(task, path, job)
        (site.folder / touched).touch()
        return sample

    monkeypatch.setattr(BeatTask, "decode", decode_and_change)
    assert not site.read(source).is_current()


def test_the_check_opens_no_file_and_walks_no_unrelated_tree(make_site, monkeypatch):
    def noting(list_folder, folder):
        listed.add(Path(folder))
        return list_folder(folder)

    site, listed = make_site("csv"), set()
    write(site.folder / "withdrawn.txt", "p02")
    write(site.folder / "runs" / "old" / "metrics.json", "")
    dataset = site.read("features.csv")
    with monkeypatch.context() as patch:
        for name in ("scandir", "listdir"):
            patch.setattr(os, name, partial(noting, getattr(os, name)))
        for name in ("builtins.open", "io.open", "os.open"):
            patch.setattr(name, None)
        assert dataset.is_current()
    assert listed == {site.folder, site.folder.parent}
