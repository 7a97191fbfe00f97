"""Read labelled rows from a CSV or TSV file whose first row names the columns, and hold some of them out."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

DELIMITERS = ",;\t|"
HELD_OUT_EVERY = 5
QUOTING = 'Put such a text in quotes, and write each " in it as ""'
csv.field_size_limit(2**31 - 1)  # the default refuses a text of over 128 KB


class TableError(Exception):
    """The file does not give each row one label."""


def read(path: Path, text_column: str = "text", label_column: str = "label") -> tuple[list[str], list[str]]:
    """The texts and their labels. Neither the case of a column's name nor the space round a cell matters."""
    text, label = folded(text_column), folded(label_column)
    if text == label:
        raise TableError(f"the column {text_column!r} cannot hold both the texts and the labels")
    names, body, _ = parsed(path, label, {text: "--text-column"})
    texts, labels = ([cells[at] for cells in body.values()] for at in map(names.index, (text, label)))
    if not any(texts):
        raise TableError(f"{path} has no texts below the name {text_column!r}")
    check_labels(path, labels)
    return texts, labels


def parsed(path: Path, label: str, others: dict[str, str]) -> tuple[list[str], dict[int, list[str]], str]:
    """The columns' names, the rows by their lines, and the delimiter.

    `others` has each further column that must be there, with the flag that names it.
    """
    content = decoded(path)
    delimiter = delimiter_of(content, [label, *others])
    table = rows(path, content, delimiter)
    line, header = next(table, (0, []))
    if not header:
        raise TableError(f"{path} is empty")
    names = [folded(cell) for cell in header]
    for name, flag in (others | {label: "--label-column"}).items():
        if names.count(name) != 1:
            raise TableError(
                f"{path}, line {line}: the first row must name one column {name!r}, but has "
                f"{', '.join(map(repr, header)):.200}. "
                f"Start the file with the columns' names, or give one of them to {flag}"
            )
    label_at, last_named = names.index(label), max(index for index, name in enumerate(names) if name)

    body = {line: cells for line, cells in table if cells != header}  # as where two files were joined
    for line, cells in body.items():
        if len(cells) != len(header) or any(cells[last_named + 1 :]):
            raise TableError(
                f"{path}, line {line}: the row has {len(cells)} cells, and the first row names "
                f"{last_named + 1} columns. Does a cell hold a delimiter or a line break? {QUOTING}"
            )
        if not cells[label_at]:
            raise TableError(f"{path}, line {line}: the label is empty. Fill it in, or remove the row")
    return names, body, delimiter


def tidied(cell: str) -> str:
    """With one spelling for accents, full-width letters and each run of space."""
    if not unicodedata.is_normalized("NFKC", cell):
        cell = unicodedata.normalize("NFC", "".join(map(plain_form, cell)))
    return " ".join(cell.split())


def plain_form(sign: str) -> str:
    """Signs whose form is their meaning stay: 10³ is not 103, nor 1½ 11/2."""
    is_raised = unicodedata.decomposition(sign).startswith(("<super>", "<sub>"))
    return sign if is_raised or unicodedata.category(sign) == "No" else unicodedata.normalize("NFKC", sign)


def folded(name: str) -> str:
    return tidied(name).casefold()


def decoded(path: Path) -> str:
    try:
        content = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise TableError(f"{path} is not UTF-8, from byte {error.start} on. Save it as UTF-8 CSV") from None
    if "\0" in content:  # UTF-16 can pass for UTF-8
        raise TableError(f"{path} is not UTF-8 text: it has zero bytes. Save it as UTF-8 CSV")
    return re.sub(r"\Asep=.\n", "\n", content)  # a hint to Excel, which is no row


def delimiter_of(content: str, wanted: list[str]) -> str:
    """The one that parts the first row into the wanted names. The texts are no guide: they hold anything."""
    header = next((line for line in content.split("\n") if re.search(r"\w", line)), "")

    def fit(delimiter: str) -> tuple[int, int]:
        names = [folded(cell.strip(' "')) for cell in header.split(delimiter)]
        return sum(name in names for name in wanted), len(names)

    return max(DELIMITERS, key=fit)


def rows(path: Path, content: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line that it starts on."""
    # Many TSV files have no quoting. There a text that starts with " must not swallow the rows below it.
    tab_counts = {line.count("\t") for line in content.split("\n") if line.strip()}
    by_line = delimiter == "\t" and len(tab_counts) == 1
    quoting = csv.QUOTE_NONE if by_line else csv.QUOTE_MINIMAL
    reader = csv.reader(
        io.StringIO(content), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    line = 1
    try:
        for row in reader:
            cells = [tidied(unquoted(cell) if by_line else cell) for cell in row]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise TableError(
            f"{path}, line {line}: a quote opens a cell but does not end it. {QUOTING}"
        ) from None


def unquoted(cell: str) -> str:
    inside = re.fullmatch(r'"((?:[^"]|"")*)"\s*', cell)
    return inside[1].replace('""', '"') if inside else cell


def check_labels(path: Path, labels: list[str]) -> None:
    spellings: dict[str, str] = {}
    for label in labels:
        if (first := spellings.setdefault(folded(label).rstrip("."), label)) != label:
            raise TableError(f"{path} has the labels {first!r} and {label!r}. Spell them alike")
    if len(spellings) < 2:
        raise TableError(f"{path} has only the label {labels[0]!r}, and needs two or more")


def split(labels: list[str]) -> tuple[list[int], list[int]]:
    """The rows to train on and to hold out, with each label's share the same in both."""
    seen: Counter[str] = Counter()
    training, held_out = [], []
    for row in np.random.default_rng(0).permutation(len(labels)):
        seen[labels[row]] += 1
        (training if seen[labels[row]] % HELD_OUT_EVERY else held_out).append(row)
    if not held_out:
        raise TableError(
            f"no label has {HELD_OUT_EVERY} rows, so none can be held out. Add rows, or check --label-column"
        )
    return training, held_out
