"""A job's settings cannot make a read fail, and one patient's files cannot change another's records."""

import shutil

import pytest

from eeg import SHORT, labels_of, write_edf
from fedward.core.errors import UserError
from fedward.tasks.seizure.edf import EdfFile
from layouts import write


def test_a_damaged_stretch_is_listed_whatever_the_margin(make_site, monkeypatch):
    site, read = make_site("seizure table"), EdfFile.read
    write_edf(site.folder / "p02" / "night.edf", 660)
    write(site.folder / "seizures.csv", "file,onset,end\np02/night.edf,500,510\n")

    def read_up_to_the_damage(file, start, stop):
        if stop > 630:
            raise OSError(5, "Input/output error")
        return read(file, start, stop)

    monkeypatch.setattr(EdfFile, "read", read_up_to_the_damage)
    for margin in (1, 60):
        dataset = site.read(**SHORT | {"interictal_margin_minutes": margin})
        assert [record.patient for record in dataset.records] == ["p01", "p02", "p03"]
        assert dataset.skipped == {
            "left out: a stretch cannot be decoded ([Errno 5] Input/output error)": ["night.edf from minute 10"]
        }
    monkeypatch.setattr(EdfFile, "read", read)
    assert len(site.read(**SHORT).records) == 4, "a failure is not cached"


@pytest.mark.parametrize("damaged", ["p02-PA4-1_aligned/frame_det_00_000002.bmp", "p02-PA4-1.csv"])
def test_a_damaged_biovid_clip_is_listed_whichever_frames_and_classes_a_job_takes(damaged, make_site):
    site = make_site("openface")
    write(site.folder / damaged, "damaged")
    assert site.patients(biovid_pain=["pa3"]) == []
    assert {"p01", "p03"} <= set(site.patients(biovid_frames=[1, 1]))
    dataset = site.read()
    assert [record.patient for record in dataset.records] == ["p01", "p03"]
    assert [names for reason, names in dataset.skipped.items() if "cannot be decoded" in reason] == [["p02-PA4-1.csv"]]


def test_a_file_that_a_plugins_setting_breaks_is_listed(make_site):
    site = make_site("beats")
    write(site.folder / "p02.txt", "1 2 nan")
    assert site.patients(length=2) == ["p01", "p02", "p03"]
    dataset = site.read(length=3)
    assert (len(dataset.records), list(dataset.skipped.values())) == (2, [["p02.txt"]])


def test_one_patients_seizure_note_does_not_label_anothers_recording(make_site):
    site = make_site("seizure table")
    (site.folder / "seizures.csv").unlink()
    write_edf(site.folder / "p01" / "night.edf", 10, notes=[])
    assert site.patients(**SHORT) == []
    write_edf(site.folder / "p02" / "night.edf", 30, notes=[(20, 5, "Seizure")])
    assert site.patients(**SHORT) == ["p02"]


def test_a_stray_table_in_one_patients_folder_leaves_only_them_out(make_site):
    site = make_site("seizure table")
    write(site.folder / "seizures.csv", "file,onset,end\n")
    write(site.folder / "p02" / "notes.csv", "when,what\n")
    dataset = site.read()
    assert ([record.patient for record in dataset.records], labels_of(dataset)) == (["p01", "p03"], ["00", "00"])


def test_unbc_patients_whose_sequences_share_a_name_keep_their_labels(make_site):
    site = make_site("unbc")
    for sequence in [*site.folder.glob("Images/*/*"), *site.folder.glob("Frame_Labels/PSPI/*/*")]:
        sequence.rename(sequence.with_name("t1"))
    write(site.folder / "Frame_Labels/PSPI/p03/t1/1_facs.txt", "0")
    assert [record.classes.tolist() for record in site.read().records] == [[1], [1], [0]]
    shutil.rmtree(site.folder / "Images")
    write(site.folder / "t1.csv", "")
    (site.folder / "t1_aligned").mkdir()
    with pytest.raises(UserError, match="fits a sequence of each of p01, p02, p03"):
        site.read()
