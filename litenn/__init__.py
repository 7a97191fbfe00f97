"""litenn: train small neural nets on any OpenCL device. `import litenn as nn`."""

from typing import TYPE_CHECKING

from litenn import (
    augment,
    chains,  # noqa: F401  (it lends the compiler its passes)
    data,
    debug,
    devices,
    distributed,
    initializer,
    interop,
    linalg,
    macros,
    onnx,
    optim,
)
from litenn.backend.discovery import memory_stats
from litenn.backend.errors import DeviceError, KernelError
from litenn.core import torch_names
from litenn.core.autograd import grad
from litenn.core.context import JitError, enable_grad, no_grad, precision
from litenn.core.jit.jitted import jit
from litenn.core.pitfalls import PitfallWarning
from litenn.core.tensor import Tensor, tensor
from litenn.io.checkpoints import load_checkpoint, save_checkpoint
from litenn.io.tensors import load, save
from litenn.modules.attention import MultiHeadAttention
from litenn.modules.averaging import Average
from litenn.modules.convolutions import (
    Conv1D,
    Conv2D,
    Conv3D,
    ConvTranspose1D,
    ConvTranspose2D,
    ConvTranspose3D,
    DepthwiseConv2D,
    SeparableConv2D,
)
from litenn.modules.layers import Dense, Dropout, Embedding, PReLU, Sequential
from litenn.modules.module import Module
from litenn.modules.norms import (
    BatchNorm1D,
    BatchNorm2D,
    BatchNorm3D,
    GroupNorm,
    InstanceNorm2D,
    LayerNorm,
    RMSNorm,
)
from litenn.modules.recurrent import GRU, LSTM
from litenn.modules.snake import Snake
from litenn.modules.sru import SRU, SRUCell
from litenn.ops.attention import attention
from litenn.ops.attention.rotary import rotary
from litenn.ops.conv.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    depthwise_conv2d,
)
from litenn.ops.conv.pooling import (
    adaptive_avg_pool2d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    min_pool2d,
)
from litenn.ops.custom.cl_kernel import CLKernel
from litenn.ops.custom.gradients import custom_gradient
from litenn.ops.custom.statements import dualwise, elementwise
from litenn.ops.elementwise.activations import (
    elu,
    gelu,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    relu,
    selu,
    sigmoid,
    softmax,
    softplus,
    swish,
)
from litenn.ops.elementwise.binary import atan2, clip, maximum, minimum, nan_to_num, where
from litenn.ops.elementwise.gamma import lgamma
from litenn.ops.elementwise.random import categorical, dropout, rand, randint, randn, seed
from litenn.ops.elementwise.unary import (
    abs,
    acos,
    asin,
    atanh,
    ceil,
    cos,
    cosh,
    erf,
    exp,
    expm1,
    floor,
    isfinite,
    isnan,
    log,
    log1p,
    log2,
    log10,
    round,
    rsqrt,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    tan,
    tanh,
)
from litenn.ops.fused.bias_act import fused_bias_act
from litenn.ops.fused.cyclic import cyclic_convroll, cyclic_pool, cyclic_roll, cyclic_slice
from litenn.ops.fused.snake import snake, snake_correction, snake_gain, snake_second_moment, snake_variance
from litenn.ops.images.patches import depth_to_space, fold2d, space_to_depth, unfold2d
from litenn.ops.images.resizing import resize2d_bilinear, resize2d_nearest
from litenn.ops.images.similarity import ssim
from litenn.ops.images.warping import affine_transform2d, spatial_transform2d
from litenn.ops.index.lookups import embedding, one_hot, scatter_add, take_along_axis, topk
from litenn.ops.index.ordering import argsort, permutation, sort
from litenn.ops.index.segments import segment_max, segment_sum
from litenn.ops.matrix.einsum import einsum
from litenn.ops.matrix.matmul import dense, matmul
from litenn.ops.recurrent.ctc import ctc_loss
from litenn.ops.recurrent.scan import scan
from litenn.ops.reduce.cumprod import cumprod
from litenn.ops.reduce.cumsum import cumsum
from litenn.ops.reduce.losses import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
)
from litenn.ops.reduce.norms import layer_norm, rms_norm
from litenn.ops.reduce.reductions import (
    all,
    any,
    argmax,
    argmin,
    logsumexp,
    max,
    mean,
    min,
    moments,
    norm,
    prod,
    std,
    sum,
    var,
)
from litenn.ops.shape.arranging import flip, pad, repeat, roll, rot90, tile, tril, triu
from litenn.ops.shape.creation import arange, eye, full, linspace, ones, ones_like, zeros, zeros_like
from litenn.ops.shape.diagonals import diag, diagonal
from litenn.ops.shape.joining import concat, split, stack
from litenn.ops.shape.views import broadcast_to, expand_dims, flatten, reshape, squeeze, swapaxes, transpose
from litenn.ops.signal.transforms import irfft, istft, rfft, stft
from litenn.tools.gradcheck import gradcheck
from litenn.tools.profiler import profile
from litenn.transforms.derivatives import hessian, jacobian, jvp
from litenn.transforms.ensemble import Ensemble
from litenn.transforms.mapping import vmap
from litenn.transforms.recomputing import recompute

__all__ = [
    "GRU",
    "LSTM",
    "SRU",
    "Average",
    "BatchNorm1D",
    "BatchNorm2D",
    "BatchNorm3D",
    "CLKernel",
    "Conv1D",
    "Conv2D",
    "Conv3D",
    "ConvTranspose1D",
    "ConvTranspose2D",
    "ConvTranspose3D",
    "Dense",
    "DepthwiseConv2D",
    "DeviceError",
    "Dropout",
    "Embedding",
    "Ensemble",
    "GroupNorm",
    "InstanceNorm2D",
    "JitError",
    "KernelError",
    "LayerNorm",
    "Module",
    "MultiHeadAttention",
    "PReLU",
    "PitfallWarning",
    "RMSNorm",
    "SRUCell",
    "SeparableConv2D",
    "Sequential",
    "Snake",
    "Tensor",
    "abs",
    "acos",
    "adaptive_avg_pool2d",
    "affine_transform2d",
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "asin",
    "atan2",
    "atanh",
    "attention",
    "augment",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "binary_cross_entropy_with_logits",
    "broadcast_to",
    "categorical",
    "ceil",
    "clip",
    "concat",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cos",
    "cosh",
    "cross_entropy",
    "ctc_loss",
    "cumprod",
    "cumsum",
    "custom_gradient",
    "cyclic_convroll",
    "cyclic_pool",
    "cyclic_roll",
    "cyclic_slice",
    "data",
    "debug",
    "dense",
    "depth_to_space",
    "depthwise_conv2d",
    "devices",
    "diag",
    "diagonal",
    "distributed",
    "dropout",
    "dualwise",
    "einsum",
    "elementwise",
    "elu",
    "embedding",
    "enable_grad",
    "erf",
    "exp",
    "expand_dims",
    "expm1",
    "eye",
    "flatten",
    "flip",
    "floor",
    "fold2d",
    "full",
    "fused_bias_act",
    "gelu",
    "grad",
    "gradcheck",
    "hessian",
    "huber_loss",
    "initializer",
    "interop",
    "irfft",
    "isfinite",
    "isnan",
    "istft",
    "jacobian",
    "jit",
    "jvp",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "lgamma",
    "linalg",
    "linspace",
    "load",
    "load_checkpoint",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_sigmoid",
    "log_softmax",
    "logsumexp",
    "macros",
    "matmul",
    "max",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "maximum",
    "mean",
    "memory_stats",
    "min",
    "min_pool2d",
    "minimum",
    "moments",
    "mse_loss",
    "nan_to_num",
    "no_grad",
    "norm",
    "one_hot",
    "ones",
    "ones_like",
    "onnx",
    "optim",
    "pad",
    "permutation",
    "precision",
    "prod",
    "profile",
    "rand",
    "randint",
    "randn",
    "recompute",
    "relu",
    "repeat",
    "reshape",
    "resize2d_bilinear",
    "resize2d_nearest",
    "rfft",
    "rms_norm",
    "roll",
    "rot90",
    "rotary",
    "round",
    "rsqrt",
    "save",
    "save_checkpoint",
    "scan",
    "scatter_add",
    "seed",
    "segment_max",
    "segment_sum",
    "selu",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "snake",
    "snake_correction",
    "snake_gain",
    "snake_second_moment",
    "snake_variance",
    "softmax",
    "softplus",
    "sort",
    "space_to_depth",
    "spatial_transform2d",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "ssim",
    "stack",
    "std",
    "stft",
    "sum",
    "swapaxes",
    "swish",
    "take_along_axis",
    "tan",
    "tanh",
    "tensor",
    "tile",
    "topk",
    "transpose",
    "tril",
    "triu",
    "unfold2d",
    "var",
    "vmap",
    "where",
    "zeros",
    "zeros_like",
]


if not TYPE_CHECKING:  # or type checkers would accept any name
    __getattr__ = torch_names.missing_in(__name__, torch_names.PACKAGE)
