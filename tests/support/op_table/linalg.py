import numpy as np
from checks import case, normal

import litenn as nn

# Far from singular, also when halved or mixed, but the first pivot is not on the diagonal.
GENERAL = 0.3 * normal(2, 3, 3) + 2 * np.eye(3, dtype=np.float32)[[2, 0, 1]]
DEFINITE = 0.3 * normal(2, 3, 3) + np.diag(np.float32([2, 4, 6]))


def from_factors(linalg, a, b):
    return [linalg.solve(a, b), linalg.inv(a), *linalg.slogdet(a)]


def from_triangles(a, b):
    factor = nn.linalg.cholesky(a)
    return factor, nn.linalg.solve_triangular(a, b), nn.linalg.solve_triangular(a, b, lower=False)


def from_spectrum(linalg, a):
    values, vectors = linalg.eigh(a)
    return values, vectors * vectors[:, :1]  # which their signs do not change


CASES = [
    case(
        "solve,inv,slogdet",
        lambda a, b: from_factors(nn.linalg, a, b),
        lambda a, b: from_factors(np.linalg, a, b),
        GENERAL,
        normal(2, 3, 3, seed=1),
    ),
    case(
        "cholesky,solve_triangular",
        from_triangles,
        lambda a, b: [np.linalg.cholesky(a), np.linalg.solve(np.tril(a), b), np.linalg.solve(np.triu(a), b)],
        DEFINITE,
        normal(2, 3, 3, seed=1),
    ),
    case("eigh", lambda a: from_spectrum(nn.linalg, a), lambda a: from_spectrum(np.linalg, a), DEFINITE),
]
