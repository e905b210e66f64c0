"""Telling what kind of EEG data a site has."""

from collections.abc import Callable
from pathlib import Path

from fedward.core.errors import UserError, some_of
from fedward.core.files import visible_entries, visible_files
from fedward.core.tables import column_name, has_columns
from fedward.tasks.cache import Cache
from fedward.tasks.data import Dataset
from fedward.tasks.manifest import MANIFEST_ALIASES, find_manifest
from fedward.tasks.seizure.feature_tables import is_feature_table, read_feature_tables
from fedward.tasks.seizure.job import SeizureJob, SeizureSource
from fedward.tasks.seizure.lists import TABLE_SUFFIXES, Lists, is_list, is_seizure_table, read_lists
from fedward.tasks.seizure.people import withdraw_together
from fedward.tasks.seizure.raw import read_recordings
from fedward.tasks.seizure.recordings import RECORDING_SUFFIXES, is_recording
from fedward.tasks.seizure.table_lists import read_clips
from fedward.tasks.snapshot import active_snapshot, scan_tree
from fedward.tasks.withdrawal.lists import is_withdrawal_list
from fedward.tasks.withdrawal.patients import active_withdrawals

NOT_SOURCE_DATA = ("derivatives", "sourcedata")  # in BIDS, second copies of the recordings
_SUFFIXES = (*RECORDING_SUFFIXES, *TABLE_SUFFIXES, ".xlsm", ".txt", ".csv_bi", "_eeg.json")


def read_eeg(source: SeizureSource, job: SeizureJob, cache: Cache) -> Dataset:
    withdraw_together(source)
    dataset = _read(source, job, cache)
    if job.features and dataset.columns != job.features:
        differing = sorted(set(job.features) ^ set(dataset.columns)) or ["their order"]
        raise UserError(f"The columns of {source.path} differ from the model's in: {some_of(differing, 20)}.")
    return dataset


def _lists_clips(path: Path, source: SeizureSource) -> bool:
    """A feature table may name each row's file too, in a column that the site has us ignore."""
    if any(MANIFEST_ALIASES.get(name, name) == "path" for name in map(column_name, source.ignore_columns)):
        return False
    return has_columns(path, ["path", "patient", "label"], MANIFEST_ALIASES) and not is_seizure_table(path)


def _watch(find: Callable[[Path], set[str]], path: Path) -> None:
    """Watch the recordings and lists that a source of one file draws in."""
    snapshot = active_snapshot()
    snapshot.watch(snapshot.search(find, path))


def _eeg_files_beside(recording: Path) -> set[str]:
    return {str(file) for file in visible_entries(recording.parent) if file.name.lower().endswith(_SUFFIXES)}


def _eeg_files_below(seizure_list: Path) -> set[str]:
    return {file for file in scan_tree(seizure_list.parent).files if file.lower().endswith(_SUFFIXES)}


def _read(source: SeizureSource, job: SeizureJob, cache: Cache) -> Dataset:
    path, withdrawals = source.path, active_withdrawals()
    if path.is_file() and is_recording(path):
        _watch(_eeg_files_beside, path)
        beside = [file for file in visible_entries(path.parent) if not is_withdrawal_list(file.name)]
        lists = read_lists(beside, [file for file in beside if is_recording(file)])
        return read_recordings([path], lists, source, job, cache)
    if path.is_file() and path.suffix.lower() in (".parquet", ".npz"):
        return read_feature_tables([path], source, cache)
    if (manifest := find_manifest(path)) and _lists_clips(manifest, source):
        clips = read_clips(manifest)
        return read_recordings([clip.path for clip in clips], Lists(clips), source, job, cache)
    if path.is_file() and not is_list(path):
        return read_feature_tables([path], source, cache)
    if path.is_file():
        _watch(_eeg_files_below, path)
    files = visible_files(source.folder, lambda name: name in NOT_SOURCE_DATA or withdrawals.skips_folder(name))
    files = [file for file in files if not is_withdrawal_list(file.name)]
    recordings = [file for file in files if is_recording(file)]
    lists = read_lists(files, recordings, None if path.is_dir() else path)
    if recordings or lists.listings:
        return read_recordings(recordings, lists, source, job, cache)
    if tables := [file for file in files if is_feature_table(file)]:
        return read_feature_tables(tables, source, cache)
    raise UserError(
        f"{path} holds no EEG data. Expected recordings (EDF, BDF, BrainVision …) with their seizure lists, "
        "or a feature table with the columns patient and label."
    )
