"""Read a table of numbers and categories with pandas, as a spreadsheet in any country saves it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import text_table
from text_table import TableError, folded

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "–", "—"}
UNITS = "$€£¥₹%"
SPELLINGS = {".": str.maketrans("−’", "-'", UNITS), ",": str.maketrans("−’,.", "-'.,", UNITS)}  # to English
IN_THOUSANDS = r"[-+]?[1-9]\d{0,2}(?:[, ']\d{3})+(?:\.\d*)?"
LIKE_A_NUMBER = r"\W*\d[\d,. '’]*\W*"
LARGEST = 1e100  # whose square still has room in a sum


def read(
    path: Path,
    label_column: str = "label",
    ignored: Sequence[str] = (),
    categories: Sequence[str] = (),
    decimal: str | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """The features and the labels. A column holds floats or categories, with NaN where a value is missing."""
    content = text_table.decoded(path)
    label, left_out, as_text = folded(label_column), [*map(folded, ignored)], [*map(folded, categories)]
    named = dict.fromkeys(left_out, "--ignore") | dict.fromkeys(as_text, "--categories")
    delimiter = text_table.delimiter_of(content, [label])
    names, body = text_table.checked(path, rows(path, content, delimiter), label, named)
    if not body:
        raise TableError(f"{path} has no rows below the columns' names")
    table = pd.DataFrame(body.values(), index=list(body), columns=names)
    labels = table[label].tolist()
    text_table.check_labels(path, labels)

    # A column with no name is empty, or the row numbers that pandas writes.
    table = table.drop(columns=[label, "", *left_out], errors="ignore")
    for name in table.columns[table.columns.duplicated()]:
        raise TableError(f"{path} has two columns called {name!r}. Rename one")
    table = table.map(str.casefold).astype(object)
    table = table.mask(table.isin(MISSING))
    undecided = table.drop(columns=as_text, errors="ignore")
    decimal = decimal or decimal_mark(path, undecided, delimiter)
    for name, cells in undecided.items():
        table[name] = numbers_or_categories(path, cells, decimal)
    return table.reset_index(drop=True), labels


def rows(path: Path, content: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with its number. Cells stay text, so that a bad one can be named."""
    blank = re.match(r"(?:[^\w\n]*\n)*", content)[0].count("\n")
    options = {"sep": delimiter, "header": None, "skiprows": blank, "engine": "python", "dtype": object}
    options |= {"na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
    try:
        table = pd.read_csv(io.StringIO(content), **options)
    except pd.errors.EmptyDataError:
        return
    except (pd.errors.ParserError, csv.Error) as error:
        raise TableError(
            f"{path}: {str(error).rstrip('.')}. Start the file with the columns' names. "
            f"Or does a cell hold a delimiter or a quote? {text_table.QUOTING}"
        ) from None
    for number, row in enumerate(table.to_numpy(), blank + 1):
        cells = [text_table.tidied(cell) for cell in row if isinstance(cell, str)]
        if any(cells):
            yield number, cells


def as_numbers(cells: pd.Series, decimal: str) -> pd.Series:
    """NaN for a cell that is no finite number with this decimal mark."""
    plain = cells.fillna("").str.translate(SPELLINGS[decimal]).str.strip(" '")
    plain = plain.mask(plain.str.fullmatch(IN_THOUSANDS), plain.str.replace("[, ']", "", regex=True))
    numbers = pd.to_numeric(plain, errors="coerce").astype(float)
    numbers = numbers.mask(cells.str.contains("%", na=False), numbers / 100)
    return numbers.where(numbers.abs() < LARGEST)


def decimal_mark(path: Path, table: pd.DataFrame, delimiter: str) -> str:
    """The one with which more cells are numbers. 1.234 alone does not tell, unless commas part the cells."""
    cells = pd.Series(table.to_numpy().ravel(), table.index.repeat(table.shape[1]), object).drop_duplicates()
    by_point, by_comma = as_numbers(cells, "."), as_numbers(cells, ",")
    if by_point.count() != by_comma.count():
        return "." if by_point.count() > by_comma.count() else ","
    unclear = cells[by_point.notna() & (by_point != by_comma)]
    if len(unclear) and delimiter != ",":
        raise TableError(
            f"{path}, line {unclear.index[0]}: {unclear.iloc[0]!r} may have decimals or thousands. "
            "Give --decimal . or --decimal ,"
        )
    return "."


def numbers_or_categories(path: Path, cells: pd.Series, decimal: str) -> pd.Series:
    """A few stray cells must not quietly turn a column of numbers into categories."""
    numbers = as_numbers(cells, decimal)
    strays = cells[numbers.isna()].dropna()
    if strays.empty:
        return numbers
    if numbers.count() + strays.str.fullmatch(LIKE_A_NUMBER).sum() > cells.count() / 2:
        raise TableError(
            f"{path}, line {strays.index[0]}: {strays.iloc[0]!r} is no number with the decimal mark "
            f"{decimal!r}, in the column {cells.name!r}. Correct or empty the cell, or name the column "
            "after --categories or --ignore"
        )
    return cells.str.rstrip(".")
