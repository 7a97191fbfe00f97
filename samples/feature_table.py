"""Read a table of numbers and categories with pandas, as a spreadsheet in any country saves it."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import text_table
from text_table import TableError, folded

DASHES = {"-", "−", "–", "—"}
MISSING = {"", "na", "n/a", "#n/a", "nan", "?", *DASHES}
NO_NUMBER = MISSING | {"none", "null"}  # among words, these two are words
SPELLINGS = {".": str.maketrans("−’", "-'"), ",": str.maketrans("−’,.", "-'.,")}  # to English
UNITS = r"^([-+]?) ?[$€£¥₹%] ?|[$€£¥₹%]$"  # at either end, after any sign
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
    label, left_out, as_text = folded(label_column), [*map(folded, ignored)], [*map(folded, categories)]
    named = dict.fromkeys(left_out, "--ignore") | dict.fromkeys(as_text, "--categories")
    names, body, delimiter = text_table.parsed(path, label, named)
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
    undecided = table.mask(table.isin(NO_NUMBER)).drop(columns=as_text, errors="ignore")
    decimal = decimal or decimal_mark(path, undecided, delimiter)
    for name, cells in table.items():
        numbers = None if name in as_text else numbers_if_any(path, undecided[name], decimal)
        table[name] = as_categories(cells) if numbers is None else numbers
    return table.reset_index(drop=True), labels


def as_numbers(cells: pd.Series, decimal: str) -> pd.Series:
    """NaN for a cell that is no finite number with this decimal mark."""
    plain = cells.fillna("").str.translate(SPELLINGS[decimal]).str.strip("'")
    plain = plain.str.replace(UNITS, r"\1", n=1, regex=True).str.strip()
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


def numbers_if_any(path: Path, cells: pd.Series, decimal: str) -> pd.Series | None:
    """None for categories. A few stray cells must not quietly turn a column of numbers into those."""
    numbers = as_numbers(cells, decimal)
    strays = cells[numbers.isna()].dropna()
    if strays.empty and numbers.count():
        return numbers
    if numbers.count() + strays.str.fullmatch(LIKE_A_NUMBER).sum() > cells.count() / 2:
        raise TableError(
            f"{path}, line {strays.index[0]}: {strays.iloc[0]!r} is no number with the decimal mark "
            f"{decimal!r}, in the column {cells.name!r}. Correct or empty the cell, or name the column "
            "after --categories or --ignore"
        )
    return None


def as_categories(cells: pd.Series) -> pd.Series:
    """A mark for a missing value is a category if it is like the others: - beside +, or NA beside EU."""
    others, missing = set(cells) - MISSING, set(MISSING)
    if any(each.endswith("+") for each in others):
        missing -= DASHES
    if max(map(len, others), default=0) == 2:
        missing.remove("na")
    return cells.mask(cells.isin(missing), None).str.replace(r"(?<=\w)\.+$", "", regex=True)
