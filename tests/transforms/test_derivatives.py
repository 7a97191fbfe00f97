"""`jvp`, `jacobian` and `hessian` against formulas, and against gradients taken one by one."""

import numpy as np
import pytest
from batches import RUNS, as_list, assert_all_close, looped, with_gradients
from checks import assert_close, normal

import litenn as nn


def row_by_row(f, x):
    x = x if x.requires_grad else nn.tensor(x, requires_grad=True)
    y = f(x)
    rows = [nn.grad(each, [x], create_graph=True)[0] for each in y.reshape(-1)]
    return nn.stack(rows).reshape(y.shape + x.shape)


def net(*widths):
    return nn.Sequential(nn.Dense(widths[0], 5), nn.tanh, nn.Dense(5, widths[1]))


@RUNS
@pytest.mark.parametrize("widths", [(3, 1), (1, 3)], ids=["by rows", "by columns"])
def test_a_jacobian_and_its_own_gradient(run, widths):
    model, x = net(*widths), normal(2, widths[0])
    found, expected = (
        run(with_gradients(lambda x, each=each: each(model, x), model.trainables()[:3]))(x)
        for each in (nn.jacobian, row_by_row)
    )
    assert found[0].shape == (2, widths[1], 2, widths[0])
    assert_all_close(found, expected)


@RUNS
def test_hessians_of_a_batch_train_a_net(run):
    model, weights = (model := net(3, 1)), model.trainables()[:3]
    by_rows = looped(lambda x: row_by_row(lambda x: row_by_row(model, x)[0], x))
    found = run(with_gradients(nn.vmap(lambda x: nn.hessian(model, x)), weights))(normal(2, 3))
    assert_all_close(found, with_gradients(by_rows, weights)(normal(2, 3)))


def test_trees():
    x = {"a": normal(2), "b": normal(3)}
    product, none = nn.jacobian(lambda x: (x["a"][:, None] * x["b"], None), x)
    assert none is None
    assert_close(product["a"], np.einsum("ik,j->ijk", np.eye(2), x["b"]))
    assert_close(product["b"], np.einsum("i,jk->ijk", x["a"], np.eye(3)))
    second = nn.hessian(lambda x: nn.square(x["a"]).sum() * x["b"][0], x)
    assert_close(second["a"]["a"], 2 * x["b"][0] * np.eye(2))
    assert_close(second["b"]["a"], np.outer([2, 0, 0], x["a"]))
    assert_close(second["b"]["b"], np.zeros((3, 3)))
    y, tangent = nn.jvp(lambda x, n: {"y": x["a"] * x["b"][n]}, (x, 1), ({"b": np.ones(3), "a": None}, None))
    assert_close(y["y"], x["a"] * x["b"][1])
    assert_close(tangent["y"], x["a"])


def test_they_nest_in_each_other():
    def slope(f):
        return lambda x: nn.jvp(f, (x,), (nn.ones_like(x),))[1]

    x = nn.tensor(normal(3), requires_grad=True)
    assert_close(slope(slope(slope(nn.sin)))(x), -np.cos(normal(3)))
    assert_close(nn.jacobian(slope(nn.recompute(nn.vmap(nn.sin))), x), -np.diag(np.sin(normal(3))))
    assert_close(slope(lambda x: nn.grad(nn.sin(x).sum(), [x], create_graph=True)[0])(x), -np.sin(normal(3)))
    assert_close(slope(lambda x: nn.hessian(lambda x: nn.sin(x).sum(), x))(x), -np.diag(np.cos(normal(3))))
    assert_close(*nn.grad(slope(nn.sin)(x).sum(), [x]), -np.sin(normal(3)))
    assert_close(nn.scan(lambda _, x: (None, nn.hessian(nn.sin, x)), None, x)[1], -np.sin(normal(3)))


def test_an_inner_derivative_takes_the_outer_variable_as_fixed():
    def outer(x):
        return x * nn.jvp(lambda y: x + y, (x,), (1.0,))[1]

    assert nn.jvp(outer, (2.0,), (1.0,))[1].item() == 1


def test_a_tangent_can_be_differentiated_too():
    v = nn.tensor(normal(3, seed=1), requires_grad=True)
    assert_close(*nn.grad(nn.jvp(nn.exp, (normal(3),), (v,))[1].sum(), [v]), np.exp(normal(3)))


LAYERS = {
    "lstm": lambda: nn.LSTM(2, 3),
    "sru": lambda: nn.SRU(2, 3, num_layers=1),
    "scan": lambda: lambda xs: nn.scan(lambda h, x: (nn.sin(h * x),) * 2, nn.ones((1, 2)), xs),
    "statements": lambda: nn.elementwise("O = I*I*I;", "dI = 3*I*I*dO;"),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_loops_and_custom_ops(kind):
    layer, x, v = LAYERS[kind](), normal(3, 1, 2), normal(3, 1, 2, seed=1)
    up, down = (as_list(layer(nn.tensor(x + step * v))) for step in (1e-2, -1e-2))
    assert_all_close(nn.jvp(layer, (x,), (v,))[1], [(a - b) / 2e-2 for a, b in zip(up, down)], 2e-3)


def test_a_branch_that_is_not_taken_leaves_no_nan():
    _, tangent = nn.jvp(lambda x: nn.where(x > 0, nn.sqrt(x), 0.0), (np.float32([-1, 4]),), (np.ones(2),))
    assert tangent.tolist() == [0, 0.25]


def test_draws_and_statistics_happen_once():
    norm, x = nn.BatchNorm1D(1, momentum=0.5), nn.ones(100)
    y, tangent = nn.jvp(lambda x: nn.dropout(x, 0.5), (x,), (x,))
    assert_close(tangent, y, 0)
    nn.jacobian(norm, np.float32([[7], [9]]))
    assert norm.running_mean.item() == 4


def test_results_have_a_history_only_if_they_need_one():
    layer, x = nn.Dense(2, 3), normal(2)
    assert not nn.jacobian(nn.sin, x).requires_grad
    assert nn.jacobian(layer, x).requires_grad
    with nn.no_grad():
        found = nn.jacobian(layer, x)
    assert not found.requires_grad
    assert_close(found, layer.weight)


def test_an_argument_that_lacks_its_history_does_no_harm_until_that_is_needed():
    w = nn.tensor(3.0, requires_grad=True)
    with nn.no_grad():
        x = w * 1
    by_first, by_second = nn.jacobian(lambda pair: nn.square(pair[0]), (x, x))
    assert (by_first.item(), by_second.item()) == (6, 0)
    with pytest.raises(ValueError, match="under no_grad"):
        nn.grad(by_first, [w])


def test_a_gradient_that_has_no_gradient_gives_a_jacobian_but_no_jvp():
    def backward(grad, out, x):
        with nn.no_grad():
            return [2 * grad]

    twice = nn.custom_gradient(lambda x: 2 * x, backward)
    assert nn.jacobian(lambda x: nn.stack([twice(x) + x, x]), 1.0).tolist() == [3, 1]
    with pytest.raises(NotImplementedError, match="jvp needs gradients that can be differentiated"):
        nn.jvp(lambda x: twice(x) + x, (1.0,), (1.0,))


def test_16_bits_keep_their_type():
    x = nn.tensor([1.0, 2.0], "bfloat16")
    for found, expected in ((nn.jvp(nn.square, (x,), (x,))[1], 8), (nn.jacobian(nn.square, x)[1], 4)):
        assert found.dtype == "bfloat16"
        assert found[1].item() == expected


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: nn.jvp(nn.sin, x, x), TypeError, "tuples with an entry for each argument"),
        (lambda x: nn.jvp(nn.sin, (x,), (x, x)), ValueError, "1 primals, but 2 tangents"),
        (lambda x: nn.jvp(nn.sin, (x,), (x[0],)), ValueError, r"tangents\[0\] has the shape \(\), but"),
        (lambda x: nn.jvp(nn.stack, ([x, x],), (x,)), ValueError, "same structure"),
        (lambda x: nn.jvp(nn.sin, (nn.arange(2),), (x,)), TypeError, r"primals\[0\] is int32"),
        (lambda x: nn.jacobian(nn.sin, nn.arange(2)), TypeError, "x is int32"),
        (lambda x: nn.jacobian(x, nn.sin), TypeError, "takes a function or a module first"),
        (lambda x: nn.hessian(nn.sin, x), ValueError, r"one number, not the shape \(2,\)"),
        (lambda x: nn.jacobian(lambda x: nn.grad(x @ x, [x])[0], x), ValueError, "create_graph=True"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(nn.ones(2))
