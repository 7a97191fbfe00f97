import numpy as np
from checks import case, normal
from numpy.lib.stride_tricks import sliding_window_view

import litenn as nn


def patches(x, size, stride, dilation, pads, fill=0.0):
    """(N, C, windows, taps)"""
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    reach = [(taps - 1) * step + 1 for taps, step in zip(size, dilation)]
    steps = [slice(None, None, step) for step in (*stride, *dilation)]
    return sliding_window_view(padded, reach, range(2, x.ndim))[(..., *steps)]


def conv2d(x, weight, pads, stride=(1, 1), dilation=(1, 1), groups=1):
    inputs = np.split(patches(x, weight.shape[2:], stride, dilation, pads), groups, 1)
    return np.concatenate(
        [np.einsum("ncyxji,ocji->noyx", *pair) for pair in zip(inputs, np.split(weight, groups))], 1
    )


def convolution(weight_shape, padding, pads, **options):
    return case(
        f"conv2d {weight_shape} {padding} {options}",
        lambda x, w, b: nn.conv2d(x, w, b, padding=padding, **options),
        lambda x, w, b: conv2d(x, w, pads, **options) + b[:, None, None],
        normal(2, weight_shape[1] * options.get("groups", 1), 5, 6),
        normal(*weight_shape) / 3,
        normal(weight_shape[0]),
    )


def conv_transpose(x, weight, stride, before, size):
    full = np.zeros((len(x), weight.shape[1], *[12] * len(size)))
    for tap in np.ndindex(weight.shape[2:]):
        places = (slice(at, at + n * step, step) for at, n, step in zip(tap, x.shape[2:], stride))
        full[(..., *places)] += np.einsum("nc...,co->no...", x, weight[(..., *tap)])
    return full[(..., *(slice(at, at + n) for at, n in zip(before, size)))]


def average_pool(size, stride, padding, pads):
    return case(
        f"avg_pool2d {size} {stride} {padding}",
        lambda x: nn.avg_pool2d(x, size, stride, padding),
        lambda x: np.nanmean(patches(x, size, stride, (1, 1), pads, np.nan), (4, 5)),
        normal(1, 2, 5, 6),
    )


def bins(starts, ends):
    return np.stack([np.eye(ends[-1])[start:end].mean(0) for start, end in zip(starts, ends)])


def max_pool(size, stride, padding, pads):
    return case(
        f"max_pool2d {size} {stride} {padding}",
        lambda x: nn.max_pool2d(x, size, stride, padding),
        lambda x: patches(x, size, stride, (1, 1), pads, -np.inf).max((4, 5)),
        normal(1, 2, 5, 6),
    )


CASES = [
    convolution((3, 2, 3, 3), "same", [(1, 1), (1, 1)]),
    convolution((3, 2, 3, 2), "same", [(1, 1), (0, 0)], stride=(2, 2)),
    convolution((3, 2, 2, 3), (2, (0, 3)), [(2, 2), (0, 3)], stride=(3, 2), dilation=(1, 2)),
    convolution((4, 2, 1, 2), "valid", [(0, 0), (0, 0)], stride=(2, 1), groups=2),
    convolution((3, 1, 3, 3), 1, [(1, 1), (1, 1)], groups=3),
    case(
        "depthwise_conv2d",
        lambda x, w: nn.depthwise_conv2d(x, w, stride=(2, 1), dilation=(1, 2)),
        lambda x, w: conv2d(x, w, [(2, 2), (2, 2)], (2, 1), (1, 2), groups=3),
        normal(2, 3, 5, 6),
        normal(3, 1, 5, 3) / 3,
    ),
    case(
        "conv1d",
        lambda x, w: nn.conv1d(x, w, stride=3),
        lambda x, w: conv2d(x[:, :, None], w[:, :, None], [(0, 0), (1, 3)], (1, 3))[:, :, 0],
        normal(2, 2, 7),
        normal(3, 2, 5) / 3,
    ),
    case(
        "conv_transpose2d",
        lambda x, w: nn.conv_transpose2d(x, w, stride=(2, 3)),
        lambda x, w: conv_transpose(x, w, (2, 3), (1, 1), (6, 6)),
        normal(1, 2, 3, 2),
        normal(2, 3, 3, 4) / 3,
    ),
    case(
        "conv_transpose1d",
        lambda x, w: nn.conv_transpose1d(x, w, padding=1, output_padding=1),
        lambda x, w: conv_transpose(x[:, :, None], w[:, :, None], (1, 2), (0, 1), (1, 10))[:, :, 0],
        normal(1, 2, 5),
        normal(2, 3, 3) / 3,
    ),
    case(
        "conv3d,conv_transpose3d",
        lambda x, w: (nn.conv3d(x, w, stride=(2, 1, 1)), nn.conv_transpose3d(x, w, stride=(2, 1, 1))),
        lambda x, w: (
            np.einsum(
                "nczyxkji,ockji->nozyx",
                patches(x, (3, 2, 2), (2, 1, 1), (1, 1, 1), [(1, 1), (0, 1), (0, 1)]),
                w,
            ),
            conv_transpose(x, w, (2, 1, 1), (1, 0, 0), (6, 2, 3)),
        ),
        normal(1, 2, 3, 2, 3),
        normal(2, 2, 3, 2, 2) / 3,
    ),
    case(
        "max_pool3d,avg_pool3d",
        lambda x: (nn.max_pool3d(x), nn.avg_pool3d(x, (3, 1, 2), 2, (1, 0, 0))),
        lambda x: (
            patches(x, (2, 2, 2), (2, 2, 2), (1, 1, 1), [(0, 0)] * 3).max((5, 6, 7)),
            np.nanmean(
                patches(x, (3, 1, 2), (2, 2, 2), (1, 1, 1), [(1, 1), (0, 0), (0, 0)], np.nan), (5, 6, 7)
            ),
        ),
        normal(1, 2, 4, 3, 4),
    ),
    average_pool((3, 2), (2, 2), 1, [(1, 1), (1, 1)]),
    average_pool((5, 4), (1, 2), "valid", [(0, 0), (0, 0)]),
    case(
        "min_pool2d",
        nn.min_pool2d,
        lambda x: patches(x, (2, 2), (2, 2), (1, 1), [(0, 0), (0, 0)]).min((4, 5)),
        normal(1, 2, 5, 6),
    ),
    max_pool((2, 2), (2, 2), "valid", [(0, 0), (0, 0)]),
    max_pool((3, 3), (2, 1), "same", [(1, 1), (1, 1)]),
    max_pool((5, 4), (1, 2), 1, [(1, 1), (1, 1)]),
    case(
        "max_pool1d,avg_pool1d",
        lambda x: (nn.max_pool1d(x), nn.avg_pool1d(x, 3, 2)),
        lambda x: (
            np.maximum(x[..., :-1:2], x[..., 1::2]),
            (x[..., :-2:2] + x[..., 1::2] + x[..., 2::2]) / 3,
        ),
        normal(1, 2, 7),
    ),
    case(
        "adaptive_avg_pool2d",
        lambda x: (nn.adaptive_avg_pool2d(x, (3, 4)), nn.adaptive_avg_pool2d(x, 1)),
        lambda x: (
            bins([0, 1, 3], [2, 4, 5]) @ x @ bins([0, 0, 1, 2], [1, 2, 3, 3]).T,
            x.mean((2, 3), keepdims=True),
        ),
        normal(1, 2, 5, 3),
    ),
]


def batch_norm(x):
    centred = x - x.mean((0, 2, 3), keepdims=True)
    return centred / np.sqrt(x.var((0, 2, 3), keepdims=True) + 1e-5)


CASES.append(case("BatchNorm2D", lambda x: nn.BatchNorm2D(2)(x), batch_norm, normal(3, 2, 2, 3)))
