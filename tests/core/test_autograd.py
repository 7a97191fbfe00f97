import pytest
from checks import assert_close

import litenn as nn


@pytest.fixture
def x():
    return nn.tensor([1.0, 2.0], requires_grad=True)


def test_backward_adds_into_grad_and_leaves_earlier_grads_alone(x):
    y = (x * x).sum()
    assert x.grad is None
    y.backward()
    earlier = x.grad
    y.backward()
    assert_close(earlier, [2.0, 4])
    assert_close(x.grad, [4.0, 8])


def test_backward_uses_the_values_of_its_forward_pass(x):
    y = x * x
    x.assign(100)
    y.backward([1, 10])
    assert_close(x.grad, [2.0, 40])


def test_grad_of_inner_and_unused_tensors(x):
    inner, unused = 3 * x, nn.tensor([5.0], requires_grad=True)
    grads = nn.grad((inner * inner).sum(), [inner, x, unused])
    assert [each.numpy().tolist() for each in grads] == [[6, 12], [18, 36], [0]]
    assert x.grad is None
    assert not any(each.requires_grad for each in grads)


def test_fourth_derivative(x):
    y = nn.sin(x)
    for _ in range(4):
        (y,) = nn.grad(y.sum(), [x], create_graph=True)
    assert_close(y, nn.sin(x))


def test_no_grad_and_detach_cut_history(x):
    with nn.no_grad():
        assert not (x * 2).requires_grad
    assert_close(nn.grad((x * x.detach()).sum(), [x])[0], [1.0, 2])


def test_switching_requires_grad_off_clears_grad(x):
    y = x.sum()
    x.grad = [5, 5]
    x.requires_grad = False
    y.backward()
    assert x.grad is None


def test_a_long_chain_needs_no_recursion(x):
    y = x
    for _ in range(10_000):
        y = -y
    y.sum().backward()
    assert_close(x.grad, [1.0, 1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: (x * 2).backward(), ValueError, "needs a `grad`"),
        (lambda x: (x * 2).backward([1]), ValueError, "shape"),
        (lambda x: x.detach().sum().backward(), ValueError, "requires grad"),
        (lambda x: nn.grad(x.sum(), x), TypeError, "list or tuple"),
        (lambda x: nn.grad(x.sum(), [x, x.detach()]), ValueError, r"xs\[1\]"),
        (lambda x: (x * 2).assign(0), ValueError, "history"),
        (lambda x: setattr(x * 2, "requires_grad", False), ValueError, "leaf"),
        (lambda x: setattr(x, "grad", [1.0]), ValueError, "shape"),
    ],
)
def test_errors(x, call, error, message):
    with pytest.raises(error, match=message):
        call(x)
