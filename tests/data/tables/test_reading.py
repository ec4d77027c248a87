import datetime

import numpy as np
import pandas as pd
import pytest

from tfrl.data.tables import sources
from tfrl.data.tables.reading import read_table

CLEAN = "time,pump,level\n0,1.5,0.1\n4,2.25,\n8,3,-12.5\n"
NAMES = ["time", "pump", "level"]


@pytest.fixture
def read(tmp_path):
    def read(text, names=NAMES, encoding="utf-8"):
        path = tmp_path / "plant [1].csv"
        path.write_bytes(text.encode(encoding))
        return read_table(path, names)

    return read


def assert_clean(table):
    np.testing.assert_array_equal(table.times("time"), [0, 4, 8])
    np.testing.assert_array_equal(table.numbers("pump"), [1.5, 2.25, 3])
    np.testing.assert_array_equal(table.numbers("level", blanks=True), [0.1, np.nan, -12.5])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " , ").upper(),
        CLEAN.replace("\n", "\n\n,,\n  \n"),
        'Pump; "level, and time\n\nExported,today,by,the,historian\n' + CLEAN,
        "time,pump,level\n0,1.5,0.1,\n4,2.25,N/A,\n8,3e0,\N{MINUS SIGN}12.5,\n",
        "time,pump,level,note\n0,1.5,0.1\n4,2.25,,checked\n8,3,-12.5\n",
        "time,pump,level,\n0,1.5,0.1\n4,2.25,\n8,3,-12.5\n",
        'level,note,pump,time\n0.1,"a, b\nc",1.5,0\n,,2.25,4\n-12.5,,3,8',
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_values(read, text):
    assert_clean(read(text))


def test_other_encodings_matter_only_in_what_is_read(read):
    assert_clean(read("Tank at 20 °C\n" + CLEAN, encoding="cp1252"))
    with pytest.raises(ValueError, match="UTF-8"):
        read(CLEAN, encoding="utf-16")
    with pytest.raises(ValueError, match=r"row 2 .* UTF-8"):
        read("site\nsüd\n", ["site"], encoding="cp1252").labels("site")


def test_frames_dicts_and_parquet_give_the_same_values(tmp_path):
    level = np.ma.masked_equal([0.1, 99, -12.5], 99)
    columns = {"Time": np.datetime64("2024-01-01T00:00:00") + np.array([0, 4, 8]), "pump": [1.5, 2.25, 3]}
    frame = pd.DataFrame(columns | {"level": level}).set_index("Time")
    frame.to_parquet(tmp_path / "plant.parquet")
    for table in (columns | {"level": level}, columns | {"level": [0.1, None, "-12.5"]}, frame):
        assert_clean(read_table(table, NAMES))
    assert_clean(read_table(tmp_path / "plant.parquet", NAMES))


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S,%f", "%b %d, %Y %H:%M"],
)
def test_dates_count_in_seconds(spelling):
    elapsed = [60, 0, 86_400, 13 * 3_600]
    moments = [datetime.datetime(2024, 1, 31) + datetime.timedelta(seconds=each) for each in elapsed]
    table = read_table({"time": [each.strftime(spelling) for each in moments]}, ["time"])
    np.testing.assert_array_equal(table.times("time"), elapsed)


@pytest.mark.parametrize(
    "times",
    [
        ["01/02/2024", "01/02/2024 00:01"],  # Either reading gives the same seconds.
        ["2024-10-27 02:59:00+02:00", "2024-10-27 02:00:00+01:00"],
        ["08:59:30", "09:00:30"],
    ],
)
def test_a_minute_in_other_spellings(times):
    np.testing.assert_array_equal(read_table({"time": times}, ["time"]).times("time"), [0, 60])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,1,2\n\n4,off,2", r"'pump', row 6 .*'off' is not a number"),
        ("0,1,2\n4,,2", r"'pump', row 5 .* no value"),
        ("0,1,2\n4,1e999,2", r"'pump', row 5 .* infinite"),
        ("0,1,2\n4,1,5,2", r"Row 5 .*'level'.* decimal commas"),
        ("0,1,2\n\n4,2\n8,1,2", r"Row 6 .* 2 of 3 cells.*'level'"),
        ("0,1\n4,1\n8,1,2", r"Row 4 .* 2 of 3 cells"),
        ("0,1,2,\n4,2,\n8,1,2,", r"Row 5 .* 3 of 4 cells"),
        ("0,1,5,2,5", r"Row 4 .* decimal commas"),
        ('0,"1,234",2', r"'pump', row 4 .* thousands"),
        ('0,1.5,2\n4,2.5,2\n8,"1,5",2', r"'pump', row 6 .* another mark"),
        ('0,1,2\n4,"1,2\n8,1,2', r"row 5 .* never closed"),
        ("01/02/2024,1,2\n02/02/2024,1,2", r"'time', row 5 .* day or the month"),
        ("13/02/2024,1,2\n02/14/2024,1,2", r"'time', row 5 .* date like those above"),
        ("2024-01-01 00:00,1,2\n2024-01-01 01:00Z,1,2", r"'time', row 5 .* time zone"),
        ("23:59:59,1,2\n00:00:03,1,2", r"'time', row 5 .* next day"),
        ("0,1,2\n4,1,2\nTotal,2,4", r"'time', row 6 .*'Total'"),
        ("", "no rows"),
    ],
)
def test_what_is_wrong_is_named_by_column_and_row(read, rows, message):
    with pytest.raises(ValueError, match=message):
        table = read(f"A title\n\ntime,pump,level\n{rows}\n")
        table.times("time")
        table.numbers("pump")


def test_a_short_row_is_refused_though_it_reaches_the_wanted_columns(read):
    with pytest.raises(ValueError, match=r"Row 3 .*'level'"):
        read('time,pump,level\n0,1,"2\n"\n4,2\n8,1,2\n', ["time", "pump"])


def test_columns_must_be_there_once_and_equally_long(read):
    with pytest.raises(ValueError, match=r"no column 'levle'.* 'level'"):
        read(CLEAN, ["time", "levle"])
    with pytest.raises(ValueError, match="2 columns called 'pump'"):
        read("time,pump,pump,level\n0,1,2,3\n")
    with pytest.raises(ValueError, match="equally long"):
        read_table({"a": [1, 2], "b": [1]}, ["a", "b"])
    assert read("t,T\n1,300\n", ["T", "t"]).numbers("T") == [300]


def test_text_stays_text(read):
    table = read("stay,dose,ended\n007,none,TRUE\n7, hé ,no\n007,he\u0301,0\n", ["stay", "dose", "ended"])
    codes, stays = table.labels("stay")
    assert (codes.tolist(), stays) == ([0, 1, 0], ["007", "7"])
    codes, doses = table.categories("dose")
    assert (codes.tolist(), doses) == ([1, 0, 0], ["hé", "none"])
    assert table.booleans("ended").tolist() == [True, False, False]
    assert table.is_numeric("stay")
    assert not table.is_numeric("dose")
    with pytest.raises(ValueError, match=r"row 1 \(counting from 0\).*'Low' differs from 'low'"):
        read_table({"dose": ["low", "Low", "low"]}, ["dose"]).categories("dose")


def test_a_table_past_a_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(sources, "MAX_ROWS", 2)
    with pytest.raises(ValueError, match="more than 2 rows"):
        read(CLEAN)
    monkeypatch.setattr(sources, "MAX_CSV_BYTES", 10)
    with pytest.raises(ValueError, match="larger than 10 bytes"):
        read(CLEAN)
