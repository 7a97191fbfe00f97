"""Single ops at the shapes, layouts and index patterns of well-known nets, each written for both sides."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from nets import labels, normal
from torch.nn import functional as F

import litenn as nn

Shape = tuple[int, ...]


class Case(NamedTuple):
    """An input is an array, or the shape of a normal one. Each that has floats gets a gradient."""

    name: str
    inputs: list[np.ndarray | Shape]
    ours: Callable[..., nn.Tensor]
    theirs: Callable[..., torch.Tensor] | None = None  # if it is written differently
    is_mixed: bool = False
    suits_graph: bool = True  # whether a CUDA graph can hold theirs


def zipf(*shape: int, classes: int) -> np.ndarray:
    return (np.random.default_rng(0).zipf(1.2, shape) - 1) % classes


def lookups(batch: Callable[[int], int]) -> Iterator[Case]:
    tokens, edges, words = (batch(64), 512), 400_000, (50_000, 256)
    half_padding = labels(*tokens, classes=50_000) * (np.arange(512) < 256)
    for name, ids, table in (
        ("even ids", labels(*tokens, classes=50_000), words),
        ("Zipf's ids", zipf(*tokens, classes=50_000), words),
        ("half padding", half_padding, words),
        ("four rows", labels(batch(256_000), classes=4), (4, 64)),
    ):
        yield Case(f"embedding, {name}", [ids, table], nn.embedding, F.embedding)
    for name, ids in (("even", labels(edges, 1, classes=10_000)), ("Zipf's", zipf(edges, 1, classes=10_000))):
        yield Case(
            f"scatter_add of rows, {name} ids",
            [(10_000, 64), ids, (edges, 64)],
            lambda x, ids, rows: nn.scatter_add(x, nn.broadcast_to(ids, rows.shape), rows, axis=0),
            lambda x, ids, rows: x.scatter_add(0, ids.expand(rows.shape), rows),
        )
    yield Case(
        "scatter_add of elements",
        [(100_000,), labels(batch(4_000_000), classes=100_000), (batch(4_000_000),)],
        nn.scatter_add,
        lambda x, ids, values: x.scatter_add(0, ids, values),
    )
    yield Case(
        "take_along_axis of rows",
        [(batch(32), 1024, 64), labels(batch(32), 20_480, 1, classes=1024)],
        lambda x, ids: nn.take_along_axis(x, nn.broadcast_to(ids, (*ids.shape[:2], 64)), 1),
        lambda x, ids: x.gather(1, ids.expand(-1, -1, 64)),
    )
    yield Case(
        "take_along_axis, one of each row",
        [(batch(65_536), 1000), labels(batch(65_536), 1, classes=1000)],
        nn.take_along_axis,
        lambda x, ids: x.gather(1, ids),
    )
    yield Case(
        "take_along_axis of columns",
        [(batch(32), 64, 1024), labels(batch(32), 1, 20_480, classes=1024)],
        nn.take_along_axis,
        lambda x, ids: x.gather(2, ids.expand(-1, 64, -1)),
    )
    yield Case("x[ids]", [(50_000, 128), labels(batch(500_000), classes=50_000)], lambda x, ids: x[ids])


def orders(batch: Callable[[int], int]) -> Iterator[Case]:
    def distinct(*shape: int) -> np.ndarray:
        """The two sides may break ties differently."""
        rising = np.broadcast_to(np.arange(shape[-1], dtype=np.float32), shape)
        return np.ascontiguousarray(np.random.default_rng(0).permuted(rising, axis=-1))

    for name, shape in (("one row", (batch(4_000_000),)), ("rows of words", (batch(64), 50_257))):
        yield Case(f"sort, {name}", [distinct(*shape)], nn.sort, lambda x: x.sort().values)
    for name, shape, k in (("neighbours", (batch(32), 1024, 1024), 20), ("experts", (batch(262_144), 8), 2)):
        yield Case(
            f"topk, {name}",
            [distinct(*shape)],
            lambda x, k=k: nn.topk(x, k)[0],
            lambda x, k=k: x.topk(k).values,
        )
    for name, shape, axis in (("rays", (batch(65_536), 192), 1), ("time", (batch(32), 2048, 256), 1)):
        yield Case(
            f"cumsum, {name}", [shape], lambda x, at=axis: nn.cumsum(x, at), lambda x, at=axis: x.cumsum(at)
        )
    yield Case("rfft", [(batch(2048), 4096)], nn.rfft, lambda x: torch.view_as_real(torch.fft.rfft(x)))


def rows(batch: Callable[[int], int]) -> Iterator[Case]:
    tokens, pixels = (batch(32), 512, 768), (batch(16), 21, 256, 256)
    yield Case("gelu", [tokens], nn.gelu, F.gelu)
    yield Case("power", [tokens], lambda x: (x * x + 1) ** 1.3)
    yield Case("sum over tokens", [(batch(256), 512, 768)], lambda x: x.sum((0, 1)))
    yield Case("max over tokens", [tokens], lambda x: x.max(1), lambda x: x.amax(1))
    yield Case("softmax", [(batch(32), 12, 197, 197)], nn.softmax, lambda x: x.softmax(-1))
    yield Case("softmax over 10 classes", [(batch(2_000_000), 10)], nn.softmax, lambda x: x.softmax(-1))
    yield Case("softmax over channels", [pixels], lambda x: nn.softmax(x, 1), lambda x: x.softmax(1))
    yield Case(
        "layer_norm", [tokens, (768,), (768,)], nn.layer_norm, lambda x, *more: F.layer_norm(x, (768,), *more)
    )
    features = [(batch(65_536), 256), (256,), (256,)]
    yield Case("BatchNorm1D", features, with_weights(nn.BatchNorm1D(256)), their_batch_norm)
    words = [(batch(2048), 50_257), labels(batch(2048), classes=50_257)]
    yield Case("cross_entropy over words", words, nn.cross_entropy, F.cross_entropy)
    yield Case(
        "cross_entropy over channels",
        [pixels, labels(batch(16), 256, 256, classes=21)],
        lambda x, y: nn.cross_entropy(x.transpose(0, 2, 3, 1), y),
        F.cross_entropy,
    )
    yield Case(
        "concat of features", [tokens, tokens], lambda *x: nn.concat(x, -1), lambda *x: torch.cat(x, -1)
    )
    yield Case("transpose", [(batch(16_384), 2048)], lambda x: x.T.reshape(-1))
    yield Case("transposed sum", [tokens, (tokens[0], 768, 512)], lambda x, y: x + y.swapaxes(1, 2))


def products(batch: Callable[[int], int]) -> Iterator[Case]:
    yield Case("dense", [(batch(8192), 768), (3072, 768), (3072,)], nn.dense, F.linear)
    yield Case("dense to 32,000 words", [(batch(4096), 256), (32_000, 256)], nn.dense, F.linear)
    yield Case("dense, narrow", [(batch(500_000), 64), (64, 64), (64,)], nn.dense, F.linear)
    yield Case("matmul, many small", [(batch(8192), 32, 32)] * 2, lambda a, b: a @ b)
    for name, heads, queries, keys in (
        ("ViT", (batch(64), 6), 197, 197),
        ("Swin", (batch(1024), 3), 49, 49),
        ("one query", (batch(16), 8), 1, 4096),
    ):
        shapes = [(*heads, length, 64) for length in (queries, keys, keys)]
        yield Case(f"attention, {name}", [*shapes], nn.attention, F.scaled_dot_product_attention)


def images(batch: Callable[[int], int]) -> Iterator[Case]:
    """All keep their channels."""
    x = (batch(32), 128, 56, 56)

    def convolution(name: str, taps: int, groups: int, stride: int = 1, dilation: int = 1) -> Case:
        options = {"stride": stride, "dilation": dilation, "padding": taps // 2 * dilation, "groups": groups}
        return Case(
            f"conv2d, {name}",
            [x, normal(128, 128 // groups, taps, taps) / taps],
            lambda *inputs: nn.conv2d(*inputs, **options),
            lambda *inputs: F.conv2d(*inputs, **options),
        )

    yield convolution("3 × 3", 3, 1)
    yield convolution("32 groups of 4", 3, 32)
    yield convolution("16 groups of 8", 3, 16)
    yield convolution("depthwise 3 × 3", 3, 128)
    yield convolution("depthwise 5 × 5, stride 2", 5, 128, stride=2)
    yield convolution("depthwise 7 × 7", 7, 128)
    yield convolution("depthwise, dilated", 3, 128, dilation=6)
    yield Case(
        "conv_transpose2d",
        [(x[0], 128, 28, 28), (128, 128, 4, 4)],
        lambda *inputs: nn.conv_transpose2d(*inputs, padding=1),
        lambda *inputs: F.conv_transpose2d(*inputs, stride=2, padding=1),
    )
    for kind, size, stride in (("max", 2, 2), ("max", 3, 2), ("max", 13, 1), ("avg", 3, 1)):
        yield pool(f"{kind}_pool2d", x, size, stride)
    yield Case(
        "adaptive_avg_pool2d",
        [x],
        lambda x: nn.adaptive_avg_pool2d(x, 6),
        lambda x: F.adaptive_avg_pool2d(x, 6),
    )
    yield Case(
        "resize2d_bilinear × 4",
        [(x[0], 128, 16, 16)],
        lambda x: nn.resize2d_bilinear(x, 64),
        lambda x: F.interpolate(x, 64, mode="bilinear"),
    )
    yield Case(
        "resize2d_nearest × 2",
        [(x[0], 128, 32, 32)],
        lambda x: nn.resize2d_nearest(x, 2),
        lambda x: F.interpolate(x, scale_factor=2),
    )
    for name, ours, theirs in (
        ("BatchNorm2D", nn.BatchNorm2D(128), their_batch_norm),
        ("GroupNorm", nn.GroupNorm(32, 128), lambda x, *more: F.group_norm(x, 32, *more)),
        ("InstanceNorm2D", nn.InstanceNorm2D(128), lambda x, *more: F.instance_norm(x, None, None, *more)),
    ):
        yield Case(name, [x, (128,), (128,)], with_weights(ours), theirs)


def volumes(batch: Callable[[int], int]) -> Iterator[Case]:
    """The layers of a 3D U-Net."""

    def convolution(
        name: str, inputs: int, outputs: int, side: int, stride: int = 1, groups: int = 1
    ) -> Case:
        options = {"stride": stride, "padding": 1, "groups": groups}
        return Case(
            f"conv3d, {name}",
            [(batch(8), inputs, side, side, side), normal(outputs, inputs // groups, 3, 3, 3) / 5],
            lambda *inputs: nn.conv3d(*inputs, **options),
            lambda *inputs: F.conv3d(*inputs, **options),
        )

    yield convolution("1 to 16 channels on 64³", 1, 16, 64)
    yield convolution("16 channels to 1 on 64³", 16, 1, 64)
    for channels, side in ((16, 32), (32, 32), (64, 32), (128, 8)):
        yield convolution(f"{channels} channels on {side}³", channels, channels, side)
    yield convolution("stride 2", 32, 64, 32, stride=2)
    yield convolution("depthwise", 64, 64, 32, groups=64)
    yield convolution("depthwise, stride 2", 64, 64, 32, stride=2, groups=64)
    yield Case(
        "conv_transpose3d",
        [(batch(8), 64, 16, 16, 16), (64, 32, 2, 2, 2)],
        nn.conv_transpose3d,
        lambda *inputs: F.conv_transpose3d(*inputs, stride=2),
    )
    x = (batch(8), 64, 32, 32, 32)
    for kind, size, stride in (("max", 2, 2), ("max", 3, 2), ("avg", 2, 2), ("avg", 3, 1)):
        yield pool(f"{kind}_pool3d", x, size, stride)
    yield Case("BatchNorm3D", [x, (64,), (64,)], with_weights(nn.BatchNorm3D(64)), their_batch_norm)


def pool(name: str, x: Shape, size: int, stride: int) -> Case:
    # With channels last, PyTorch 2.11 gets the gradient of a padded average wrong.
    options = size, stride, (size - 1) // 2 if name.startswith("max") else 0
    ours, theirs = getattr(nn, name), getattr(F, name)
    return Case(
        f"{name} of {size}, stride {stride}", [x], lambda x: ours(x, *options), lambda x: theirs(x, *options)
    )


def their_batch_norm(x: torch.Tensor, gamma: torch.Tensor, beta: torch.Tensor) -> torch.Tensor:
    return F.batch_norm(x, None, None, gamma, beta, training=True)


def with_weights(norm: Any) -> Callable[..., nn.Tensor]:
    def normed(x: nn.Tensor, gamma: nn.Tensor, beta: nn.Tensor) -> nn.Tensor:
        own = copy.copy(norm)
        own.gamma, own.beta = gamma, beta
        return own(x)

    return normed


def warps(batch: Callable[[int], int]) -> Iterator[Case]:
    def theirs(x: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
        return F.grid_sample(x, F.affine_grid(matrix, x.shape, align_corners=True), align_corners=True)

    matrices = np.eye(2, 3, dtype=np.float32) + 0.1 * normal(batch(64), 2, 3)
    yield Case("affine_transform2d", [(batch(64), 3, 128, 128), matrices], nn.affine_transform2d, theirs)


def speech() -> Iterator[Case]:
    """With the log-softmax before it, as PyTorch's gradient counts on that. Its lengths stay on the host."""

    def ctc(name: str, frames: int, rows: int, classes: int, longest: int) -> Case:
        lengths = frames - labels(rows, classes=frames // 4), longest - labels(rows, classes=longest // 2)
        on_host = [each.tolist() for each in lengths]
        return Case(
            f"ctc_loss, {name}",
            [(frames, rows, classes), 1 + labels(rows, longest, classes=classes - 1), *lengths],
            lambda x, *others: nn.ctc_loss(nn.log_softmax(x), *others),
            lambda x, ids, *_: F.ctc_loss(x.log_softmax(-1), ids, *on_host),
            suits_graph=False,
        )

    yield ctc("200 frames of letters", 200, 32, 29, 40)
    yield ctc("800 frames of letters", 800, 32, 29, 150)
    yield ctc("300 frames of word pieces", 300, 32, 1024, 60)
    yield ctc("words in 32 columns of an image", 32, 256, 37, 12)


def between_convolutions(case: Case) -> Case:
    """As it stands in a net in "mixed" precision, where both sides put channels last."""

    def inside(conv: Callable[..., Any], op: Callable[..., Any]) -> Callable[..., Any]:
        return lambda before, after, x, *more: conv(op(conv(x, before), *more), after)

    def their_conv(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        layout = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
        return getattr(F, conv)(x.contiguous(memory_format=layout), weight)

    (images, channels, *pixels), *others = case.inputs
    conv, one_tap = f"conv{len(pixels)}d", [1] * len(pixels)
    outputs = case.theirs(*(torch.empty(getattr(x, "shape", x), device="meta") for x in case.inputs)).shape[1]
    ends = [normal(channels, 8, *one_tap) / 3, normal(8, outputs, *one_tap) / 11, (images, 8, *pixels)]
    ours, theirs = inside(getattr(nn, conv), case.ours), inside(their_conv, case.theirs)
    return Case(f"{case.name}, channels last", [*ends, *others], ours, theirs, True)


def all_cases(on_gpu: bool) -> list[Case]:
    """A CPU gets an eighth of each batch."""

    def batch(size: int) -> int:
        return size if on_gpu else size // 8

    families = lookups, orders, rows, products, images, volumes, warps
    cases = [case for family in families for case in family(batch)] + [*speech()]
    return cases + [between_convolutions(case) for case in (*images(batch), *volumes(batch)) if on_gpu]
