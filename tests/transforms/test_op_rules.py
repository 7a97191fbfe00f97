"""Takes each row of the op table through `vmap` and `jvp`."""

import numpy as np
import pytest
from batches import as_list, batch_of, check_vmap, choices_of_axes
from checks import assert_close, normal
from test_ops import CASES

import litenn as nn

ROWS = [row for row in CASES if row.inputs and "CLKernel" not in row.name]  # which `vmap` refuses
PARTLY_SHARED = [
    pytest.param(row, axes, id=f"{row.name} {axes}")
    for row in ROWS
    for axes in choices_of_axes(len(row.inputs))[1:]
]


def check_row(row, axes):
    check_vmap(row.function, [x if axis is None else batch_of(x) for x, axis in zip(row.inputs, axes)], axes)


@pytest.mark.parametrize(
    "row", [pytest.param(x, id=x.name, marks=[pytest.mark.slow] * (at % 2)) for at, x in enumerate(ROWS)]
)
def test_vmap_equals_a_loop(row):
    """Every other row is left to the slow tests, only to keep the quick ones quick."""
    check_row(row, (0,) * len(row.inputs))


@pytest.mark.slow
@pytest.mark.sweep(8)
@pytest.mark.parametrize(("row", "axes"), PARTLY_SHARED)
def test_vmap_equals_a_loop_if_some_inputs_are_shared(row, axes):
    check_row(row, axes)


@pytest.mark.slow
@pytest.mark.sweep(4)
@pytest.mark.parametrize("row", CASES, ids=lambda row: row.name)
def test_jvp_agrees_with_finite_differences(row):
    """It is made of the gradients' gradients, which `test_op` checks for every row."""
    tangents = [
        normal(*x.shape, seed=8 + at) if x.dtype == np.float32 else None for at, x in enumerate(row.inputs)
    ]

    def moved(step):
        pairs = zip(row.inputs, tangents)
        return as_list(
            row.reference(*(x if v is None else x + step * v.astype(np.float64) for x, v in pairs))
        )

    results, derivatives = nn.jit(lambda *both: nn.jvp(row.function, *both))(row.inputs, tangents)
    for y, found, middle, up, down in zip(
        as_list(results), as_list(derivatives), *map(moved, (0, 1e-6, -1e-6))
    ):
        assert_close(y, middle)
        is_float = y.dtype == np.float32
        assert_close(found.astype("float32"), (up - down) / 2e-6 if is_float else np.zeros(y.shape), 2e-4)
