"""`nn.scan` against the Python loop that it stands for."""

import gc
import re

import numpy as np
import pytest
from checks import assert_close, case, check, integers, normal
from emitted import FAMILIES, dry_run, rows_of
from emulated_units import TENSOR_CORES, only

import litenn as nn
from litenn import graph
from litenn.backend.device import Runtime
from litenn.core import trees
from litenn.ops.recurrent import scan_graph
from litenn.runtime import binding, eager


def python_loop(f, carry, xs, reverse=False, stack=nn.stack):
    times, ys = range(len(next(trees.leaves(xs)))), {}
    for time in times[::-1] if reverse else times:
        carry, ys[time] = f(carry, trees.map_leaves(lambda x, time=time: x[time], xs))
    columns = zip(*(trees.leaves(ys[time]) for time in times))
    stacks = iter([None if rows[0] is None else stack(rows) for rows in columns])
    return carry, trees.map_leaves(lambda _: next(stacks), ys[0])


def numpy_loop(*arguments):
    return python_loop(*arguments, stack=np.stack)


def tensors_in(tree):
    return [x for x in trees.leaves(tree) if x is not None]


def with_gradients(results, leaves, order=1):
    """The results, and the gradients of a loss of all that are floats, up to `order`."""
    found = last = tensors_in(results)
    for remaining in reversed(range(order)):
        loss = sum(nn.sin(y.astype("float32")).sum() for y in last if y.requires_grad)
        last = nn.grad(loss, leaves, create_graph=remaining > 0)
        found = [*found, *last]
    return found


def assert_like_python_loop(program, *arrays, order=1, tolerance=1e-4, modes=("eager", "jit")):
    """`program(loop, *tensors)` gives the same with `nn.scan` as with a Python loop."""

    def run(loop, *arrays):
        xs = [nn.tensor(x, requires_grad=x.dtype == np.float32) for x in arrays]
        return with_gradients(program(loop, *xs), [x for x in xs if x.requires_grad], order)

    expected = run(python_loop, *arrays)
    for mode in modes:
        results = (nn.jit(run) if mode == "jit" else run)(nn.scan, *arrays)
        for result, wanted in zip(results, expected, strict=True):
            assert result.dtype == wanted.dtype
            assert_close(result.astype("float32"), wanted.astype("float32"), tolerance)


def rnn(loop, h, xs, w_in, w, bias, tanh=nn.tanh, reverse=False):
    def cell(h, x):
        h = tanh(x @ w_in + h @ w.T + bias)
        return h, h * x[:, :1]

    return loop(cell, h, xs, reverse)


def rnn_inputs(length=4, batch=2, width=3):
    weights = normal(2, width, seed=1), normal(width, width, seed=2) / width, normal(width)
    return normal(batch, width), normal(length, batch, 2), *weights


@pytest.mark.parametrize("reverse", [False, True])
def test_against_float64_to_second_order(reverse):
    def of(loop, tanh):
        return lambda *xs: rnn(loop, *xs, tanh, reverse)

    check(case("scan", of(nn.scan, nn.tanh), of(numpy_loop, np.tanh), *rnn_inputs()))


@pytest.mark.slow
def test_third_order():
    def program(loop, c, xs, w):
        return loop(lambda c, x: (nn.sin(c * w + x), None), c, xs)

    assert_like_python_loop(program, normal(3), normal(3, 3), normal(3, seed=1), order=3, modes=["eager"])


@pytest.mark.parametrize("length", [1, 2])
def test_short_lengths(length):
    assert_like_python_loop(rnn, *rnn_inputs(length), modes=["eager"])


@pytest.mark.parametrize("length, batch", [(0, 2), (3, 0), (0, 0)])
@pytest.mark.parametrize("mode", [lambda f: f, nn.jit])
def test_empty(length, batch, mode):
    def run(*arrays):
        xs = [nn.tensor(x, requires_grad=True) for x in arrays]
        h, ys = rnn(nn.scan, *xs)
        return h, ys, nn.grad(3 * h.sum() + ys.sum(), xs)

    first, *others = rnn_inputs(length, batch)
    h, ys, grads = mode(run)(first, *others)
    assert_close(h, first)
    assert ys.shape == (length, batch, 3)
    for grad, wanted in zip(grads, [np.full_like(first, 3), *map(np.zeros_like, others)], strict=True):
        assert_close(grad, wanted)


@pytest.mark.many_barriers
def test_trees_and_types(each_style):
    def program(loop, h, xs, ids, scale):
        doubled = 2 * scale  # closed over, with a history

        def f(carry, x):
            (a, b), count, half = carry["pair"], carry["count"], carry["half"]
            row, (id_, narrow) = x["row"], x["more"]
            new = {"pair": (b, nn.tanh(a * doubled + row)), "count": count + id_, "fixed": carry["fixed"]}
            new |= {"half": half * narrow, "seen": carry["seen"] | (id_ > 2), "nothing": None}
            return new, [(a * carry["fixed"]).sum(), None, {"is_odd": id_ % 2 == 1, "half": half}, row]

        start = {"nothing": None, "seen": nn.tensor(False), "count": nn.tensor(0), "fixed": scale}
        start |= {"pair": (h, h), "half": h.astype("bfloat16")}
        last, ys = loop(f, start, {"row": xs, "more": (ids, xs.astype("bfloat16"))})
        return [last[name] for name in sorted(last)], ys

    arrays = normal(8), normal(5, 8), integers(5), normal(8, seed=1)
    assert_like_python_loop(program, *arrays, tolerance=2e-2, modes=["jit"])


def test_arrays_and_numbers():
    xs, table = np.arange(8.0).reshape(4, 2), np.array([1.0, -1.0])
    (total, count), (running, one) = nn.scan(
        lambda c, x: ((c[0] + (x * table).sum(), c[1] + 1), (c[0], 1.0)), (0, 0), xs
    )
    assert (total.dtype, count.dtype) == (np.float32, np.int32)
    assert (total.item(), count.item()) == (-4, 4)
    assert_close(running, [0.0, -1, -2, -3])
    assert_close(one, np.ones(4))
    assert nn.scan(lambda _, x: (None, None), None, xs) == (None, None)


@pytest.mark.slow
def test_equal_carries_and_views():
    def program(loop, h, xs):
        def f(carry, x):
            new = (carry[0] * x).T + carry[1]
            return (new, new), (new.T, new[::-1, :1], nn.broadcast_to(x[0], (2, 3)))

        return loop(f, (h, h.T), xs.transpose((2, 0, 1)))

    assert_like_python_loop(program, normal(3, 3), normal(3, 3, 4), modes=["jit"])


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_nested(order):
    def program(loop, h, xs, w):
        def outer(h, block):
            gain = nn.sigmoid(h)
            h, ys = loop(lambda h, x: (nn.tanh(h @ w * gain + x), h), h, block, True)
            return h, ys.sum(0)

        return loop(outer, h, xs)

    assert_like_python_loop(
        program, normal(2, 3), normal(3, 2, 2, 3), normal(3, 3), order=order, modes=["jit"]
    )


@pytest.mark.slow
def test_rows_and_lookups(each_style):
    def program(loop, h, ids, table, w):
        def f(h, id_):
            h = nn.softmax(nn.dense(h + nn.embedding(id_, table), w), -1)
            return h, (nn.log(h.max(-1)), h @ w)

        return loop(f, h, ids)

    assert_like_python_loop(program, normal(3, 7), integers(4, 3), normal(5, 7), normal(7, 7), modes=["jit"])


@pytest.mark.parametrize(
    "order, mode", [(1, "jit"), pytest.param(2, "eager", marks=pytest.mark.slow)], ids=["first", "second"]
)
def test_products_that_leave_the_loop(order, mode):
    def program(loop, h, xs, a, b, bias):
        def f(h, x):
            early = nn.relu(x @ a + bias) @ b
            h = nn.tanh(h @ b.T + h @ (2 * b) + early)
            late = nn.sigmoid(h @ b + bias) @ b
            return h, (late, early, x[0] @ a, h.T @ h, 2 * bias)

        return loop(f, h, xs, True)

    arrays = normal(2, 4), normal(3, 2, 5), normal(5, 4), normal(4, 4) / 3, normal(4)
    assert_like_python_loop(program, *arrays, order=order, tolerance=1e-3, modes=[mode])


@pytest.mark.parametrize("mode", [lambda f: f, nn.jit])
def test_values_too_large_to_stack_stay_in_the_loop(mode, monkeypatch):
    expected = training_step(*rnn_inputs())
    monkeypatch.setattr(scan_graph, "_LARGEST_STACK", 0)
    for result, wanted in zip(mode(training_step)(*rnn_inputs()), expected, strict=True):
        assert_close(result, wanted)


@pytest.mark.slow
def test_recurrent_layers_and_attention_in_a_step():
    sru = nn.SRU(3, 3, 1)

    def program(loop, h, xs):
        def f(h, x):
            states, _ = sru(x + h)
            return nn.attention(states, states, states)[-1], h

        return loop(f, h, xs)

    assert_like_python_loop(program, normal(2, 3), normal(3, 5, 2, 3), order=2, modes=["eager"])


@pytest.mark.slow
def test_training_under_jit_at_changing_lengths():
    def losses(loop):
        nn.seed(0)
        layer = nn.Dense(3, 3)
        optimizer = nn.optim.SGD(layer.trainables(), lr=0.5)

        @nn.jit
        def step(xs):
            optimizer.zero_grad()
            loss = nn.square(loop(lambda h, x: (nn.tanh(layer(h) + x), None), xs[0], xs)[0]).mean()
            loss.backward()
            optimizer.step()
            return loss

        return [step(normal(2 + turn % 2, 2, 3)).item() for turn in range(5)]

    assert_close(losses(nn.scan), losses(python_loop))


def test_a_carry_that_no_gradient_reaches_adds_no_nan():
    def program(loop, h, xs):
        (h, _), _ = loop(lambda c, x: ((c[0] * x, c[1] + nn.sqrt(c[0] - c[0])), None), (h, h), xs)
        return h

    assert_like_python_loop(program, normal(3), normal(2, 3), modes=["eager"])


def root_of_rest(loop, h, xs, w):
    """The last step takes the root of 0, for a carry that nothing uses."""
    return loop(lambda h, x: (nn.sqrt(h - x * w), h * x), h, xs)[1]


def only_the_head_counts(loop, h, xs, w):
    """Going back, the head has a gradient only in the last step, and its slope is infinite in the first."""
    return loop(lambda c, x: ((nn.sqrt(c[1] - 5), c[1] + x * w), None), (h, h), xs, True)[0][0]


def taking_turns(loop, h, xs, w):
    """The gradient goes back and forth between two carries, and never meets the one that stays 0."""
    return loop(lambda c, x: ((nn.sqrt(c[1] * w), c[0] * x), None), (h, nn.zeros(())), xs)[0][0]


@pytest.mark.parametrize(
    ("program", "order"),
    [
        (root_of_rest, 1),
        (only_the_head_counts, 1),
        pytest.param(root_of_rest, 2, marks=pytest.mark.slow),
        pytest.param(taking_turns, 1, marks=pytest.mark.slow),
    ],
)
def test_what_nothing_uses_sends_no_zeros_through_an_infinite_slope(program, order):
    arrays = np.float32(5), np.float32([1, 1, 0.75, 0.5]), np.float32(1)
    xs = [nn.tensor(x, requires_grad=True) for x in arrays]
    assert all(nn.isfinite(x).all() for x in with_gradients(program(python_loop, *xs), xs, order))
    assert_like_python_loop(program, *arrays, order=order, modes=["jit"])


def test_a_backward_pass_in_stretches_drops_what_the_forward_pass_did():
    def step(h, x):
        return h + nn.dropout(x, 0.5), h + nn.dropout(x, 0.5)

    xs = nn.tensor(np.eye(4), requires_grad=True)  # so that each column shows the draws of one step
    ys = nn.scan(step, nn.zeros((16, 4)), nn.broadcast_to(xs[:, None], (4, 16, 4)))[1]
    assert_close(np.diag(nn.grad(ys.sum(), [xs])[0].numpy()), ys.sum((0, 1)))


def test_only_what_depends_on_a_weight_has_a_history():
    w, unused = (nn.tensor(2.0, requires_grad=True) for _ in range(2))
    (a, b, time), ys = nn.scan(
        lambda c, x: ((c[1], c[0] * w + unused.detach(), c[2] + x), c[2]), (1.0, 1.0, 0.0), nn.ones(3)
    )
    assert [x.requires_grad for x in (a, b, time, ys)] == [True, True, False, False]
    a.backward()
    assert (w.grad.item(), unused.grad) == (1, None)


@pytest.mark.slow
def test_a_gradient_inside_the_step():
    def program(loop, q, xs, k):
        def f(q, x):
            (force,) = nn.grad((k * nn.cos(q)).sum(), [q], create_graph=True)
            return q + x * force, None

        return loop(f, q, xs)

    assert_like_python_loop(program, normal(3), normal(3, 3), normal(3, seed=1), modes=["eager"])


@pytest.mark.parametrize("mode", [pytest.param(lambda f: f, marks=pytest.mark.slow), nn.jit])
def test_assigned_state_changes_as_in_a_python_loop(mode):
    def trained(loop):
        norm, calls = nn.BatchNorm1D(3, momentum=0.5), nn.tensor(0)

        def f(h, x):
            calls.assign(calls + 1)
            return h + norm(x * h) + norm.running_mean, None

        @mode
        def step(xs):
            nn.sin(loop(f, nn.ones((4, 3)), xs)[0]).sum().backward()

        step(nn.tensor(normal(3, 4, 3)))
        step(nn.tensor(normal(3, 4, 3, seed=1)))
        return calls, norm.running_mean, norm.running_var, norm.gamma.grad

    for result, wanted in zip(trained(nn.scan), trained(python_loop)):
        assert_close(result, wanted, 1e-4)


def test_each_step_draws_its_own_numbers():
    def run(xs):
        def outer(_, block):
            return None, nn.scan(lambda _, x: (None, (nn.dropout(x, 0.5), nn.rand(64))), None, block)[1]

        xs = nn.tensor(xs, requires_grad=True)
        dropped, drawn = nn.scan(outer, None, xs)[1]
        return dropped, drawn, nn.grad(dropped.sum(), [xs])[0]

    runs = []
    for function in (run, nn.jit(run)):
        nn.seed(1)
        runs.append([x.numpy() for _ in range(2) for x in function(np.ones((3, 4, 64), np.float32))])
    np.testing.assert_array_equal(*runs)
    dropped, drawn, grad, _, drawn_next, _ = runs[0]
    np.testing.assert_array_equal(grad, dropped)
    assert len(np.unique(dropped.reshape(12, 64), axis=0)) == 12
    assert len(np.unique([drawn, drawn_next])) > 2 * drawn.size - 3
    assert abs(drawn.mean() - 0.5) < 0.05


@pytest.mark.parametrize("mode", [lambda f: f, nn.jit])
def test_a_bad_index_raises(mode):
    table = nn.ones((5, 2))

    @mode
    def run(ids):
        nn.scan(lambda _, id_: (None, nn.embedding(id_, table)), None, ids)  # though nothing reads it
        return ids + 1

    run(nn.tensor([0, 4, 1])).numpy()
    with pytest.raises(IndexError, match=r"test_scan\.py.*7 is out of range for size 5"):
        run(nn.tensor([0, 7, 1])).numpy()


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_bad_index_raises_in_an_inner_scan(is_shared):
    def run(ids):
        def outer(total, row):
            inner = nn.scan(lambda _, id_: (None, nn.one_hot(id_, 5)), None, ids[-1] if is_shared else row)
            return total + inner[1].sum(), None

        return nn.scan(outer, 0.0, ids)[0].item()

    assert run(nn.tensor([[0, 1], [2, 3], [4, 0]])) == 6
    with pytest.raises(IndexError, match="5 is out of range"):
        run(nn.tensor([[0, 1], [2, 3], [5, 0]]))


def test_mixed_precision_does_not_round_a_carry():
    def program(loop, h, xs, w):
        with nn.precision("mixed"):
            return loop(lambda c, x: ((nn.tanh(c[0] @ w + x), c[1] + 2**-12 * c[0] @ w), c[0]), (h, h), xs)

    arrays = normal(8, 16), normal(3, 8, 16), normal(16, 16) / 4
    assert_like_python_loop(program, *arrays, tolerance=3e-2, modes=["jit"])
    (_, exact), _ = program(python_loop, *map(nn.tensor, arrays))
    assert_close(program(nn.scan, *map(nn.tensor, arrays))[0][1], exact, 1e-4)


@pytest.mark.many_barriers
@only(*TENSOR_CORES)
def test_a_weight_is_rounded_once_for_matrix_units(matrix_units, device, monkeypatch):
    monkeypatch.setattr(device, "traits", device.traits._replace(joins_rows=False))  # a launch for each step
    h, xs, w = map(nn.tensor, (normal(64, 256), normal(3, 64, 256), normal(256, 256) / 16))

    def run(loop):
        return loop(lambda h, x: (nn.tanh(h @ w + x), h), h, xs)[1]

    with nn.profile() as profile, nn.precision("mixed"):
        ys = run(nn.scan)
    assert_close(ys, run(python_loop), 3e-2)
    assert [each.launches for each in profile.kernels if w.shape in each.description.writes] == [1]


def training_step(*arrays):
    xs = [nn.tensor(x, requires_grad=True) for x in arrays]
    return with_gradients(rnn(nn.scan, *xs), xs)


@pytest.mark.parametrize(
    ("style", "cores", "width"), [("cpu", 2, 8), ("cpu", 2, 16), ("cpu", 8, 4), ("gpu", 132, 4)]
)
def test_nothing_grows_with_the_length(style, cores, width):
    def work(length):
        with dry_run(style, compute_units=cores, vector_width=width) as sources:
            before = next(graph.serials)
            nn.jit(training_step)(*rnn_inputs(length, 32, 64))
            return next(graph.serials) - before, sources

    (few, short), (many, long) = work(500), work(5000)
    # The sum for each of the 3 weights may be split, which takes a kernel and up to 32 nodes.
    assert many <= few + 3 * 32 and len(long) <= len(short) + 3
    steps = [{each.text for each in sources if "int time" in each.text} for sources in (short, long)]
    assert steps[0] == steps[1] != set()


@pytest.mark.parametrize("style", ["cpu", "gpu"])
def test_a_step_is_a_few_launches(style, monkeypatch):
    """The input's product and the weights' gradients are outside the loops."""

    def launches(length):
        counts = []
        with dry_run(style):
            monkeypatch.setattr(Runtime, "run", lambda runtime, launches, _: counts.append(len(launches)))
            nn.jit(training_step)(*rnn_inputs(length, 32, 64))
            monkeypatch.undo()
        return sum(counts)

    assert launches(21) - launches(20) <= 4


def test_an_eager_scan_compiles_once(monkeypatch):
    training_step(*rnn_inputs())
    monkeypatch.setattr(eager, "executable", None)
    training_step(*rnn_inputs())


def test_eager_scans_that_differ_in_a_number_are_told_apart():
    for factor in (2.0, 3.0, 0.0):
        last, _ = nn.scan(lambda c, x, factor=factor: (c * factor, None), 1.0, nn.ones(3))
        assert last.item() == factor**3


def test_it_holds_no_memory_afterwards(device):
    def in_use():
        training_step(*rnn_inputs(width=64))
        return device.runtime.pool.stats().in_use

    gc.collect()
    before = device.runtime.pool.stats().in_use
    with binding.collector_paused():
        assert in_use() == before


def _escapes(carry, x, kept=[]):  # noqa: B006
    kept[:] = [carry + x]
    return carry, None


@pytest.mark.parametrize(
    "f, message",
    [
        (lambda c, x, w: c + x, "must return a pair (carry, y), not tensor"),
        (lambda c, x, w: ((c, c), x), "keep its structure, but f got tensor and returned (tensor, tensor)"),
        (lambda c, x, w: (None, x), "keep its structure"),
        (lambda c, x, w: (c.sum(), x), "carry must keep its shape, but f got (2,) and returned ()"),
        (lambda c, x, w: (c > 0, x), "carry must keep its type, but f got float32 and returned bool"),
        (lambda c, x, w: (c, {"name": "x"}), "y['name'] must be a tensor, not a str"),
        (lambda c, x, w: (c if x.sum() > 0 else -c, x), "scan cannot read a tensor's values on the host"),
        (lambda c, x, w: _escapes(c, x), "scan left a tensor of shape (2,) in an attribute, a list"),
        (lambda c, x, w: ((x * w).sum().backward(), x)[::-1], "scan cannot use backward()"),
        (lambda c, x, w: (c, nn.grad((c * w).sum(), [w])), "gradient through what came before its step"),
        (lambda c, x, w: (c, w.assign(x)), "takes part in gradients. Pass it in the carry"),
        (lambda c, x, w: (c, nn.seed(0)), "scan cannot set a seed"),
    ],
)
@pytest.mark.parametrize("mode", [lambda f: f, nn.jit])
def test_a_function_that_is_refused(f, message, mode):
    w = nn.tensor([1.0, 2.0], requires_grad=True)
    with pytest.raises((TypeError, ValueError, nn.JitError), match=re.escape(message)):
        mode(lambda xs: nn.scan(lambda c, x: f(c, x, w), nn.ones(2), xs))(nn.ones((3, 2)))
    assert w.grad is None
    assert_close(w + 1, [2.0, 3.0])


@pytest.mark.parametrize(
    "xs, message",
    [
        ({"a": np.ones(3), "b": [np.ones(4)]}, "xs['a'] has 3, xs['b'][0] has 4"),
        ([1.0, 2.0], "xs[0] has no axis to go along"),
        (None, "pass nn.arange(n)"),
    ],
)
def test_sequences_that_are_refused(xs, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        nn.scan(lambda c, x: (c, x), None, xs)


@pytest.mark.slow
@pytest.mark.parametrize("row", [row for family in FAMILIES for row in rows_of(family)], ids=lambda x: x.name)
@pytest.mark.sweep(12)
def test_each_op_as_a_step(row):
    """Its first input changes from step to step, and it closes over the others."""

    def program(loop, xs, *others):
        return loop(lambda _, x: (None, row.function(x, *others)), None, xs)

    first, *others = row.inputs
    assert_like_python_loop(program, np.stack([first, first]), *others, tolerance=1e-3, modes=["eager"])
