import sys

import feature_table
import numpy as np
import pandas as pd
import pytest
import table_classifier
from checks import assert_close
from text_table import TableError

CLEAN = "mass,share,town,label\n1234.5,0.25,köln,a\n-2,,new york,b\n3000,1,,a\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "données").write_bytes(content.encode() if isinstance(content, str) else content)
        return feature_table.read(tmp_path / "données", **options)

    return read


GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED_FORMS = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n,,,\n" + CLEAN.replace("\n", "\n \n,,,\n"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "row numbers": "".join(f"{at or ''},{row}\n" for at, row in enumerate(CLEAN.splitlines())),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "spellings": CLEAN.replace("mass", " Mass ").replace("new york", "New\xa0York. "),
    "missing values": CLEAN.replace("2,,", "2,#N/A,").replace("1,,", "1,?,"),
    "formats": CLEAN.replace("1234.5,0.25", '"$1,234.50",25%').replace("-2", "-$2").replace("3000", "3E+03"),
    "German": GERMAN.replace("1234,5", "1.234,50 €").replace("3000", "3.000"),
    "French": GERMAN.replace("1234", "1\u202f234").replace("-", "−"),
    "Swiss": CLEAN.replace(",", ";").replace("1234", "1’234"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    table, labels = read(SAVED_FORMS[form])
    assert (list(table), labels) == (["mass", "share", "town"], ["a", "b", "a"])
    np.testing.assert_array_equal(table[["mass", "share"]], [[1234.5, 0.25], [-2, np.nan], [3000, 1]])
    assert table["town"].fillna("missing").tolist() == ["köln", "new york", "missing"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("+|-|", "+|-|missing"),
        ("None|mild|?", "none|mild|missing"),
        ("EU|NA|#N/A", "eu|na|missing"),
        ("male|NA|-", "male|missing|missing"),
        ("None|-|None", "none|missing|none"),
        ("m²|m2|Ｍ２", "m²|m2|m2"),
        ("1|None|-", "1.0|missing|missing"),
    ],
)
def test_a_value_is_missing_only_where_it_is_no_category(read, cells, expected):
    table, _ = read(
        "x,label\n" + "".join(f"{cell},{label}\n" for cell, label in zip(cells.split("|"), "aba"))
    )
    assert ["missing" if pd.isna(each) else str(each) for each in table["x"]] == expected.split("|")


def test_options_settle_what_a_file_leaves_open(read):
    content = "id;zip;mass;kind\n1;01234;1.250;a\n2;n/k;900;b\n"
    options = {"label_column": "Kind", "ignored": ["ID"], "categories": ["zip"]}
    for decimal, mass in ((".", 1.25), (",", 1250)):
        table, _ = read(content, decimal=decimal, **options)
        assert table.to_dict("list") == {"zip": ["01234", "n/k"], "mass": [mass, 900]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "is empty"),
        ("mass,label\n", "no rows"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        ("Report\n" + CLEAN, "Start the file with the columns' names"),
        (CLEAN.replace("label", "kind"), "one column 'label'.*--label-column"),
        (CLEAN.replace("share", "Mass"), "two columns called 'mass'"),
        (CLEAN.replace("1234", "1,234"), "line 2: the row has 5 cells.*delimiter"),
        (CLEAN.replace("-2,", ""), "line 3: the row has 3 cells"),
        (CLEAN + "4232.5,,,\n", "line 5: the label is empty"),
        (CLEAN.replace("-2", "2 kg"), "line 3: '2 kg' is no number.*'mass'"),
        *[
            (CLEAN.replace("-2", cell), f"line 3: '{cell}' is no number")
            for cell in ("10³", "1½", "2₁", "①", "12€50", "5%5")
        ],
        (CLEAN.replace("-2", "inf"), "line 3: 'inf' is no number"),
        ("mass,label\n(1),a\n(2),b\n", r"line 2: '\(1\)' is no number"),
        ("mass;label\n1,5;a\n2,5;b\n3.5;a\n", "line 4: '3.5' is no number with the decimal mark ','"),
        ("id;mass;label\n1;900;a\n2;1.250;b\n", "line 3: '1.250' may have decimals or thousands"),
    ],
)
def test_a_table_that_cannot_serve_is_named_with_the_cause(read, content, message):
    with pytest.raises(TableError, match=f"données.*{message}"):
        read(content)


def test_only_the_training_rows_decide_the_inputs():
    inputs, _ = table_classifier.encode(pd.Series([1.0, 3.0, np.nan, 6.0]), [0, 1, 2])
    assert_close(inputs, [[-1, 0], [1, 0], [0, 1], [4, 0]])
    inputs, kind = table_classifier.encode(pd.Series([*"aaabbb"]), [0, 1, 2, 3])
    assert (inputs.T.tolist(), kind) == ([[1, 1, 1, 0, 0, 0]], "1 categories, and 1 too rare to learn")


def balanced_accuracy(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["table_classifier.py", *map(str, arguments)])
    table_classifier.main()
    return float(capsys.readouterr().out.split("balanced accuracy ")[1].split(",")[0])


@pytest.mark.slow
def test_the_shipped_data_is_learnt(monkeypatch, capsys):
    assert balanced_accuracy(monkeypatch, capsys) > 0.95


def test_a_rare_label_is_found(tmp_path, monkeypatch, capsys):
    """Even among the rows with the sign, it is the rarer one. So without weights, none would be found."""
    rows = ["1,ill"] * 20 + ["1,well"] * 60 + ["0,well"] * 900
    (tmp_path / "rare.csv").write_text("\n".join(["sign,label", *rows]))
    assert balanced_accuracy(monkeypatch, capsys, "--data", tmp_path / "rare.csv", "--steps", 200) > 0.9
