"""CTC at the lengths of speech, and the errors of linear algebra beside LAPACK's in float32."""

import numpy as np
import pytest
from checks import assert_close, integers, normal
from test_linalg import orthogonal, with_spectrum
from test_peer_modules import torch  # noqa: F401

import litenn as nn

pytestmark = pytest.mark.peer


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_ctc_loss(torch, reduction):  # noqa: F811
    logits = 2 * normal(300, 6, 11)
    others = integers(6, 70, low=1, high=11), integers(6, low=200, high=301), integers(6, high=71)
    ours, theirs = nn.tensor(logits, requires_grad=True), torch.tensor(logits).double().requires_grad_()
    found = nn.ctc_loss(nn.log_softmax(ours), *others, reduction=reduction)
    their_others = (torch.tensor(x).long() for x in others)
    expected = torch.nn.functional.ctc_loss(theirs.log_softmax(-1), *their_others, reduction=reduction)
    found.backward()
    expected.backward()
    assert_close(found.item(), expected.item(), 1e-6)
    assert_close(ours.grad, theirs.grad.numpy(), 2e-4)


@pytest.mark.parametrize("size", [8, 100])
def test_linear_algebra_is_as_exact_as_lapack(torch, size):  # noqa: F811
    values, count = np.geomspace(1, 1e-5, size), 20
    general = np.float32([orthogonal(size, x) * values @ orthogonal(size, count + x) for x in range(count)])
    definite = np.float32([with_spectrum(values * (1 + x / count)) for x in range(count)])
    for function, a in (
        (lambda linalg, a: linalg.inv(a), general),
        (lambda linalg, a: linalg.slogdet(a)[1], general),
        (lambda linalg, a: linalg.cholesky(a), definite),
        (lambda linalg, a: linalg.eigh(a)[0], definite),
    ):
        exact = function(np.linalg, a.astype(np.float64))
        results = function(nn.linalg, a), function(torch.linalg, torch.tensor(a))
        ours, theirs = (np.linalg.norm(x.numpy() - exact) for x in results)
        assert ours < 2 * theirs
