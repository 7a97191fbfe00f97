"""Takes each row of the op table through value, gradient, second derivative and replay."""

import importlib
import inspect
import pkgutil

import op_table
import pytest
from checks import check, check_empty, emptied

import litenn as nn

FAMILIES = [
    importlib.import_module(f"op_table.{each.name}") for each in pkgutil.iter_modules(op_table.__path__)
]
CASES = [row for family in FAMILIES for row in family.CASES]


@pytest.mark.parametrize("row", CASES, ids=lambda row: row.name)
def test_op(row):
    check(row)


@pytest.mark.parametrize("row", [row for row in map(emptied, CASES) if row], ids=lambda row: row.name)
def test_op_on_an_empty_batch(row):
    check_empty(row)


# These take no tensor to differentiate, or give none. They have tests of their own.
NOT_OPS = """enable_grad grad gradcheck jit load load_checkpoint memory_stats no_grad precision profile
    save save_checkpoint categorical permutation rand randint randn seed snake_gain tensor
    hessian jacobian jvp recompute vmap"""


def test_every_public_op_has_a_row():
    functions = {name for name in nn.__all__ if inspect.isfunction(getattr(nn, name))}
    functions |= {*nn.linalg.__all__}
    covered = {name for row in CASES for name in row.name.split()[0].split(",")}
    assert functions - covered - set(NOT_OPS.split()) == set()
