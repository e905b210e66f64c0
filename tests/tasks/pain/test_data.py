import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faces import SIZE, portrait
from fedward.core.errors import UserError
from fedward.site.datasets import dataset_folder
from fedward.site.settings import read_source
from fedward.tasks.pain.synthetic import write_video
from fedward.tasks.pain.unbc import pspi_of_action_units
from helpers import read_data, save_image

HEADER = "frame, face_id, timestamp, confidence, success\n"


def read(path, **changes):
    return read_data("pain", path, **{"image_size": 32} | changes)


def labels(dataset):
    return [record.labels.tolist() for record in dataset.records]


@pytest.fixture
def unbc(pain_sites, tmp_path):
    """Two of the synthetic site's patients."""
    others = shutil.ignore_patterns(*(f"{number:03}-*" for number in range(3, 13)))
    return shutil.copytree(pain_sites["site-1"], tmp_path / "unbc", ignore=others)


def write_clip(folder, name, frames=6, picture=portrait):
    path = folder / "video" / name.split("-")[0] / f"{name}.mp4"
    write_video(path, (picture(seed) for seed in [0] * frames), SIZE)
    return path


def write_openface(folder, name, rows, header=HEADER):
    """`rows` are the frame, slot, confidence, success and whether its crop is black."""
    for frame, slot, _, _, black in rows:
        crop = portrait(slot, size=(112, 112), eyes=(33 + 31j, 79 + 31j)) * (not black)
        save_image(folder / f"{name}_aligned" / f"frame_det_{slot:02}_{frame:06}.bmp", crop)
    lines = [f"{frame}, {slot}, 0.0, {sure}, {success}\n" for frame, slot, sure, success, _ in rows]
    (folder / f"{name}.csv").write_text(header + "".join(lines))


@given(st.dictionaries(st.sampled_from([4, 6, 7, 9, 10, 12, 25, 43]), st.integers(0, 5)))
def test_pspi_is_prkachin_and_solomons_sum(units):
    au = dict.fromkeys(range(44), 0) | units
    expected = au[4] + max(au[6], au[7]) + max(au[9], au[10]) + (43 in units)
    assert pspi_of_action_units(np.array(list(units.items()), float).reshape(-1, 2)) == expected


def test_unbc_reads_the_same_from_facs_files_most_of_which_are_empty(unbc):
    expected = labels(read(unbc))
    assert expected == [[0] * 15 + [1] * 5] * 4
    (unbc / "Frame_Labels/FACS/001-sy001/sy001t1aaaff/sy001t1aaaff001_facs.txt").write_text("4.3e+01 0 0 0\n")
    assert labels(read(unbc)) == expected, "the PSPI files come first"
    shutil.rmtree(unbc / "Frame_Labels" / "PSPI")
    assert sum(not file.stat().st_size for file in unbc.glob("Frame_Labels/FACS/*/*/*")) == 59
    assert labels(read(unbc)) == [[1, *expected[0][1:]], *expected[1:]]
    assert not np.any(labels(read(unbc, pain_above_pspi=5)))


def test_unbc_nested_twice_without_landmarks_and_with_a_label_missing(unbc):
    (unbc / "Images").rename(unbc / "inner")
    (unbc / "Images").mkdir()
    (unbc / "inner").rename(unbc / "Images" / "Images")
    shutil.rmtree(unbc / "AAM_landmarks")
    for file in unbc.glob("Frame_Labels/*/*/*/sy002t2aaaff020_facs.txt"):
        file.unlink()
    dataset = read(unbc)
    assert (dataset.describe()["samples"], dataset.records[0].patient) == (79, "001-sy001")
    assert dataset.skipped == {"frame without a label file": ["sy002t2aaaff020.png"]}


@pytest.mark.parametrize("text", ["", "17\n", "pain\n"])
def test_a_bad_pspi_file_is_named(text, unbc):
    (unbc / "Frame_Labels/PSPI/001-sy001/sy001t1aaaff/sy001t1aaaff003_facs.txt").write_text(text)
    with pytest.raises(UserError, match=r"sy001t1aaaff003_facs\.txt must hold"):
        read(unbc)


@pytest.mark.parametrize("in_file", [False, True])
def test_withdrawn_patients_leave_the_data_and_the_cache(in_file, unbc):
    cache = dataset_folder(Path(os.environ["FEDWARD_CACHE"]), "pain", read_source("pain", unbc))
    theirs = [
        r.entry.path for side in (32, 40) for r in read(unbc, image_size=side).records if r.patient == "002-sy002"
    ]
    (unbc / "site.yaml").write_text("path: .\n" + ("" if in_file else "withdrawn: [002]"))
    (unbc / "withdrawn.txt").write_text("\ufeffSY002\r\n\r\n" if in_file else "")
    assert {record.patient for record in read(unbc / "site.yaml").records} == {"001-sy001"}
    assert (len(theirs), any(path.exists() for path in theirs), len(list(cache.glob("*/*")))) == (4, False, 4)
    (unbc / "withdrawn.txt").write_text("1\n")
    with pytest.raises(UserError, match="withdrawn patients 1 are not among"):
        read(unbc)


def test_a_withdrawn_patient_whose_files_are_gone_leaves_the_cache_however_the_data_was_named(tmp_path):
    files = [save_image(tmp_path / f"{name}.png", portrait(seed)) for seed, name in enumerate("ab")]
    (tmp_path / "manifest.csv").write_text("path,patient,label\na.png,a,0\nb.png,B,1\n")
    entries = [record.entry.path for record in read(tmp_path / "manifest.csv").records]
    files[1].unlink()
    (tmp_path / "withdrawn.txt").write_text("b")
    assert (len(read(tmp_path).records), [path.exists() for path in entries]) == (1, [True, False])


def test_biovid_takes_the_studys_classes_frames_and_subjects(tmp_path):
    for name in ("a_w_21-BL1-081", "a_w_21-PA1-001", "a_w_21-PA3-002", "082315_w_60-PA4-003"):
        write_clip(tmp_path, name, 138 if "BL1" in name or "PA3" in name else 3)
    (tmp_path / "samples.csv").write_text("subject_name\tclass_name\tsample_name\nb\tBL1\tb-BL1-001\n")
    dataset = read(tmp_path)
    assert labels(dataset) == [[0] * 51, [1] * 51]
    assert dataset.records[0].entry.facts["numbers"] == list(range(88, 139))
    assert {reason: len(names) for reason, names in dataset.skipped.items()} == {
        "listed in samples.csv, but not there": 1,
        "subject who shows no expression": 1,
        "class that the job does not use": 1,
    }
    everything = read(tmp_path, biovid_exclusions=False, biovid_frames=[2, 3], biovid_no_pain=["BL1", "PA1"])
    assert labels(everything) == [[1, 1], [0, 0], [0, 0], [1, 1]]


@pytest.mark.parametrize("kept", [0, 0.02, 0.7])
def test_a_truncated_video_is_left_out_whole(kept, tmp_path):
    whole, cut = write_clip(tmp_path, "a-BL1-001"), tmp_path / "cut.mp4"
    write_video(cut, (portrait(seed) for seed in range(30)), SIZE)
    cut.write_bytes(cut.read_bytes()[: int(kept * cut.stat().st_size)])
    (tmp_path / "manifest.csv").write_text(f"path,patient,label\n{whole},a,No Pain\ncut.mp4,a,pain\n")
    dataset = read(tmp_path)
    assert (labels(dataset), dataset.skipped) == ([[0] * 6], {"truncated or damaged video": ["cut.mp4"]})


def test_frames_without_one_face_are_counted_for_each_class(tmp_path):
    pictures = [portrait(), np.hstack([portrait()[:, :180]] * 2), np.zeros((50, 50), np.uint8), portrait(1)]
    rows = [f"{save_image(tmp_path / f'{n}.png', p).name},{n},{int(n > 0)}" for n, p in enumerate(pictures)]
    (tmp_path / "manifest.csv").write_text("\n".join(["path,patient,label", *rows]))
    facts = read(tmp_path).describe()
    assert facts["faces"] == {
        "no pain": {"frames": 1, "no_face": 0, "several_faces": 0, "used": 1},
        "pain": {"frames": 3, "no_face": 1, "several_faces": 1, "used": 1},
    }
    assert facts["skipped"]["frames are lost unevenly, which biases the data"] == ["0% of no pain", "67% of pain"]


@pytest.mark.parametrize("header", [HEADER, HEADER.replace(" ", "")])
def test_openface_drops_failed_and_black_frames_and_follows_the_surer_face(header, tmp_path):
    rows = [(1, 0, 0.98, 1, False), (2, 0, 0.1, 0, True), (3, 0, 0.98, 1, True)]
    rows += [(4, 0, 0.6, 1, False), (4, 1, 0.98, 1, False), (5, 0, 0.95, 1, False), (5, 1, 0.98, 1, False)]
    write_openface(tmp_path, "a-PA4-001", [*rows, (6, 1, 0.98, 1, False)], header)
    dataset = read(tmp_path, biovid_frames=[1, 6])
    (record,) = dataset.records
    assert (record.entry.facts["numbers"], record.is_video) == ([1, 4, 6], True)
    assert dataset.details["faces"]["pain"] == {"frames": 6, "no_face": 2, "several_faces": 2, "used": 3}
    np.testing.assert_array_equal(record.pixels()[1], record.pixels()[2])


def test_openface_stills_and_unbc_sequences(unbc, tmp_path):
    save_image(tmp_path / "still" / "a_aligned" / "face_det_000000.bmp", portrait())
    (tmp_path / "still" / "a.csv").write_text("face, confidence, gaze_0_x\n0, 0.975, 0.1\n")
    assert "nothing gives its patient and label" in str(read(tmp_path / "still").skipped)
    (tmp_path / "still" / "manifest.csv").write_text("path,patient,label\na.csv,p,1\n")
    assert [(r.labels.tolist(), r.is_video) for r in read(tmp_path / "still").records] == [([1], False)]
    shutil.rmtree(unbc / "Images")
    write_openface(unbc / "processed", "sy001t1aaaff", [(n, 0, 0.98, int(n != 16), False) for n in range(1, 21)])
    (record,) = read(unbc).records
    assert (record.patient, record.labels.tolist(), record.is_video) == ("001-sy001", [0] * 15 + [1] * 4, False)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.png,1,2", "line 2: the label '2' is none of 0, 1, no pain, pain"),
        ("a.png,,1", "names no patients"),
        ("list.csv,1,1", "is not an image, a video"),
        ("broken.png,1,1", "broken.png is not a readable image"),
    ],
)
def test_faults_in_a_manifest(row, message, tmp_path):
    save_image(tmp_path / "a.png", portrait())
    (tmp_path / "broken.png").write_text("text")
    (tmp_path / "list.csv").write_text(f"path,patient,label\n{row}\n")
    with pytest.raises(UserError, match=message):
        read(tmp_path / "list.csv")
