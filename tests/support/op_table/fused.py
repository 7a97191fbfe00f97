import numpy as np
from checks import case, normal, positive

import litenn as nn

X, BIAS = normal(2, 3, 5), normal(3)
ACTIVATIONS = {
    "linear": lambda z: z,
    "relu": lambda z: np.maximum(z, 0) * np.sqrt(2),
    "lrelu": lambda z: np.where(z > 0, z, 0.2 * z) * np.sqrt(2),
    "tanh": np.tanh,
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "elu": lambda z: np.where(z > 0, z, np.expm1(z)),
    "selu": lambda z: 1.0507009873554805 * np.where(z > 0, z, 1.6732632423543772 * np.expm1(z)),
    "softplus": lambda z: np.logaddexp(z, 0),
    "swish": lambda z: z / (1 + np.exp(-z)) * np.sqrt(2),
}


def snake(x, alpha):
    return x + alpha * x**2 * np.sinc(alpha * x / np.pi) ** 2


def variance(alpha):
    return 1 + (1 + np.exp(-8 * alpha**2) - 2 * np.exp(-4 * alpha**2)) / (8 * alpha**2)


def second_moment(alpha):
    return 1 + (3 + np.exp(-8 * alpha**2) - 4 * np.exp(-2 * alpha**2)) / (8 * alpha**2)


def cyclic_slice(x):
    return np.concatenate([np.rot90(x, i, (2, 3)) for i in range(4)])


def cyclic_roll(x):
    return np.concatenate([np.roll(x, -i * len(x) // 4, 0) for i in range(4)], 1)


def cyclic_convroll(x):
    return np.concatenate([np.rot90(np.roll(x, -i * len(x) // 4, 0), -i, (2, 3)) for i in range(4)], 1)


def pools(x):
    blocks = x.reshape(4, -1, x.shape[1])
    return blocks.mean(0), blocks.max(0), np.sqrt((blocks**2).mean(0))


CASES = [
    case(
        "snake with a correction, and with alpha at 0",
        nn.snake,
        lambda x, alpha, correction: snake(x, alpha[:, None]) / correction[:, None],
        X,
        np.float32([0, -0.7, 2]),
        positive(3),
    ),
    case(
        "snake with one alpha, divided by its std",
        lambda x, alpha: nn.snake(x, alpha, "std"),
        lambda x, alpha: snake(x, alpha) / np.sqrt(variance(alpha)),
        X[0],
        positive(1),
    ),
    case(
        "snake_variance,snake_second_moment,snake_correction",
        lambda alpha: [
            nn.snake_variance(alpha),
            nn.snake_second_moment(alpha),
            nn.snake_correction("std", alpha),
        ],
        lambda alpha: [variance(alpha), second_moment(alpha), np.sqrt(variance(alpha))],
        np.float32([0.04, 0.06, -0.5, 3]),
    ),
    case(
        "fused_bias_act with each activation",
        lambda x, b: [nn.fused_bias_act(x, b, act=act) for act in ACTIVATIONS],
        lambda x, b: [function(x + b[:, None]) for function in ACTIVATIONS.values()],
        X,
        BIAS,
    ),
    case(
        "fused_bias_act on the last axis, with any gain and slope",
        lambda x, b: [
            nn.fused_bias_act(x, b, -1, "lrelu", alpha, gain, impl)
            for alpha, gain, impl in (
                (0.1, -3, "fused"),
                (-0.5, 2, "fused"),
                (0.3, 0, "fused"),
                (0.1, 3, "ref"),
            )
        ],
        lambda x, b: [
            gain * np.where(x + b > 0, x + b, alpha * (x + b))
            for alpha, gain in ((0.1, -3), (-0.5, 2), (0.3, 0), (0.1, 3))
        ],
        X,
        normal(5),
    ),
    case("cyclic_slice", nn.cyclic_slice, cyclic_slice, normal(2, 2, 3, 3)),
    case("cyclic_roll", nn.cyclic_roll, cyclic_roll, normal(8, 3)),
    case("cyclic_convroll", nn.cyclic_convroll, cyclic_convroll, normal(8, 1, 3, 3)),
    case(
        "cyclic_pool", lambda x: [nn.cyclic_pool(x, op) for op in ("mean", "max", "rms")], pools, normal(8, 3)
    ),
]
