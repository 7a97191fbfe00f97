"""Attention's three kernels on 16-bit arrays, for tensor cores, in the manner of FlashAttention (Dao 2023).

The weights never leave the registers: the sums of one product are laid out just as the next one reads them.
"""

from typing import NamedTuple

from litenn import graph
from litenn.compiler.codegen import Draft, KernelWriter, templates
from litenn.core.context import context
from litenn.core.tensor import Tensor
from litenn.graph import BOOL, DType, Node, Span, ceil_div, size_class
from litenn.ops.attention.passes import AttentionPass
from litenn.ops.matrix.chunks import is_aligned, whole_chunks
from litenn.ops.shape.slicing import Pad
from litenn.ops.tensor_cores import CHUNK, OPERAND_TYPES, TensorCores, working_cores

ROWS = ("q", "k", "v", "dout")  # the inputs that go into products
_OWN_ROWS, _GROUP_SIZE = 64, 128  # small groups share a compute unit, and fill each other's waits
_HEAD_SIZES = range(1, 129)
_SCALES = (1e-20, 1e20)  # positive and moderate, as the kernels scale scores after finding the highest
_CACHED_BYTES = 8 << 20  # of passing rows; the heads that have that many take their turns together


class Tiles(NamedTuple):
    passing: int  # rows
    stages: int  # tiles of each passing array; with two, one is multiplied while the other is filled

    def local_bytes(self, kind: str, blocks: int) -> int:
        """For rows of so many `blocks` of 64 values."""
        own_arrays, statistics = 1 if kind == "forward" else 2, 3 if kind == "backward_keys" else 0
        passing = self.stages * self.passing
        return 128 * blocks * (own_arrays * _OWN_ROWS + 2 * passing) + 4 * statistics * passing


def cores_for(q: Node, v: Node, scale: float, given: DType) -> TensorCores | None:
    """None unless these kernels can serve, and the arrays were `given` in 16 bits or may be rounded."""
    if not (q.shape[-1] in _HEAD_SIZES and v.shape[-1] in _HEAD_SIZES and _SCALES[0] < scale < _SCALES[1]):
        return None
    operand_type = OPERAND_TYPES.get(given.name, "bf16" if context.precision == "mixed" else None)
    return working_cores(q.device, operand_type) if operand_type else None


def in_whole_chunks(rows: Tensor) -> Tensor:
    """Features of zero change no product."""
    *outer, features = rows.shape
    if features % CHUNK == 0:
        return rows
    return Pad(tuple(map(Span, rows.shape)), (*outer, whole_chunks(features)))(rows)


def in_chunks(rows: Node, cores: TensorCores) -> Node:
    """The same rows in 16 bits, and copied unless each is made of aligned chunks."""
    rows = graph.narrowed(rows, cores.dtype)
    return rows if is_aligned(rows, len(rows.shape) - 1) else graph.copied(rows)


def tiles_for(kind: str, blocks: int, local_bytes: int) -> Tiles:
    """The quickest that fit."""
    every = (Tiles(64, 2), Tiles(32, 2), Tiles(16, 2), Tiles(16, 1))
    return next(tiles for tiles in every if tiles.local_bytes(kind, blocks) <= local_bytes)


class TensorCorePass(AttentionPass):
    def batched(self, *inputs: Node) -> list[Node]:
        cores, named = self.options.cores, zip(self.input_names, inputs)
        assert cores
        return super().batched(*(in_chunks(x, cores) if name in ROWS else x for name, x in named))

    def write(self, writer: KernelWriter, node: Node) -> Draft:
        arrays, cores = dict(zip(self.input_names, node.inputs)), self.options.cores
        q, v, mask = arrays["q"], arrays["v"], arrays.get("mask")
        assert cores and all(is_aligned(arrays[name], len(q.shape) - 1) for name in "qkv")
        sizes = {"HEAD_SIZE": q.shape[-1], "VALUE_SIZE": v.shape[-1]}
        widest = max(sizes.values())
        blocks = ceil_div(widest, 64)
        tiles = tiles_for(self.kind, blocks, cores.local_bytes(writer.traits))
        row_chunks = max(size_class(widest) // CHUNK, 4)
        assert tiles.passing * row_chunks % _GROUP_SIZE == 0  # all work-items copy alike
        passing_bytes = 2 * sum(sizes.values()) * (q if self.kind == "backward_keys" else v).shape[-2]
        self.define_tiles(writer, _OWN_ROWS, tiles.passing)
        writer.define(
            GROUP_SIZE=_GROUP_SIZE, STAGES=tiles.stages, TILE_CHUNKS=8 * blocks, ROW_CHUNKS=row_chunks
        )
        writer.define_each(writer.constant, band=max(_CACHED_BYTES // size_class(passing_bytes), 1))
        writer.held_floats = tiles.passing + widest
        self.declare(writer, node)
        cores.define_macros(writer)
        body = templates.render(
            f"ops/attention/tensor_cores/{self.kind}.cl",
            local_array=writer.local_array,
            own_rows=_OWN_ROWS,
            tile_chunks=8 * blocks,
            cores=cores,
            shape=tiles,
            sizes=sizes,
            mask_kind=None if mask is None else "bool" if mask.dtype == BOOL else "float",
            drops=bool(self.options.dropout),
        )
        return self.finish(writer, node, body, _OWN_ROWS, _GROUP_SIZE)
