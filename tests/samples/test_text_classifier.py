import sys
from collections import Counter

import pytest
import text_classifier
import text_table
from checks import assert_close
from text_classifier import FIRST_WORD, MOST_WORDS, PADDING, START, UNKNOWN

import litenn as nn

TEXTS, LABELS = ["Oui, café; non", 'a "big" one', "", "你好，世界"], ["NA", "very good", "NA", "0"]
CLEAN = 'text,label\n"Oui, café; non",NA\n"a ""big"" one",very good\n,NA\n你好，世界,0\n'


@pytest.fixture
def read(tmp_path):
    def read(content, *columns):
        (tmp_path / "données").write_bytes(content.encode() if isinstance(content, str) else content)
        return text_table.read(tmp_path / "données", *columns)

    return read


SAVED_FORMS = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": "\n,\n" + CLEAN.replace("\n", "\n \n,\n"),
    "hint to Excel": "sep=,\n" + CLEAN,
    "header again": CLEAN.replace("good\n", "good\ntext,label\n"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace("text,label", ' Text , "LABEL"').replace(",very good", ", very\xa0good "),
    "loose accent": CLEAN.replace("é", "e\u0301"),
    "line break": CLEAN.replace(" one", "\r\none"),
    "semicolons": 'label;text\nNA;"Oui, café; non"\nvery good;a "big" one\nNA;\n0;你好，世界',
    "tabs": 'text\tlabel\nOui, café; non\tNA\n"a ""big"" one"\tvery good\n\tNA\n你好，世界\t0',
    "tabs, line break": 'text\tlabel\n"Oui,\ncafé; non"\tNA\na "big" one\tvery good\n\tNA\n你好，世界\t0',
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    assert read(SAVED_FORMS[form]) == ([text.replace("，", ",") for text in TEXTS], LABELS)


def test_quotes_in_an_unquoted_tsv_join_no_rows(read):
    texts, _ = read('label\ttext\na\t"open\nb\t"Hi" he said\na\tshut"\n')
    assert texts == ['"open', '"Hi" he said', 'shut"']


def test_raised_digits_stay_what_they_are(read):
    assert read("text,label\n10³ ﬁsh,2²\n103 ﬁsh,22\n") == (["10³ fish", "103 fish"], ["2²", "22"])


def test_named_columns_and_a_very_long_text(read):
    long = "word" * 100_000
    assert read(f"id;Avis, brut;Note\n1;{long};5\n2;b;1\n", "avis, brut", "note") == ([long, "b"], ["5", "1"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "is empty"),
        ("text,label\n", "no texts"),
        ("text,label\n,a\n,b\n", "no texts"),
        ("text,label\ncafé,a\n".encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("text,label\n".encode("utf-16-le"), "not UTF-8"),
        ("review;label\nx;a\n", "one column 'text', but has 'review', 'label'.*--text-column"),
        ("text,label,label\nx,a,b\n", "one column 'label'"),
        ("Report\n" + CLEAN, "line 1.*Start the file with"),
        ('text,label\n"x\ny",a\nyes, no,b\n', "line 4: the row has 3 cells"),
        ("text,label,\nx,a,\nyes, no,b\n", "line 3: the row has 3 cells"),
        ("text,label\nx\ny,a\n", "line 2: the row has 1 cells"),
        ('label,text\na,"x\nb,y\n', "line 2: a quote"),
        ("text,label\nx,a\ny, \n", "line 3: the label is empty"),
        ("text,label\nx,a\ny,a\n", "only the label 'a'"),
        ("text,label\nx,ham\ny,Ham.\n", "'ham' and 'Ham.'"),
    ],
)
def test_a_table_that_cannot_serve_is_named_with_the_cause(read, content, message):
    with pytest.raises(text_table.TableError, match=f"données.*{message}") as caught:
        read(content)
    assert "\n" not in str(caught.value)


def test_the_shipped_data_is_whole_and_splits_evenly():
    texts, labels = text_table.read(text_classifier.SHIPPED)
    assert Counter(labels) == {"ham": 4518, "spam": 642}
    training, held_out = text_table.split(labels)
    assert sorted(training + held_out) == list(range(len(texts)))
    assert Counter(labels[row] for row in held_out) == {"ham": 4518 // 5, "spam": 642 // 5}


def test_labels_that_never_repeat_are_refused():
    with pytest.raises(text_table.TableError, match="--label-column"):
        text_table.split(list("abcdefgh"))


def test_any_text_gives_a_row_that_fits():
    assert text_classifier.words_of("Привет, 世界!") == ["привет", ",", "世", "界", "!"]
    assert text_classifier.words_of("“It’s”") == text_classifier.words_of('"it\'s"')
    vocabulary = text_classifier.vocabulary_of(["often once", "Often"])
    assert text_classifier.encode("often once", vocabulary) == [START, FIRST_WORD, UNKNOWN]
    assert text_classifier.encode("", vocabulary) == [START]
    assert len(text_classifier.encode("often " * 1000, vocabulary)) == 1 + MOST_WORDS


def test_each_batch_is_as_long_as_its_longest_row():
    ids, classes = text_classifier.collate([([START, START], 1), ([START], 0)])
    assert (ids.tolist(), classes.tolist()) == ([[START, START], [START, PADDING]], [1, 0])


@pytest.mark.slow
def test_padding_changes_no_logits():
    model, ids = text_classifier.Classifier(words=2, classes=3), [START, FIRST_WORD, UNKNOWN]
    assert_close(model(nn.tensor([ids + [PADDING] * 4])), model(nn.tensor([ids])).numpy())


@pytest.mark.slow
def test_a_users_file_is_learnt(tmp_path, monkeypatch, capsys):
    rows = [f"{'so ' * (row % 4)}{word};{word.upper()}" for row in range(25) for word in ("good", "bad")]
    (tmp_path / "reviews.csv").write_text("\n".join(["review;mood", *rows]))
    options = "--data reviews.csv --text-column review --label-column mood --epochs 10"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["text_classifier.py", *options.split()])
    text_classifier.main()
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.startswith("epoch 10: loss 0.0")
    assert last.endswith("held-out accuracy 1.000")
