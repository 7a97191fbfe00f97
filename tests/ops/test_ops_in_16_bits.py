"""Each row of the op table, and users' own ops, against float32 on the rounded inputs."""

import numpy as np
import pytest
from checks import assert_close, normal
from narrow import TYPES, as_tensors, assert_near, assert_same_bits, each_type, rounded, wide
from onnx_checks import leaves
from test_ops import CASES

import litenn as nn
from litenn.core.context import context

# These rows bring in float32 of their own.
MAY_WIDEN = ("BatchNorm2D", "CLKernel", "zeros")
QUICK = ("cross_entropy", "embedding", "layer_norm", "stack of many", "x[...] = value", "topk")


def outputs_and_gradients(row, dtype, *arrays):
    xs = as_tensors(arrays, dtype, requires_grad=True)
    outputs, floats = leaves(row.function(*xs)), [x for x in xs if x.requires_grad]
    terms = [(y * rounded(normal(*y.shape, seed=7), "bfloat16")).sum() for y in outputs if y.requires_grad]
    return outputs, nn.grad(sum(terms), floats) if terms else []


def expected_type(row, in_float32, dtype):
    has_floats = any(x.dtype == np.float32 for x in row.inputs)
    return dtype if in_float32.dtype == "float32" and has_floats else in_float32.dtype


@pytest.mark.parametrize("row", CASES, ids=lambda row: row.name)
def test_types(row, monkeypatch):
    monkeypatch.setattr(context, "pending", [])  # as inside an op, where nothing runs yet
    plain, _ = outputs_and_gradients(row, "float32", *row.inputs)
    for dtype in TYPES:
        outputs, grads = outputs_and_gradients(row, dtype, *row.inputs)
        assert all(grad.dtype == dtype for grad in grads)
        if not row.name.startswith(MAY_WIDEN):
            assert [y.dtype for y in outputs] == [expected_type(row, y, dtype) for y in plain]


@pytest.mark.parametrize(
    ("row", "dtype"),
    [
        pytest.param(
            row,
            dtype,
            id=f"{row.name}-{dtype}",
            marks=() if row.name in QUICK and dtype == "bfloat16" else pytest.mark.slow,
        )
        for row in CASES
        for dtype in TYPES
    ],
)
@pytest.mark.sweep(20)
def test_values_and_gradients(row, dtype):
    arrays = [rounded(x, dtype) if x.dtype == np.float32 else x for x in row.inputs]
    expected = leaves(outputs_and_gradients(row, "float32", *arrays))
    eager = leaves(outputs_and_gradients(row, dtype, *arrays))
    jitted = leaves(nn.jit(lambda *xs: outputs_and_gradients(row, dtype, *xs))(*arrays))
    for result, wanted in zip(eager + jitted, 2 * expected, strict=True):
        if wanted.dtype == "float32":
            assert_near(wide(result).astype(dtype), wanted, dtype)
        else:
            assert_close(result, wanted)


def doubling(parameter, value):
    source = f"""typedef float real;
        __kernel void twice(__global float* out, {parameter}) {{
            const int i = get_global_id(0);
            out[i] = 2 * {value};
        }}"""
    return nn.CLKernel(source, outputs=[(5,)])


@pytest.mark.parametrize(
    ("dtype", "parameter", "value"),
    [
        ("float16", "__global const half* x", "vload_half(i, x)"),
        ("bfloat16", "__global const ushort* x", "as_float((uint)x[i] << 16)"),
        ("bfloat16", "__global const float* x", "x[i]"),
    ],
)
def test_a_kernel_gets_what_its_parameter_holds(dtype, parameter, value):
    x, twice = nn.tensor(normal(11), dtype)[1::2], doubling(parameter, value)
    for result in (twice(x), nn.jit(twice)(x)):
        assert_same_bits(result, 2 * wide(x))


def test_a_kernels_number_may_be_a_16_bit_tensor():
    assert_close(doubling("float x", "x")(nn.tensor(1.5, "float16")), np.full(5, 3.0))


@pytest.mark.parametrize(
    ("parameter", "shape"),
    [*((f"__global {kind}* x", (5,)) for kind in ("half", "int", "real")), ("ushort x", ()), ("half x", ())],
)
def test_a_kernel_that_would_misread_bfloat16_is_refused(parameter, shape):
    with pytest.raises(TypeError, match="a bfloat16 tensor"):
        doubling(parameter, "0")(nn.ones(shape, "bfloat16"))


@each_type
def test_statements_and_custom_gradients(dtype):
    seen = []

    def backward(grad, out, x):
        seen.extend([grad.dtype, out.dtype, x.dtype])
        return [grad.astype("float32") * 3]

    square = nn.elementwise("O = I * I;", "dI = 2.0f * I * dO;")
    x = nn.tensor([1.5, -2], dtype, requires_grad=True)
    y = nn.custom_gradient(lambda x: x + 1, backward)(square(x))
    y.sum().backward()
    assert_same_bits(y, np.float32([3.25, 5]).astype(dtype))
    assert_same_bits(x.grad, np.float32([9, -12]).astype(dtype))
    assert seen == [dtype] * 3
