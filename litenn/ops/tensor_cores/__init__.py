"""What kernels for NVIDIA's tensor cores are made of. Their inline PTX is in this folder's helpers."""

from litenn.ops.tensor_cores.instructions import TensorCores, TileLayout
from litenn.ops.tensor_cores.probe import working_cores

__all__ = ["TensorCores", "TileLayout", "working_cores"]
