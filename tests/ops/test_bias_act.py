import numpy as np
import pytest
from checks import assert_close, counting, normal

import litenn as nn


def test_one_kernel_each_way():
    x, b = nn.tensor(normal(2, 3, 5), requires_grad=True), nn.tensor(normal(3), requires_grad=True)
    grad = nn.tensor(normal(2, 3, 5, seed=1))
    with counting() as forward:
        y = nn.fused_bias_act(x, b, act="selu")
    with counting() as backward:
        y.backward(grad)
    assert (forward.launches, backward.launches) == (1, 1)


def test_without_a_bias_the_axis_is_ignored():
    assert_close(nn.fused_bias_act([-1, 2], axis=5, act="relu", gain=1), [0.0, 2.0])


def test_extreme_inputs_have_finite_gradients():
    x = nn.tensor([[-200.0, 200.0]], requires_grad=True)
    acts = ("tanh", "sigmoid", "elu", "softplus", "swish")
    slopes = nn.jit(lambda x: [nn.grad(nn.fused_bias_act(x, act=act, gain=1).sum(), [x])[0] for act in acts])(
        x
    )
    assert_close(np.concatenate(slopes), [[0.0, 0], [0, 0], [0, 1], [0, 1], [0, 1]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"b": normal(5)}, r"axis 1 of \(2, 3, 5\), b must be \(3,\)"),
        ({"b": normal(1)}, r"b must be \(3,\)"),
        ({"b": normal(3), "axis": 3}, "no axis 3"),
        ({"act": "gelu"}, "'linear', 'relu'.*'swish'"),
        ({"impl": "cuda"}, "'fused', 'ref'"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        nn.fused_bias_act(normal(2, 3, 5), **options)
