import json
import tracemalloc
from pathlib import Path

import mne
import numpy as np
import pytest

from eeg import labels_of, noise, read_site, seeded_rows, write_edf
from fedward.core.errors import UserError
from fedward.tasks.seizure import raw
from fedward.tasks.seizure.columns import FEATURES
from fedward.tasks.seizure.features import extract
from fedward.tasks.seizure.montage import Signal, choose_channels
from fedward.tasks.seizure.recordings import Recording

QUIET = "unlisted_seizure_free: true\n"


def features_of(folder, options=""):
    return np.concatenate([record.rows()[0] for record in read_site(folder, QUIET + options).records])


def column(features, name):
    return features[:, FEATURES.index(name)]


def test_features_match_mne_features():
    """The file holds mne-features 0.3.2's values, from benchmarks/reference_features.py."""
    expected = json.loads(Path(__file__).with_name("reference_features.json").read_text())
    assert tuple(expected) == FEATURES
    assert len(FEATURES) == 53
    np.testing.assert_allclose(extract(seeded_rows()).T, list(expected.values()), rtol=1e-4)


@pytest.mark.parametrize(
    ("unit", "scale", "options"), [("uv", 1, ""), ("UV", 1, ""), ("mV", 1e-3, ""), ("", 1, "blank_unit: uV")]
)
def test_units_do_not_change_features(unit, scale, options, tmp_path):
    signals = {"FP1-F7": noise(20)}
    write_edf(tmp_path / "a/p/r.edf", signals)
    write_edf(tmp_path / "b/p/r.edf", signals, unit=unit, scale=scale)
    np.testing.assert_allclose(features_of(tmp_path / "b", options), features_of(tmp_path / "a"), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "rate"), [("r.edf", 200), ("r.edf", 250), ("r.edf", 512), ("r.bdf", 400), ("r_raw.fif", 500)]
)
def test_rates_formats_and_references_give_the_same_channel(name, rate, tmp_path):
    def waves(rate):
        time = np.arange(30 * rate) / rate
        return 50 * np.sin(2 * np.pi * 6 * time), 20 * np.sin(2 * np.pi * 21 * time), 200 * np.sin(2 * np.pi * time)

    left, right, _ = waves(256)
    write_edf(tmp_path / "a/p/r.edf", {"F7-T7": left - right})
    left, right, reference = waves(rate)
    signals = {"EEG F7-REF": left - reference, "EEG T3-REF": right - reference, "EEG EKG1-REF": reference}
    if name.endswith(".fif"):
        (tmp_path / "b/p").mkdir(parents=True)
        data = np.stack(list(signals.values())) * 1e-6
        mne.io.RawArray(data, mne.create_info(list(signals), rate, "eeg")).save(tmp_path / "b/p" / name)
    else:
        write_edf(tmp_path / "b/p" / name, signals, rate=rate)
    ours, expected = features_of(tmp_path / "b"), features_of(tmp_path / "a")
    for feature in ("std", "line_length", "skewness", "pow_freq_bands_1", "energy_freq_bands_3"):
        np.testing.assert_allclose(column(ours, feature), column(expected, feature), rtol=0.01, atol=0.01)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["fp1-f7", "-", ".", "T8-P8", "T8-P8", "ECG"], {"FP1-F7": [(0, 1)], "T8-P8": [(3, 1)]}),
        (["EEG T5-LE", "EEG 01-LE", "EEG EKG1-REF"], {"P7-O1": [(0, 1), (1, -1)]}),
        (["EEG Fz", "Cz.."], {"FZ-CZ": [(0, 1), (1, -1)]}),
        (["P7-T7"], {"T7-P7": [(0, -1)]}),
        (["F7-A1", "T3-A2"], {"F7-A1": [(0, 1)], "T7-A2": [(1, 1)]}),
    ],
)
def test_channel_names(labels, expected):
    channels, _ = choose_channels([Signal(label, "uV", 256) for label in labels], None, 100)
    assert {channel.name: list(channel.terms) for channel in channels} == expected


def test_mains_hum_is_filtered_out(tmp_path):
    hum = 100 * np.sin(2 * np.pi * 60 * np.arange(30 * 256) / 256)
    write_edf(tmp_path / "p/r.edf", {"FP1-F7": noise(30) / 3 + hum})
    assert column(features_of(tmp_path), "std")[1:].max() < 10
    assert column(features_of(tmp_path, "mains_hz: 50"), "std").min() > 50


def test_flat_and_saturated_windows_are_dropped_and_counted(tmp_path):
    flat, clipped = noise(20), noise(20, seed=1)
    flat[5 * 256 : 15 * 256] = 3
    clipped[10 * 256 : 11 * 256 - 100] = 1000
    write_edf(tmp_path / "p/r.edf", {"FP1-F7": flat, "F7-T7": clipped})
    dataset = read_site(tmp_path, QUIET)
    assert dataset.details["dropped_channel_windows"] == {"flat": 2, "saturated": 1}
    assert (dataset.records[0].channels.tolist(), labels_of(dataset)) == ([2, 1, 0, 2], ["00.0"])


def test_no_window_crosses_a_gap_and_annotations_keep_their_time(tmp_path):
    levels = np.concatenate([noise(12) / 10, noise(18)])
    path = write_edf(tmp_path / "p/r.edf", {"FP1-F7": levels}, notes=[(22, 3, "Seizure")])
    content = path.read_bytes().replace(b"EDF+C", b"EDF+D")
    for second in range(29, 11, -1):  # a pause of 50 s after 12 s
        content = content.replace(f"+{second}\x14\x14".encode(), f"+{second + 50}\x14\x14".encode())
    path.write_bytes(content.replace(b"+22\x15", b"+72\x15"))
    dataset = read_site(tmp_path, preictal_minutes=0.5, interictal_margin_minutes=1)
    assert labels_of(dataset) == ["00", "11."]
    assert [record.begins.tolist() for record in dataset.records] == [
        [dataset.records[0].begins[0] + second for second in seconds] for seconds in ((0, 5), (62, 67, 72))
    ]
    before, after = (column(record.rows()[0], "std") for record in dataset.records)
    assert before.max() < 4 < 18 < after.min()


def test_long_recordings_stream_resume_and_show_no_seams(tmp_path, monkeypatch):
    samples = noise(3600)
    write_edf(tmp_path / "short/p/r.edf", {"FP1-F7": samples[580 * 256 : 1180 * 256]})
    write_edf(tmp_path / "long/p/r.edf", {"FP1-F7": samples})
    monkeypatch.setattr("fedward.site.datasets.share_of_cores", lambda: 1)
    extract_stretch, done = raw.extract_stretch, []

    def interrupted(stretch, filters):
        if len(done) == 2:
            raise KeyboardInterrupt
        done.append(stretch.first)
        return extract_stretch(stretch, filters)

    monkeypatch.setattr(raw, "extract_stretch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        features_of(tmp_path / "long")
    done.insert(0, "resumed")
    peaks, features = {}, {}
    for name in ("long", "short"):
        tracemalloc.start()
        features[name] = features_of(tmp_path / name)
        peaks[name] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert done == ["resumed", 0, 120, 240, 360, 480, 600, 0]
    assert peaks["long"] < 1.2 * peaks["short"]
    np.testing.assert_allclose(features["long"][120:130], features["short"][4:14], rtol=1e-4)


def test_unusable_files_are_refused_with_their_reason(tmp_path):
    write_edf(tmp_path / "p/blank.edf", 10, unit="")
    write_edf(tmp_path / "p/slow.edf", 10, 100, rate=64)
    write_edf(tmp_path / "p/heart.edf", {"ECG": noise(10)}, 200)
    (tmp_path / "p/text.edf").write_text("not a recording")
    cut = write_edf(tmp_path / "p/cut.edf", 20, 300)
    cut.write_bytes(cut.read_bytes()[: -9 * 512 - 7])
    dataset = read_site(tmp_path, QUIET)
    reasons = {name: reason for reason, names in dataset.skipped.items() if "alone" not in reason for name in names}
    expected = {
        "blank": "blank_unit",
        "slow": "64 Hz",
        "heart": "no scalp EEG",
        "text": "cannot be read",
        "cut": "shorter",
    }
    assert all(words in reasons[f"{name}.edf"] for name, words in expected.items()), reasons
    assert labels_of(dataset) == ["00"]


@pytest.mark.parametrize(
    ("name", "channels", "seconds"),
    [
        ("chbmit-headers/chb05_01.edf", 18, 2),
        ("chbmit-headers/chb05_02.edf", 18, 2),
        *((f"siena/PN00/PN00-{number}.edf", 18, 2) for number in range(1, 6)),
        ("formats/test.bdf", 18, 1),
        ("formats/test.vhdr", 14, 7.9),
        ("formats/test_subsecond.edf", 1, 698),
        ("formats/duplicate_channel_labels.edf", 2, 10),
    ],
)
def test_real_recordings_read_as_mne_reads_them(name, channels, seconds, real_data):
    file = Recording(real_data / "eeg" / name).open()
    survey, reference = file.survey(), mne.io.read_raw(real_data / "eeg" / name, verbose="error")
    chosen, _ = choose_channels(survey.signals, None, 100)
    assert (len(chosen), survey.seconds) == (channels, seconds)
    assert survey.start == pytest.approx(reference.info["meas_date"].timestamp(), abs=1, rel=0)
    read, volts = file.read(0, seconds), reference.get_data()
    for index, microvolts in {term for channel in chosen for term in channel.terms}:
        np.testing.assert_allclose(read(index) * abs(microvolts), volts[index] * 1e6, atol=1e-4)


def test_the_real_file_without_eeg_is_refused(real_data):
    survey = Recording(real_data / "eeg/formats/test_uneven_samp.edf").open().survey()
    with pytest.raises(UserError, match="no scalp EEG channel"):
        choose_channels(survey.signals, None, 100)
