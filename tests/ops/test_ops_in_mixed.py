"""Each row of the op table between two products, where its arrays are activations with channels last."""

import ml_dtypes
import numpy as np
import pytest
from checks import normal
from test_ops import CASES

import litenn as nn
from litenn.graph import BFLOAT16
from litenn.ops.conv import primitives

pytestmark = pytest.mark.slow


def through_a_product(x):
    """The same values."""
    if x.dtype != np.float32 or x.ndim not in (2, 3, 4, 5) or not x.size:
        return x
    same = nn.eye(x.shape[1]).reshape(x.shape[1], x.shape[1], *[1] * (x.ndim - 2))
    return (nn.dense, nn.conv1d, nn.conv2d, nn.conv3d)[x.ndim - 2](x, same)


@pytest.mark.parametrize("row", CASES, ids=lambda row: row.name)
@pytest.mark.sweep(12)
def test_op(row, monkeypatch):
    def passes(*xs):
        leaves = [x for x in xs if x.requires_grad]
        results = row.function(*map(through_a_product, xs))
        results = [*map(through_a_product, results if isinstance(results, list | tuple) else [results])]
        terms = [(y * normal(*y.shape, seed=7)).sum() for y in results if y.requires_grad]
        return [*(y.detach() for y in results), *(nn.grad(sum(terms), leaves) if terms else [])]

    is_float = [x.dtype == np.float32 for x in row.inputs]
    if not all(np.isfinite(x).all() for x in row.inputs):
        pytest.skip("a product would turn an infinity's whole row into NaN")
    arrays = [x.astype(ml_dtypes.bfloat16) if flag else x for x, flag in zip(row.inputs, is_float)]
    inputs = [nn.tensor(x, requires_grad=flag) for x, flag in zip(arrays, is_float)]
    expected = nn.jit(passes)(*inputs)
    monkeypatch.setattr(primitives, "pipelined_type", lambda *_: BFLOAT16)
    with nn.precision("mixed"):
        found = nn.jit(passes)(*inputs)
    for result, exact in zip(found, expected, strict=True):
        result, exact = result.numpy().astype(np.float64), exact.numpy().astype(np.float64)
        scale = np.abs(exact[np.isfinite(exact)]).max(initial=0.01)
        np.testing.assert_allclose(result, exact, rtol=0, atol=0.04 * scale)
