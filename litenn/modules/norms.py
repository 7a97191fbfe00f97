"""Normalisation layers."""

import math

from litenn.core.context import no_grad
from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike
from litenn.core.widening import result_type, rounded, takes_16_bits
from litenn.modules.initializers import Scalar
from litenn.modules.module import Module
from litenn.ops.arguments import as_int, as_number
from litenn.ops.elementwise.formula import as_float, typed_like
from litenn.ops.elementwise.unary import rsqrt
from litenn.ops.reduce.norms import layer_norm, rms_norm, standardize


class LayerNorm(Module):
    """`nn.layer_norm` with this `eps`, and a trained `gamma` and `beta` for each of `features`."""

    def __init__(self, features: int, eps: float = 1e-5) -> None:
        self.gamma = _ones("LayerNorm", "features", features)
        self.beta = Tensor(self.gamma.shape, requires_grad=True)
        self.eps = as_number(type(self).__name__, "eps", eps, least=0)

    def forward(self, x: TensorLike) -> Tensor:
        return layer_norm(x, self.gamma, self.beta, self.eps)


class RMSNorm(Module):
    """`nn.rms_norm` with this `eps`, and a trained `gamma` for each of `features`."""

    def __init__(self, features: int, eps: float = 1e-5) -> None:
        self.gamma = _ones("RMSNorm", "features", features)
        self.eps = as_number(type(self).__name__, "eps", eps, least=0)

    def forward(self, x: TensorLike) -> Tensor:
        return rms_norm(x, self.gamma, self.eps)


class _ChannelNorm(Module):
    """A norm that ends with a `gamma` and a `beta` for each channel on axis 1."""

    _ranks: range  # that x may have
    _form: str  # of x, for messages
    takes_images = True  # see the decorator of that name

    def __init__(self, in_ch: int, eps: float) -> None:
        self.gamma = _ones(type(self).__name__, "in_ch", in_ch)
        self.beta = Tensor(self.gamma.shape, requires_grad=True)
        self.eps = as_number(type(self).__name__, "eps", eps, least=0)

    @operation
    @takes_16_bits
    def forward(self, x: TensorLike) -> Tensor:
        dtype = result_type(x, self.gamma, self.beta)
        x, channels = as_float(x, self.gamma.device), len(self.gamma)
        if x.ndim not in self._ranks or x.shape[1] != channels:
            raise ValueError(f"{type(self).__name__}: x must be {self._form.format(channels)}, not {x.shape}")
        y = self._standardize(x) * _along_channels(self.gamma, x) + _along_channels(self.beta, x)
        return rounded(typed_like(y, x) if isinstance(self, _BatchNorm) else y, dtype)

    def _standardize(self, x: Tensor) -> Tensor:
        raise NotImplementedError


class _BatchNorm(_ChannelNorm):
    _float32_buffers = ("running_mean", "running_var")

    def __init__(self, in_ch: int, momentum: float = 0.99, eps: float = 1e-5) -> None:
        if not 0 <= momentum <= 1:
            raise ValueError(f"{type(self).__name__}: momentum must lie in [0, 1], not {momentum}")
        super().__init__(in_ch, eps)
        self.momentum = momentum
        self.running_mean = Tensor(self.gamma.shape)
        self.running_var = Tensor(self.gamma.shape, Scalar(1.0))

    def _standardize(self, x: Tensor) -> Tensor:
        if not self.is_training() or not x.size:
            scale = rsqrt(self.running_var + self.eps)
            return (x - _along_channels(self.running_mean, x)) * _along_channels(scale, x)
        if x.size == x.shape[1]:
            raise ValueError(
                f"{type(self).__name__} got one value for each channel while training, so it would give beta "
                "whatever x is. Call set_training(False) to predict, or leave out a last batch of one with "
                "drop_last=True"
            )
        normal, mean, variance = standardize(x, (0, *range(2, x.ndim)), self.eps)
        with no_grad():
            for running, batch in ((self.running_mean, mean), (self.running_var, variance)):
                running.assign(self.momentum * running + (1 - self.momentum) * batch.reshape(running.shape))
        return typed_like(normal, x)


class BatchNorm2D(_BatchNorm):
    """gamma · (x - mean) / √(variance + eps) + beta for each channel of (N, C, H, W).

    Training uses the batch's mean and biased variance, and keeps `momentum` of the running ones. Inference
    uses the running ones, which `astype` leaves in float32. `in_ch` is C.

    >>> norm = nn.BatchNorm2D(1, momentum=0.5)
    >>> y = norm(nn.full((2, 1, 2, 2), 8.0))
    >>> norm.running_mean.item()
    4.0
    """

    _ranks, _form = range(4, 5), "(N, {0}, H, W)"


class BatchNorm1D(_BatchNorm):
    """`BatchNorm2D` for (N, C) or (N, C, L), with the same `in_ch`, `momentum` and `eps`."""

    _ranks, _form = range(2, 4), "(N, {0}) or (N, {0}, L)"


class BatchNorm3D(_BatchNorm):
    """`BatchNorm2D` for (N, C, D, H, W), with the same `in_ch`, `momentum` and `eps`."""

    _ranks, _form = range(5, 6), "(N, {0}, D, H, W)"


class GroupNorm(_ChannelNorm):
    """Standardises each of `groups` runs of channels in each example of (N, C, ...).

    Each of the `in_ch` channels then gets its `gamma` and `beta`. `eps` is added to the variance.
    """

    _ranks, _form = range(2, 9), "(N, {0}, ...)"

    def __init__(self, groups: int, in_ch: int, eps: float = 1e-5) -> None:
        super().__init__(in_ch, eps)
        self.groups = as_int("GroupNorm", "groups", groups, least=1)
        if in_ch % groups:
            raise ValueError(f"GroupNorm: groups={groups} must divide in_ch={in_ch}")

    def _standardize(self, x: Tensor) -> Tensor:
        # Channels and pixels stay apart, so that this is a view however they lie in memory.
        grouped = x.reshape(len(x), self.groups, x.shape[1] // self.groups, math.prod(x.shape[2:]))
        return standardize(grouped, (2, 3), self.eps)[0].reshape(x.shape)


class InstanceNorm2D(_ChannelNorm):
    """Standardises each channel of each image of (N, C, H, W).

    Each of the `in_ch` channels then gets its `gamma` and `beta`. `eps` is added to the variance.
    """

    _ranks, _form = range(4, 5), "(N, {0}, H, W)"

    def __init__(self, in_ch: int, eps: float = 1e-5) -> None:
        super().__init__(in_ch, eps)

    def _standardize(self, x: Tensor) -> Tensor:
        return layer_norm(x.flatten(2), eps=self.eps).reshape(x.shape)


def _ones(module: str, name: str, size: int) -> Tensor:
    return Tensor((as_int(module, name, size, least=0),), Scalar(1.0), requires_grad=True)


def _along_channels(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape((len(values), *[1] * (x.ndim - 2)))
