"""What kernels for NVIDIA's tensor cores are made of. Their inline PTX is in this folder's helpers."""

from litenn.ops.tensor_cores.instructions import CHUNK, OPERAND_TYPES, TensorCores, TileLayout
from litenn.ops.tensor_cores.probe import working_cores

__all__ = ["CHUNK", "OPERAND_TYPES", "TensorCores", "TileLayout", "working_cores"]
