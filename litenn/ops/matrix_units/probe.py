"""Most cards have never run these kernels. So an instruction must first get small products exactly right."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from litenn import graph
from litenn.backend.device import Device
from litenn.backend.errors import DeviceError, KernelError
from litenn.backend.traits import Traits
from litenn.compiler.codegen import Draft, KernelWriter, templates
from litenn.compiler.target import Target
from litenn.core.tensor import download, upload
from litenn.graph import FLOAT32, Kernel, Node, Spec, ceil_div
from litenn.ops.matrix_units.instructions import INSTRUCTIONS, TileLayout
from litenn.ops.matrix_units.units import MatrixUnits

Layouts = tuple[tuple[TileLayout, TileLayout], ...]

_GROUP_SIZE, _COLUMNS = 128, 80
_K = 80  # in 16-bit values


def expected_units(traits: Traits, operand_type: str) -> Iterator[MatrixUnits]:
    """Those that the device should have for "bf16", "f16" or "tf32", the fastest first."""
    for name in traits.matrix_instructions if traits.group_size >= 256 else ():
        if operand_type in INSTRUCTIONS[name].types:
            yield MatrixUnits(INSTRUCTIONS[name], operand_type, traits.compute_capability >= 80)


def working_units(target: Target, operand_type: str) -> MatrixUnits | None:
    return next((x for x in expected_units(target.traits, operand_type) if works(target.device, x)), None)


@functools.cache
def works(device: Device, units: MatrixUnits) -> bool:
    if 16 * (_tile_chunks(_rows(units)) + _tile_chunks(_COLUMNS)) > units.local_bytes(device.traits):
        return False
    try:
        return multiplies_exactly(device, units, _COLUMNS, _layouts(units))
    except (KernelError, DeviceError):
        return False


def multiplies_exactly(device: Device, units: MatrixUnits, columns: int, layouts: Layouts) -> bool:
    """No number is negative: with mixed signs, RDNA3's sums of whole numbers can be off in their last bit."""
    rng, k = np.random.default_rng(0), 2 * _K // units.dtype.itemsize
    a, b = (rng.integers(0, 200, (outer, k)).astype(np.float32) for outer in (_rows(units), columns))
    words = [x.astype(units.dtype, order="C").view(np.int32) for x in (a, a.T, b, b.T)]
    operands = [upload(x, device) for x in (a, *words)]
    products = download(graph.apply(_Products(units, columns, layouts), *operands))
    return bool((products == a @ b.T).all())


def _layouts(units: MatrixUnits) -> Layouts:
    """They take each text of its row."""
    if units.type == "tf32":
        return (("k_major", "k_major"),)
    return ("k_major", "transposed"), ("transposed", "k_major"), ("registers", "transposed")


def _rows(units: MatrixUnits) -> int:
    """A strip for each crew."""
    return _GROUP_SIZE // units.instruction.lanes * units.instruction.rows


@dataclass(frozen=True)
class _Products(Kernel):
    units: MatrixUnits
    columns: int
    layouts: Layouts
    name = "probe"

    def infer(self, *inputs: Node) -> Spec:
        return (len(self.layouts), _rows(self.units), self.columns), FLOAT32

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        rows = _rows(self.units)
        writer.declare(node, "a_floats a a_transposed b b_transposed", "out")
        writer.define(ROWS=rows, COLUMNS=self.columns, K=_K, GROUP_SIZE=_GROUP_SIZE)
        self.units.prepare(writer)
        # The tiles lie at the end of all the memory that a kernel may declare, to show that it is there.
        chunks = self.units.local_bytes(writer.traits) // 1024 * 64
        body = templates.render(
            "ops/matrix_units/probe.cl",
            units=self.units,
            columns=self.columns,
            layouts=self.layouts,
            chunks=chunks,
            a_start=chunks - _tile_chunks(rows) - _tile_chunks(self.columns),
            b_start=chunks - _tile_chunks(self.columns),
        )
        comment = "One work-group computes a @ b from operands in several layouts."
        return writer.finish(comment, body, 1, _GROUP_SIZE)


def _tile_chunks(outer: int) -> int:
    """Room for either layout."""
    return 8 * max(outer * ceil_div(_K, 64), _K * ceil_div(outer, 64))
