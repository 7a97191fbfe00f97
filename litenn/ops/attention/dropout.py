"""Which weights attention drops. Every kernel, and the composed form, must find the same ones cheaply.

Each query and each key draws a random odd number. The product of the two, modulo 2³², is again spread evenly
over the odd numbers, and says whether their weight is dropped. So a weight costs one multiplication.
"""

from typing import NamedTuple

import numpy as np

from litenn.backend.device import Device
from litenn.compiler.codegen import KernelWriter
from litenn.core.operation import named
from litenn.core.tensor import Tensor, as_tensor
from litenn.graph import BOOL, Shape
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import SETTING, Elementwise, setting_of
from litenn.ops.elementwise.random import random_bits

_ODD = Elementwise("odd", "{0} | 1")
_IS_DROPPED = Elementwise("is_dropped", "(uint){0} * (uint){1} < (uint){2}", dtype=BOOL)


class Dropout(NamedTuple):
    rate: float
    query_draws: Tensor
    key_draws: Tensor

    @classmethod
    def draw(cls, rate: float, batch: Shape, queries: int, keys: int, device: Device) -> "Dropout":
        query_draws, key_draws = (_ODD(random_bits((*batch, count), device)) for count in (queries, keys))
        return cls(rate, named(query_draws, "query_draws"), named(key_draws, "key_draws"))

    def of(self, weights: Tensor) -> Tensor:
        limit = SETTING(as_tensor(_limit(self.rate), weights.device))
        is_dropped = _IS_DROPPED(self.query_draws[..., None], self.key_draws[..., None, :], limit)
        return where(is_dropped, 0.0, weights * setting_of(1 / (1 - self.rate), "kept_scale", weights.device))


def define_dropout(writer: KernelWriter, rate: float) -> None:
    """`after_dropout(x, query, key)` in a kernel that has the draws."""
    limit = writer.argument(_limit(rate), "drop_below")
    writer.define(
        f"#define DROP_BELOW (uint){limit}",
        f"#define KEPT_SCALE {writer.argument(np.float32(1 / (1 - rate)), 'kept_scale')}",
        "#define draw(query, key) "
        "((uint)query_draws_at(min(query, QUERIES - 1)) * (uint)key_draws_at(min(key, KEYS - 1)))",
        "#define after_dropout(x, query, key) (draw(query, key) < DROP_BELOW ? 0.0f : (x) * KEPT_SCALE)",
    )


def _limit(rate: float) -> np.int32:
    """The bits of a uint."""
    return np.uint32(int(rate * 2**32)).astype(np.int32)
