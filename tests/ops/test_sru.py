import copy

import numpy as np
import pytest
from checks import assert_close, case, check, counting, normal

import litenn as nn

ACTIVATIONS = {"tanh": np.tanh, "relu": lambda c: np.maximum(c, 0), "identity": lambda c: c}


def reference(cell, x, c0, weight, bias, lengths=None, input_mask=1.0, mask=1.0):
    steps, rows, _ = x.shape
    width = cell.out_size
    u = ((x * input_mask) @ weight).reshape(steps, rows, width, -1)
    forget, reset = (1 / (1 + np.exp(-u[..., 1 + gate] - bias.reshape(2, -1)[gate])) for gate in range(2))
    skip = x if u.shape[-1] == 3 else u[..., 3]
    h, c, mask = np.zeros((steps, rows, width)), np.array(c0, np.float64), np.broadcast_to(mask, c0.shape)
    for b in range(rows):
        times = range(steps if lengths is None else lengths[b])
        for d, order in ((slice(cell.n_out), times), (slice(cell.n_out, None), times[::-1])):
            for t in order:
                f, r = forget[t, b, d], reset[t, b, d]
                c[b, d] = f * c[b, d] + (1 - f) * u[t, b, d, 0]
                h[t, b, d] = r * ACTIVATIONS[cell.activation](c[b, d]) * mask[b, d] + (1 - r) * skip[t, b, d]
    return h, c


def called_with(cell, x, c0, weight, bias, lengths=None):
    twin = copy.copy(cell)
    vars(twin).update(weight=weight, bias=bias)
    return twin(x, c0, lengths)


def inputs_for(cell, steps, rows):
    arrays = normal(steps, rows, cell.n_in), normal(rows, cell.out_size), 0.5 * normal(*cell.weight.shape)
    return *arrays, normal(*cell.bias.shape)


def test_values_and_two_orders_of_gradients():
    cell = nn.SRUCell(2, 1, bidirectional=True)
    lengths = np.int32([3, 1])
    check(
        case(
            "SRUCell",
            lambda *arrays: called_with(cell, *arrays),
            lambda *arrays: reference(cell, *arrays),
            *inputs_for(cell, 3, 2),
            lengths,
        )
    )


@pytest.mark.many_barriers
@pytest.mark.parametrize(
    ("sizes", "options", "lengths"),
    [
        ((35, 35), {}, None),
        ((3, 259), {"bidirectional": True, "use_relu": True}, [11, 0, 4]),
        ((6, 3), {"bidirectional": True, "use_tanh": False}, None),
    ],
)
def test_kernels_against_float64(each_style, sizes, options, lengths):
    cell = nn.SRUCell(*sizes, **options)
    arrays = inputs_for(cell, 11, 3)
    weights = normal(11, 3, cell.out_size, seed=1), normal(3, cell.out_size, seed=1)

    def objective(outputs):
        return (outputs[0] * weights[0]).sum() + (outputs[1] * weights[1]).sum()

    @nn.jit
    def run(*arrays):
        leaves = [nn.tensor(x, requires_grad=True) for x in arrays]
        outputs = called_with(cell, *leaves, lengths)
        return outputs, nn.grad(objective(outputs), leaves)

    outputs, grads = run(*arrays)
    wide = [x.astype(np.float64) for x in arrays]
    for found, expected in zip(outputs, reference(cell, *wide, lengths)):
        assert_close(found, expected)
    for position, grad in enumerate(grads):
        direction = normal(*grad.shape, seed=2).astype(np.float64)
        up, down = (
            objective(reference(cell, *wide[:position], moved, *wide[position + 1 :], lengths))
            for moved in (wide[position] + 1e-7 * direction, wide[position] - 1e-7 * direction)
        )
        assert (grad.numpy() * direction).sum() == pytest.approx((up - down) / 2e-7, rel=2e-4)


def test_dropout_is_drawn_once_a_call_and_only_in_training():
    cell = nn.SRUCell(8, 8, dropout=0.5, rnn_dropout=0.25)
    x, weight = nn.tensor(normal(4, 3, 8), requires_grad=True), cell.weight.numpy()
    plain = x.numpy(), np.zeros((3, 8)), weight, np.zeros(16)
    nn.seed(1)
    masks = {
        "input_mask": (nn.rand((3, 8)).numpy() >= 0.25) / 0.75,
        "mask": (nn.rand((3, 8)).numpy() >= 0.5) * 2,
    }

    def run(use_kernel):
        cell.use_kernel = use_kernel
        nn.seed(1)
        h, _ = cell(x)
        return h, nn.grad(h.sum(), [x])[0]

    (h, grad), (composed_h, composed_grad) = nn.jit(run)(True), nn.jit(run)(False)
    assert_close(h, reference(cell, *plain, **masks)[0])
    assert_close(composed_h, h)
    assert_close(composed_grad, grad)
    cell.set_training(False)
    assert_close(run(True)[0], reference(cell, *plain)[0])


def test_a_stack_padded_and_step_by_step():
    sru = nn.SRU(8, 8, dropout=0.5)
    sru.set_training(False)
    x, c0 = normal(4, 3, 8), normal(2, 3, 8)
    padded = x.copy()
    padded[1:, 2] = np.nan
    h, c = sru(padded, c0, lengths=[4, 4, 1])
    first_h, first_c = sru(x[0], c0)
    assert_close(h[0], first_h)
    assert_close(c[:, 2], first_c[:, 2])
    assert not h.numpy()[1:, 2].any()
    assert_close(h[1:, :2], sru(x[1:], first_c, return_hidden=False)[:, :2])
    c.sum().backward()
    assert all(np.isfinite(each.grad.numpy()).all() for each in sru.trainables())
    assert [cell.dropout for cell in sru.cells] == [0.5, 0]


def test_launches_do_not_grow_with_the_length():
    cell = nn.SRUCell(8, 8)
    launches = []
    for steps in (4, 40):
        x = nn.tensor(normal(steps, 3, 8))
        with counting() as counts:
            cell(x)
        launches.append(counts.launches)
    assert launches == [2, 2]


def test_starting_values_and_set_bias():
    sru = nn.SRU(300, 20, bidirectional=True)
    assert [tuple(each.shape) for each in sru.trainables()] == [(300, 160), (80,), (40, 120), (80,)]
    assert np.abs(sru.cells[0].weight.numpy()).max() == pytest.approx(0.1, rel=0.01)
    sru.set_bias(-2)
    assert_close(sru.cells[1].bias, np.repeat([0.0, -2.0], 40))
    assert sru.out_size == 40


def test_no_steps_leave_the_state():
    h, c = nn.SRUCell(8, 8)(np.zeros((0, 3, 8)), normal(3, 8))
    assert h.shape == (0, 3, 8)
    assert_close(c, normal(3, 8))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": normal(4, 3, 7)}, r"\(L, B, 8\) or \(B, 8\)"),
        ({"x": normal(8)}, r"\(L, B, 8\) or \(B, 8\)"),
        ({"c0": normal(3, 8)}, r"c0 must be \(2, 3, 8\)"),
        ({"lengths": [4, 4]}, "3 integers"),
        ({"lengths": [1.5, 2, 3]}, "3 integers"),
        ({"lengths": [4, 5, 1]}, "between 0 and the 4 steps"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        nn.SRU(8, 8)(**{"x": normal(4, 3, 8)} | arguments)
