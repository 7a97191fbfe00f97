"""Values that do not fit, indices out of range, long sums and long loops."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import assert_close, normal

import litenn as nn

BOTH_MODES = pytest.mark.parametrize("jit", [nn.jit, lambda function: function], ids=["jit", "eager"])


def test_a_sum_of_bytes_is_right_or_raises():
    images = nn.broadcast_to(nn.tensor(np.uint8([200])), (15_000, 28, 28))
    assert images[:13_000].sum().item() == 13_000 * 28 * 28 * 200
    with pytest.raises(OverflowError, match=r"sum at .*test_ranges.py"):
        images.sum().item()


@BOTH_MODES
@pytest.mark.parametrize(
    ("op", "fitting"), [(nn.sum, 2**30 - 1), (nn.prod, 46_340), (nn.cumsum, -(2**30)), (nn.cumprod, -46_340)]
)
def test_integer_reductions_raise_when_they_overflow(jit, op, fitting):
    call, x = jit(op), np.int32([fitting] * 2)
    assert_close(call(x), getattr(np, op.__name__)(x))
    with pytest.raises(OverflowError, match=op.__name__):
        call(x + np.sign(x)).numpy()


@pytest.mark.parametrize("size", [1e-3, 10, 1e19, 7e37])
def test_clipping_works_for_any_finite_gradient(size):
    weight = nn.zeros(2)
    weight.requires_grad, weight.grad = True, np.float32([3 * size, 4 * size])
    nn.optim.SGD([weight], lr=1.0, clipnorm=1.0).step()
    assert_close(weight, np.array([-3, -4]) * min(size, 0.2))


@pytest.mark.usefixtures("each_style")
def test_an_embeddings_gradient_over_many_repeats_keeps_its_digits():
    table, count = nn.tensor(np.zeros((2, 1)), requires_grad=True), 400_000
    (grad,) = nn.grad(nn.embedding(np.ones(count, int), table), [table], np.full((count, 1), 0.1))
    assert_close(grad, [[0], [count / 10]], 1e-6)


@BOTH_MODES
@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("cross_entropy", lambda x, ids: nn.cross_entropy(x, ids)),
        ("embedding", lambda x, ids: nn.embedding(ids, x)),
        ("segment_sum", lambda x, ids: nn.segment_sum(x, ids, 2)),
        ("segment_max", lambda x, ids: nn.segment_max(x, ids, 2)),
        (r"x\[\.\.\.\]", lambda x, ids: x[ids]),
    ],
)
def test_an_index_error_names_its_op_and_line(jit, op, function):
    place = rf"test_ranges.py:{function.__code__.co_firstlineno}"
    with pytest.raises(IndexError, match=rf"{op} at .*{place}: .* 9 is out of range for size 2"):
        jit(function)(nn.zeros((2, 2)), nn.tensor([0, 9])).numpy()


def test_an_index_error_reaches_its_own_thread_and_whoever_reads_the_result():
    table, innocent = nn.Embedding(3, 1), nn.ones(1)
    with ThreadPoolExecutor(1) as other:
        rows = other.submit(table, np.array([99])).result()
        assert innocent.item() == 1
        with pytest.raises(IndexError, match="99"):
            (rows + 1).numpy()
        with pytest.raises(IndexError, match="99"):
            other.submit(innocent.numpy).result()


def filled_in_a_loop(start, steps):
    out = nn.zeros((steps, *start.shape))
    out[0] = start
    for step in range(1, steps):
        out[step] = nn.tanh(out[step - 1])
    return out


def test_filling_rows_in_a_loop_takes_linear_memory(device, monkeypatch):
    start, steps = nn.tensor(np.ones((32, 64)), requires_grad=True), 60
    gc.collect()
    before = nn.memory_stats().in_use
    monkeypatch.setattr(device.runtime.pool, "_peak", 0)
    out = filled_in_a_loop(start, steps)
    out.sum().backward()
    assert nn.memory_stats().peak - before < 8 * 4 * out.size


def test_gradients_through_writes_that_follow_or_overlap():
    def overlapping(x):
        out = filled_in_a_loop(x, 3)
        out[1:, 0] = out[0] * x
        return out

    def stacked(x):
        rows = [x, nn.tanh(x), nn.tanh(nn.tanh(x))]
        return nn.stack([x, *(nn.stack([x[at] * x[at], rows[at + 1][1]]) for at in range(2))])

    x = nn.tensor(normal(2), requires_grad=True)
    assert_close(*(nn.grad(each(x), [x], normal(3, 2))[0] for each in (overlapping, stacked)))


def test_going_through_rows_has_a_linear_backward_pass():
    def bytes_moved(count):
        x = nn.tensor(np.ones((count, 256)), requires_grad=True)
        total = sum(row * row for row in x).sum()
        with nn.profile() as profile:
            total.backward()
        assert_close(x.grad, np.full(x.shape, 2.0))
        return sum(each.description.flops * each.launches for each in profile.kernels)

    assert bytes_moved(32) < 5 * bytes_moved(8)
