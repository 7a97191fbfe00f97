"""What kernels for a GPU's matrix units are made of: NVIDIA's tensor cores, Intel's XMX and AMD's WMMA."""

from litenn.ops.matrix_units.instructions import INSTRUCTIONS, Instruction, TileLayout
from litenn.ops.matrix_units.probe import working_units
from litenn.ops.matrix_units.units import CHUNK, OPERAND_TYPES, MatrixUnits

__all__ = [
    "CHUNK",
    "INSTRUCTIONS",
    "OPERAND_TYPES",
    "Instruction",
    "MatrixUnits",
    "TileLayout",
    "working_units",
]
