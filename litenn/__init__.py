"""litenn: train small neural nets on any OpenCL device. `import litenn as nn`."""

from litenn import _api_b, _api_c, data, devices, initializer, macros, optim
from litenn._api_b import *  # noqa: F403
from litenn._api_c import *  # noqa: F403
from litenn.backend.discovery import memory_stats
from litenn.backend.errors import DeviceError, KernelError
from litenn.core.autograd import grad
from litenn.core.context import JitError, no_grad
from litenn.core.jit import jit
from litenn.core.tensor import Tensor, tensor
from litenn.modules.convolutions import Conv2D
from litenn.modules.layers import Dense, Dropout, Sequential
from litenn.modules.module import Module
from litenn.modules.norms import BatchNorm2D
from litenn.ops.activations import log_softmax, relu, sigmoid, softmax
from litenn.ops.algebra import dense, matmul
from litenn.ops.convolution import conv2d
from litenn.ops.creation import arange, eye, full, ones, ones_like, zeros, zeros_like
from litenn.ops.functions import (
    abs,
    ceil,
    cos,
    erf,
    exp,
    expm1,
    floor,
    isfinite,
    isnan,
    log,
    log1p,
    round,
    rsqrt,
    sign,
    sin,
    sqrt,
    square,
    tan,
    tanh,
)
from litenn.ops.losses import cross_entropy, mse_loss
from litenn.ops.operators import clip, maximum, minimum, where
from litenn.ops.pooling import max_pool2d
from litenn.ops.random import dropout, rand, randint, randn, seed
from litenn.ops.reductions import argmax, argmin, max, mean, min, moments, sum
from litenn.ops.shapes import broadcast_to, flatten, reshape, transpose

__all__ = [
    "BatchNorm2D",
    "Conv2D",
    "Dense",
    "DeviceError",
    "Dropout",
    "JitError",
    "KernelError",
    "Module",
    "Sequential",
    "Tensor",
    "abs",
    "arange",
    "argmax",
    "argmin",
    "broadcast_to",
    "ceil",
    "clip",
    "conv2d",
    "cos",
    "cross_entropy",
    "data",
    "dense",
    "devices",
    "dropout",
    "erf",
    "exp",
    "expm1",
    "eye",
    "flatten",
    "floor",
    "full",
    "grad",
    "initializer",
    "isfinite",
    "isnan",
    "jit",
    "log",
    "log1p",
    "log_softmax",
    "macros",
    "matmul",
    "max",
    "max_pool2d",
    "maximum",
    "mean",
    "memory_stats",
    "min",
    "minimum",
    "moments",
    "mse_loss",
    "no_grad",
    "ones",
    "ones_like",
    "optim",
    "rand",
    "randint",
    "randn",
    "relu",
    "reshape",
    "round",
    "rsqrt",
    "seed",
    "sigmoid",
    "sign",
    "sin",
    "softmax",
    "sqrt",
    "square",
    "sum",
    "tan",
    "tanh",
    "tensor",
    "transpose",
    "where",
    "zeros",
    "zeros_like",
]
__all__ += _api_b.__all__
__all__ += _api_c.__all__
