"""Rounding, the types of results, and gradients."""

import copy
import pickle

import numpy as np
import pytest
from checks import counting, normal
from narrow import EPSILON, all_values, assert_same_bits, each_type, hard_to_round, rounded, wide

import litenn as nn


@each_type
def test_rounding_is_to_nearest_even(dtype, each_style):
    floats, values = hard_to_round(dtype), all_values(dtype)
    with np.errstate(all="ignore"):
        expected = floats.astype(dtype)
    assert_same_bits(nn.tensor(floats, dtype), expected)
    assert_same_bits(nn.tensor(floats).astype(dtype), expected)
    assert_same_bits(nn.tensor(values, dtype).astype("float32"), wide(values))
    assert_same_bits(nn.jit(lambda x: x.astype(dtype).astype("float32"))(floats), wide(expected))


@pytest.mark.peer
@each_type
def test_rounding_and_arithmetic_equal_pytorchs(dtype, each_style):
    import torch

    def from_torch(x):
        return x.view(torch.int16).numpy().view(dtype)

    kind, floats = getattr(torch, dtype), hard_to_round(dtype)
    theirs, ours = torch.tensor(floats).to(kind), nn.tensor(floats).astype(dtype)
    assert_same_bits(ours, from_torch(theirs))
    with np.errstate(invalid="ignore"):
        doubles = floats.astype(np.float64) * (1 + 2.0**-40)  # a tie once more, as a float32
    assert_same_bits(nn.tensor(doubles, dtype), from_torch(torch.tensor(doubles).to(kind)))
    expected = from_torch((theirs + theirs.roll(700)) * 0.1)
    for run in (lambda f: f, nn.jit):
        assert_same_bits(run(lambda x: (x + nn.roll(x, 700)) * 0.1)(ours), expected)


@each_type
def test_jit_rounds_wherever_eager_ops_do(dtype):
    def f(x):
        return (x + 1024) - 1024

    x = nn.tensor(normal(50), dtype)
    expected = (rounded(wide(x) + 1024, dtype) - 1024).astype(dtype)
    assert_same_bits(f(x), expected)
    assert_same_bits(nn.jit(f)(x), expected)


@each_type
def test_only_naming_the_type_gives_it(dtype):
    array = np.float32([0.5, 3]).astype(dtype)
    for x in (nn.tensor(array), nn.jit(lambda x: x)(array), nn.reshape(array, -1), nn.full(2, array)):
        assert x.dtype == "float32"
    x = nn.tensor([0.5, 3], dtype, requires_grad=True)
    made = [nn.zeros(2, dtype), nn.full(2, 0.1, dtype), nn.Tensor(2, nn.initializer.Scalar(2.0), dtype)]
    for y in (*made, nn.eye(2, dtype=dtype), nn.arange(3, dtype=dtype), nn.ones_like(x), nn.tensor(x)):
        assert y.dtype == y.numpy().dtype == dtype
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert_same_bits(twin, array)
        assert twin.requires_grad
    ((of_array, of_tensor),) = nn.data.Batches(array, x)
    assert (of_array.dtype, of_tensor.dtype) == ("float32", dtype)
    assert repr(x.detach()) == f"tensor([0.5, 3. ], dtype={dtype})"
    assert x[1].item() == float(x[1]) == 3


def test_the_type_of_a_result():
    x, other = nn.ones(2, "bfloat16"), nn.ones(2, "float16")
    keeping = [x, 0.5, 3, True, [0.5, 1.5], nn.arange(2), np.arange(2), np.array([True, False])]
    widening = [other, nn.ones(2), nn.ones(()), np.ones(2), np.ones(2, "bfloat16"), np.float64(2)]
    for operands, expected in ((keeping, "bfloat16"), (widening, "float32")):
        for operand in operands:
            results = [operand * x, nn.maximum(a=x, b=operand), nn.jit(lambda a, b: a * b)(x, operand)]
            results += [nn.stack([x, operand])] if np.ndim(operand) else []
            assert {y.dtype.name for y in results} == {expected}, operand
    assert [y.dtype.name for y in (*nn.topk(x, 1), x > 0)] == ["bfloat16", "int32", "bool"]


@each_type
def test_numbers_are_exact_in_arithmetic_and_rounded_in_comparisons(dtype):
    x = nn.tensor([0.1, 0.3], dtype)
    assert_same_bits(x * 1.1, (wide(x) * np.float32(1.1)).astype(dtype))
    assert (x == 0.1).numpy().tolist() == (nn.clip(x, max=0.1) >= x).numpy().tolist() == [True, False]


@each_type
def test_sums_are_float32(dtype):
    ones = nn.ones(5000, dtype) + 0
    for total in (ones.sum(), ones @ ones, nn.cumsum(ones)[-1]):
        assert total.item() == rounded(5000, dtype)
    assert (ones * 60000).mean().item() == rounded(60000, dtype)


@each_type
def test_views_copy_nothing_and_an_op_is_one_launch(dtype):
    x = nn.tensor(normal(4, 6), dtype)
    with counting() as counts:
        views = [x.T, x.reshape(3, 8), x[1:, ::2], nn.flip(x), *nn.split(x, 2), nn.broadcast_to(x, (2, 4, 6))]
    assert counts.launches == 0
    assert {view.dtype.name for view in views} == {dtype}
    with counting() as counts:
        nn.softmax(x.T)
        x * x
    assert counts.launches == 2


@each_type
def test_writes_keep_the_type(dtype):
    x, values = nn.zeros((3, 5), dtype), normal(3, 5)
    x[0], x[1], x[[2]] = values[0], nn.tensor(values[1]), values[2].tolist()
    assert_same_bits(x, values.astype(dtype))
    for value in (-values, nn.tensor(-values)):
        assert_same_bits(x.assign(value), (-values).astype(dtype))


@each_type
def test_16_bit_floats_are_no_integers(dtype):
    x = nn.zeros(1, dtype)
    for use in (lambda: x[x], lambda: nn.embedding(x, nn.ones((2, 2))), lambda: nn.one_hot(x, 2)):
        with pytest.raises(TypeError, match=f"must be integers, not {dtype}"):
            use()
    with pytest.raises(ValueError, match="lengths must be"):
        nn.SRU(2, 2)(nn.ones((3, 1, 2)), lengths=x)
    for use in (lambda: ~x, lambda: x & x):
        with pytest.raises(TypeError, match="does not take float"):
            use()


@each_type
def test_the_parts_of_a_gradient_are_rounded_once(dtype):
    """Each small part alone would be lost against the 1."""
    small = EPSILON[dtype] / 4

    def gradient(x):
        parts = [x * small, x.reshape(1) * small, x * 1, x * small, x[[0]] * small]
        return nn.grad(nn.stack(parts).sum(), [x])[0]

    x = nn.tensor([3.0], dtype, requires_grad=True)
    for grad in (gradient(x), nn.jit(lambda x: gradient(nn.tensor(x, requires_grad=True)))(x)):
        assert (grad.dtype, grad.item()) == (dtype, 1 + 4 * small)


@each_type
def test_a_gradient_has_its_tensors_type(dtype):
    x, y = nn.tensor(3.0, dtype, requires_grad=True), nn.tensor(0.1, requires_grad=True)
    for _ in range(2):
        (x * y).backward()
    assert (x.grad.dtype, x.grad.item()) == (dtype, rounded(0.2, dtype))
    assert (y.grad.dtype, y.grad.item()) == ("float32", 6)
    x.grad = 0.5
    assert x.grad.dtype == nn.grad(y * y, [x])[0].dtype == dtype
    (first,) = nn.grad(x**3, [x], create_graph=True)
    (second,) = nn.grad(first, [x])
    assert [(each.dtype, each.item()) for each in (first, second)] == [(dtype, 27), (dtype, 18)]


def test_gradcheck_works_in_float32():
    x = nn.tensor(normal(3), "bfloat16")
    assert nn.gradcheck(nn.tanh, x)
    with pytest.raises(TypeError, match="16 bits"):
        nn.gradcheck(lambda x: (x * 2, x.astype("float16")), x)
