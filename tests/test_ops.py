"""Takes each row of the op table through value, gradient, second derivative and replay."""

import importlib
import pkgutil

import op_table
import pytest
from checks import check

FAMILIES = [
    importlib.import_module(f"op_table.{each.name}") for each in pkgutil.iter_modules(op_table.__path__)
]
CASES = [row for family in FAMILIES for row in family.CASES]


@pytest.mark.parametrize("row", CASES, ids=lambda row: row.name)
def test_op(row):
    check(row)
