import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedward.core.errors import UserError
from fedward.core.tables import LINE, read_table


def table(folder, text, encoding="utf-8"):
    (folder / "t.csv").write_bytes(text.encode(encoding))
    return read_table(folder / "t.csv", ["patient", "value"], {"patient_id": "patient"})


@pytest.mark.parametrize(
    "text",
    [
        "patient,value\n007,1.5\n7,-2\n",
        "\ufeffpatient,value\r\n007,1.5\r\n7,-2",
        "patient,value\r007,1.5\r7,-2\r",
        "patient;value\n007;1,5\n7;−2\n",
        "Patient ID\tVALUE\n007\t1,5\n7\t-2\n",
        'Export of ward 3, "final\n\n patient , value \n\n 007 , 1.5\n,\n7, "-2"\n\n',
        "sep=;\npatient;value;;\n007;1.5;;\n;;;\n7;-2;;\n",
        '"value","patient"\n"1.5","007"\n"-2e0","7"\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    read = table(tmp_path, text)
    assert read.text("patient").to_list() == ["007", "7"]
    assert read.numbers(["value"]).tolist() == [[1.5], [-2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patient,valeu\n1,2\n", "no column 'value'"),
        ("", "no column 'patient', 'value'"),
        ("patient,value,Value\n1,2,3\n", "more than one column for value"),
        ("patient,value\n\n1,high\n", "line 3: 'high' in column 'value' is not a number"),
        ('patient,value\n1,"1,234"\n', "line 2: '1,234' in column 'value' is ambiguous"),
        ("patient;value\n1;1.234\n2;1,5\n", "ambiguous"),
        ("patient,value\n1,2,5\n", "Cannot read"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        table(tmp_path, text).numbers(["value"])


def test_other_encodings_get_the_cure(tmp_path):
    with pytest.raises(UserError, match="Save it as UTF-8"):
        table(tmp_path, "patient,value\n1,2\n", "utf-16")


@given(
    rows=st.lists(st.tuples(st.from_regex(r"[0-9a-zé]([0-9a-z ,;|]*[a-z])?", fullmatch=True), st.floats(-1e9, 1e9))),
    separator=st.sampled_from(",;\t|"),
)
def test_what_csv_writes_is_read_back(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("patient", "value"), *rows])
    read = table(tmp_path_factory.mktemp("table"), text.getvalue())
    assert [(row[LINE], row["patient"]) for row in read.rows()] == [(n + 2, row[0]) for n, row in enumerate(rows)]
    np.testing.assert_array_equal(read.numbers(["value"])[:, 0], [value for _, value in rows])
