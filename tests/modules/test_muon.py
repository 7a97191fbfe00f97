import numpy as np
import pytest
from checks import assert_close, counting, normal

import litenn as nn


def muon(mean, grad, momentum=0.95, nesterov=True, steps=5):
    """In float64, by what the iteration does to each singular value."""
    mean += (1 - momentum) * (grad - mean)
    matrix = (grad + momentum * (mean - grad) if nesterov else mean).reshape(len(grad), -1)
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    values /= max(np.linalg.norm(values), 1e-7)
    for _ in range(steps):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return -(max(1, len(matrix) / matrix.shape[1]) ** 0.5) * (left * values @ right).reshape(grad.shape)


@pytest.mark.parametrize(
    ("shape", "options", "run"),
    [
        ((7, 3), {}, nn.jit),
        ((3, 2, 2, 2), {"momentum": 0.5, "nesterov": False, "steps": 2}, lambda f: f),
        pytest.param((67, 131), {}, nn.jit, marks=pytest.mark.slow),
        pytest.param((9, 1, 2), {"steps": 0}, nn.jit, marks=pytest.mark.slow),
    ],
)
def test_steps_follow_the_formula(shape, options, run):
    expected, mean = normal(*shape).astype(float), np.zeros(shape)
    weight = nn.tensor(expected, requires_grad=True)
    step = run(nn.optim.Muon([weight], lr=0.5, weight_decay=0.1, **options).step)
    for t in range(5):
        weight.grad = grad = normal(*shape, seed=t + 1) * (t > 0)
        step()
        expected = 0.95 * expected + 0.5 * muon(mean, grad.astype(float), **options)
    assert_close(weight, expected)


@pytest.mark.parametrize("run", [nn.jit, lambda f: f])
def test_new_options_act_in_a_repeated_step(run):
    weight, mean = nn.Tensor((7, 3), requires_grad=True), np.zeros((7, 3))
    optimizer = nn.optim.Muon([weight], lr=1)
    step, builds = run(optimizer.step), []
    for t, (optimizer.momentum, optimizer.steps) in enumerate([(0.9, 1)] * 4 + [(0.5, 1), (0.5, 2)]):
        weight.assign(np.zeros((7, 3))).grad = grad = normal(7, 3, seed=t)
        with counting() as counts:
            step()
        builds.append(counts.builds)
        assert_close(weight, muon(mean, grad.astype(float), optimizer.momentum, steps=optimizer.steps))
    assert builds[4] == 0


@pytest.mark.slow
def test_under_mixed_only_the_direction_is_rounded():
    start, grad = normal(24, 40), normal(24, 40, seed=1)
    weight = nn.tensor(start, requires_grad=True)
    weight.grad = grad
    with nn.precision("mixed"):
        nn.jit(nn.optim.Muon([weight], lr=1e-3).step)()
    assert_close((weight.numpy() - start) * 1e3, muon(np.zeros(grad.shape), grad.astype(float)), 0.1)


@pytest.mark.slow
def test_each_member_is_a_matrix_of_its_own():
    ensemble = nn.Ensemble([nn.Dense(3, 7, use_bias=False, weight_init=nn.zeros)] * 3)
    ensemble.weight.grad = grads = normal(3, 7, 3) * np.float32([1, 100, 1e-3])[:, None, None]
    nn.optim.Muon(ensemble.trainables(), lr=1, steps=[5, 2, 5]).step()
    for found, grad, steps in zip(ensemble.weight, grads, [5, 2, 5]):
        assert_close(found, muon(np.zeros((7, 3)), grad.astype(float), steps=steps), 1e-4)


@pytest.mark.peer
@pytest.mark.parametrize("nesterov", [False, True])
@pytest.mark.parametrize("shape", [(24, 40), (40, 24)])
def test_it_follows_pytorch_which_iterates_in_bfloat16(shape, nesterov):
    import torch

    if not hasattr(torch.optim, "Muon"):
        pytest.skip("this PyTorch has no Muon")
    ours, theirs = nn.Tensor(shape, requires_grad=True), torch.zeros(shape, requires_grad=True)
    options = {"lr": 0.1, "weight_decay": 0.5, "momentum": 0.8, "nesterov": nesterov}
    optimizers = nn.optim.Muon([ours], **options), torch.optim.Muon([theirs], **options)
    for t in range(6):
        ours.grad, theirs.grad = normal(*shape, seed=t), torch.tensor(normal(*shape, seed=t))
        for each in optimizers:
            each.step()
    assert_close(ours, theirs.detach().numpy(), 0.03)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda layer: nn.optim.Muon(layer.trainables()), ValueError, r"not a tensor of shape \(3,\).*Adam"),
        (lambda layer: nn.optim.Muon([nn.Ensemble([layer] * 2).bias]), ValueError, r"of shape \(3,\)"),
        (lambda layer: nn.optim.Muon([layer.weight], steps=2.5), TypeError, "steps must be an int"),
        (lambda layer: nn.optim.Muon([layer.weight], momentum=1), ValueError, "momentum must lie in"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(nn.Dense(2, 3))
