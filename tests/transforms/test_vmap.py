"""`vmap` against a Python loop, in all that the op table does not reach."""

import gc
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from batches import RUNS, as_list, assert_all_close, check_vmap, looped, with_gradients
from checks import assert_close, counting, integers, normal
from emulated_units import TENSOR_CORES, only

import litenn as nn


def weight(*shape, seed=1):
    return nn.tensor(normal(*shape, seed=seed) * 0.5, requires_grad=True)


def small_net():
    return nn.Sequential(nn.Conv2D(2, 3, 3, stride=2), nn.tanh, nn.flatten, nn.Dense(12, 4), nn.LayerNorm(4))


@RUNS
def test_a_module_and_its_weights_to_second_order(run):
    model = small_net()
    check_vmap(model, [normal(3, 2, 2, 4, 4)], weights=model.trainables(), order=2, run=run, tolerance=1e-3)


@pytest.mark.parametrize("axes", [(1, 2), (-1, None), (0, -2)])
def test_the_examples_may_lie_on_any_axis(axes):
    x, y = (np.moveaxis(normal(3, 4, 4, seed=at), 0, axis or 0) for at, axis in enumerate(axes))
    y = y[0] if axes[1] is None else y
    axes = tuple(axis and axis % 3 for axis in axes)
    check_vmap(lambda x, y: nn.softmax(x.reshape(2, 8) @ y.reshape(8, 2)), [x, y], axes)


class Pair(NamedTuple):
    x: object
    label: object


def test_trees_of_arguments_and_results():
    x, w = normal(2, 3), normal(2)

    def f(batch, extra, name, scale=1.0):
        return {
            "y": batch.x * extra["w"] * scale,
            "w": 2 * extra["w"],
            "none": extra["none"],
            name: [7, batch.label],
        }

    found = nn.vmap(f, ((1, 0), {"none": 0, "w": None}, 0), {"y": -1, "w": None, "none": 0, "more": 0})(
        Pair(x, np.arange(3)), {"w": w, "none": None}, "more", scale=nn.tensor(3.0)
    )
    assert_close(found["y"], 3 * x * w[:, None])
    assert_close(found["w"], 2 * w)
    assert found["none"] is None
    assert [each.tolist() for each in found["more"]] == [[7, 7, 7], [0, 1, 2]]


def test_a_list_of_numbers_is_an_array_unless_all_share_it():
    assert nn.vmap(nn.broadcast_to, (0, None))([[1], [2]], [1, 2]).tolist() == [[[1, 1]], [[2, 2]]]
    assert nn.jacobian(lambda x: x * x[0], [2, 3.0]).tolist() == [[4, 0], [3, 2]]
    assert nn.jvp(nn.square, ([1, 2],), ([1, 0],))[1].tolist() == [2, 0]
    assert nn.Ensemble([nn.Sequential(nn.square)] * 2).each([[1.0], [2.0]]).tolist() == [[1], [4]]


def test_a_result_that_all_share_counts_once_or_for_each():
    w = weight(2)
    once, each = nn.vmap(lambda x: (w * w, w * w), out_axes=(None, 0))(nn.ones(5))
    assert_close(*nn.grad(once.sum(), [w]), 2 * w.numpy())
    assert_close(*nn.grad(each.sum(), [w]), 10 * w.numpy())


@pytest.mark.parametrize("size", [0, 1])
def test_no_example_or_one(size):
    model, x = small_net(), nn.tensor(normal(size, 2, 2, 4, 4), requires_grad=True)
    found, expected = (
        [y, *nn.grad(nn.square(y[..., 0]).sum(), [x, *model.trainables()])]
        for y in (nn.vmap(model)(x), model(x.reshape(2 * size, 2, 4, 4)).reshape(size, 2, 4))
    )
    assert_all_close(found, expected)


@pytest.mark.parametrize(("outer", "inner"), [((0, 0), (0, 0)), ((0, None), (None, 0)), ((0, None), (0, 0))])
def test_it_nests_in_itself(outer, inner):
    def f(x, w):
        return nn.conv1d(x, w).mean(2) @ w[..., 0]

    shapes = [
        (2,) * (a == 0) + (3,) * (b == 0) + own for a, b, own in zip(outer, inner, [(2, 2, 5), (2, 2, 3)])
    ]
    arrays = [normal(*shape) for shape in shapes]
    expected = with_gradients(looped(looped(f, inner), outer))(*arrays)
    assert_all_close(with_gradients(nn.vmap(nn.vmap(f, inner), outer))(*arrays), expected)


@RUNS
def test_each_example_has_its_own_gradient(run):
    """Also for weights that made the batch, or a tensor that all share, before `vmap` began."""
    encoder, head, scale = nn.Dense(3, 4), nn.Dense(4, 2), weight(2)
    weights = [*encoder.trainables(), *head.trainables(), scale]

    def penalised(transform, x, labels):
        factor = nn.exp(scale)

        def own(h, label):
            return nn.grad(nn.cross_entropy(head(h) * factor, label), weights, create_graph=True)

        grads = transform(own)(nn.tanh(encoder(x)), labels)
        return [*grads, *nn.grad(sum(nn.square(grad).sum() for grad in grads), weights)]

    arrays = normal(5, 3), integers(5, high=2)
    expected = penalised(looped, *map(nn.tensor, arrays))
    assert_all_close(run(lambda *xs: penalised(nn.vmap, *xs))(*arrays), expected)


def test_a_weight_that_is_the_batch_gets_each_rows_gradient():
    w = nn.Dense(3, 2).weight
    found = nn.vmap(lambda row: nn.grad(row @ row, [w])[0])(w)
    assert_close(found, np.eye(2)[:, :, None] * 2 * w.numpy())


def test_an_argument_may_be_made_a_variable_inside():
    def slope(x):
        x.requires_grad = True
        return nn.grad(nn.sin(x), [x])[0]

    assert_close(nn.vmap(slope)(normal(4)), np.cos(normal(4)))


@RUNS
@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_a_scan_inside(run, axes):
    w, table = weight(3, 3), weight(5, 3, seed=2)

    def step(carry, token):
        h, count = carry
        h = nn.tanh(h @ w + nn.embedding(token, table))
        return (h, count + 1), h.sum() * count

    def f(first, tokens):
        return nn.scan(step, (first, 1.0), tokens, reverse=True)

    arrays = [x if axis == 0 else x[0] for x, axis in zip((normal(2, 3), integers(2, 6)), axes)]
    check_vmap(f, arrays, axes, [w, table], order=2, run=run, tolerance=1e-3)


def test_inside_a_scan():
    w = weight(3, 3)

    def walk(transform):
        return lambda first, xs: nn.scan(
            lambda h, x: as_list(transform(lambda h, x: nn.tanh(w @ h + x))(h, x)) * 2, first, xs
        )

    found, expected = (
        with_gradients(walk(each), [w], 2)(normal(2, 3), normal(4, 2, 3)) for each in (nn.vmap, looped)
    )
    assert_all_close(found, expected, 1e-3)


RECURRENT = {
    "lstm": lambda: nn.LSTM(3, 5, bidirectional=True),
    "gru": lambda: nn.GRU(3, 16),
    "sru": lambda: nn.SRU(3, 4, num_layers=1, bidirectional=True),
}


@pytest.mark.parametrize("kind", RECURRENT)
@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_recurrent_layers(kind, axes):
    layer = RECURRENT[kind]()
    arrays = [x if axis == 0 else x[0] for x, axis in zip((normal(3, 4, 2, 3), integers(3, 2)), axes)]
    check_vmap(lambda x, lengths: layer(x, lengths=lengths), arrays, axes, layer.trainables())


@pytest.mark.many_barriers
@pytest.mark.parametrize("kind", RECURRENT)
def test_recurrent_layers_with_weights_of_their_own(kind, each_style):
    layers, x, lengths = [RECURRENT[kind]() for _ in range(3)], normal(4, 2, 3), integers(3, 2, low=1)
    ensemble = nn.Ensemble(layers)
    found = as_list(ensemble.each(np.stack([x] * 3), lengths=lengths))
    found += nn.grad(sum(nn.sin(y).sum() for y in found), ensemble.trainables())
    for at, layer in enumerate(layers):
        expected = as_list(layer(x, lengths=lengths[at]))
        expected += nn.grad(sum(nn.sin(y).sum() for y in expected), layer.trainables())
        assert_all_close([y[at] for y in found], expected)


@pytest.mark.parametrize("axes", [(0, 0, 0), (None, 3, None), (None, None, 0)])
def test_attention_in_tiles(axes):
    arrays = [normal(3, 2, 17, 8), normal(3, 2, 19, 8), normal(3, 17, 19) > -1]
    arrays = [x[0] if axis is None else np.moveaxis(x, 0, axis) for x, axis in zip(arrays, axes)]
    check_vmap(lambda q, k, mask: nn.attention(q, k, k, mask, causal=True), arrays, axes)


@pytest.mark.slow
@pytest.mark.sweep(2)
@only(*TENSOR_CORES)
def test_attention_on_matrix_units(matrix_units):
    def f(q, k):
        return nn.attention(q, k, k).astype("float32")

    def narrow(transform):
        return with_gradients(lambda *xs: transform(f, (0, 2))(*(x.astype("bfloat16") for x in xs)))

    arrays = normal(3, 17, 16), normal(19, 16, 3)
    assert_all_close(narrow(nn.vmap)(*arrays), narrow(looped)(*arrays), 2e-2)


@RUNS
def test_custom_gradients_act_on_each_example(run):
    """One is not linear, and acts on a weight that all share. The other holds a tensor from inside."""
    w = weight(3)
    clipping = nn.custom_gradient(lambda x: x, lambda grad, out, x: [nn.clip(grad, -0.3, 0.3)])
    masked = nn.custom_gradient(lambda x, mask: x, lambda grad, out, x, mask: [grad * mask])
    check_vmap(lambda x: masked(clipping(w) * x, mask=x > 0), [normal(4, 3)], weights=[w], run=run)


def test_ops_from_statements():
    cube, hypot = (
        nn.elementwise("O = I*I*I;", "dI = 3*I*I*dO;"),
        nn.dualwise("O = hypot(A, B);", "dA = dO*A/O; dB = dO*B/O;"),
    )
    check_vmap(lambda a, b: hypot(cube(a), b), [normal(3, 4), normal(4)], (0, None))


def test_a_kernel_is_refused_by_name_unless_all_share_its_inputs():
    source = "__kernel void twice(__global float* y, __global const float* x) { y[0] = 2 * x[0]; }"
    twice = nn.CLKernel(source, [(1,)])
    assert nn.vmap(lambda x: x + twice(nn.ones(1)))(nn.arange(2)).tolist() == [[2], [3]]
    with pytest.raises(NotImplementedError, match="vmap: the CLKernel twice"):
        nn.vmap(twice)(nn.ones((2, 1)))


def test_16_bit_tensors():
    layer = nn.Dense(3, 2).astype("bfloat16")
    f, x = lambda x: layer(x.astype("bfloat16")).astype("float32"), normal(4, 3)
    check_vmap(f, [x], weights=layer.trainables(), tolerance=2e-2)


@RUNS
def test_each_example_draws_its_own_numbers(run):
    def draws(x):
        return nn.scan(lambda _, __: (None, nn.dropout(x, 0.5) + nn.rand(x.shape)), None, nn.arange(2))[1]

    @run
    def values_and_gradient(x):
        x = nn.tensor(x, requires_grad=True)
        y = nn.vmap(nn.vmap(draws))(x)
        return y, *nn.grad(y.sum(), [x])

    nn.seed(3)
    (y, grad), (again, _) = (values_and_gradient(nn.ones((3, 4, 500))) for _ in range(2))
    rows = np.concatenate([y.numpy(), again.numpy()]).reshape(48, 500)
    assert np.abs(np.corrcoef(rows) - np.eye(48)).max() < 0.2
    assert_close(grad, 2.0 * (y.numpy() >= 2).sum(2))
    nn.seed(3)
    assert_close(values_and_gradient(nn.ones((3, 4, 500)))[0], y, 0)


@RUNS
def test_other_draws_differ_by_example_too(run):
    draw = run(nn.vmap(lambda logits: (nn.categorical(logits), nn.permutation(50), nn.randint(0, 2**30, ()))))
    classes, orders, numbers = (x.numpy() for x in draw(nn.zeros((40, 3))))
    assert set(classes) == {0, 1, 2}
    assert len(set(map(tuple, orders))) == len(set(numbers)) == 40
    assert (np.sort(orders) == np.arange(50)).all()


@RUNS
def test_what_all_share_is_assigned_once(run):
    count = nn.tensor(0)
    run(nn.vmap(lambda x: x + count.assign(count + 1)))(nn.arange(4))
    assert count.item() == 1


def test_a_value_that_differs_cannot_be_assigned_outside():
    norm, count = nn.BatchNorm1D(2), nn.tensor(0)
    with pytest.raises(ValueError, match=r"differs by example to running_mean of shape \(2,\)"):
        nn.vmap(lambda x: norm(x + count.assign(1)))(normal(3, 4, 2))
    assert not count.item()
    assert not norm.running_mean.numpy().any()


def test_checks_and_prints_cover_each_example(capsys):
    nn.jit(nn.vmap(lambda x: nn.debug.print("{} of {}", x, nn.tensor(3))))(nn.arange(3))
    assert capsys.readouterr().out == "0 of 3\n1 of 3\n2 of 3\n"
    with pytest.raises(IndexError, match="7 is out of range"):
        nn.vmap(lambda at: nn.ones(3)[at])(np.int32([0, 7])).numpy()
    with pytest.raises(IndexError, match="7 is out of range"):
        nn.vmap(lambda ids: nn.scan(lambda _, at: (None, nn.ones(3)[at]), None, ids)[1])(
            np.int32([[0], [7]])
        ).numpy()
    with pytest.raises(FloatingPointError, match="log at"), nn.debug.check_nans():
        nn.vmap(nn.log)(np.float32([1, -1])).numpy()


def test_a_batch_runs_as_one():
    """A shared weight's gradient is one sum, not one array for each example."""
    model = nn.Sequential(nn.Embedding(300, 256), nn.Dense(256, 256), nn.relu, nn.Dense(256, 256))

    def cost(size):
        ids = nn.tensor(integers(size, high=300))
        with nn.profile() as profile:
            nn.vmap(model)(ids).sum().backward()
        return profile.launches, sum(kernel.bytes_per_second * kernel.seconds for kernel in profile.kernels)

    (few, _), (many, bytes_moved) = cost(64), cost(2048)
    assert many <= few + 4
    assert bytes_moved < 2048 * 256 * 256  # a quarter of what one weight's would take


def test_an_eager_backward_pass_repeats_no_kernel_of_the_forward_pass():
    layer = nn.GRU(3, 16)
    loss = nn.vmap(layer)(normal(3, 4, 2, 3))[0].sum()
    with nn.profile() as profile:
        loss.backward()
    names = " ".join(kernel.name for kernel in profile.kernels)
    assert "gru_backward" in names
    assert "gru_forward" not in names


def test_jit_notices_what_the_function_reads():
    options, model, x = {"scale": 2.0}, nn.Sequential(nn.Dense(2, 2), nn.Dropout(0.999)), nn.ones((3, 2))
    scaled, dropped = nn.jit(nn.vmap(lambda x: x * options["scale"])), nn.jit(nn.vmap(model))
    assert scaled(x).sum().item() == 12
    assert not dropped(x).numpy().any()
    options["scale"] = 3.0
    model.set_training(False)
    assert scaled(x).sum().item() == 18
    assert_close(dropped(x), model(x))


def test_the_number_of_examples_may_change_under_jit():
    model = nn.Sequential(nn.Dense(3, 4), nn.tanh)
    step = nn.jit(lambda x: nn.grad(nn.vmap(model)(x).sum(), model.trainables()))
    for size in (9, 10, 11):
        with counting() as counts:
            found = step(normal(size, 3))
        assert_all_close(found, nn.grad(model(normal(size, 3)).sum(), model.trainables()))
    assert counts.builds == 0
    assert len(step._entries) == 2


def test_it_leaves_no_memory_behind():
    model, x = small_net(), nn.tensor(normal(3, 2, 2, 4, 4))
    in_use = []
    gc.disable()
    try:
        for _ in range(3):
            nn.grad(nn.recompute(nn.vmap(model))(x).sum() + nn.vmap(model)(x).sum(), model.trainables())
            in_use.append(nn.memory_stats().in_use)
    finally:
        gc.enable()
    assert in_use[1] == in_use[2]


def test_a_mapped_module_is_a_module_and_pickles():
    model = nn.Sequential(nn.vmap(nn.Dense(2, 3)), nn.vmap(nn.tanh))
    assert list(model.state()) == ["0.weight", "0.bias"]
    for inner in (nn.jit(nn.Dense(2, 3)), nn.Dense(2, 3).forward):
        assert list(nn.Sequential(nn.vmap(inner)).state()) == ["0.weight", "0.bias"]
    assert_close(pickle.loads(pickle.dumps(model))(normal(4, 2)), model(normal(4, 2)), 0)


@pytest.mark.parametrize(
    ("options", "arguments", "error", "message"),
    [
        ({"in_axes": 2}, [normal(2, 3)], ValueError, r"axis 2 of args\[0\], but its shape is \(2, 3\)"),
        ({}, [normal(2), {"a": normal(3)}], ValueError, r"args\[0\] has 2, axis 0 of args\[1\]\['a'\] has 3"),
        (
            {"in_axes": (0, None)},
            [normal(2)],
            ValueError,
            r"in_axes has \(0, None\) for args, which has 1 part",
        ),
        ({"in_axes": None}, [normal(2)], ValueError, "no argument has an axis of examples"),
        ({"in_axes": 0.5}, [normal(2)], TypeError, "in_axes takes ints and None"),
        ({}, [normal(2), 1.0], ValueError, r"args\[1\], but its shape is \(\). For what all"),
        ({"out_axes": 1}, [normal(2)], ValueError, r"examples on axis 1 of result, whose shape is \(\)"),
        ({"out_axes": (0, 0)}, [normal(2)], ValueError, "for result, which has no parts"),
        ({"out_axes": None}, [normal(2)], ValueError, "None for result, but that differs by example"),
    ],
)
def test_wrong_axes_are_named(options, arguments, error, message):
    with pytest.raises(error, match=message):
        nn.vmap(lambda x, *_: x, **options)(*arguments)


def test_a_batch_that_is_too_large_is_refused():
    with pytest.raises(MemoryError, match="more than the"):
        nn.vmap(lambda x: (x * nn.arange(2**16)).sum())(nn.arange(2**16))


TRANSFORMS = {
    "vmap": lambda f, x: nn.vmap(f)(x),
    "jvp": lambda f, x: nn.jvp(f, (x,), (x,)),
    "jacobian": nn.jacobian,
    "hessian": nn.hessian,
    "recompute": lambda f, x: nn.recompute(f)(x),
    "Ensemble": lambda f, x: nn.Ensemble([nn.Sequential(f)])(x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x * x.sum().item(), "read a tensor's values on the host"),
        (lambda x: x if x.sum() > 0 else -x, "read a tensor's values on the host"),
        (lambda x: (x * weight(1)).sum().backward(), "use backward"),
        (lambda x: nn.seed(1), "set a seed"),
    ],
)
def test_what_a_function_cannot_do_is_named(name, f, message):
    with pytest.raises(nn.JitError, match=f"the function of {name} cannot {message}"):
        TRANSFORMS[name](f, nn.ones(2))


def test_a_tensor_that_was_left_outside_is_named():
    left = []
    nn.vmap(left.append)(nn.ones(2))
    with pytest.raises(nn.JitError, match="computed inside the function of vmap"):
        left[0] + 1
