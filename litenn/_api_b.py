"""Public names of the fused ops and the profiler."""

from litenn.modules.snake import Snake
from litenn.modules.sru import SRU, SRUCell
from litenn.ops.bias_act import fused_bias_act
from litenn.ops.cyclic.symmetry import cyclic_convroll, cyclic_pool, cyclic_roll, cyclic_slice
from litenn.ops.snake import snake, snake_correction, snake_gain, snake_second_moment, snake_variance
from litenn.tools.profiler import profile

__all__ = [
    "SRU",
    "SRUCell",
    "Snake",
    "cyclic_convroll",
    "cyclic_pool",
    "cyclic_roll",
    "cyclic_slice",
    "fused_bias_act",
    "profile",
    "snake",
    "snake_correction",
    "snake_gain",
    "snake_second_moment",
    "snake_variance",
]
