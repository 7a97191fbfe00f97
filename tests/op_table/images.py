import numpy as np
from checks import case, normal
from numpy.lib.stride_tricks import sliding_window_view

import litenn as nn


def patches(x, size, stride, dilation, pads, fill=0.0):
    """(N, C, OH, OW, KH, KW)"""
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    reach = [(taps - 1) * step + 1 for taps, step in zip(size, dilation)]
    return sliding_window_view(padded, reach, (2, 3))[
        :, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]
    ]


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
    max_pool((2, 2), (2, 2), "valid", [(0, 0), (0, 0)]),
    max_pool((3, 3), (2, 1), "same", [(1, 1), (1, 1)]),
    max_pool((5, 4), (1, 2), 1, [(1, 1), (1, 1)]),
]


def batch_norm(x):
    centred = x - x.mean((0, 2, 3), keepdims=True)
    return centred / np.sqrt(x.var((0, 2, 3), keepdims=True) + 1e-5)


CASES.append(case("BatchNorm2D", lambda x: nn.BatchNorm2D(2)(x), batch_norm, normal(3, 2, 2, 3)))
