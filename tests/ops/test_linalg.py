"""`nn.linalg` against float64, on matrices that fill several panels and on hard ones."""

import numpy as np
import pytest
from checks import assert_close, normal
from numpy.linalg import LinAlgError

import litenn as nn
from litenn.ops.linalg import spectra

EPSILON = np.finfo(np.float32).eps
SIZE = 37  # two panels and a part


def orthogonal(size, seed=0):
    return np.linalg.qr(normal(size, size, seed=seed).astype(np.float64))[0]


def with_spectrum(values):
    vectors = orthogonal(len(values))
    return (vectors * values @ vectors.T).astype(np.float32)


def tridiagonal(diagonal, couplings):
    return np.float32(np.diag(diagonal) + np.diag(couplings, 1) + np.diag(couplings, -1))


def general_matrices(size):
    ill_conditioned = orthogonal(size) * np.geomspace(1, 1e-6, size) @ orthogonal(size, 1)
    no_diagonal = normal(size, size) * (1 - np.eye(size))
    scaled_rows = normal(size, size) * np.geomspace(1e-9, 1e9, size)[:, None]
    return np.float32([normal(size, size), ill_conditioned, no_diagonal, scaled_rows, np.eye(size)[::-1]])


def symmetric_matrices(size):
    steps, plain = np.arange(size), normal(size, size) + normal(size, size).T
    return np.float32(
        [
            plain,
            plain * 1e35,
            plain * 1e-35,
            with_spectrum(np.geomspace(1, 1e-8, size)),
            with_spectrum(steps % 3 - 1.0),
            with_spectrum(1 + 1e-7 * steps),
            tridiagonal(
                abs(steps - size // 2), np.ones(size - 1)
            ),  # Wilkinson's, with pairs that nearly meet
            np.diag(steps[::-1]),
            np.ones((size, size)),
            np.eye(size),
            np.zeros((size, size)),
        ]
    )


def with_nan_above(a):
    return np.where(np.tri(a.shape[-1], dtype=bool), a, np.float32("nan"))


def largest(a):
    return np.abs(a).max((-2, -1))


def assert_solves(a, x, b):
    """For a matrix within a few roundings of `a`, which is all that LAPACK promises."""
    a, x = a.astype(np.float64), x.numpy().astype(np.float64)
    assert (largest(a @ x - b) <= 4 * EPSILON * np.abs(a).sum(-1).max(-1) * largest(x)).all()


def check_spectra(a):
    values, vectors = (x.numpy().astype(np.float64) for x in nn.linalg.eigh(with_nan_above(a)))
    exact = np.linalg.eigvalsh(a.astype(np.float64))
    bound = 16 * EPSILON * np.abs(exact).max(-1)
    assert (np.diff(values) >= 0).all() and (np.abs(values - exact).max(-1) <= bound).all()
    assert (largest(a @ vectors - vectors * values[..., None, :]) <= bound).all()
    size = a.shape[-1]
    assert (largest(vectors.swapaxes(-1, -2) @ vectors - np.eye(size)) <= 6 * EPSILON * size**0.5).all()


def check_factors(size):
    a, b = general_matrices(size), normal(size, 19)
    assert_solves(a, nn.linalg.solve(a, b), b)
    assert_solves(a, nn.linalg.solve(a, b[:, 0])[..., None], b[:, :1])
    signs, log_sizes = nn.linalg.slogdet(a)
    exact_signs, exact = np.linalg.slogdet(a.astype(np.float64))
    assert signs.tolist() == exact_signs.tolist()
    assert (np.abs(log_sizes.numpy() - exact) <= [1e-3, 0.1, 1e-3, 1e-3, 0]).all()

    definite = with_spectrum(np.geomspace(1, 1e-5, size))
    factor = nn.linalg.cholesky(with_nan_above(definite)).numpy()
    assert not np.triu(factor, 1).any()
    assert_close(factor.astype(np.float64) @ factor.T, definite, 4 * EPSILON)
    assert_solves(factor, nn.linalg.solve_triangular(with_nan_above(factor), b), b)
    assert_solves(factor.T, nn.linalg.solve_triangular(with_nan_above(factor).T, b, lower=False), b)


@pytest.mark.many_barriers
@pytest.mark.usefixtures("each_style")
@pytest.mark.parametrize("check", [check_factors, lambda size: check_spectra(symmetric_matrices(size))])
def test_hard_matrices(check):
    check(SIZE)


@pytest.mark.slow
@pytest.mark.sweep(4)
@pytest.mark.parametrize("size", [2, 7, 8, 16, 17, 64, 150, 300])
def test_hard_matrices_of_each_size(size):
    check_factors(size)
    check_spectra(symmetric_matrices(size))


@pytest.mark.slow
def test_sharing_a_matrix_among_cores_changes_no_bit(monkeypatch):
    a = symmetric_matrices(SIZE)
    alone = [x.numpy() for x in nn.linalg.eigh(a)]
    monkeypatch.setattr(spectra, "_owners", lambda *_: 2)
    for found, expected in zip(nn.linalg.eigh(a[1:]), alone):
        np.testing.assert_array_equal(found, expected[1:])


@pytest.mark.slow
def test_batches_broadcast_and_share_their_gradients():
    for a_shape, b_shape in (((3, 3), (4, 3, 2)), ((2, 1, 3, 3), (4, 3, 2)), ((4, 3, 3), (3,))):
        a, b = normal(*a_shape) + np.float32(4 * np.eye(3)), normal(*b_shape)
        assert_close(nn.linalg.solve(a, b), np.linalg.solve(a, b))
        assert nn.gradcheck(nn.linalg.solve, a, b)


@pytest.mark.parametrize(
    ("function", "a", "problem"),
    [
        (nn.linalg.inv, [[1, 2, 3], [2, 4, 6], [0, 1, 1]], "inv at .*test_linalg.py.*singular"),
        (lambda a: nn.linalg.solve_triangular(a, a), [[1, 0, 0], [2, 0, 0], [1, 1, 1]], "singular"),
        (nn.linalg.cholesky, [[1, 2, 0], [2, 1, 0], [0, 0, 1]], "not positive definite"),
        (nn.linalg.cholesky, np.ones((3, 3)), "not positive definite"),
    ],
)
def test_a_matrix_that_has_no_result_raises_at_the_next_read(function, a, problem):
    result = function(np.float32([np.eye(3), a]))
    with pytest.raises(LinAlgError, match=problem):
        result.numpy()


def test_equal_rows_give_a_determinant_of_zero():
    a = normal(1000, 3, 3)
    a[0], a[:, 2] = 0, a[:, 0]
    signs, log_sizes = nn.linalg.slogdet(a)
    assert not signs.numpy().any() and (log_sizes.numpy() == -np.inf).all()


def test_nan_spoils_only_its_own_matrix():
    a = np.float32([np.eye(3), np.eye(3)])
    a[0, 1, 0] = np.nan
    for result in (nn.linalg.inv(a), nn.linalg.cholesky(a), *nn.linalg.slogdet(a), *nn.linalg.eigh(a)):
        assert np.isnan(result.numpy()[0]).any() and np.isfinite(result.numpy()[1]).all()


def test_repeated_eigenvalues_have_a_gradient():
    a = nn.tensor([np.diag([1.0, 1.0, 3.0]), with_spectrum([2, 2, 2])], requires_grad=True)
    values, vectors = nn.linalg.eigh(a)
    (grad,) = nn.grad(nn.square(values).sum(), [a])
    assert_close(grad, 2 * (np.tril(a.numpy()) + np.tril(a.numpy(), -1)))
    (grad,) = nn.grad(vectors[0, 0, 2] * vectors[0, 2, 2], [a])  # the third vector is unique
    assert_close(grad.numpy()[0], [[0, 0, 0], [0, 0, 0], [0.5, 0, 0]])


@pytest.mark.slow
def test_mixed_precision_rounds_nothing():
    def passes(a):
        a = nn.tensor(a, requires_grad=True)
        results = [nn.linalg.inv(a), nn.linalg.cholesky(a), *nn.linalg.eigh(a)]
        return [*(x.detach() for x in results), *(nn.grad(x, [a], x.detach() + 1)[0] for x in results)]

    a = with_spectrum([1, 2, 4])
    with nn.precision("mixed"):
        found = nn.jit(passes)(a)
    for pair in zip(found, nn.jit(passes)(a), strict=True):
        assert_close(*pair, 1e-6)


def test_wrong_shapes():
    with pytest.raises(LinAlgError, match=r"eigh: a must hold square matrices .* not \(2, 3\)"):
        nn.linalg.eigh(nn.ones((2, 3)))
    with pytest.raises(ValueError, match=r"For many vectors, pass b\[..., None\]"):
        nn.linalg.solve(nn.ones((5, 3, 3)), nn.ones((5, 3)))


def test_onnx_refuses_eigh(tmp_path):
    with pytest.raises(ValueError, match="no counterpart of eigh"):
        nn.onnx.export(nn.linalg.eigh, (normal(2, 3, 3),), tmp_path / "model.onnx")
