import json
import os
import shutil
from pathlib import Path

import pytest
from openpyxl import Workbook
from safetensors.numpy import load_file

from fedward.core.errors import UserError
from layouts import LAYOUTS, features, write

SHARED_FILE = ("csv", "parquet", "npz", "one file of lines")


def files_of(site, patient):
    return [path for path in site.folder.rglob("*") if patient in str(path.relative_to(site.folder))]


def delete(site, patient):
    for path in sorted(files_of(site, patient), reverse=True):
        path.rmdir() if path.is_dir() else path.unlink()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_withdrawn_patient_leaves_the_data_and_the_cache(layout, make_site):
    site = make_site(layout)
    before = site.read().records
    write(site.folder / "withdrawn.txt", "P02\n")
    for _ in range(2):
        dataset = site.read()
        assert [r.keys for r in dataset.records] == [r.keys for r in before if r.patient != "p02"]
        assert (dataset.describe()["withdrawn_patients"], dataset.skipped) == (1, {})
        assert not {record.entry.path for record in before if record.patient == "p02"} & site.entries()
        assert not any(b"p02" in path.read_bytes() for path in site.cache.rglob("*.*"))
    assert site.patients(options={"withdrawn": ["p03"]}) == ["p01"]
    (site.folder / "withdrawn.txt").unlink()
    assert [record.keys for record in site.read().records] == [record.keys for record in before]


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name not in SHARED_FILE])
def test_their_files_may_be_damaged_or_gone(layout, make_site):
    site = make_site(layout)
    site.read()
    write(site.folder / "withdrawn.txt", "p02")
    for path in filter(Path.is_file, files_of(site, "p02")):
        path.write_bytes(b"\xff\0")
    assert site.patients() == ["p01", "p03"]
    delete(site, "p02")
    assert (site.patients(), site.read().describe()["withdrawn_patients"]) == (["p01", "p03"], 1)


@pytest.mark.parametrize("layout", ["chbmit", "bids", "unbc"])
def test_their_folder_may_be_locked(layout, make_site, monkeypatch):
    def guarded(list_folder):
        def guard(folder):
            if str(folder).endswith("p02"):
                raise PermissionError(13, "Permission denied", str(folder))
            return list_folder(folder)

        return guard

    site = make_site(layout)
    write(site.folder / "withdrawn.txt", "p02")
    for name in ("scandir", "listdir"):  # modes do not stop root, which CI may be
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    assert site.patients() == ["p01", "p03"]


@pytest.mark.parametrize("layout", ["polyps", "photographs", "chbmit", "clips", "csv", "beats"])
def test_everybody_may_withdraw(layout, make_site):
    site = make_site(layout)
    site.read()
    assert site.read(options={"withdrawn": ["p01", "p02", "p03"]}).records == []
    assert not any(array.size for path in site.entries() for array in load_file(path).values())


def test_a_workbooks_cached_rows_are_the_others_alone_and_blanked_rows_do_no_harm(make_site):
    site, book = make_site("csv"), Workbook()
    for row in [("patient", "label", "x"), *features().rows(), ("p02", None, None)]:
        book.active.append(row)
    book.save(site.folder / "rows.xlsx")
    dataset = site.read("rows.xlsx", {"withdrawn": ["p02"]})
    assert [load_file(path)["features"].ravel().tolist() for path in site.entries()] == [[0.5, 3.5, 2.5, 5.5]]
    assert ([record.classes.tolist() for record in dataset.records], dataset.skipped) == ([[0, 1], [0, 1]], {})


def test_an_id_stored_as_a_float_is_withdrawn_too(make_site):
    site = make_site("csv")
    features(["1", "2"]).write_csv(site.folder / "features.csv")
    features([1.0, 3.0]).write_parquet(site.folder / "more.parquet")
    assert site.patients(options={"withdrawn": ["1"]}) == ["2", "3.0"]


def test_a_plugins_shared_entry_still_serves_the_others(make_site):
    site = make_site("one file of lines")
    first, _ = site.read(options={"withdrawn": ["p02"]}).records
    assert (first.entry.read("text", slice(3)).tobytes(), site.entries()) == (b"p01", set())


@pytest.mark.parametrize("layout", ["chbmit", "headers", "clips", "csv"])
@pytest.mark.parametrize("listed", ["p01", "p03"])
def test_a_persons_ids_withdraw_together(layout, listed, make_site):
    site = make_site(layout)
    options = {"same_person": [["P03", "p01"]], "withdrawn": [listed]}
    dataset = site.read(options=options)
    assert ({r.patient for r in dataset.records}, dataset.describe()["withdrawn_patients"]) == ({"p02"}, 1)
    delete(site, "p01")
    delete(site, "p03")
    assert site.patients(options=options) == ["p02"]


def test_a_typo_in_same_person_does_not_leave_half_a_person_in(make_site):
    with pytest.raises(UserError, match=r"patients p3 are not among .* Did you mean 'p03' for 'p3'"):
        make_site("csv").read(options={"same_person": [["p01", "p3"]], "withdrawn": ["p01"]})


def test_chb21_is_withdrawn_under_the_id_that_data_check_shows(make_site):
    site = make_site("csv")
    features(["chb21", "chb02"]).write_csv(site.folder / "features.csv")
    assert (site.patients(), site.patients(options={"withdrawn": ["chb01"]})) == (["chb01", "chb02"], ["chb02"])


def test_a_header_may_be_all_that_ties_a_listed_seizure_to_them(make_site):
    site = make_site("headers")
    write(site.folder / "seizures.csv", "file,onset,end\np02_night.edf,1,2\n")
    assert site.patients(options={"withdrawn": ["p02"]}) == ["p01", "p03"]


def test_renaming_their_folder_does_not_bring_them_back(make_site):
    site = make_site("seizure table")
    write(site.folder / "seizures.csv", "file,onset,end\n")
    write(site.folder / "withdrawn.txt", "p02")
    site.read()
    shutil.move(site.folder / "p02", site.folder / "p02 old")
    for _ in range(2):
        with pytest.raises(UserError, match="patients p02 are not among"):
            site.read()


def test_a_typo_is_an_error_after_the_others_have_left_the_cache(make_site):
    site = make_site("polyps")
    theirs = site.read().records[0].entry.path
    with pytest.raises(UserError, match=r"patients p2 are not among .* Did you mean 'p02' for 'p2'\?"):
        site.read(options={"withdrawn": ["p01", "p2"]})
    assert not theirs.exists()


@pytest.mark.parametrize(
    ("layout", "emptying"),
    [("openface", {"biovid_pain": ["pa3"]}), ("chbmit", {"interictal_margin_minutes": 600}), ("lines", {"length": 9})],
)
def test_who_counts_as_nobody_does_not_depend_on_the_job(layout, emptying, make_site):
    site, messages = make_site(layout), set()
    if layout == "chbmit":  # all of p02 lies within the margin of a seizure
        summary = "File Name: p02_1.edf\nNumber of Seizures in File: 1\nSeizure Start Time: 0\nSeizure End Time: 1\n"
        write(site.folder / "p02" / "p02-summary.txt", summary)
    assert "p02" not in site.patients(**emptying)
    for changes in (emptying, {}):
        shutil.rmtree(site.cache)
        assert site.read(options={"withdrawn": ["p02"]}, **changes).describe()["withdrawn_patients"] == 1
        with pytest.raises(UserError) as refusal:
            site.read(options={"withdrawn": ["p09"]}, **changes)
        messages.add(str(refusal.value))
    assert len(messages) == 1


def test_data_without_ids_refuses_a_list(make_site):
    site = make_site("polyps")
    (site.folder / "manifest.csv").unlink()
    write(site.folder / "withdrawn.txt", "p02")
    with pytest.raises(UserError, match="has no patient ids, so p02 cannot be withdrawn"):
        site.read()


def test_data_check_counts_them(fedward, tmp_path):
    table = tmp_path / "data" / "features.csv"
    write(table.with_name("withdrawn.txt"), "p01\np02")
    features().write_csv(table)
    status, output, _ = fedward("data", "check", "seizure", table, "--json")
    facts = json.loads(output)
    assert (status, facts["patients"], list(facts["by_patient"]), facts["withdrawn_patients"]) == (0, 1, ["p03"], 2)
