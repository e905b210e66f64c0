from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eeg import SHORT, labels_of, read_site, write_edf
from fedward.core.errors import UserError
from fedward.core.files import visible_files
from fedward.tasks import parse_job
from fedward.tasks.seizure.annotations import annotated_seizures
from fedward.tasks.seizure.inventory import spans_by_patient
from fedward.tasks.seizure.job import SeizureSource
from fedward.tasks.seizure.lists import read_lists
from fedward.tasks.seizure.survey import Annotation
from fedward.tasks.seizure.text_lists import read_chbmit, read_siena
from fedward.tasks.seizure.timeline import Span, Timeline
from helpers import read_data

JOB = parse_job({"task": "seizure", **SHORT})
# Two files of three minutes, across midnight and 10 s apart, with a seizure from 20 to 30 s of the second.
FIRST, SECOND = 7100, 7290
EXPECTED = ["0" * 18 + "." * 12 + "1" * 6, "1" * 4 + "." * 26 + "0" * 6]
SUMMARY = """Data Sampling Rate: 256 Hz
File Name: x_1.edf
File Start Time: 23:58:20
File End Time: 24:01:20
Number of Seizures in File: 0

File Name: x_2+.edf
File Start Time: 00:01:30
File End Time: 0:04:30
Number of Seizures in File: 1
Seizure 1 Start Time:  20 seconds
Seizure 2 End Time: 30 seconds
"""
TUSZ = "# version = csv_v1.0.0\n#\nchannel,start_time,stop_time,label,confidence\nTERM,{},1.0\n"
LISTS = {
    "chbmit": (("x/x_1.edf", "x/x_2+.edf"), {"x/x-summary.txt": SUMMARY}),
    "bids": (
        ("sub-x/eeg/sub-x_run-1_eeg.edf", "sub-x/eeg/sub-x_run-2_eeg.edf"),
        {
            "sub-x/eeg/sub-x_run-2_events.tsv": "\ufeffonset\tduration\teventType\n5\tn/a\timpd\n20\t10\tsz_foc\n",
            "sub-x/sub-x_scans.tsv": "filename\tacq_time\neeg/sub-x_run-2_eeg.edf\t1990-01-02T00:01:30Z\n"
            "eeg/sub-x_run-1_eeg.edf\t1990-01-01T23:58:20.000000Z\n",
        },
    ),
    "tusz": (
        ("train/x/s1/x_s001_t000.edf", "train/x/s1/x_s001_t001.edf"),
        {
            "train/x/s1/x_s001_t000.csv_bi": TUSZ.format("0,180,bckg"),
            "train/x/s1/x_s001_t001.csv_bi": TUSZ.format("20,30,seiz"),
        },
    ),
    "table": (("x/a.edf", "x/b.EDF"), {"seizures.csv": "Ward 4\nFile;Onset;End\n\nb.edf;20,0;30\n"}),
    "flat table": (("a.edf", "b.edf"), {"s.csv": "patient,file,onset,duration\nX,a,,\nx,b,20,10\nx,b,22,8\n"}),
}


def write_site(folder, kind, starts=(FIRST, SECOND)):
    names, lists = LISTS[kind]
    for name, after in zip(names, starts, strict=True):
        write_edf(folder / name, 180, after)
    for name, text in lists.items():
        (folder / name).write_text(text)


@pytest.mark.parametrize("kind", LISTS)
def test_each_kind_of_list_labels_across_files(kind, tmp_path):
    write_site(tmp_path, kind)
    dataset = read_site(tmp_path)
    assert (sorted(labels_of(dataset)), dataset.skipped) == (EXPECTED, {})
    row = {"hours": 0.1, "seizures": 1, "interictal": 24, "preictal": 10, "unlabelled": 38}
    assert dataset.details["by_patient"] == {"x": row}


@pytest.mark.parametrize("kind", ["chbmit", "bids"])
@pytest.mark.parametrize("starts", [(None, None), (0, 0)])
def test_a_lists_times_stand_in_for_anonymised_headers(kind, starts, tmp_path):
    write_site(tmp_path, kind, starts)
    assert sorted(labels_of(read_site(tmp_path))) == EXPECTED


@pytest.mark.parametrize("notes", [[(20, 10, "Seizure")], [(20, None, "sz onset"), (30, None, "SZ END")]])
def test_annotations_label_across_files(notes, tmp_path):
    write_edf(tmp_path / "x/a.edf", 180, FIRST, notes=[(9, None, "eyes closed")])
    write_edf(tmp_path / "x/b.edf", 180, SECOND, notes=notes)
    assert labels_of(read_site(tmp_path)) == EXPECTED


def test_bids_dates_in_other_spellings_are_read_unless_ambiguous(tmp_path):
    write_site(tmp_path, "bids", (None, None))
    scans = tmp_path / "sub-x/sub-x_scans.tsv"
    scans.write_text(scans.read_text().replace("1990-01-02T00:01:30Z", "2 Jan 1990 00:01:30"))
    assert labels_of(read_site(tmp_path)) == EXPECTED
    scans.write_text(scans.read_text().replace("2 Jan 1990", "02/01/1990"))
    with pytest.raises(UserError, match="line 2: '02/01/1990 00:01:30' is not a sure date"):
        read_site(tmp_path)


def test_headers_show_a_day_that_a_list_of_clock_times_hides(tmp_path):
    write_site(tmp_path, "chbmit", (FIRST, SECOND + 86_400))
    assert labels_of(read_site(tmp_path)) == ["0" * 36, EXPECTED[1]]


@pytest.mark.parametrize(
    ("kind", "starts", "reason"),
    [
        ("table", (None, None), "its start is unknown"),
        ("table", (0, 0), "overlaps another"),
        ("chbmit", (FIRST, SECOND + 600), "header and its list disagree"),
    ],
)
def test_without_sure_times_only_sure_labels_remain(kind, starts, reason, tmp_path):
    write_site(tmp_path, kind, starts)
    dataset = read_site(tmp_path)
    # The other file may have ended just before this one, 150 s after its seizure, or begun just after, 20 s before it.
    assert labels_of(dataset) == ["0" * 16 + "." * 20, EXPECTED[1]]
    assert any(reason in key for key in dataset.skipped)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (" 20 seconds", "2O seconds", "'2O seconds' is not a number"),
        ("in File: 1", "in File: 2", "counts 2 seizures and times 1"),
        ("30 seconds", "10 seconds", "ends before it starts"),
        (" 20 seconds", "2000 seconds", "starts outside it"),
        (SUMMARY[SUMMARY.index("\nFile Name: x_2") :], "", "no seizure list covers it"),
    ],
)
def test_a_doubtful_recording_is_left_out_with_the_time_around_it(old, new, reason, tmp_path):
    write_site(tmp_path, "chbmit")
    (tmp_path / "x/x-summary.txt").write_text(SUMMARY.replace(old, new))
    dataset = read_site(tmp_path)
    assert labels_of(dataset) == ["0" * 14 + "." * 22]
    assert [names for key, names in dataset.skipped.items() if reason in key] == [["x_2+.edf"]]


def test_an_absent_files_seizure_still_counts(tmp_path):
    write_site(tmp_path, "chbmit")
    (tmp_path / "x/x_2+.edf").unlink()
    assert labels_of(read_site(tmp_path)) == EXPECTED[:1]


def test_siena_crosses_midnight_and_ignores_the_shared_date(tmp_path):
    write_edf(tmp_path / "PN1/PN1-1.edf", 180, FIRST)
    write_edf(tmp_path / "PN1/PN1-2.edf", 180, FIRST - 190)
    entry = "File name: PN1-{}.edf\nRegistration start time: {}\nSeizure start time: {}\nSeizure end time: {}\n"
    text = entry.format(1, "23.58.20", "00.00.50", "00.00.55") + entry.format(2, "23.55.10", "23.5 6.00", "23.57.00")
    (tmp_path / "PN1/Seizures-list-PN1.txt").write_text(text)
    dataset = read_site(tmp_path)
    assert labels_of(dataset) == ["." * 18 + "1" * 12 + "." * 6]
    assert any("'23.5 6.00' is not a time of day" in reason for reason in dataset.skipped)


def test_two_ids_can_be_one_person(tmp_path):
    write_edf(tmp_path / "007/a.edf", 180, FIRST)
    write_edf(tmp_path / "7/b.edf", 180, SECOND)
    (tmp_path / "list.csv").write_text("file,onset,end\n7/b.edf,20,30\n")
    assert labels_of(read_site(tmp_path))[0] == "0" * 36
    dataset = read_site(tmp_path, "same_person: [[007, 7]]")
    assert (labels_of(dataset), dataset.describe()["patients"]) == (EXPECTED, 1)
    with pytest.raises(UserError, match="same_person names 07"):
        read_site(tmp_path, "same_person: [[07, 7]]")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,onset,end\nc.edf,1,2\n", "c.edf, which is not among the recordings"),
        ("file,onset,end\nb.edf,0:20,0:30\n", "line 2: '0:20' in column 'onset'"),
        ("file,onset\nb.edf,20\n", "no column 'end'"),
    ],
)
def test_faults_in_a_table_of_seizures(text, message, tmp_path):
    write_site(tmp_path, "table")
    (tmp_path / "seizures.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_site(tmp_path)


def patients_of(folder, options=""):
    return {
        name: row["interictal"] + row["preictal"]
        for name, row in read_site(folder, options).details["by_patient"].items()
    }


def test_an_unlisted_recording_never_gives_its_patient_a_second_id(tmp_path):
    for name, after in (
        ("edf/a.edf", 0),
        ("edf/b.edf", 0),
        ("edf/quiet.edf", 900),
        ("patient_03/1/c.edf", 0),
        ("patient_03/2/d.edf", 9000),
    ):
        write_edf(tmp_path / name, 20, after)
    (tmp_path / "s.csv").write_text("file,patient,onset,end\na,01,0,0\nb,02,,\nc,03,,\n")
    assert patients_of(tmp_path) == {"01": 4, "02": 4, "03": 8}
    assert any(
        "whose it is" in reason and names == ["quiet.edf"] for reason, names in read_site(tmp_path).skipped.items()
    )


def test_nested_folders_need_the_site_to_say_which_is_the_patient(tmp_path):
    for index, folder in enumerate(("2021/p1", "2021/p2", "2022/p1")):
        write_edf(tmp_path / folder / f"{index}.edf", 20, 900 * index)
    with pytest.raises(UserError, match="Set patient_depth"):
        read_site(tmp_path, "unlisted_seizure_free: true")
    assert patients_of(tmp_path, "unlisted_seizure_free: true\npatient_depth: 2") == {"p1": 8, "p2": 4}


def test_a_table_does_not_vouch_for_other_patients_beside_one_that_was_not_understood(tmp_path):
    write_site(tmp_path, "table")
    write_edf(tmp_path / "y/c.edf", 20)
    (tmp_path / "y/report.txt").write_bytes("Müller".encode("cp1252"))
    assert patients_of(tmp_path) == {"x": 34, "y": 4}
    (tmp_path / "y/events.csv").write_text("Recording,Beginn,Ende\nc.edf,5,9\n")
    assert patients_of(tmp_path) == {"x": 34, "y": 0}


def test_other_events_in_a_table_are_no_seizures(tmp_path):
    write_site(tmp_path, "table")
    (tmp_path / "seizures.csv").write_text(
        "file,onset,end,type\nx/../x/b.edf,20,30,Focal seizure\na.edf,10,11,artifact\n"
    )
    dataset = read_site(tmp_path)
    assert (dataset.details["seizures"], labels_of(dataset)[0]) == (1, "." * 30 + "1" * 6)
    (tmp_path / "seizures.csv").write_text("file,onset,end,type\nb.edf,20,30,FIAS\na.edf,10,11,blink\n")
    with pytest.raises(UserError, match="unclear which rows are seizures"):
        read_site(tmp_path)


def test_a_clips_seizure_is_not_quiet_time_in_the_recording_it_came_from(tmp_path):
    write_edf(tmp_path / "x/long.edf", 900, 0, notes=[])
    write_edf(tmp_path / "x/clip.edf", 60, 420, notes=[(30, 10, "Seizure")])
    assert labels_of(read_site(tmp_path))[1][66:116] == "." * 50


def test_a_second_onset_is_the_same_seizure_and_open_ones_stay_apart():
    texts = {10: "EEG seizure onset", 18: "Clinical seizure onset", 60: "Seizure end", 900: "sz", 2000: "sz"}
    assert annotated_seizures([Annotation(at, 0, text) for at, text in texts.items()]) == (
        [(10, 60), (900, None), (2000, None)],
        [],
    )


def test_other_settings_do_not_clear_features_that_are_in_use(tmp_path):
    write_site(tmp_path, "table")
    dataset = read_site(tmp_path)
    assert len(read_site(tmp_path, preictal_minutes=0.1, interictal_margin_minutes=99).records) == 1
    assert all(record.entry.path.exists() for record in dataset.records)


def test_a_manifest_labels_whole_clips(tmp_path):
    for name in "ab":
        write_edf(tmp_path / f"{name}.edf", 10)
    (tmp_path / "clips.csv").write_text("path,patient,label\na.edf,1,Preictal\nb.edf,1,0\n")
    assert labels_of(read_data("seizure", tmp_path / "clips.csv")) == ["11", "00"]


def test_an_unclear_note_is_no_seizure_and_no_quiet_time():
    notes = [Annotation(10, 0, "possible seizure?"), Annotation(50, 0, "Seizure start"), Annotation(60, 0, "resize")]
    assert annotated_seizures(notes) == ([(50, None)], [(10, 10)])


@given(
    st.lists(
        st.tuples(st.integers(0, 200), st.integers(20, 300), st.floats(0, 0.9), st.booleans(), st.booleans()),
        min_size=1,
    )
)
def test_hiding_when_files_began_never_changes_a_label(files):
    known, hidden, start = [], [], 0
    for index, (gap, seconds, position, has_seizure, is_hidden) in enumerate(files):
        seizures = [(position * seconds, (position + 0.1) * seconds)] * has_seizure
        known.append(Span(Path(str(index)), seconds, seizures, header_start=(start := start + gap)))
        hidden.append(Span(Path(str(index)), seconds, seizures, header_start=None if is_hidden else start))
        start += seconds
    full, partial = (Timeline(spans, JOB, defaultdict(list)) for spans in (known, hidden))
    for span in known:
        truth, labels = (line.label(span.path, np.arange(0, span.seconds - 4, 5))[0] for line in (full, partial))
        assert (labels == truth)[labels >= 0].all()


def test_the_real_chbmit_lists_hold_131_seizures(real_data):
    paths = sorted((real_data / "eeg/chbmit-summaries").iterdir())
    listings = [listing for path in paths for listing in read_chbmit(path, path.name[:5])]
    assert (len(paths), sum(len(listing.seizures) for listing in listings)) == (16, 131)
    assert not any(listing.doubt for listing in listings)
    facts = read_data("seizure", real_data / "eeg/chbmit-summaries").details
    assert (facts["seizures"], facts["by_patient"]["chb01"]["seizures"], "chb21" in facts["by_patient"]) == (
        131,
        11,
        False,
    )


@pytest.mark.parametrize(("patient", "files"), [("chb01", 42), ("chb12", 24)])
def test_real_timelines_agree_with_their_bids_versions(patient, files, real_data):
    def timeline(root, paths):
        spans = spans_by_patient({}, read_lists(paths, []), SeizureSource(path=root), defaultdict(list))[patient]
        places = Timeline(spans, JOB, defaultdict(list)).places
        assert len({place.clock for place in places.values()}) == 1
        origin = min(place.start for place in places.values())
        return sorted((places[span.path].start - origin, round(span.seconds), span.seizures) for span in spans)

    lists, bids = real_data / "eeg/chbmit-summaries", real_data / f"eeg/chbmit-bids/sub-{patient}"
    from_list = timeline(lists, [lists / f"{patient}-summary.txt"])
    assert from_list == timeline(bids, visible_files(bids))
    assert len(from_list) == files


def test_the_real_siena_and_szcore_lists(real_data):
    listings = read_siena(real_data / "eeg/siena/PN00/Seizures-list-PN00.txt", "PN00")
    assert [listing.seizures[0].onset for listing in listings] == [1143, 1220, 765, 1006, 904]
    skipped = read_data("seizure", real_data / "eeg/siena").skipped
    assert skipped["a seizure ends after the recording; only its onset is trusted"] == ["PN00-3.edf"]
    assert read_data("seizure", real_data / "eeg/szcore-bids").details["seizures"] == 4
