"""Writes reference.md from the signatures and docstrings of litenn's public names."""

import inspect
import operator
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import litenn as nn

PAGE = Path(__file__).with_name("reference.md")
OPENING = """\
# API reference

Every name is under `import litenn as nn`. Wherever an op takes a tensor, it takes a NumPy array or a
number too. Wrong shapes and options raise `ValueError`, and wrong types `TypeError`. A ° marks an op
that is also a method of `Tensor`. `python docs/write_reference.py` writes this page from the source."""

# The title, the names, and what holds for them all. A namespace stands for everything in it.
FAMILIES = [
    (
        "Tensors",
        "tensor Tensor zeros ones full zeros_like ones_like arange linspace eye seed rand randn randint "
        "categorical permutation",
        "A tensor has `shape`, `ndim`, `size`, `dtype`, `device`, `T` and `requires_grad`. The operators "
        "`+ - * / ** // % @ & | ^ ~` and the comparisons broadcast.",
    ),
    (
        "Gradients and jit",
        "grad no_grad enable_grad gradcheck jit scan precision JitError PitfallWarning",
        "See the [guide](guide.md).",
    ),
    (
        "Element-wise",
        "abs sign sqrt rsqrt square exp expm1 log log1p log2 log10 sin cos tan asin acos sinh cosh tanh "
        "atanh erf lgamma floor ceil round isnan isfinite nan_to_num atan2 minimum maximum clip where",
        "NaN propagates as in NumPy.",
    ),
    (
        "Activations",
        "relu leaky_relu elu selu gelu sigmoid log_sigmoid swish softplus softmax log_softmax",
        "",
    ),
    (
        "Reductions",
        "sum mean min max prod var std norm moments argmin argmax any all logsumexp cumsum cumprod",
        "`axis` is None for all axes, an int or, except for `cumsum` and `cumprod`, a tuple.",
    ),
    (
        "Shapes",
        "reshape flatten transpose swapaxes squeeze expand_dims broadcast_to concat stack split tile "
        "repeat flip roll rot90 pad tril triu diag diagonal",
        "",
    ),
    (
        "Indexing",
        "take_along_axis scatter_add segment_sum segment_max one_hot embedding sort argsort topk",
        "`x[...]` and `x[...] = value` take ints, slices of any step, `None`, `...`, integer arrays and "
        "masks, as in NumPy. The last of repeated indices wins. Reading by a tensor's mask is a host "
        "read, which `jit` refuses. An index out of range touches no other memory, and raises "
        "`IndexError` at the next host read.",
    ),
    ("Products and attention", "matmul einsum dense attention rotary", ""),
    (
        "Linear algebra",
        "linalg",
        "Leading axes are batches, and broadcast. A singular or indefinite matrix raises NumPy's "
        "`LinAlgError` at the next host read.",
    ),
    ("Norms and dropout", "layer_norm rms_norm dropout", ""),
    (
        "Losses",
        "cross_entropy binary_cross_entropy_with_logits mse_loss l1_loss huber_loss ctc_loss",
        '`reduction` is `"mean"`, `"sum"` or `"none"`.',
    ),
    (
        "Convolutions and pools",
        "conv1d conv2d conv3d depthwise_conv2d conv_transpose1d conv_transpose2d conv_transpose3d "
        "max_pool1d avg_pool1d max_pool3d avg_pool3d "
        "max_pool2d min_pool2d avg_pool2d adaptive_avg_pool2d",
        "Signals are (N, C, L), images (N, C, H, W) and volumes (N, C, D, H, W). "
        "Sizes, strides and dilations are an int or one "
        'for each axis. A pool\'s stride defaults to its size. `padding` is `"valid"`, `"same"`, an int, '
        'or one int or (before, after) pair for each axis. With e = dilation · (size - 1), `"same"` pads '
        "max(e + 2 - max(stride, 2), 0) // 2 before, and after as much as gives ceil(n / stride) "
        "elements. Pools ignore padding.",
    ),
    (
        "Images",
        "unfold2d fold2d resize2d_nearest resize2d_bilinear depth_to_space space_to_depth "
        "spatial_transform2d affine_transform2d ssim",
        "",
    ),
    (
        "Signals",
        "rfft irfft stft istft",
        "A spectrum has a last axis of (real, imaginary). Any length takes n log n steps, and those with no "
        "prime factor above 7 take the fewest.",
    ),
    (
        "Modules",
        "Module Sequential Dense Conv1D Conv2D Conv3D ConvTranspose1D ConvTranspose2D ConvTranspose3D "
        "DepthwiseConv2D SeparableConv2D BatchNorm1D BatchNorm2D BatchNorm3D LayerNorm RMSNorm GroupNorm "
        "InstanceNorm2D Embedding PReLU Dropout MultiHeadAttention LSTM GRU Average",
        "Weights start Glorot-uniform, biases at zero, and embeddings standard normal. `LSTM` and `GRU` "
        "start as PyTorch's do.",
    ),
    (
        "Initializers",
        "initializer",
        "Any function from a shape to an array serves as well. Fans are PyTorch's.",
    ),
    (
        "Transforms",
        "vmap Ensemble jvp jacobian hessian recompute",
        "See the [guide](guide.md#transforms).",
    ),
    (
        "Optimizers",
        "optim",
        "`common` is `lr=0.001, lr_decay=0.0, lr_dropout=0.0, clipnorm=0.0, weight_decay=0.0`. The "
        "[guide](guide.md#optimizers) says what each does. All optimizers have the methods listed under "
        "`Optimizer`.",
    ),
    (
        "Fused ops",
        "snake Snake snake_variance snake_second_moment snake_gain snake_correction SRUCell SRU "
        "fused_bias_act cyclic_slice cyclic_roll cyclic_convroll cyclic_pool",
        "See [fused ops](fused-ops.md).",
    ),
    (
        "Your own kernels",
        "elementwise dualwise CLKernel custom_gradient KernelError macros",
        "The [course](course/README.md) has examples.",
    ),
    ("Devices and profiles", "devices memory_stats profile DeviceError", "See [devices](devices.md)."),
    ("Debugging", "debug", "See the [guide](guide.md#debugging)."),
    (
        "Data and files",
        "data augment save load save_checkpoint load_checkpoint interop onnx",
        "See [files](files.md).",
    ),
    ("Several machines", "distributed", "See [training over MPI](distributed.md)."),
]


def page() -> str:
    contents = " · ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title, _, _ in FAMILIES)
    sections, seen = [OPENING, contents], set()
    for title, names, note in FAMILIES:
        rows = [row for name in names.split() if name in nn.__all__ for row in _rows(name, seen)]
        sections += [
            f"## {title}",
            textwrap.fill(note, 120),
            "\n".join(["| Name | What it is |", "|---|---|", *rows]),
        ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _rows(name: str, seen: set[Any]) -> Iterator[str]:
    thing = operator.attrgetter(name)(nn)
    if inspect.ismodule(thing):
        for inner in sorted(thing.__all__, key=lambda x: x != "Optimizer"):  # a base class comes first
            yield from _rows(f"{name}.{inner}", seen)
        return
    if not thing.__doc__:
        raise ValueError(f"nn.{name} has no docstring")
    is_method = inspect.isfunction(getattr(nn.Tensor, name, None))
    yield _row(f"`{name}{_parameters(thing)}`{'°' * is_method}", thing.__doc__)
    for member in dir(thing) if inspect.isclass(thing) and not issubclass(thing, Exception) else ():
        value = inspect.getattr_static(thing, member)
        is_listed = member[0] != "_" and not (thing is nn.Tensor and hasattr(nn, member) and member != "grad")
        if is_listed and (inspect.isfunction(value) or isinstance(value, property)):
            if value.__doc__ and value not in seen:
                yield _row(f"&emsp;`.{member}{_parameters(value, skip=1)}`", value.__doc__)
            seen.add(value)


def _parameters(thing: Any, skip: int = 0) -> str:
    """As a call would write them, with no types."""
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return ""
    if inspect.isclass(thing):  # Python 3.10 would give the parameters of `__new__`
        return "()" if thing.__init__ is object.__init__ else _parameters(thing.__init__, skip=1)
    parameters = list(inspect.signature(thing).parameters.values())[skip:]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters])).replace(
        "'", '"'
    )


def _row(*cells: str) -> str:
    one_line = (re.sub(r"\s+", " ", cell.partition(">>>")[0].strip()).replace("|", r"\|") for cell in cells)
    return f"| {' | '.join(one_line)} |"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
