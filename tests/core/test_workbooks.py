import shutil
import zipfile

import numpy as np
import pytest
from openpyxl import Workbook

from fedward.core import workbooks
from fedward.core.errors import UserError
from fedward.core.tables import read_table
from helpers import read_data, table_job


def save(path, *sheets):
    book = Workbook()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def test_a_sheet_reads_as_its_csv_does(tmp_path):
    rows = [["Ward 3"], [], [" Patient ", "Label", "X"], ["007", 1, 1.5e-12], [], [7, 0, "2,5"], [8, True, None]]
    book = save(tmp_path / "t.xlsx", [["Notes"]], rows)
    book.worksheets[1]["A7"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", ["patient", "label"])
    assert table.text("patient").to_list() == ["007", "7", "008"]
    with pytest.raises(UserError, match="line 6: '2,5' in column 'x' is ambiguous"):
        table.numbers(["x"])
    book.worksheets[1]["C6"] = 2.5
    book.save(tmp_path / "t.xlsx")
    np.testing.assert_array_equal(read_table(tmp_path / "t.xlsx", ["x"]).numbers(["x"])[:, 0], [1.5e-12, 2.5, np.nan])


def test_a_workbook_beside_its_own_csv_is_not_counted_twice(tmp_path):
    save(tmp_path / "t.xlsx", [["patient", "label", "x"], ["a", 0, 1], ["b", 1, 2]])
    (tmp_path / "~$t.xlsx").write_text("Excel's lock")
    assert read_data("seizure", tmp_path).describe()["samples"] == 2
    (tmp_path / "t.csv").write_text("patient,label,x\na,0,1\nb,1,2\n")
    assert read_data("seizure", tmp_path).describe()["samples"] == 2


def test_a_seizure_list_may_be_a_workbook(eeg_sites, tmp_path):
    site = shutil.copytree(eeg_sites["site-4"], tmp_path / "site")
    header, *rows = (line.split(",") for line in (site / "seizures.csv").read_text().split())
    save(site / "Seizures.xlsx", [["Seizures, 2020"], header, *([file, int(a), int(b)] for file, a, b in rows)])
    (site / "seizures.csv").unlink()
    assert read_data("seizure", site).describe() == read_data("seizure", eeg_sites["site-4"]).describe()


def test_unusable_workbooks_name_the_cause(tmp_path, monkeypatch):
    table = [["patient", "label"], ["a", 1]]
    save(tmp_path / "two.xlsx", table, table)
    save(tmp_path / "one.xlsx", table)
    (tmp_path / "cut.xlsx").write_bytes((tmp_path / "two.xlsx").read_bytes()[:900])
    (tmp_path / "old.xls").write_bytes(b"\xd0\xcf")
    zipfile.ZipFile(tmp_path / "other.xlsx", "w").close()
    messages = {
        "two": "on the sheets",
        "cut": "as an Excel workbook",
        "old": "Save it as .xlsx",
        "other": "as an Excel",
    }
    for stem, message in messages.items():
        with pytest.raises(UserError, match=message):
            read_table(next(tmp_path.glob(f"{stem}.*")), ["patient"])
    monkeypatch.setattr(workbooks, "MOST_CELLS", 3)
    with pytest.raises(UserError, match="limit of 3 cells"):
        read_table(tmp_path / "one.xlsx", ["patient"])


def test_settings_take_a_decimal_comma_unless_it_is_ambiguous():
    assert table_job(lr="0,001", privacy={"epsilon": "2,5"}) == table_job(lr=0.001, privacy={"epsilon": 2.5})
    with pytest.raises(UserError, match="deadline: '1,200' is ambiguous"):
        table_job(deadline="1,200")
