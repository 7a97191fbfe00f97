import numpy as np
from checks import case, normal, together

import litenn as nn
from op_table.images import patches

X = normal(2, 2, 4, 5)
WINDOWS = {"kernel_size": (2, 3), "stride": (2, 1), "dilation": (1, 2), "padding": 1}


def unfold(x):
    found = patches(x, (2, 3), (2, 1), (1, 2), [(1, 1), (1, 1)])
    return found.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), 12, 9)


def fold(columns):
    """The adjoint, from the matrix of `unfold`."""
    return np.einsum("nfp,ifp->ni", columns, unfold(np.eye(40).reshape(40, 2, 4, 5))).reshape(-1, 2, 4, 5)


def sample(x, columns, rows):
    """Each pixel counts by a tent around it. `columns` and `rows` broadcast to (N, C, H', W')."""
    down, across = (
        np.maximum(1 - abs(at[..., None] - np.arange(size)), 0)
        for at, size in zip((rows, columns), x.shape[2:])
    )
    return (x[:, :, None, None] * down[..., :, None] * across[..., None, :]).sum((-2, -1))


def bilinear(size, align_corners):
    def places(old, new):
        centres = (np.arange(new) + 0.5) * old / new - 0.5
        return np.linspace(0, old - 1, new) if align_corners else np.clip(centres, 0, old - 1)

    return case(
        "resize2d_bilinear",
        lambda x: nn.resize2d_bilinear(x, size, align_corners),
        lambda x: sample(x, places(5, size[1]), places(4, size[0])[:, None]),
        X,
    )


def warp(*shape):
    return case(
        f"spatial_transform2d {shape}",
        nn.spatial_transform2d,
        lambda x, coords: sample(x, coords[..., 0], coords[..., 1]),
        X,
        2 + 2 * normal(*shape),
    )


def affine(x, matrix):
    grid = np.stack([*np.meshgrid(np.linspace(-1, 1, 4), np.linspace(-1, 1, 3)), np.ones((3, 4))])
    columns, rows = np.einsum("nak,kyx->anyx", matrix, grid)[:, :, None]
    return sample(x, (columns + 1) * 2, (rows + 1) * 1.5)


def ssim(a, b, peak=4):
    bell = np.exp(-(np.arange(-5, 6) ** 2) / 4.5)
    window = np.outer(bell, bell) / bell.sum() ** 2

    def blur(x):
        return (patches(x, (11, 11), (1, 1), (1, 1), [(0, 0), (0, 0)]) * window).sum((4, 5))

    mu, nu, c1, c2 = blur(a), blur(b), (0.01 * peak) ** 2, (0.03 * peak) ** 2
    spread = blur(a * a) - mu**2 + blur(b * b) - nu**2
    structure = (2 * (blur(a * b) - mu * nu) + c2) / (spread + c2)
    return ((2 * mu * nu + c1) / (mu**2 + nu**2 + c1) * structure).mean((1, 2, 3))


def depth_to_space(x):
    result = np.empty((len(x), 2, 4, 9))
    for j, i in np.ndindex(2, 3):
        result[:, :, j::2, i::3] = x[:, 3 * j + i :: 6]
    return result


def space_to_depth(x):
    return np.stack([x[:, c, j::2, i::3] for c, j, i in np.ndindex(2, 2, 3)], 1)


CASES = [
    together(
        case("unfold2d", lambda x: nn.unfold2d(x, **WINDOWS), unfold, X),
        case(
            "unfold2d",
            lambda x: nn.unfold2d(x.transpose(0, 2, 3, 1), **WINDOWS, layout="NHW_JI_C", data_format="NHWC"),
            lambda x: unfold(x).reshape(-1, 2, 6, 9).transpose(0, 3, 2, 1).reshape(-1, 6, 2),
            X,
        ),
    ),
    case("fold2d", lambda x: nn.fold2d(x, (4, 5), **WINDOWS), fold, normal(2, 12, 9)),
    case("depth_to_space", lambda x: nn.depth_to_space(x, (2, 3)), depth_to_space, normal(1, 12, 2, 3)),
    case("space_to_depth", lambda x: nn.space_to_depth(x, (2, 3)), space_to_depth, normal(1, 2, 4, 9)),
    case(
        "resize2d_nearest",
        lambda x: nn.resize2d_nearest(x, (2, 1.5)),
        lambda x: x.repeat(2, 2)[..., [0, 0, 1, 2, 2, 3, 4]],
        X,
    ),
    together(bilinear((11, 3), False), bilinear((1, 8), True)),
    warp(3, 4, 2),
    warp(2, 2, 3, 4, 2),
    case(
        "affine_transform2d", lambda x, m: nn.affine_transform2d(x, m, (3, 4)), affine, X, normal(2, 2, 3) / 2
    ),
    case(
        "ssim",
        lambda a, b: nn.ssim(a, a + b, 4),
        lambda a, b: ssim(a, a + b),
        normal(1, 1, 12, 13) + 2,
        normal(1, 1, 12, 13, seed=1),
    ),
]
