"""Normalisation layers."""

from litenn.core.context import no_grad
from litenn.core.operation import operation
from litenn.core.tensor import Tensor, TensorLike
from litenn.modules.initializers import Scalar
from litenn.modules.module import Module
from litenn.ops.arguments import as_int
from litenn.ops.formulas import as_float
from litenn.ops.functions import rsqrt
from litenn.ops.norms import standardize


class BatchNorm2D(Module):
    """gamma · (x - mean) / √(variance + eps) + beta for each channel of (N, C, H, W).

    Training uses the batch's mean and biased variance, and keeps `momentum` of the running ones.
    Inference uses the running ones.
    """

    def __init__(self, in_ch: int, momentum: float = 0.99, eps: float = 1e-5) -> None:
        name = type(self).__name__
        if not 0 <= momentum <= 1:
            raise ValueError(f"{name}: momentum must lie in [0, 1], not {momentum}")
        self.momentum, self.eps = momentum, eps
        shape = (as_int(name, "in_ch", in_ch, least=0),)
        self.gamma = Tensor(shape, Scalar(1.0), requires_grad=True)
        self.beta = Tensor(shape, requires_grad=True)
        self.running_mean = Tensor(shape)
        self.running_var = Tensor(shape, Scalar(1.0))

    @operation
    def forward(self, x: TensorLike) -> Tensor:
        x, channels = as_float(x, self.gamma.device), len(self.gamma)
        if x.ndim != 4 or x.shape[1] != channels:
            raise ValueError(f"{type(self).__name__}: x must be (N, {channels}, H, W), not {x.shape}")
        along_channels = (channels, *[1] * (x.ndim - 2))
        if self.is_training() and x.size:
            normal, mean, variance = standardize(x, (0, *range(2, x.ndim)), self.eps)
            with no_grad():
                for running, batch in ((self.running_mean, mean), (self.running_var, variance)):
                    running.assign(self.momentum * running + (1 - self.momentum) * batch.reshape(channels))
        else:
            scale = rsqrt(self.running_var + self.eps)
            normal = (x - self.running_mean.reshape(along_channels)) * scale.reshape(along_channels)
        return normal * self.gamma.reshape(along_channels) + self.beta.reshape(along_channels)
