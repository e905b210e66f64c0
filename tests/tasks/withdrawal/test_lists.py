import re

import pytest

from fedward.core.errors import UserError
from fedward.tasks.manifest import unlabelled_files
from layouts import features, write

LIKE_NAMES = [
    "withdrawn.csv", "withdrawn.xlsx", "withdrawn.parquet", "Withdrawn (1).txt", "withdrawn.txt.txt", "withdrawn",
    "withdrawals.txt", "withdrawal list.docx", "consent_withdrawn.tsv", "widthdrawn.txt", "opt-out.txt",
]  # fmt: skip


@pytest.mark.parametrize(
    "text", ["\ufeffP02\r\n\r\n", "Patient ID\np02", "\n withdrawn patients:\r p02\xa0\rp02", '"patient_id"\n"p02"\n']
)
def test_a_list_as_people_save_it(text, make_site):
    site = make_site("csv")
    (site.folder / "WITHDRAWN.TXT").write_bytes(text.encode())
    assert site.patients() == ["p01", "p03"]


def test_an_id_that_reads_like_a_header_is_still_withdrawn(make_site):
    site = make_site("csv")
    features(["id", "jo"]).write_csv(site.folder / "features.csv")
    write(site.folder / "withdrawn.txt", "ID")
    assert site.patients() == ["jo"]


@pytest.mark.parametrize(
    ("content", "message"),
    [("p02".encode("utf-16"), "is not UTF-8 text"), (b"p01, p02", "one id to a line"), (b"sub-p2", "mean 'p02'")],
)
def test_a_list_that_is_not_understood_says_why(content, message, make_site):
    site = make_site("csv")
    (site.folder / "withdrawn.txt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        site.read()


@pytest.mark.parametrize("name", LIKE_NAMES)
def test_a_list_under_a_like_name_is_an_error_and_never_a_table(name, make_site):
    site = make_site("csv")
    for folder in (site.folder, site.folder.parent):
        file = write(folder / name, "patient,label,x\np02,0,1\n")
        for source in (".", "features.csv"):
            with pytest.raises(UserError, match=f"{re.escape(str(file))} looks like a list of withdrawn patients"):
                site.read(source)
        file.unlink()


def test_other_withdrawals_and_editors_files_are_no_lists(make_site):
    site = make_site("polyps")
    for name in ("withdrawal_times.csv", "withdrawal/1.png", "with_drugs.txt", "withdrawn.txt~", "._withdrawn.txt"):
        write(site.folder / name, "p01")
    assert site.patients(options={"withdrawn": ["p02"]}) == ["p01", "p03"]


@pytest.mark.parametrize(
    ("place", "source", "message"),
    [
        ("images/withdrawn.txt", ".", "is in a subfolder"),
        ("withdrawn/p02.png", ".", "withdraws nobody"),
        ("../withdrawn.txt", ".", "does not withdraw p02"),
        ("../withdrawn.txt", "manifest.csv", "does not withdraw p02"),
        ("images/withdrawn.txt", "manifest.csv", "does not withdraw p02"),
        ("consent/withdrawn.txt", "manifest.csv", "does not withdraw p02"),
    ],
)
def test_a_list_one_folder_off_is_an_error(place, source, message, make_site):
    site = make_site("polyps")
    write(site.folder / place, "P2")
    with pytest.raises(UserError, match=message):
        site.read(source)


def test_a_list_beside_the_files_of_a_distant_manifest_is_an_error(make_site, tmp_path):
    site = make_site("beats")
    manifest = write(tmp_path / "lists" / "new" / "m.csv", f"path,patient,label\n{site.folder}/p02.txt,p02,1")
    write(site.folder / "withdrawn.txt", "p02")
    with pytest.raises(UserError, match="does not withdraw p02"):
        site.read(manifest)


def test_a_shared_parents_list_stops_only_the_data_set_that_still_has_its_patients(make_site):
    ours, theirs = make_site("csv"), make_site("csv", "other")
    features(["q1", "q2"]).write_csv(theirs.folder / "features.csv")
    shared = write(ours.folder.parent / "withdrawn.txt", "p02\nx9")
    assert list(theirs.read().skipped.values()) == [[str(shared)]]
    with pytest.raises(UserError, match=f"Add them to {ours.folder / 'withdrawn.txt'}"):
        ours.read()
    write(ours.folder / "withdrawn.txt", "p02")
    assert ours.patients() == ["p01", "p03"]


def test_data_without_ids_must_answer_a_list_above_it(make_site):
    site = make_site("polyps")
    (site.folder / "manifest.csv").unlink()
    write(site.folder.parent / "withdrawn.txt", "p02")
    with pytest.raises(UserError, match="has no patient ids to check against it"):
        site.read()
    write(site.folder / "withdrawn.txt", "")
    assert len(site.read().records) == 3


@pytest.mark.parametrize("layout", ["polyps", "unbc"])
@pytest.mark.parametrize("place", [".", ".."])
def test_a_list_may_lie_inside_or_outside_an_archives_wrapper(layout, place, make_site):
    site = make_site(layout, "download/data")
    write(site.folder / place / "withdrawn.txt", "p02")
    site.folder = site.folder.parent
    assert site.patients() == ["p01", "p03"]


def test_predict_does_not_take_the_list_for_a_sample(tmp_path):
    beat, _ = write(tmp_path / "1.txt", "1 2"), write(tmp_path / "withdrawn.txt", "p02")
    assert list(unlabelled_files(tmp_path, lambda file: file.suffix == ".txt", lambda name: False)) == [beat]
