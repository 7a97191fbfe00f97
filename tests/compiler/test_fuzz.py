"""Random programs and indices against NumPy. `pytest --hypothesis-profile=long` tries many more."""

from typing import NamedTuple

import numpy as np
import pytest
from checks import assert_close, normal
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import litenn as nn

few = settings(max_examples=settings().max_examples // 2)  # each example builds several kernels
shapes = arrays.array_shapes(min_dims=1, max_dims=4, min_side=1, max_side=5)


def softmax(lib, x, axis):
    return nn.softmax(x, axis) if lib is nn else np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def replaced(lib, x, index):
    y = x * 1
    y[index] = lib.sin(x[index])
    return y


@st.composite
def steps(draw, shape):
    """A function of a library (nn or np), an array of this shape and an earlier one."""
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    axes, count, keep = (
        draw(arrays.valid_tuple_axes(len(shape))),
        draw(st.integers(-3, 3)),
        draw(st.booleans()),
    )
    order, index = (
        draw(st.permutations(range(len(shape)))),
        draw(arrays.basic_indices(shape, allow_newaxis=True)),
    )
    rows = np.array(draw(st.lists(st.integers(-shape[0], shape[0] - 1), min_size=1, max_size=4)))
    pads = [(draw(st.integers(0, 2)), draw(st.integers(0, 1))) for _ in shape]
    mode = draw(st.sampled_from(["constant", "reflect", "edge"]))
    choices = {
        "tanh": lambda lib, x, y: lib.tanh(x),
        "product": lambda lib, x, y: x * lib.cos(y.mean(0) if y.shape == shape else y.sum()),
        "add": lambda lib, x, y: x + (y if y.shape == shape else y.mean()),
        f"transpose {order}": lambda lib, x, y: x.transpose(order),
        f"reshape {order}": lambda lib, x, y: x.reshape([shape[i] for i in order]),
        f"slice {index}": lambda lib, x, y: x[index],
        f"replace {index}": lambda lib, x, y: replaced(lib, x, index),
        f"rows {rows}": lambda lib, x, y: x[rows],
        f"flip {axes}": lambda lib, x, y: lib.flip(x, axes),
        f"roll {count} {axis}": lambda lib, x, y: lib.roll(x, count, axis),
        f"repeat {axis}": lambda lib, x, y: lib.repeat(x, 2, axis),
        f"pad {pads} {mode}": lambda lib, x, y: lib.pad(x, pads, mode),
        f"concat {axis}": lambda lib, x, y: lib.concat([x, lib.sin(x), x], axis=axis),
        f"mean {axes} {keep}": lambda lib, x, y: x.mean(axes, keepdims=keep),
        f"centre {axes}": lambda lib, x, y: x - x.mean(axes, keepdims=True) / 2,
        f"var {axes}": lambda lib, x, y: lib.tanh(x.var(axes, keepdims=True)) + x,
        f"max {axis} {keep}": lambda lib, x, y: x.max(axis, keepdims=keep),
        f"cumsum {axis}": lambda lib, x, y: lib.cumsum(x, axis) / 2,
        f"softmax {axis}": lambda lib, x, y: softmax(lib, x, axis),
        f"matmul {axis}": lambda lib, x, y: lib.tanh(x[None] @ x[None].swapaxes(-1, -2) / 4)[0],
    }
    name = draw(st.sampled_from(list(choices)))
    return Step(name, choices[name])


class Step(NamedTuple):
    name: str
    function: object

    def __repr__(self):
        return self.name


def run(lib, program, x):
    values = [x, x]
    for step in program:
        y = step.function(lib, values[-1], values[-2])
        values.append(y if y.ndim else y.reshape(1))
    return values[-1]


@st.composite
def programs(draw):
    x, program = np.float64(normal(*draw(shapes))), []
    for _ in range(draw(st.integers(2, 8))):
        longer = [*program, draw(steps(run(np, program, x).shape))]
        y = run(np, longer, x)
        program = longer if 0 < y.size < 3000 and y.ndim < 6 else program
    return x, program


@few
@given(programs(), st.booleans())
def test_random_programs_and_their_gradients(each_style, drawn, is_jitted):
    x, program = drawn
    expected = run(np, program, x)
    weights, direction = normal(*expected.shape, seed=1), np.float64(normal(*x.shape, seed=2))
    up, down = (((run(np, program, x + h * direction) - expected) * weights).sum() / h for h in (1e-7, -1e-7))
    assume(abs(up - down) < 1e-4)  # no kink, as at a tie in max

    def ours(x):
        x = nn.tensor(x, requires_grad=True)
        y = run(nn, program, x)
        return y, *nn.grad(y, [x], weights)

    y, grad = (nn.jit(ours) if is_jitted else ours)(x)
    np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-5)
    assert y.shape == expected.shape
    assert (grad.numpy() * direction).sum() == pytest.approx(up, rel=1e-3, abs=1e-3)


@st.composite
def indexed_arrays(draw):
    """An array, and an index that mixes every kind of item. NumPy may refuse it."""
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4))
    index = []
    for size in shape[: draw(st.integers(0, len(shape)))]:
        places = st.integers(-size, max(size - 1, 0))
        ids = arrays.arrays(
            np.int32, st.sampled_from([(), (1,), (3,), (2, 1), (2, 3), (0,)]), elements=places
        )
        index.append(draw(st.one_of(places, st.slices(size), ids, ids, arrays.arrays(bool, size))))
    for extra in draw(st.lists(st.sampled_from([None, ..., True]), max_size=2)):
        index.insert(draw(st.integers(0, len(index))), extra)
    # NumPy lets an empty mask fit an axis of any size, where litenn refuses it.
    has_empty_mask = any(
        isinstance(each, np.ndarray) and each.dtype == bool and not each.size for each in index
    )
    assume(not (has_empty_mask and any(each is ... for each in index)))
    return normal(*shape), tuple(index)


@given(indexed_arrays(), st.booleans())
@example((normal(2, 3), (np.int32([7]), np.int32([]))), False)
def test_random_indices(each_style, drawn, on_device):
    array, index = drawn
    x = nn.tensor(array, requires_grad=True)
    ours = tuple(nn.tensor(each) if on_device and isinstance(each, np.ndarray) else each for each in index)
    try:
        places = np.arange(array.size).reshape(array.shape)[index]
    except IndexError:
        with pytest.raises((IndexError, ValueError), match=r"out of range|do not|does not fit|too many"):
            x[ours].numpy()
        return
    values, written = normal(*places.shape, seed=1), array.flatten()
    written[places.ravel()] = values.ravel()

    y, z = x[ours], x.detach()
    z[ours] = values
    assert_close(y, array[index])
    assert_close(z, written.reshape(array.shape))
    totals = np.float64(np.bincount(places.ravel(), values.ravel(), array.size))
    assert_close(nn.grad(y, [x], values)[0], totals.reshape(array.shape))


WILD = np.int32([0, 5, -6, 2**31 - 1, -(2**31), 2**30, 2**24 + 1] * 5)


def write_at(x, ids):
    y = x * 1
    y[ids] = 7.0
    return y


@pytest.mark.parametrize(
    "lookup",
    [
        lambda x, ids: x[ids, ids],
        lambda x, ids: nn.embedding(ids, x),
        lambda x, ids: nn.take_along_axis(x, ids[None], 1),
        lambda x, ids: nn.cross_entropy(nn.tile(x, (7, 1)), ids, reduction="none"),
        write_at,
    ],
    ids=["getitem", "embedding", "take_along_axis", "cross_entropy", "setitem"],
)
def test_wild_indices_raise_and_act_like_ones_just_past_the_end(each_style, lookup):
    """If they reached memory, far ones would crash, and near ones read or change different things."""

    @nn.jit
    def run(x, ids):
        x = nn.tensor(x, requires_grad=True)
        y = lookup(x, ids)
        return y, *nn.grad(y.sum(), [x])

    outcomes = []
    for ids in (WILD, np.where(WILD == 0, 0, 5).astype(np.int32)):
        results = run(normal(5, 5), ids)
        with pytest.raises(IndexError, match="out of range for size 5"):
            results[0].numpy()
        outcomes.append([each.numpy() for each in results])
    for wild, near in zip(*outcomes):
        np.testing.assert_array_equal(wild, near)
