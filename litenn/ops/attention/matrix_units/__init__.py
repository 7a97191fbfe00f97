"""Attention's three kernels on 16-bit arrays, for matrix units, in the manner of FlashAttention (Dao 2023).

The weights never leave the registers: the sums of one product are laid out just as the next one reads them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from litenn import graph
from litenn.backend.traits import Traits
from litenn.compiler.codegen import Draft, KernelWriter, templates
from litenn.compiler.target import Target
from litenn.core.context import context
from litenn.core.tensor import Tensor
from litenn.graph import BOOL, DType, Node, Span, ceil_div, round_up, size_class
from litenn.ops.attention.passes import AttentionPass
from litenn.ops.matrix.chunks import is_aligned, whole_chunks
from litenn.ops.matrix_units import CHUNK, OPERAND_TYPES, Instruction, MatrixUnits, working_units
from litenn.ops.shape.slicing import Pad

ROWS = ("q", "k", "v", "dout")  # the inputs that go into products
_OWN_ROWS = 64  # small groups share a compute unit, and fill each other's waits
_HEAD_SIZES = range(1, 129)
_SCALES = (1e-20, 1e20)  # positive and moderate, as the kernels scale scores after finding the highest
_OTHER_REGISTERS = 46
_CACHED_BYTES = 8 << 20  # of passing rows; the heads that have that many take their turns together


class Tiles(NamedTuple):
    passing: int  # rows
    stages: int  # tiles of each passing array; with two, one is multiplied while the other is filled

    def local_bytes(self, kind: str, blocks: int) -> int:
        """For rows of so many `blocks` of 64 values."""
        own_arrays, statistics = 1 if kind == "forward" else 2, 3 if kind == "backward_keys" else 0
        passing = self.stages * self.passing
        return 128 * blocks * (own_arrays * _OWN_ROWS + 2 * passing) + 4 * statistics * passing

    def registers(self, kind: str, sizes: Sequence[int], instruction: Instruction) -> float:
        """For rows of these `sizes`, in q and v: a lane's sums and weights, and what else it holds."""
        head, value = (round_up(size, 16) for size in sizes)
        features = {"forward": value, "backward_queries": head}.get(kind, head + value)
        columns = features + self.passing * (3 if kind == "forward" else 5) // 2
        for_lines = instruction.registers_a_line * self.stages * self.passing
        return columns * instruction.rows // instruction.lanes + for_lines + _OTHER_REGISTERS


_SMALLEST = Tiles(16, 1)


def units_for(q: Node, v: Node, scale: float, given: DType) -> MatrixUnits | None:
    """None unless these kernels can serve, and the arrays were `given` in 16 bits or may be rounded."""
    if not (q.shape[-1] in _HEAD_SIZES and v.shape[-1] in _HEAD_SIZES and _SCALES[0] < scale < _SCALES[1]):
        return None
    operand_type = OPERAND_TYPES.get(given.name, "bf16" if context.precision == "mixed" else None)
    traits, sizes = q.device.traits, [whole_chunks(x.shape[-1]) for x in (q, v)]
    units = working_units(Target(q.device, traits), operand_type) if operand_type else None
    return units if units and tiles_for("backward_keys", sizes, units, traits) else None


def in_whole_chunks(rows: Tensor) -> Tensor:
    """Features of zero change no product."""
    *outer, features = rows.shape
    if features % CHUNK == 0:
        return rows
    return Pad(tuple(map(Span, rows.shape)), (*outer, whole_chunks(features)))(rows)


def in_chunks(rows: Node, units: MatrixUnits) -> Node:
    """The same rows in 16 bits, and copied unless each is made of aligned chunks."""
    rows = graph.narrowed(rows, units.dtype)
    return rows if is_aligned(rows, len(rows.shape) - 1) else graph.copied(rows)


def tiles_for(kind: str, sizes: Sequence[int], units: MatrixUnits, traits: Traits) -> Tiles | None:
    """The quickest that fit."""
    blocks = ceil_div(max(sizes), 64)
    fitting = (
        tiles
        for tiles in (Tiles(64, 2), Tiles(32, 2), Tiles(16, 2), _SMALLEST)
        if tiles.local_bytes(kind, blocks) <= units.local_bytes(traits)
        and tiles.registers(kind, sizes, units.instruction) <= units.registers(traits)
    )
    return next(fitting, None)


class MatrixUnitsPass(AttentionPass):
    def batched(self, *inputs: Node) -> list[Node]:
        units, named = self.options.units, zip(self.input_names, inputs)
        assert units
        return super().batched(*(in_chunks(x, units) if name in ROWS else x for name, x in named))

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        arrays, units = dict(zip(self.input_names, node.inputs)), self.options.units
        q, v, mask = arrays["q"], arrays["v"], arrays.get("mask")
        assert units and all(is_aligned(arrays[name], len(q.shape) - 1) for name in "qkv")
        sizes, instruction = {"HEAD_SIZE": q.shape[-1], "VALUE_SIZE": v.shape[-1]}, units.instruction
        widest, group_size = max(sizes.values()), _OWN_ROWS // instruction.rows * instruction.lanes
        blocks = ceil_div(widest, 64)
        tiles = tiles_for(self.kind, [*sizes.values()], units, writer.traits) or _SMALLEST
        # Enough that all work-items copy alike.
        row_chunks = max(size_class(widest) // CHUNK, 4, group_size // tiles.passing)
        passing_bytes = 2 * sum(sizes.values()) * (q if self.kind == "backward_keys" else v).shape[-2]
        self.define_tiles(writer, _OWN_ROWS, tiles.passing)
        writer.define(GROUP_SIZE=group_size, STAGES=tiles.stages, ROW_CHUNKS=row_chunks)
        writer.define_each(writer.constant, band=max(_CACHED_BYTES // size_class(passing_bytes), 1))
        writer.held_floats = tiles.passing + widest
        self.declare(writer, node)
        units.prepare(writer)
        body = templates.render(
            f"ops/attention/matrix_units/{self.kind}.cl",
            local_array=writer.local_array,
            own_rows=_OWN_ROWS,
            tile_chunks=8 * blocks,
            units=units,
            instruction=instruction,
            shape=tiles,
            columns={
                x: ceil_div(size, instruction.columns) * instruction.columns for x, size in sizes.items()
            },
            mask_kind=None if mask is None else "bool" if mask.dtype == BOOL else "float",
            has_window=bool(self.options.window),
            sums_heads=self.sums_heads(node),
            drops=bool(self.options.dropout),
        )
        return self.finish(writer, node, body, _OWN_ROWS, group_size)
